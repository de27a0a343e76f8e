#include <fusewise/fills.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "core/fail.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

/// Broadcasts along a new axis at `inserted`, which is `axis` or the next, and merges the two.
Expr stretched(std::string_view operation, const Expr& x, std::size_t axis, std::size_t inserted,
               std::int64_t times) {
  if (times < 0) fail<ValueError>("{}: cannot repeat {} times.", operation, times);
  if (times == 1) return x;
  const Expr once = expand_dims(x, static_cast<std::int64_t>(inserted));
  Shape spread = once.shape(), merged = x.shape();
  spread[inserted] = times;
  check_shape(operation, spread);
  merged[axis] *= times;
  return reshape(broadcast_to(once, spread), merged);
}

}  // namespace

template <class T>
T moveaxis(const T& x, const Axes& source, const Axes& destination) {
  const AxisSet moved = axis_set("moveaxis", source, x.ndim());
  if (axis_set("moveaxis", destination, x.ndim()).count() != source.size()) {
    fail<ValueError>("moveaxis: the axes {} need as many destinations, not {}.", to_string(source),
                     to_string(destination));
  }
  constexpr std::int64_t open = max_rank;
  Axes axes = Axes::filled(x.ndim(), open);
  for (std::size_t i = 0; i < source.size(); ++i)
    axes[normalize_axis("moveaxis", destination[i], x.ndim())] = source[i];
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    if (!moved[axis]) *std::ranges::find(axes, open) = static_cast<std::int64_t>(axis);
  }
  return permute_dims(x, axes);
}

template <class T>
std::vector<T> unstack(const T& x, std::int64_t axis) {
  const std::int64_t count = x.shape()[normalize_axis("unstack", axis, x.ndim())];
  std::vector<T> slices;
  slices.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) slices.push_back(select(x, axis, i));
  return slices;
}

template Tensor moveaxis(const Tensor&, const Axes&, const Axes&);
template Expr moveaxis(const Expr&, const Axes&, const Axes&);
template std::vector<Tensor> unstack(const Tensor&, std::int64_t);
template std::vector<Expr> unstack(const Expr&, std::int64_t);

Shape broadcast_shapes(const std::vector<Shape>& shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    check_shape("broadcast_shapes", shape);
    common = broadcast_shapes("broadcast_shapes", common, shape);
  }
  return common;
}

std::vector<Expr> broadcast_arrays(const std::vector<Expr>& arrays) {
  Shape common;
  for (const Expr& x : arrays) common = broadcast_shapes("broadcast_arrays", common, x.shape());
  std::vector<Expr> results = arrays;
  for (Expr& x : results) x = broadcast_to(x, common);
  return results;
}

std::vector<Expr> meshgrid(const std::vector<Expr>& vectors, GridIndexing indexing) {
  const bool swaps = indexing == GridIndexing::xy && vectors.size() > 1;
  std::vector<Expr> lines;
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    if (vectors[i].ndim() > 1)
      fail<ValueError>("meshgrid: takes vectors, not shape {}.", to_string(vectors[i].shape()));
    Shape line = Shape::filled(vectors.size(), 1);
    line[swaps && i < 2 ? 1 - i : i] = vectors[i].size();
    lines.push_back(reshape(vectors[i], line));
  }
  return broadcast_arrays(lines);
}

Expr tile(const Expr& x, const Dims& repetitions) {
  Expr tiled = x;
  while (tiled.ndim() < repetitions.size()) tiled = expand_dims(tiled, 0);
  for (std::size_t axis = tiled.ndim() - repetitions.size();
       const std::int64_t times : repetitions) {
    tiled = stretched("tile", tiled, axis, axis, times);
    ++axis;
  }
  return tiled;
}

Expr repeat(const Expr& x, std::int64_t repeats, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(reshape(x, {x.size()}), repeats, 0);
  const std::size_t along = normalize_axis("repeat", *axis, x.ndim());
  return stretched("repeat", x, along, along + 1, repeats);
}

Expr diff(const Expr& x, std::int64_t axis, const DiffOptions& options) {
  const std::size_t along = normalize_axis("diff", axis, x.ndim());
  if (options.n < 0) fail<ValueError>("diff: n is {}, and cannot be negative.", options.n);
  const auto as_slices = [&](const Expr& end) {
    if (end.ndim() != 0) return end;
    Shape shape = x.shape();
    shape[along] = 1;
    const bool adopts = node_of(end).is_weak && kind_of(end.dtype()) <= kind_of(x.dtype());
    return full(shape, end, {adopts ? std::optional(x.dtype()) : std::nullopt});
  };
  std::vector<Expr> parts{x};
  if (options.prepend) parts.insert(parts.begin(), as_slices(*options.prepend));
  if (options.append) parts.push_back(as_slices(*options.append));

  Expr result = concat(parts, axis);
  for (std::int64_t i = 0; i < options.n && result.shape()[along] > 0; ++i) {
    const Expr later = slice(result, axis, {1}), earlier = slice(result, axis, {0, -1});
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace fusewise
