#pragma once

// Random matrix products, and their sums by the definition.

#include <functional>

#include "oracle/dice.hpp"

namespace fusewise::oracle {

struct Sums {
  /// complex128, computed term by term.
  Tensor values;
  /// The sums of the terms' magnitudes, which rounding errors scale with.
  std::vector<double> magnitudes;
};

/// The operands have at least two axes, and may be on any device.
Sums multiply_by_definition(const Expr& a, const Expr& b);

/// A view of new memory on a device that holds `values`, laid out at random: transposed, padded,
/// misaligned, stepped or reversed. `whole` is all of that memory.
struct Placed {
  Tensor view;
  Tensor whole;
};
Placed place_at_random(Dice& dice, const Tensor& values, Device device);

/// A CPU tensor of whole numbers from -3 to 3, whose products add up exactly in any order; or with
/// `is_exact` false, of any moderate numbers.
Tensor random_factor(Dice& dice, const Shape& shape, DType dtype, bool is_exact);

/// Small extents and ones around the kernels' tiles, with batch axes that broadcast.
std::pair<Shape, Shape> random_factor_shapes(Dice& dice);

/// Builds outputs from sums. It draws its other operands from `dice`, on the sums' device, and
/// those that are not sums have the dtype `operands`.
struct Epilogue {
  std::string_view name;
  std::function<std::vector<Expr>(const Expr& sums, DType operands, Dice& dice)> apply;
};
const Epilogue& random_epilogue(Dice& dice, bool is_complex);
std::span<const Epilogue> epilogues();

}  // namespace fusewise::oracle
