#include <fusewise/fills.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "core/fail.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

/// Splits each axis in two, of which one is broadcast, and merges them again. With `as_whole`, the
/// broadcast one is the outer.
Expr stretched(std::string_view operation, const Expr& x, const Dims& times, bool as_whole) {
  Shape once, spread, merged;
  const auto add = [&](std::int64_t own, std::int64_t repeated) {
    if (repeated == 1) return;
    once.push_back(own);
    spread.push_back(repeated);
  };
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    if (times[axis] < 0) fail<ValueError>("{}: cannot repeat {} times.", operation, times[axis]);
    if (as_whole) add(1, times[axis]);
    add(x.shape()[axis], x.shape()[axis]);
    if (!as_whole) add(1, times[axis]);
    check_shape(operation, spread);
    merged.push_back(x.shape()[axis] * times[axis]);
  }
  // Left as a node, and not folded into a tensor's strides, it tells the passes to merge last.
  const View view = View::broadcast(once, spread);
  return reshape(make_node(Node::AffineView{&view}, x.dtype(), spread, {reshape(x, once)},
                           {.keeps_bits = node_of(x).keeps_bits}),
                 merged);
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
  if (x.ndim() < repetitions.size()) return tile(expand_dims(x, 0), repetitions);
  Dims times = Dims::filled(x.ndim(), 1);
  std::ranges::copy_backward(repetitions, times.end());
  return stretched("tile", x, times, /*as_whole=*/true);
}

Expr repeat(const Expr& x, std::int64_t repeats, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(reshape(x, {x.size()}), repeats, 0);
  Dims times = Dims::filled(x.ndim(), 1);
  times[normalize_axis("repeat", *axis, x.ndim())] = repeats;
  return stretched("repeat", x, times, /*as_whole=*/false);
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
