#include <cmath>
#include <fusewise/dtype_info.hpp>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "graph/promotion.hpp"

namespace fusewise {

FloatInfo finfo(DType dtype) {
  if (kind_of(dtype) < Kind::floating)
    fail<TypeError>("finfo: {} is not a float. For integers, use iinfo.", to_string(dtype));
  const DType real = real_dtype(dtype);
  const DTypeTraits& own = traits(real);
  const FloatFormat& format = own.format;
  const double eps = std::ldexp(1.0, -format.fraction_bits);
  const auto fraction = static_cast<double>(format.max_finite() % (1ULL << format.fraction_bits));
  const auto exponent = static_cast<int>(format.max_finite() >> format.fraction_bits);
  const double max = std::ldexp(1 + fraction * eps, exponent - format.bias());
  // The format without a sign has no subnormals either.
  const double smallest_normal = std::ldexp(own.is_signed ? 2.0 : 1.0, -format.bias());
  return {real, own.bits, eps, max, own.is_signed ? -max : smallest_normal, smallest_normal};
}

IntegerInfo iinfo(DType dtype) {
  if (kind_of(dtype) != Kind::integer)
    fail<TypeError>("iinfo: {} is not an integer. For floats, use finfo.", to_string(dtype));
  return {dtype, bit_width(dtype), integer_max(dtype), integer_min(dtype)};
}

bool can_cast(DType from, DType to) {
  if (kind_of(from) == Kind::integer && kind_of(to) == Kind::integer)
    return integer_min(to) <= integer_min(from) && integer_max(from) <= integer_max(to);
  return from == to || result_type(from, to) == to;
}

DType result_type(const std::vector<Expr>& operands) {
  if (operands.empty()) fail<ValueError>("result_type: needs at least one operand.");
  return promote("result_type", operands);
}

}  // namespace fusewise
