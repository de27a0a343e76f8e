#include "ops/polynomial.hpp"

#include "ops/definitions.hpp"

namespace fusewise::ops {

double Constant::part(DType type, int index) const {
  if (type == float64) return index == 0 ? first : index == 1 ? second : third;
  double rest = first;
  for (int earlier = 0; earlier < index; ++earlier) rest -= part(type, earlier);
  return static_cast<float>(rest + second);
}

Wide Constant::wide(DType type) const {
  return {constant(type, part(type, 0)), constant(type, part(type, 1))};
}

Value Polynomial::operator()(Value x, Value first_term) const {
  const auto& [centre, coefficients] = x.type() == float32 ? for_float32 : for_float64;
  const Value offset = centre == 0 ? x : x - centre;
  std::size_t power = coefficients.size() - 1;
  while (coefficients.at(power) == 0) --power;
  Value sum = coefficients[power];
  while (--power > 0) sum = fma(sum, offset, coefficients[power]);
  return fma(sum, offset, first_term.exists() ? first_term : coefficients[0]);
}

Polynomial Polynomial::times(double factor) const {
  Polynomial product = *this;
  for (double& coefficient : product.for_float32.coefficients) coefficient *= factor;
  for (double& coefficient : product.for_float64.coefficients) coefficient *= factor;
  return product;
}

}  // namespace fusewise::ops
