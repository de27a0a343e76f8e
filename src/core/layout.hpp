#pragma once

#include <bitset>
#include <fusewise/dtype.hpp>
#include <fusewise/shape.hpp>
#include <optional>
#include <string_view>

namespace fusewise {

/// Where the elements of a tensor lie. Strides and the offset count elements.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;
};

/// No tensor has more elements or spans more bits than this, so sums of a few never overflow.
inline constexpr std::int64_t max_size = std::int64_t{1} << 59;

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

constexpr std::int64_t ceil_divide(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_divide(a, b) * b; }

/// Throws unless the extents are non-negative and their product is within `max_size`.
void check_shape(std::string_view operation, const Shape& shape);

/// The bytes of a dense tensor. Throws if no memory could hold them.
std::int64_t byte_count(const Shape& shape, DType dtype);

Strides row_major_strides(const Shape& shape);
/// Dense strides in the order of `model`'s. Its broadcast axes keep their places.
Strides dense_strides_like(const Layout& model);
bool is_row_major(const Layout& layout);

/// Whether two sets of strides reach the same elements of `shape`.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);

/// The same elements, in row-major order, under another shape of their count; if strides can say
/// it.
std::optional<Layout> try_reshape(const Layout& layout, const Shape& shape);

/// The shape that both broadcast to.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

/// Throws unless `from` broadcasts to `to`.
void check_broadcasts_to(std::string_view operation, const Shape& from, const Shape& to);

/// An axis counted from the first, where a negative one counts from the last.
std::size_t normalize_axis(std::string_view operation, std::int64_t axis, std::size_t rank);

using AxisSet = std::bitset<max_rank>;
/// Throws if an axis is out of range or is named twice.
AxisSet axis_set(std::string_view operation, const Axes& axes, std::size_t rank);
Axes axis_list(AxisSet set);

}  // namespace fusewise
