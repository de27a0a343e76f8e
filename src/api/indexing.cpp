#include "api/indexing.hpp"

#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/checks.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

/// So few are quicker to compare with each other than through a table.
constexpr std::int64_t max_compared_indices = 64;

Shape with_extent(Shape shape, std::size_t axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

/// `shape`, with the extents of `middle` in place of `axis`.
Shape spliced(std::string_view operation, const Shape& shape, std::size_t axis,
              const Shape& middle) {
  Shape result;
  for (std::size_t i = 0; i < axis; ++i) result.push_back(shape[i]);
  for (const std::int64_t extent : middle) result.push_back(extent);
  for (std::size_t i = axis + 1; i < shape.size(); ++i) result.push_back(shape[i]);
  check_shape(operation, result);
  return result;
}

/// A view of `x` with `rank` axes, of which its own start at `first`.
Expr placed(const Expr& x, std::size_t first, std::size_t rank) {
  View view{Shape::filled(rank, 1)};
  for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
    view.shape[first + axis] = x.shape()[axis];
    view.follow(axis, first + axis);
  }
  return view_node(x, view);
}

/// The indices have the source's rank.
Expr take_along(const Expr& source, const Expr& indices, std::size_t axis, const Shape& shape) {
  if (source.shape()[axis] == 0) return zeros(shape, {source.dtype(), indices.device()});
  return gather_node(indices, source, axis, shape);
}

std::size_t axis_along(std::string_view operation, const Expr& x, const Expr& indices,
                       std::int64_t axis) {
  if (indices.ndim() != x.ndim()) {
    fail<ValueError>("{}: the indices have shape {}, but need as many axes as shape {} has.",
                     operation, to_string(indices.shape()), to_string(x.shape()));
  }
  return normalize_axis(operation, axis, x.ndim());
}

/// Whether no later index along `axis` is the same, by comparing all pairs.
Expr is_last_of_its_value(const Expr& indices, std::size_t axis) {
  const auto along = static_cast<std::int64_t>(axis);
  const Expr positions =
      index_node(with_extent(Shape::filled(indices.ndim(), 1), axis, indices.shape()[axis]), {});
  const auto own = [&](const Expr& x) { return expand_dims(x, along + 1); };
  const auto other = [&](const Expr& x) { return expand_dims(x, along); };
  return all((own(indices) != other(indices)) | (own(positions) >= other(positions)), along + 1);
}

/// Of indices that name one place, the last wins.
Expr expand_put(std::span<const Expr> inputs, const Node::Composite& put) {
  const Expr &x = inputs[0], &indices = inputs[1], &values = inputs[2];
  const auto axis = static_cast<std::size_t>(std::countr_zero(put.axes.to_ulong()));
  const std::int64_t extent = x.shape()[axis], count = indices.shape()[axis];
  const auto scatter = [&](const Expr& distinct, const Expr& is_written, const Expr& written) {
    const Expr spread = broadcast_to(values, with_extent(x.shape(), axis, count));
    return make_node(Node::Scatter{axis}, x.dtype(), x.shape(),
                     {distinct, spread, x, choose_node(is_written, written, x, true)},
                     {.keeps_bits = true});
  };
  const Expr wrapped = where(indices < 0, indices + extent, indices);
  if (count == 1) {
    const Expr places = index_node(with_extent(Shape::filled(x.ndim(), 1), axis, extent), {});
    return scatter(indices, places == wrapped, values);
  }

  const auto find_writers = [&](bool is_sparse) {
    return make_node(Node::LastWriter{axis, is_sparse}, uint32,
                     with_extent(indices.shape(), axis, extent), {indices, 0});
  };
  // Clearing one place by its index costs as much as clearing a cache line.
  const bool is_sparse = count < extent / 16;
  const Expr writers = find_writers(false);
  const Expr wins = is_sparse && count <= max_compared_indices && x.ndim() < max_rank
                        ? is_last_of_its_value(wrapped, axis)
                        : gather_node(indices, is_sparse ? find_writers(true) : writers, axis,
                                      indices.shape()) == index_node(indices.shape(), {}) + 1;
  const std::int64_t stride = row_major_strides(indices.shape())[axis];
  const Expr writer = remainder(floor_divide(astype(writers, int64) - 1, stride), count);
  return scatter(where(wins, indices, extent), writers != 0,
                 values.shape()[axis] == 1 ? values : gather_node(writer, values, axis, x.shape()));
}

/// All three have one rank.
Expr put_along(std::string_view operation, const Expr& x, const Expr& indices, const Expr& values,
               std::size_t axis) {
  static constexpr Node::Composite::Definition definition{"put", expand_put};
  Expr put = make_node(Node::Composite{&definition, AxisSet().set(axis)}, x.dtype(), x.shape(),
                       {x, indices, values}, {.keeps_bits = true});
  const std::int64_t count = indices.shape()[axis];
  if (x.size() == 0 || count == 0) return x;
  if (count > 1 && indices.size() > static_cast<std::int64_t>(integer_max(uint32))) {
    fail<ValueError>("{}: {} indices are too many: the limit is 2^32 - 1.", operation,
                     indices.size());
  }
  return put;
}

}  // namespace

Expr as_indices(std::string_view operation, const Expr& indices, std::int64_t extent, bool raises) {
  if (kind_of(indices.dtype()) != Kind::integer) {
    fail<TypeError>("{}: indices must be integers, not {}.{}", operation,
                    to_string(indices.dtype()),
                    indices.dtype() == bool_ ? " To apply a mask, use where." : "");
  }
  // A uint64 that wrapped would count from the end.
  Expr wide = indices.dtype() == int64 && !node_of(indices).is_weak
                  ? indices
                  : astype(indices, int64, {.saturate = true});
  if (!raises || indices.size() == 0) return wide;

  const auto check = [=](std::span<const Scalar> values) {
    if (exact_value(values[0]) >= -extent && exact_value(values[0]) < extent) return;
    fail<IndexError>("{}: index {} is out of range for an axis of extent {}.", operation,
                     to_string(values[0]), extent);
  };
  if (check_scalars({{indices}, check})) return wide;
  if (extent == 0)
    fail<IndexError>("{}: every index is out of range for an axis of extent 0.", operation);
  return checked_indices(wide, extent);
}

Expr as_values(std::string_view operation, const Expr& values, DType dtype, const Shape& places) {
  check_broadcasts_to(operation, values.shape(), places);
  if (node_of(values).is_weak) return adopt_scalar(operation, values, dtype);
  if (kind_of(values.dtype()) > kind_of(dtype)) {
    fail<TypeError>("{}: cannot write {} into {}. Convert it with astype.", operation,
                    to_string(values.dtype()), to_string(dtype));
  }
  return values.dtype() == dtype ? values : astype(values, dtype);
}

Expr take(const Expr& x, const Expr& indices, std::optional<std::int64_t> axis,
          TakeOptions options) {
  if (!axis) return take(reshape(x, {x.size()}), indices, 0, options);
  const std::size_t along = normalize_axis("take", *axis, x.ndim());
  const Shape middle = indices.ndim() == 0 ? Shape{1} : indices.shape();
  const Shape shape = spliced("take", x.shape(), along, middle);

  View spread{spliced("take", x.shape(), along, Shape::filled(middle.size(), 1))};
  spread.shape[along] = x.shape()[along];
  for (std::size_t i = 0; i < x.ndim(); ++i)
    spread.follow(i, i > along ? i + middle.size() - 1 : i);
  const Expr positions =
      as_indices("take", indices, x.shape()[along], options.mode == TakeMode::raise);
  const Expr taken =
      take_along(view_node(x, spread), placed(positions, along, shape.size()), along, shape);
  return indices.ndim() == 0 ? view_node(taken, View::without(shape, 1U << along)) : taken;
}

Expr take_along_axis(const Expr& x, const Expr& indices, std::int64_t axis, TakeOptions options) {
  constexpr std::string_view name = "take_along_axis";
  const std::size_t along = axis_along(name, x, indices, axis);
  const Shape shape = broadcast_shapes(name, with_extent(x.shape(), along, 1), indices.shape());
  return take_along(x, as_indices(name, indices, x.shape()[along], options.mode == TakeMode::raise),
                    along, shape);
}

Expr put(const Expr& x, const Expr& indices, const Expr& values, std::optional<std::int64_t> axis,
         PutOptions options) {
  if (!axis) return reshape(put(reshape(x, {x.size()}), indices, values, 0, options), x.shape());
  const std::size_t along = normalize_axis("put", *axis, x.ndim());
  const Expr positions =
      as_indices("put", indices, x.shape()[along], options.mode == PutMode::raise);
  const Shape places = spliced("put", x.shape(), along, indices.shape());
  Expr given = as_values("put", values, x.dtype(), places);
  if (indices.ndim() == 1 || given.ndim() + along < x.ndim()) {
    given = placed(given, x.ndim() - given.ndim(), x.ndim());
  } else {
    given = reshape(broadcast_to(given, places), with_extent(x.shape(), along, indices.size()));
  }
  const Expr line = indices.ndim() > 1 ? reshape(positions, {indices.size()}) : positions;
  return put_along("put", x, placed(line, along, x.ndim()), given, along);
}

Expr put_along_axis(const Expr& x, const Expr& indices, const Expr& values, std::int64_t axis,
                    PutOptions options) {
  constexpr std::string_view name = "put_along_axis";
  const std::size_t along = axis_along(name, x, indices, axis);
  const Shape places = with_extent(x.shape(), along, indices.shape()[along]);
  check_broadcasts_to(name, indices.shape(), places);
  const Expr given = as_values(name, values, x.dtype(), places);
  return put_along(name, x,
                   as_indices(name, indices, x.shape()[along], options.mode == PutMode::raise),
                   placed(given, x.ndim() - given.ndim(), x.ndim()), along);
}

}  // namespace fusewise
