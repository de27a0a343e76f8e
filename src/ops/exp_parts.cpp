#include "ops/exp_parts.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// It is finite even for -inf, so that exponents can be subtracted.
Value log2_of_exp(Value x) {
  const double least = x.type() == float32 ? std::numeric_limits<float>::lowest()
                                           : std::numeric_limits<double>::lowest();
  return at_least(x * constants::log2_e.first, least);
}

Value exponent_of(Value x) { return emit(ir::Primitive::round, log2_of_exp(x)); }

/// For a whole float that is not positive. It is 0 below the normal floats.
Value small_power_of_two(Value exponent) {
  return power_of_two(nearest_whole(at_least(exponent, -exponent.format().bias()), 1).as_integer);
}

Element trace_exponent(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, exponent_of(operands[0].value)};
}

Element trace_fraction(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value, rest = log2_of_exp(x) - exponent_of(x);
  return {attributes.result,
          fast::applies_to(x) ? fast::exp2(rest) : fma(fits::exp2(rest), rest, 1)};
}

Element trace_relative_power(std::span<const Element> operands, Attributes attributes) {
  return {
      attributes.result,
      operands[1].value * small_power_of_two(operands[0].value - exponent_of(operands[2].value))};
}

}  // namespace

ExpParts operator+(ExpParts a, ExpParts b) {
  const Value a_is_less = a.exponent < b.exponent;
  return {select(a_is_less, b.exponent, a.exponent),
          fma(select(a_is_less, a.fraction, b.fraction),
              small_power_of_two(-abs(a.exponent - b.exponent)),
              select(a_is_less, b.fraction, a.fraction))};
}

constinit const Definition exp_exponent_definition{"exp_exponent", 3, trace_exponent};
constinit const Definition exp_fraction_definition{"exp_fraction", 10, trace_fraction};
constinit const Definition relative_power_definition{"relative_power", 7, trace_relative_power};

}  // namespace fusewise::ops
