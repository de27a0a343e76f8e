#pragma once

// The rules of docs/reductions.md.

#include "oracle/terms.hpp"

namespace fusewise::oracle {

enum class Reducer : std::uint8_t {
  sum,
  prod,
  mean,
  var,
  stddev,
  min,
  max,
  argmin,
  argmax,
  any,
  all
};

struct Reduction {
  Reducer reducer = Reducer::sum;
  /// In ascending order, and not negative.
  Axes axes;
  bool keepdims = false;
  /// Of a sum or a product.
  std::optional<DType> dtype = {};
  /// Of a variance.
  double correction = 0;

  /// Whether it has a result on `x`, and the oracle knows its bits.
  bool is_exact_on(const Term& x) const;
};

/// Each element is computed once, so the inputs must not change after it is first read.
Term reduce(const Term& x, const Reduction& reduction);
/// The running `sum`, `prod`, `min` or `max`, in the order of docs/scans.md.
Term scan(const Term& x, Reducer reducer, std::size_t axis);
/// `put_along_axis` that drops indices out of range, and reduces by `sum`, `min` or `max`.
Term put_reducing(const Term& x, const Term& indices, const Term& values, Reducer reducer,
                  std::size_t axis);

}  // namespace fusewise::oracle
