#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/element.hpp"

namespace fusewise::ops {

/// How the dtypes of an operation's operands give the dtypes it computes in and returns.
enum class Typing : std::uint8_t {
  /// The operands promote to one dtype, which is the result's.
  common,
  /// As `common`, but integers and bool become floats first.
  floating,
  /// As `common`, but a complex dtype gives its real one.
  real,
  /// As `floating`, but a complex dtype gives its real one.
  floating_real,
  /// The result is bool. Operands are first rounded as if stored, a scalar in the other's dtype.
  predicate,
  /// The first operand is bool, and the others promote.
  selection,
  /// As `floating`, but the operands are first rounded to the result's dtype.
  rounded,
};

/// The kinds of dtype that a definition handles, after its typing has applied.
namespace dtypes {

constexpr unsigned bit(Kind kind) { return 1U << static_cast<unsigned>(kind); }

inline constexpr unsigned bools = bit(Kind::boolean);
inline constexpr unsigned integers = bit(Kind::integer);
inline constexpr unsigned floats = bit(Kind::floating);
inline constexpr unsigned complexes = bit(Kind::complex);
inline constexpr unsigned bitwise = bools | integers;
inline constexpr unsigned reals = integers | floats;
inline constexpr unsigned inexact = floats | complexes;
inline constexpr unsigned numbers = reals | complexes;
inline constexpr unsigned ordered = bools | reals;
inline constexpr unsigned all = ordered | complexes;

}  // namespace dtypes

constexpr bool converts_to_float(Typing typing) {
  return typing == Typing::floating || typing == Typing::floating_real || typing == Typing::rounded;
}

constexpr bool gives_real(Typing typing) {
  return typing == Typing::real || typing == Typing::floating_real;
}

/// Most definitions are functions of values. These need their operands' dtypes too.
constexpr bool takes_elements(Typing typing) {
  return typing == Typing::selection || typing == Typing::rounded;
}

template <Typing typing>
using Operand = std::conditional_t<takes_elements(typing), const Element&, Value>;

template <Typing typing>
using Result = std::conditional_t<takes_elements(typing), Element, Value>;

template <Typing typing>
using ComplexResult =
    std::conditional_t<gives_real(typing) || typing == Typing::predicate, Value, Complex>;

}  // namespace fusewise::ops
