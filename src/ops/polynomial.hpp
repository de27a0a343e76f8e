#pragma once

#include <array>
#include <cstdint>

#include "ops/wide.hpp"

namespace fusewise::ops {

/// A real number, as the sum of three doubles.
struct Constant {
  double first;
  double second;
  double third;

  /// The float of `type` nearest to what the parts before part `index` leave over.
  double part(DType type, int index) const;
  Wide wide(DType type) const;
};

/// A polynomial in `x - centre`, lowest power first. Trailing zeros are not evaluated.
struct Series {
  double centre = 0;
  std::array<double, 24> coefficients = {};
};

struct Polynomial {
  Series for_float32 = {};
  Series for_float64 = {};

  /// Its value by Horner's rule. `first_term`, if given, stands in for the first coefficient.
  Value operator()(Value x, Value first_term = {}) const;

  /// With a power of two, every step of its evaluation is scaled exactly.
  Polynomial times(double factor) const;
};

}  // namespace fusewise::ops
