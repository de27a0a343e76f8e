#include <algorithm>
#include <fusewise/eval.hpp>
#include <fusewise/views.hpp>

#include "api/lineage.hpp"
#include "core/fail.hpp"
#include "core/tensor_data.hpp"
#include "rewrite/passes.hpp"

namespace fusewise {
namespace {

/// A slice of a concat lets go of the parts that it skips: their tensors may then be freed or
/// overwritten, and a window that slides in a loop does not grow.
Expr look(const Expr& x, const View& view) {
  return element_count(view.shape) < x.size() ? rewrite::view_of_parts(x, view)
                                              : view_node(x, view);
}
Tensor look(const Tensor& x, const View& view) {
  return with_layout(x, view.of(x.internals().layout));
}

Expr reshape_to(const Expr& x, const Shape& shape) { return reshape_node(x, shape); }
Tensor reshape_to(const Tensor& x, const Shape& shape) {
  const std::optional<Layout> layout = try_reshape(x.internals().layout, shape);
  return layout ? with_layout(x, *layout) : reshape_to(copy_of(x), shape);
}

Expr slide(const Expr& x, const Window& window) { return window_node(x, window); }
Tensor slide(const Tensor& x, const Window& window) {
  TensorData data = x.internals();
  data.layout = window.of(data.layout);
  data.is_read_only = true;
  return Tensor(std::make_shared<TensorData>(std::move(data)));
}

/// The same windows, with a step and a dilation that cannot overflow a stride.
Window checked(Window window, const Shape& shape) {
  const auto [axis, size, step, dilation] = window;
  if (size < 1 || step < 1 || dilation < 1) {
    fail<ValueError>("sliding_window: the size {}, step {} and dilation {} must all be positive.",
                     size, step, dilation);
  }
  if (shape[axis] == 0 || size - 1 > (shape[axis] - 1) / dilation) {
    fail<ValueError>(
        "sliding_window: a window of size {} and dilation {} does not fit in axis {} of shape {}.",
        size, dilation, axis, to_string(shape));
  }
  check_shape("sliding_window", window.of(shape));
  return {axis, size, std::min(step, shape[axis]), size == 1 ? 1 : dilation};
}

View slice_view(const Shape& shape, std::size_t axis, Slice range) {
  if (range.step == 0) fail<ValueError>("slice: the step is 0.");
  const std::int64_t extent = shape[axis];
  const std::int64_t step = std::clamp(range.step, -max_size, max_size);
  const std::int64_t lowest = step > 0 ? 0 : -1, highest = extent + lowest;
  const auto bound = [&](std::optional<std::int64_t> index, std::int64_t absent) {
    return index ? std::clamp(*index < 0 ? *index + extent : *index, lowest, highest) : absent;
  };
  const std::int64_t start = bound(range.start, step > 0 ? lowest : highest);
  const std::int64_t stop = bound(range.stop, step > 0 ? highest : lowest);
  const std::int64_t distance = std::max<std::int64_t>(step > 0 ? stop - start : start - stop, 0);
  return View::range(shape, axis, start, ceil_divide(distance, std::abs(step)), step);
}

Shape infer_extent(const Shape& from, const Shape& requested) {
  Shape shape = requested;
  auto* unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  check_shape("reshape", shape);
  const std::int64_t known = element_count(shape), count = element_count(from);
  if (unknown != shape.end() && known != 0) *unknown = count / known;
  if (element_count(shape) != count || (unknown != shape.end() && known == 0)) {
    fail<ValueError>("reshape: shape {} has {} elements, which do not make shape {}.",
                     to_string(from), count, to_string(requested));
  }
  return shape;
}

}  // namespace

template <class T>
T slice(const T& x, std::int64_t axis, Slice range) {
  return look(x, slice_view(x.shape(), normalize_axis("slice", axis, x.ndim()), range));
}

template <class T>
T select(const T& x, std::int64_t axis, std::int64_t index) {
  const std::size_t chosen = normalize_axis("select", axis, x.ndim());
  const std::int64_t extent = x.shape()[chosen];
  if (index < -extent || index >= extent) {
    fail<IndexError>("select: index {} is out of range for axis {} of shape {}.", index, axis,
                     to_string(x.shape()));
  }
  View view = View::without(x.shape(), AxisSet().set(chosen));
  view.sources[chosen].start = index < 0 ? index + extent : index;
  return look(x, view);
}

template <class T>
T flip(const T& x, const Axes& axes) {
  const AxisSet flipped = axis_set("flip", axes, x.ndim());
  View view = View::identity(x.shape());
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    if (flipped[axis]) view.follow(axis, axis, x.shape()[axis] - 1, -1);
  }
  return look(x, view);
}

template <class T>
T permute_dims(const T& x, const Axes& axes) {
  if (axis_set("permute_dims", axes, x.ndim()).count() != x.ndim()) {
    fail<ValueError>("permute_dims: shape {} has {} axes, and {} does not name them all.",
                     to_string(x.shape()), x.ndim(), to_string(axes));
  }
  View view;
  for (const std::int64_t axis : axes) {
    const std::size_t source = normalize_axis("permute_dims", axis, x.ndim());
    view.shape.push_back(x.shape()[source]);
    view.follow(source, view.shape.size() - 1);
  }
  return look(x, view);
}

template <class T>
T matrix_transpose(const T& x) {
  if (x.ndim() < 2) {
    fail<ValueError>("matrix_transpose: shape {} has fewer than 2 axes.", to_string(x.shape()));
  }
  Axes axes;
  while (axes.size() < x.ndim()) axes.push_back(static_cast<std::int64_t>(axes.size()));
  std::swap(axes[x.ndim() - 2], axes.back());
  return permute_dims(x, axes);
}

template <class T>
T broadcast_to(const T& x, const Shape& shape) {
  check_shape("broadcast_to", shape);
  check_broadcasts_to("broadcast_to", x.shape(), shape);
  return look(x, View::broadcast(x.shape(), shape));
}

template <class T>
T reshape(const T& x, const Shape& shape) {
  return reshape_to(x, infer_extent(x.shape(), shape));
}

template <class T>
T squeeze(const T& x, const Axes& axes) {
  const AxisSet dropped = axis_set("squeeze", axes, x.ndim());
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    if (dropped[axis] && x.shape()[axis] != 1) {
      fail<ValueError>("squeeze: axis {} of shape {} does not have extent 1.", axis,
                       to_string(x.shape()));
    }
  }
  return look(x, View::without(x.shape(), dropped));
}

template <class T>
T expand_dims(const T& x, std::int64_t axis) {
  const std::size_t inserted = normalize_axis("expand_dims", axis, x.ndim() + 1);
  View view{Shape::filled(x.ndim() + 1, 1)};
  for (std::size_t source = 0; source < x.ndim(); ++source) {
    const std::size_t moved = source < inserted ? source : source + 1;
    view.shape[moved] = x.shape()[source];
    view.follow(source, moved);
  }
  return look(x, view);
}

template <class T>
T diagonal(const T& x, std::int64_t offset, std::int64_t axis1, std::int64_t axis2) {
  View view = View::without(x.shape(), axis_set("diagonal", {axis1, axis2}, x.ndim()));
  const std::size_t rows = normalize_axis("diagonal", axis1, x.ndim());
  const std::size_t columns = normalize_axis("diagonal", axis2, x.ndim());
  const std::int64_t first_row = -std::clamp<std::int64_t>(offset, -x.shape()[rows], 0);
  const std::int64_t first_column = std::clamp<std::int64_t>(offset, 0, x.shape()[columns]);
  view.shape.push_back(std::min(x.shape()[rows] - first_row, x.shape()[columns] - first_column));
  view.follow(rows, view.shape.size() - 1, first_row);
  view.follow(columns, view.shape.size() - 1, first_column);
  return look(x, view);
}

template <class T>
T sliding_window(const T& x, const Shape& window_shape, const WindowOptions& options) {
  const std::size_t count = options.axis ? options.axis->size() : x.ndim();
  if (window_shape.size() != count) {
    fail<ValueError>(
        "sliding_window: the window {} needs one size for each of {} axes. To slide along other "
        "axes, name them with `axis`.",
        to_string(window_shape), count);
  }
  for (const Dims& numbers : {options.step, options.dilation}) {
    if (numbers.size() == 1 || numbers.size() == count) continue;
    fail<ValueError>("sliding_window: a step or a dilation is one number or {}, not {}.", count,
                     to_string(numbers));
  }
  T result = x;
  for (std::size_t i = 0; i < count; ++i) {
    const auto own = [&](const Dims& numbers) { return numbers[numbers.size() == 1 ? 0 : i]; };
    const Window window{
        options.axis ? normalize_axis("sliding_window", (*options.axis)[i], x.ndim()) : i,
        window_shape[i], own(options.step), own(options.dilation)};
    result = slide(result, checked(window, result.shape()));
  }
  return result;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define FUSEWISE_INSTANTIATE_VIEWS(T)                                      \
  template T slice(const T&, std::int64_t, Slice);                         \
  template T select(const T&, std::int64_t, std::int64_t);                 \
  template T flip(const T&, const Axes&);                                  \
  template T permute_dims(const T&, const Axes&);                          \
  template T matrix_transpose(const T&);                                   \
  template T broadcast_to(const T&, const Shape&);                         \
  template T reshape(const T&, const Shape&);                              \
  template T squeeze(const T&, const Axes&);                               \
  template T expand_dims(const T&, std::int64_t);                          \
  template T sliding_window(const T&, const Shape&, const WindowOptions&); \
  template T diagonal(const T&, std::int64_t, std::int64_t, std::int64_t);
// NOLINTEND(bugprone-macro-parentheses)

FUSEWISE_INSTANTIATE_VIEWS(Tensor)
FUSEWISE_INSTANTIATE_VIEWS(Expr)

}  // namespace fusewise
