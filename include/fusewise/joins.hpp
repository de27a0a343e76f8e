#pragma once

#include <fusewise/expr.hpp>
#include <utility>
#include <vector>

namespace fusewise {

// Expressions made of parts. Evaluating one writes each part straight into the result.

/// Joins along an existing axis. The parts promote to one dtype.
FUSEWISE_API Expr concat(const std::vector<Expr>& parts, std::int64_t axis = 0);

/// Joins along a new axis.
FUSEWISE_API Expr stack(const std::vector<Expr>& parts, std::int64_t axis = 0);

/// What surrounds [1, 2, 3].
enum class PadMode : std::uint8_t {
  constant,
  /// 1, 1, [1, 2, 3], 3, 3
  edge,
  /// 3, 2, [1, 2, 3], 2, 1
  reflect,
  /// 2, 3, [1, 2, 3], 1, 2
  wrap,
};

/// One width for every side, one (before, after) for every axis, or such a pair for each axis.
struct PadWidths {
  using Pair = std::pair<std::int64_t, std::int64_t>;

  template <std::integral T>
  PadWidths(T width) : pairs{Pair(width, width)} {}
  PadWidths(std::initializer_list<Pair> widths) : pairs(widths) {}
  PadWidths(std::vector<Pair> widths) : pairs(std::move(widths)) {}

  std::vector<Pair> pairs;
};

struct PadOptions {
  /// A scalar, for the constant mode alone. By default, zero.
  std::optional<Expr> value = {};
  PadMode mode = PadMode::constant;
};

/// Surrounds `x` with more elements. A width may exceed the extent, and the pattern then repeats.
FUSEWISE_API Expr pad(const Expr& x, const PadWidths& widths, const PadOptions& options = {});
inline Expr pad(const Expr& x, const PadWidths& widths, const Expr& value) {
  return pad(x, widths, PadOptions{value});
}

/// Moves elements `shifts[i]` places along `axes[i]`; those that leave one end enter at the other.
/// With no axes, one shift moves the elements in row-major order.
FUSEWISE_API Expr roll(const Expr& x, const Dims& shifts, const Axes& axes = {});

}  // namespace fusewise
