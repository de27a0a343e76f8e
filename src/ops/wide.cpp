#include "ops/wide.hpp"

#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

Value plus(Value sum, Value low) { return low.exists() ? sum + low : sum; }

Value plus_product(Value sum, Value factor, Value low) {
  return low.exists() ? fma(factor, low, sum) : sum;
}

}  // namespace

Wide Wide::normalized() const { return ordered_sum(high, low); }

Wide exact_sum(Value a, Value b) {
  const Value sum = a + b;
  const Value from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

Wide ordered_sum(Value larger, Value smaller) {
  const Value sum = larger + smaller;
  return {sum, smaller - (sum - larger)};
}

Wide exact_product(Value a, Value b) {
  const Value product = a * b;
  return {product, fma(a, b, -product)};
}

Wide operator-(Wide x) { return {-x.high, x.low.exists() ? -x.low : x.low}; }

Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return {sum.high, plus(plus(sum.low, a.low), b.low)};
}

Wide ordered_sum(Wide larger, Wide smaller) {
  const Wide sum = ordered_sum(larger.high, smaller.high);
  return {sum.high, plus(plus(sum.low, larger.low), smaller.low)};
}

Wide operator*(Wide a, Wide b) {
  const Wide product = exact_product(a.high, b.high);
  return {product.high, plus_product(plus_product(product.low, a.high, b.low), b.high, a.low)};
}

Wide operator/(Wide a, Wide b) {
  const Value inverse = moderate_reciprocal(b.high);
  const Value quotient = a.high * inverse;
  const Value remainder = plus(fma(-quotient, b.high, a.high), a.low);
  return {quotient, plus_product(remainder, -quotient, b.low) * inverse};
}

Wide scaled(Wide x, Value factor) {
  return {x.high * factor, x.low.exists() ? x.low * factor : x.low};
}

Value rounded_product(Value a, Wide b) { return fma(a, b.high, a * b.low); }

}  // namespace fusewise::ops
