#pragma once

// The rules of docs/numerics.md for one number at a time. Nothing here shares code with the
// library.

#include <fusewise/fusewise.hpp>
#include <optional>

namespace fusewise::oracle {

/// Holds every value of every real dtype exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

using Integer = __int128;
using Bits = unsigned __int128;

struct Number {
  Real real = 0;
  Real imag = 0;
};

/// What operations see: the storage dtypes widen.
DType read_as(DType dtype);
/// What operations compute in: the 16-bit floats widen too.
DType computed_as(DType dtype);
/// What a float function gives.
DType floating(DType dtype);
/// The dtype of a complex number's parts; any other dtype itself.
DType part_of(DType dtype);
/// The 64-bit form of float32 and complex64; any other dtype itself.
DType widened(DType dtype);

/// Absent if the two have no common dtype.
std::optional<DType> promote(DType a, DType b);
DType promote_with_scalar(DType tensor, Kind scalar);

Integer least(DType integer);
Integer greatest(DType integer);
Integer wrapped(Integer x, DType integer);

/// `astype`.
Number convert(Number x, DType from, DType to, CastOptions options = {});

Number decode(Bits bits, DType dtype);
/// `x` is a value of `dtype`. Every NaN gives the canonical one.
Bits encode(Number x, DType dtype);

}  // namespace fusewise::oracle
