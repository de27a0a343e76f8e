#include "core/layout.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

std::int64_t extent_from_end(const Shape& shape, std::size_t back) {
  return back <= shape.size() ? shape[shape.size() - back] : 1;
}

/// Advice for the commonest mistake: a vector meant for an axis other than the last.
std::string suggest_reshape(const Shape& a, const Shape& b) {
  const bool is_first = a.size() == 1;
  const Shape &vector = is_first ? a : b, &other = is_first ? b : a;
  const auto* match = vector.size() == 1 ? std::ranges::find(other, vector[0]) : other.end();
  if (match == other.end()) return "Extents must be equal, or one of them 1.";
  Shape advice = Shape::filled(static_cast<std::size_t>(other.end() - match), 1);
  advice[0] = vector[0];
  return fmt::format("To apply it along axis {}, reshape the {} operand to {}.",
                     match - other.begin(), is_first ? "first" : "second", to_string(advice));
}

}  // namespace

void check_shape(std::string_view operation, const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      fail<ValueError>("{}: the shape {} has a negative extent.", operation, to_string(shape));
    }
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) ||
        count > max_size) {
      fail<ValueError>("{}: the shape {} is too large: the limit is 2^59 elements.", operation,
                       to_string(shape));
    }
  }
}

std::int64_t byte_count(const Shape& shape, DType dtype) {
  std::int64_t bits = 0;
  if (__builtin_mul_overflow(element_count(shape), traits(dtype).bits, &bits) || bits > max_size) {
    fail<MemoryError>("no memory holds a {} tensor of shape {}.", to_string(dtype),
                      to_string(shape));
  }
  return ceil_divide(bits, 8);
}

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Strides dense_strides_like(const Layout& model) {
  std::vector<std::size_t> places(model.shape.size());
  std::iota(places.begin(), places.end(), 0);
  std::vector<std::size_t> order = places;
  std::erase_if(places, [&](std::size_t axis) { return model.strides[axis] == 0; });
  std::vector<std::size_t> sorted = places;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](std::size_t axis) { return std::abs(model.strides[axis]); });
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];

  Strides strides = model.shape;
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<std::int64_t>(model.shape[order[i]], 1);
  }
  return strides;
}

bool is_row_major(const Layout& layout) {
  return element_count(layout.shape) == 0 ||
         same_strides(layout.shape, layout.strides, row_major_strides(layout.shape));
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (a[axis] != b[axis] && shape[axis] > 1) return false;
  }
  return true;
}

std::optional<Layout> try_reshape(const Layout& layout, const Shape& shape) {
  Layout result{shape, row_major_strides(shape), layout.offset};
  if (element_count(shape) <= 1) return result;

  // From the last axis on, each new axis takes its extent out of a run of evenly spaced elements.
  std::size_t source = layout.shape.size();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      if (layout.shape[--source] == 1) continue;
      if (run == 1) stride = layout.strides[source];
      if (layout.strides[source] != run * stride) return std::nullopt;
      run *= layout.shape[source];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const std::int64_t x = extent_from_end(a, back), y = extent_from_end(b, back);
    if (x != y && x != 1 && y != 1) {
      fail<ValueError>("{}: cannot broadcast shapes {} and {}: axis -{} has {} against {}.\n{}",
                       operation, to_string(a), to_string(b), back, x, y, suggest_reshape(a, b));
    }
    result[result.size() - back] = x == 1 ? y : x;
  }
  check_shape(operation, result);
  return result;
}

void check_broadcasts_to(std::string_view operation, const Shape& from, const Shape& to) {
  bool fits = from.size() <= to.size();
  for (std::size_t back = 1; fits && back <= from.size(); ++back) {
    const std::int64_t extent = extent_from_end(from, back);
    fits = extent == 1 || extent == extent_from_end(to, back);
  }
  if (fits) return;
  fail<ValueError>(
      "{}: cannot broadcast shape {} to {}. Counted from the last axis, each extent must be equal "
      "or 1.",
      operation, to_string(from), to_string(to));
}

std::size_t normalize_axis(std::string_view operation, std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    fail<IndexError>("{}: axis {} is out of range for {} axes.", operation, axis, rank);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

AxisSet axis_set(std::string_view operation, const Axes& axes, std::size_t rank) {
  AxisSet set;
  for (const std::int64_t axis : axes) set.set(normalize_axis(operation, axis, rank));
  if (set.count() != axes.size()) {
    fail<ValueError>("{}: the axes {} name an axis twice.", operation, to_string(axes));
  }
  return set;
}

Axes axis_list(AxisSet set) {
  Axes axes;
  for (std::size_t axis = 0; axis < set.size(); ++axis) {
    if (set[axis]) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return axes;
}

}  // namespace fusewise
