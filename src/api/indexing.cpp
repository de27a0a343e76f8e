#include "api/indexing.hpp"

#include <fusewise/detail/program.hpp>
#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/checks.hpp"
#include "api/data_dependent.hpp"
#include "api/reductions.hpp"
#include "api/scatter.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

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

Expr detail::checked_from_start(const Expr& indices, std::int64_t extent) {
  return checked_indices(as_indices("index", indices, extent, /*raises=*/false), extent,
                         /*may_be_negative=*/false);
}

Expr from_start(const Expr& indices, std::int64_t extent) {
  return where(indices < 0, indices + extent, indices);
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
  return put_along("put", x, placed(line, along, x.ndim()), given, along, options.reduce);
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
                   placed(given, x.ndim() - given.ndim(), x.ndim()), along, options.reduce);
}

Expr bincount(const Expr& indices, const BincountOptions& options) {
  constexpr std::string_view name = "bincount";
  if (indices.ndim() != 1)
    fail<ValueError>("bincount: takes a vector, not shape {}.", to_string(indices.shape()));
  if (options.weights && options.weights->shape() != indices.shape()) {
    fail<ValueError>("bincount: the weights have shape {}, but the indices have shape {}.",
                     to_string(options.weights->shape()), to_string(indices.shape()));
  }
  const Expr numbers = as_indices(name, indices, 0, false);
  std::int64_t length = options.length.value_or(0);
  if (!options.length && indices.size() > 0) {
    const auto greatest = evaluate_for_shape(name, max(numbers)).item().as<std::int64_t>();
    length = std::clamp<std::int64_t>(greatest, 0, max_size) + 1;
  }
  if (options.minlength < 0) fail<ValueError>("bincount: minlength is {}.", options.minlength);
  if (length >= 0) length = std::max(length, options.minlength);
  if (length == 0 && indices.size() > 0)
    fail<IndexError>("bincount: every index is out of range for a length of 0.");
  const Expr weights = options.weights.value_or(ones({1}, {int64}));
  const DType dtype = total_dtype(name, weights.dtype(), {});
  return put_along(name, zeros({length}, {dtype, indices.device()}),
                   checked_indices(numbers, length, /*may_be_negative=*/false),
                   converted(weights, dtype), 0, PutReduce::add);
}

}  // namespace fusewise
