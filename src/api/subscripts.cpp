// NumPy's indexing by arrays and masks, as `take` and `put` along one merged axis.

#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <numeric>

#include "api/data_dependent.hpp"
#include "api/indexing.hpp"
#include "core/fail.hpp"
#include "core/tensor_data.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

constexpr std::string_view name = "index";

bool is_mask(const Expr& index) { return index.dtype() == bool_; }

/// Some indices, and the consecutive axes of `x` that they take.
class ArraySubscript {
 public:
  ArraySubscript(const Expr& x, const std::vector<Expr>& indices, std::int64_t axis)
      : x_(x), indices_(indices) {
    if (indices.empty()) fail<ValueError>("index: needs at least one index.");
    // A 0-d mask takes no axis, and may come after the last.
    first_ = end_ =
        std::cmp_equal(axis, x.ndim()) ? x.ndim() : normalize_axis(name, axis, x.ndim());
    for (const Expr& index : indices) add(index);
  }

  std::int64_t axis() const { return static_cast<std::int64_t>(first_); }
  std::size_t axes_after() const { return x_.ndim() - end_; }
  std::int64_t extent() const {
    return std::reduce(extents_.begin(), extents_.end(), std::int64_t{1}, std::multiplies());
  }

  /// The shape of `x`, with `middle` in place of the axes.
  Shape shape_with(const Shape& middle) const {
    Shape shape(std::span(x_.shape()).first(first_));
    for (const std::int64_t extent : middle) shape.push_back(extent);
    for (const std::int64_t extent : std::span(x_.shape()).subspan(end_)) shape.push_back(extent);
    return shape;
  }
  Expr merged() const { return reshape(x_, shape_with({extent()})); }

  /// As a vector.
  Tensor evaluate_mask(const Expr& mask) const {
    return evaluate_for_shape("indexing by a mask", reshape(mask, {mask.size()}), x_.device());
  }

  /// Along the merged axis. They are checked, and one that fails the check is out of range.
  Expr positions() const {
    std::vector<Expr> checked;
    checked.reserve(indices_.size());
    for (const Expr& index : indices_) {
      checked.push_back(is_mask(index) ? Expr(positions_of_true(evaluate_mask(index)))
                                       : as_indices(name, index, extents_[checked.size()], true));
    }
    if (checked.size() == 1) return checked[0];
    check_broadcast(checked);
    Expr flat = 0, is_valid = true;
    for (std::size_t i = 0; i < checked.size(); ++i) {
      const Expr wrapped = from_start(checked[i], extents_[i]);
      flat = flat * extents_[i] + wrapped;
      is_valid = is_valid & (wrapped >= 0) & (wrapped < extents_[i]);
    }
    return where(is_valid, flat, extent());
  }

 private:
  void add(const Expr& index) {
    if (kind_of(index.dtype()) > Kind::integer)
      fail<IndexError>("index: an array must hold integers or bool, not {}.",
                       to_string(index.dtype()));
    const std::size_t count = is_mask(index) ? index.ndim() : 1;
    if (end_ + count > x_.ndim())
      fail<IndexError>("index: the indices are too many for shape {}.", to_string(x_.shape()));
    const Shape taken(std::span(x_.shape()).subspan(end_, count));
    // The standard lets a mask have an extent of 0 along any axis.
    const auto fits = [](std::int64_t own, std::int64_t extent) {
      return own == extent || own == 0;
    };
    if (is_mask(index) && !std::ranges::equal(index.shape(), taken, fits)) {
      fail<IndexError>("index: a mask of shape {} does not match the axes of extents {}.",
                       to_string(index.shape()), to_string(taken));
    }
    extents_.push_back(element_count(taken));
    end_ += count;
  }

  /// As in NumPy, a mismatch is an `IndexError`.
  static void check_broadcast(const std::vector<Expr>& indices) try {
    Shape common;
    for (const Expr& index : indices) common = broadcast_shapes(name, common, index.shape());
  } catch (const ValueError& error) {
    throw IndexError(error.what());
  }

  const Expr& x_;
  const std::vector<Expr>& indices_;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  /// For each index, the elements of its axes.
  Dims extents_;
};

/// `x` as strides over a vector, beneath all its views and windows.
std::pair<Expr, Layout> over_vector(const Expr& x) {
  const Node& node = node_of(x);
  if (const Input* input = node.as_input()) {
    Layout layout = input->tensor().internals().layout;
    Layout all{{1}, {1}, layout.offset};
    for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
      const std::int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
      all.shape[0] += std::abs(reach);
      all.offset += std::min<std::int64_t>(reach, 0);
    }
    layout.offset -= all.offset;
    return {with_layout(input->tensor(), all), layout};
  }
  const auto* window = node.as<Node::Window>();
  if (window == nullptr && node.as_view() == nullptr)
    return {reshape(x, {x.size()}), {x.shape(), row_major_strides(x.shape())}};
  const auto [vector, layout] = over_vector(node.inputs[0]);
  return {vector, window != nullptr ? window->of(layout) : node.as_view()->of(layout)};
}

/// Where merging the axes would copy `x`, which may be a huge view of overlapping windows, a few
/// elements are better found one by one.
std::optional<Expr> take_few(const Expr& x, const ArraySubscript& subscript,
                             const Expr& positions) {
  const Shape shape = subscript.shape_with(positions.shape());
  if (element_count(shape) == 0 || element_count(shape) >= x.size()) return {};
  const auto [vector, layout] = over_vector(x);
  if (try_reshape(layout, subscript.shape_with({subscript.extent()}))) return {};

  const auto first = static_cast<std::size_t>(subscript.axis());
  const std::size_t end = x.ndim() - subscript.axes_after();
  Expr merged = positions;
  for (std::size_t i = 0; i < subscript.axes_after(); ++i) merged = expand_dims(merged, -1);
  const Expr is_valid = merged < subscript.extent();
  Expr offsets = layout.offset;
  for (std::size_t axis = x.ndim(); axis-- > 0;) {
    const std::int64_t extent = x.shape()[axis];
    const std::size_t place = axis < first ? axis : axis + shape.size() - x.ndim();
    const bool is_indexed = axis >= first && axis < end;
    const Expr own =
        is_indexed ? merged % extent
                   : index_node(with_extent(Shape::filled(shape.size(), 1), place, extent), {});
    offsets = offsets + own * layout.strides[axis];
    if (is_indexed) merged = floor_divide(merged, extent);
  }
  return take(vector, where(is_valid, offsets, vector.size()), 0, {TakeMode::fill});
}

/// As in NumPy, values may have extra leading axes of extent 1.
Expr fitted(Expr values, DType dtype, const Shape& places) {
  while (values.ndim() > places.size() && values.shape()[0] == 1) values = squeeze(values, {0});
  return as_values("assign", values, dtype, places);
}

/// Each element is written at most once, so no scatter is needed.
Expr put_under_mask(const Expr& x, const ArraySubscript& subscript, const Expr& mask,
                    const Expr& values) {
  const std::size_t after = subscript.axes_after();
  const auto mask_axis = -1 - static_cast<std::int64_t>(after);
  Expr is_written = mask, written = values;
  if (values.ndim() <= after || values.shape()[values.ndim() + mask_axis] == 1) {
    written = fitted(values, x.dtype(), subscript.shape_with({1}));
    if (written.ndim() > after) {
      written = squeeze(written, {mask_axis});
      for (std::size_t i = 0; i < mask.ndim(); ++i) written = expand_dims(written, mask_axis);
    }
  } else {
    const Tensor line = subscript.evaluate_mask(mask);
    const std::int64_t count = count_true(line);
    is_written = reshape(line, mask.shape());
    written = take(fitted(values, x.dtype(), subscript.shape_with({count})),
                   reshape(ranks_of_true(line, count), mask.shape()), mask_axis, {TakeMode::fill});
  }
  for (std::size_t i = 0; i < after; ++i) is_written = expand_dims(is_written, -1);
  return choose_node(is_written, written, x, true);
}

}  // namespace

Expr take_at(const Expr& x, const std::vector<Expr>& indices, std::int64_t axis) {
  const ArraySubscript subscript(x, indices, axis);
  const Expr positions = subscript.positions();
  if (std::optional<Expr> few = take_few(x, subscript, positions)) return *few;
  return take(subscript.merged(), positions, subscript.axis(), {TakeMode::fill});
}

Expr put_at(const Expr& x, const std::vector<Expr>& indices, const Expr& values,
            std::int64_t axis) {
  const ArraySubscript subscript(x, indices, axis);
  if (indices.size() == 1 && is_mask(indices[0]) && indices[0].size() != 0)
    return put_under_mask(x, subscript, indices[0], values);
  const Expr positions = subscript.positions();
  const Expr given = fitted(values, x.dtype(), subscript.shape_with(positions.shape()));
  return reshape(
      put(subscript.merged(), positions, given, subscript.axis(), {.mode = PutMode::drop}),
      x.shape());
}

}  // namespace fusewise
