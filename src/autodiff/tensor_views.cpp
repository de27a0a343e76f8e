#include "autodiff/tensor_views.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <numeric>

#include "core/fail.hpp"

namespace fusewise::autodiff {
namespace {

/// The axes that move, from the longest stride to the shortest.
std::vector<std::size_t> moving_axes(const Layout& layout) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != 0) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, std::greater(),
                           [&](std::size_t axis) { return std::abs(layout.strides[axis]); });
  return axes;
}

/// From the lowest element to the one at index 0.
std::int64_t offset_in_span(const Layout& layout) {
  std::int64_t offset = 0;
  for (const std::size_t axis : moving_axes(layout))
    offset -= std::min<std::int64_t>(layout.strides[axis], 0) * (layout.shape[axis] - 1);
  return offset;
}

/// An axis of a view, as it steps along an axis of a grid.
struct Mover {
  std::size_t axis;
  std::int64_t count;
  std::int64_t step;
};

/// An axis of a grid, and how a view reads it. The first mover has the longest step.
struct Line {
  std::int64_t extent;
  std::int64_t start;
  std::vector<Mover> movers = {};

  /// How far the movers go, from the one at `first` on.
  std::int64_t reach(std::size_t first) const {
    std::int64_t total = 0;
    for (const Mover& mover : std::span(movers).subspan(first))
      total += (mover.count - 1) * mover.step;
    return total;
  }
};

/// Gives each mover a line of its own, as far as a reshape can.
std::vector<Line> split(std::vector<Line> lines) {
  std::vector<Line> parts;
  for (Line& line : lines) {
    while (line.movers.size() > 1) {
      const Mover outer = line.movers[0];
      if (line.extent % outer.step != 0 || line.start % outer.step + line.reach(1) >= outer.step)
        break;
      parts.push_back(
          {line.extent / outer.step, line.start / outer.step, {{outer.axis, outer.count, 1}}});
      line = {outer.step, line.start % outer.step, {line.movers.begin() + 1, line.movers.end()}};
    }
    parts.push_back(std::move(line));
  }
  return parts;
}

}  // namespace

TensorViews::TensorViews(const Placement& tensor, const Expr& elements)
    : tensor_(tensor),
      elements_(elements),
      offset_(offset_in_span({tensor.shape, tensor.strides})) {
  const Layout layout{tensor.shape, tensor.strides};
  View ordered;
  for (const std::size_t axis : moving_axes(layout)) {
    const bool is_flipped = layout.strides[axis] < 0;
    ordered.shape.push_back(layout.shape[axis]);
    ordered.follow(axis, grid_.strides.size(), is_flipped ? layout.shape[axis] - 1 : 0,
                   is_flipped ? -1 : 1);
    grid_.strides.push_back(std::abs(layout.strides[axis]));
  }
  grid_.shape = ordered.shape;
  reshapes_.push_back(view_node(elements, ordered));
}

Expr TensorViews::reshaped(const Shape& shape) {
  const auto known = std::ranges::find(reshapes_, shape, &Expr::shape);
  return known != reshapes_.end() ? *known : reshapes_.emplace_back(reshape(reshapes_[0], shape));
}

Expr TensorViews::formula_of(const Placement& view) {
  const std::int64_t distance = (view.address - tensor_.address) / bit_width(elements_.dtype());
  if (distance == 0 && view.shape == tensor_.shape &&
      same_strides(view.shape, view.strides, tensor_.strides)) {
    return elements_;
  }

  Grid merged;
  bool is_nested = element_count(grid_.shape) == elements_.size();
  for (std::size_t axis = 0; axis < grid_.shape.size(); ++axis) {
    const std::int64_t extent = grid_.shape[axis], stride = grid_.strides[axis];
    is_nested = is_nested && (axis == 0 || merged.strides.back() > (extent - 1) * stride);
    if (axis > 0 && merged.strides.back() == extent * stride) {
      merged.shape.back() *= extent;
      merged.strides.back() = stride;
    } else {
      merged.shape.push_back(extent);
      merged.strides.push_back(stride);
    }
  }
  if (!is_nested) {
    fail<ValueError>(
        "grad: an input of shape {} and strides {} repeats or interleaves its elements, and the "
        "output reads another view of them. Differentiate by the tensor that it is a view of.",
        to_string(tensor_.shape), to_string(tensor_.strides));
  }
  const Layout layout{view.shape, view.strides, distance + offset_};
  for (const Grid& grid : {grid_, merged}) {
    if (std::optional<Expr> formula = by_views(grid, layout)) return std::move(*formula);
  }
  return by_indices(layout);
}

std::optional<Expr> TensorViews::by_views(const Grid& grid, const Layout& view) {
  std::vector<Line> lines;
  std::int64_t rest = view.offset - offset_in_span(view);
  if (rest < 0) return std::nullopt;
  for (std::size_t i = 0; i < grid.shape.size(); ++i) {
    lines.push_back({grid.shape[i], rest / grid.strides[i]});
    rest %= grid.strides[i];
  }
  for (const std::size_t axis : moving_axes(view)) {
    const std::int64_t stride = std::abs(view.strides[axis]);
    const auto* own = std::ranges::lower_bound(grid.strides, stride, std::greater());
    if (own == grid.strides.end() || stride % *own != 0) return std::nullopt;
    lines[own - grid.strides.begin()].movers.push_back({axis, view.shape[axis], stride / *own});
  }
  const auto is_left = [](const Line& line) { return line.start + line.reach(0) >= line.extent; };
  if (rest != 0 || std::ranges::any_of(lines, is_left)) return std::nullopt;
  lines = split(std::move(lines));

  // A slice of each line, whose other movers are windows that slide over it.
  Shape shape;
  View slices, result{view.shape};
  std::vector<Window> windows;
  const auto read = [&](std::size_t source, const Mover& mover) {
    const bool is_flipped = view.strides[mover.axis] < 0;
    result.follow(source, mover.axis, is_flipped ? mover.count - 1 : 0, is_flipped ? -1 : 1);
  };
  for (std::size_t axis = 0; const Line& line : lines) {
    std::int64_t step = 0;
    for (const Mover& mover : line.movers) step = std::gcd(step, mover.step);
    shape.push_back(line.extent);
    slices.shape.push_back(step == 0 ? 1 : line.reach(0) / step + 1);
    slices.follow(axis, axis, line.start, step);
    if (step != 0) read(axis, line.movers[0]);
    for (std::size_t i = line.movers.size(); i-- > 1;) {
      read(lines.size() + windows.size(), line.movers[i]);
      windows.push_back({axis, line.movers[i].count, i == 1 ? line.movers[0].step / step : 1,
                         line.movers[i].step / step});
    }
    ++axis;
  }
  Expr formula = view_node(reshaped(shape), slices);
  for (const Window& window : windows) formula = window_node(formula, window);
  return view_node(formula, result);
}

Expr TensorViews::by_indices(const Layout& view) {
  const std::vector<Expr> strides(view.strides.begin(), view.strides.end());
  Expr rest = linear_fill(view.shape, view.offset, strides), is_inside = rest >= 0, index = 0;
  for (std::size_t axis = 0; axis < grid_.shape.size(); ++axis) {
    const Expr own = floor_divide(rest, grid_.strides[axis]);
    is_inside = is_inside & (own < grid_.shape[axis]);
    index = index * grid_.shape[axis] + own;
    rest = rest % grid_.strides[axis];
  }
  const std::int64_t size = elements_.size();
  return take(reshaped({size}), where(is_inside & (rest == 0), index, size), 0, {TakeMode::fill});
}

}  // namespace fusewise::autodiff
