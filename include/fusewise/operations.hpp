#pragma once

#include <array>
#include <fusewise/expr.hpp>
#include <optional>
#include <span>
#include <string_view>

namespace fusewise {

// One function for each row of the catalogue. Operands broadcast and promote.
#define FUSEWISE_UNARY(name, ...) FUSEWISE_API Expr name(const Expr& x);
#define FUSEWISE_BINARY(name, a, b, ...) FUSEWISE_API Expr name(const Expr& a, const Expr& b);
#define FUSEWISE_TERNARY(name, a, b, c, ...) \
  FUSEWISE_API Expr name(const Expr& a, const Expr& b, const Expr& c);
#define FUSEWISE_PARAMETRIC(name, parameter, default_value, ...) \
  FUSEWISE_API Expr name(const Expr& x, const Expr& parameter = default_value);
#include <fusewise/operations.def>

/// Whether a maximum or minimum with a NaN gives the NaN or the other operand.
enum class NanPolicy : std::uint8_t { propagate, ignore };

inline Expr relu(const Expr& x, NanPolicy nan_policy) {
  return nan_policy == NanPolicy::propagate ? relu(x) : fmax(x, 0);
}

inline Expr operator+(const Expr& a, const Expr& b) { return add(a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return subtract(a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return multiply(a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return divide(a, b); }
/// With the divisor's sign, as in NumPy. `fmod` has the sign of C++'s `%`.
inline Expr operator%(const Expr& a, const Expr& b) { return remainder(a, b); }
inline Expr operator+(const Expr& x) { return positive(x); }
inline Expr operator-(const Expr& x) { return negative(x); }
inline Expr operator==(const Expr& a, const Expr& b) { return equal(a, b); }
inline Expr operator!=(const Expr& a, const Expr& b) { return not_equal(a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return less(a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return less_equal(a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return greater(a, b); }
inline Expr operator>=(const Expr& a, const Expr& b) { return greater_equal(a, b); }
inline Expr operator&(const Expr& a, const Expr& b) { return bitwise_and(a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return bitwise_or(a, b); }
inline Expr operator^(const Expr& a, const Expr& b) { return bitwise_xor(a, b); }
inline Expr operator<<(const Expr& a, const Expr& b) { return bitwise_left_shift(a, b); }
inline Expr operator>>(const Expr& a, const Expr& b) { return bitwise_right_shift(a, b); }
inline Expr operator~(const Expr& x) { return bitwise_invert(x); }
inline Expr operator!(const Expr& x) { return logical_not(x); }

// These write to `x` at once, and older expressions keep their values. `y` broadcasts to `x`, and
// the result may not be of a higher kind of dtype.
FUSEWISE_API void operator+=(const Tensor& x, Expr y);
FUSEWISE_API void operator-=(const Tensor& x, Expr y);
FUSEWISE_API void operator*=(const Tensor& x, Expr y);
FUSEWISE_API void operator/=(const Tensor& x, Expr y);
FUSEWISE_API void operator%=(const Tensor& x, Expr y);
FUSEWISE_API void operator&=(const Tensor& x, Expr y);
FUSEWISE_API void operator|=(const Tensor& x, Expr y);
FUSEWISE_API void operator^=(const Tensor& x, Expr y);
FUSEWISE_API void operator<<=(const Tensor& x, Expr y);
FUSEWISE_API void operator>>=(const Tensor& x, Expr y);

/// A row of the catalogue, for programs that choose an operation at run time.
struct Operation {
  std::string_view name;
  std::string_view formula;
  std::size_t arity = 0;
  std::array<std::string_view, 3> operand_names;
  /// The last operand's default, if it is a parameter such as a slope.
  std::optional<double> default_parameter;
  /// The error bound in float32 and float64; 0 means exact or correctly rounded.
  double ulps = 0;
};

FUSEWISE_API std::span<const Operation> operations();

/// `operation` is an element of `operations()`.
FUSEWISE_API Expr apply(const Operation& operation, std::span<const Expr> operands);

/// Whether the operation of this name takes operands of `dtype`.
FUSEWISE_API bool supports(std::string_view operation, DType dtype);

}  // namespace fusewise
