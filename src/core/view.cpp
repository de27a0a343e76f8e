#include "core/view.hpp"

namespace fusewise {

std::pair<std::int64_t, std::int64_t> View::Source::within(std::int64_t extent,
                                                           std::int64_t count) const {
  const std::int64_t first = step > 0 ? start : extent - 1 - start;
  const auto reaching = [&](std::int64_t bound) {
    return std::min(count, ceil_divide(std::max<std::int64_t>(bound - first, 0), std::abs(step)));
  };
  return {reaching(0), reaching(extent)};
}

View View::broadcast(const Shape& from, const Shape& to) {
  View view{to};
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1) view.follow(axis, axis + to.size() - from.size());
  }
  return view;
}

View View::range(const Shape& source, std::size_t axis, std::int64_t start, std::int64_t count,
                 std::int64_t step) {
  View view = identity(source);
  view.shape[axis] = count;
  view.follow(axis, axis, start, step);
  return view;
}

View View::without(const Shape& shape, AxisSet dropped) {
  View view;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (dropped[axis]) continue;
    view.shape.push_back(shape[axis]);
    view.follow(axis, view.shape.size() - 1);
  }
  return view;
}

std::optional<View> View::of_rows(const Shape& rows, const Shape& shape, const Axes& axes) {
  Shape kept = shape;
  for (const std::size_t axis : axes) kept[axis] = 1;
  View view{shape};
  std::size_t next = 0;
  const auto skip_ones = [&] {
    while (next < shape.size() && kept[next] == 1) ++next;
  };
  for (std::size_t source = 0; source < rows.size(); ++source) {
    if (rows[source] == 1) continue;
    skip_ones();
    if (next == shape.size() || shape[next] != rows[source]) return std::nullopt;
    view.follow(source, next++);
  }
  skip_ones();
  return next == shape.size() ? std::optional(view) : std::nullopt;
}

// An index that cannot move is always written as fixed, so that equal maps compare equal.
void View::follow(std::size_t source_axis, std::size_t axis, std::int64_t start,
                  std::int64_t step) {
  sources[source_axis] = step == 0 || shape[axis] <= 1 ? Source{start} : Source{start, step, axis};
}

View View::of(const View& inner) const {
  View view{shape};
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    const Source &first = inner.sources[axis], &second = sources[first.axis];
    view.follow(axis, second.axis, first.start + first.step * second.start,
                first.step * second.step);
  }
  return view;
}

Layout View::of(const Layout& source) const {
  Layout layout{shape, Strides::filled(shape.size(), 0), source.offset};
  if (element_count(shape) == 0) return layout;
  for (std::size_t axis = 0; axis < source.shape.size(); ++axis) {
    layout.offset += sources[axis].start * source.strides[axis];
    layout.strides[sources[axis].axis] += sources[axis].step * source.strides[axis];
  }
  return layout;
}

Shape Window::of(Shape source) const {
  source[axis] = (source[axis] - 1 - (size - 1) * dilation) / step + 1;
  source.push_back(size);
  return source;
}

Layout Window::of(Layout source) const {
  source.shape = of(source.shape);
  source.strides.push_back(source.strides[axis] * dilation);
  source.strides[axis] *= step;
  return source;
}

bool has_overlapping_windows(const Layout& layout) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis)
    count *= layout.strides[axis] != 0 ? layout.shape[axis] : 1;
  return count > 0 && count > span_of(layout.shape, layout.strides);
}

}  // namespace fusewise
