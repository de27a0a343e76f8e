// The formulas of `put`. Both make the indices distinct before they scatter.

#include "api/scatter.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"
#include "api/reductions.hpp"
#include "api/segments.hpp"
#include "core/fail.hpp"
#include "graph/backward.hpp"
#include "kernel/sort.hpp"

namespace fusewise {
namespace {

using ops::Reducer;

/// So few are quicker to compare with each other than through a table.
constexpr std::int64_t max_compared_indices = 64;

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
Expr scatter(const Expr& x, const Expr& indices, const Expr& values, std::size_t axis,
             bool are_distinct) {
  const std::int64_t extent = x.shape()[axis], count = indices.shape()[axis];
  const auto node = [&](const Expr& distinct, const Expr& is_written, const Expr& written) {
    const Expr spread = broadcast_to(values, with_extent(x.shape(), axis, count));
    return make_node(Node::Scatter{axis}, x.dtype(), x.shape(),
                     {distinct, spread, x, choose_node(is_written, written, x, true)},
                     {.keeps_bits = true});
  };
  if (count == 1) {
    const Expr places = index_node(with_extent(Shape::filled(x.ndim(), 1), axis, extent), {});
    return node(indices, places == from_start(indices, extent), values);
  }

  const auto find_writers = [&](bool is_sparse) {
    return make_node(Node::LastWriter{axis, is_sparse}, uint32,
                     with_extent(indices.shape(), axis, extent), {indices, 0});
  };
  // Clearing one place by its index costs as much as clearing a cache line.
  const bool is_sparse = count < extent / 16;
  const Expr writers = find_writers(false);
  const Expr wins = is_sparse && count <= max_compared_indices && x.ndim() < max_rank
                        ? is_last_of_its_value(from_start(indices, extent), axis)
                        : gather_node(indices, is_sparse ? find_writers(true) : writers, axis,
                                      indices.shape()) == index_node(indices.shape(), {}) + 1;
  const std::int64_t stride = row_major_strides(indices.shape())[axis];
  const Expr writer = remainder(floor_divide(astype(writers, int64) - 1, stride), count);
  return node(are_distinct ? indices : where(wins, indices, extent), writers != 0,
              values.shape()[axis] == 1 ? values : gather_node(writer, values, axis, x.shape()));
}

Expr expand_put(std::span<const Expr> inputs, const Node::Composite& put) {
  return scatter(inputs[0], inputs[1], inputs[2], axis_list(put.axes)[0], false);
}

template <Reducer wanted>
Expr expand_reducing_put(std::span<const Expr> inputs, const Node::Composite& put) {
  const std::int64_t axis = axis_list(put.axes)[0], extent = inputs[0].shape()[axis];
  // A run of values lies along an axis of its own.
  const Expr x = expand_dims(inputs[0], axis + 1);
  const Expr indices = from_start(expand_dims(inputs[1], axis + 1), extent);
  const DType dtype = x.dtype(), read = read_dtype(dtype), compute = traits(read).compute;
  const Reducer reducer = dtype == bool_ && wanted == Reducer::sum ? Reducer::max : wanted;
  Expr values = expand_dims(inputs[2], axis + 1);
  if (!node_of(values).keeps_bits || node_of(values).is_untyped) values = astype(values, dtype);

  const SegmentTotals segments =
      reduce_by_index(indices, converted(values, read), axis, extent, reducer);
  const auto updated = [&](const Expr& old) {
    const Node::Compute combine{
        &ops::combine_definition, ops::combine_options(reducer, 0), {compute, compute}};
    return converted(compute_node(combine, read, {old, segments.totals}), dtype);
  };
  if (!segments.indices)
    return squeeze(choose_node(segments.exist, updated(x), x, true), {axis + 1});
  const Expr& places = *segments.indices;
  const Expr old = gather_node(places, x, axis, with_extent(x.shape(), axis, places.shape()[axis]));
  return scatter(inputs[0], squeeze(places, {axis + 1}), squeeze(updated(old), {axis + 1}), axis,
                 true);
}

/// Reads and writes other tensors at the places of one `put`.
struct Places {
  explicit Places(const Backward& step)
      : indices(step.input(1)), axis(axis_list(step.composite().axes)[0]) {}

  Expr take(const Expr& x) const { return take_along_axis(x, indices, axis, {TakeMode::fill}); }
  Expr put(const Expr& x, const Expr& values, std::optional<PutReduce> reduce = {}) const {
    return put_along_axis(x, indices, values, axis, {PutMode::drop, reduce});
  }

  Expr indices;
  std::int64_t axis;
};

void differentiate_put(Backward& step) {
  const Places places(step);
  const Expr& g = step.cotangent();
  step.pass_masked(0, places.put(g, 0));
  const Shape& shape = places.indices.shape();
  if (shape[places.axis] == 1) return step.pass(2, places.take(g));
  const Expr order = index_node(shape, {}) + 1;
  const Expr last =
      places.put(zeros(with_extent(shape, places.axis, g.shape()[places.axis]), {int64}), order);
  step.pass_masked(2, where(places.take(last) == order, places.take(g), 0));
}

void differentiate_put_add(Backward& step) {
  step.pass(0, step.cotangent());
  step.pass(2, Places(step).take(step.cotangent()));
}

void differentiate_put_extreme(Backward& step) {
  const Places places(step);
  const Expr &x = step.input(0), &values = step.input(2), &y = step.result();
  const Expr is_kept = is_extreme(x, y), wins = is_extreme(values, places.take(y));
  const Expr ties = places.put(astype(is_kept, int32), astype(wins, int32), PutReduce::add);
  const Expr share = as_computed(step.cotangent()) / ties;
  step.pass_masked(0, where(is_kept, share, 0));
  step.pass_masked(2, where(wins, places.take(share), 0));
}

}  // namespace

Expr put_along(std::string_view operation, const Expr& x, const Expr& indices, const Expr& values,
               std::size_t axis, std::optional<PutReduce> reduce) {
  static constexpr Node::Composite::Definition plain{"put", expand_put, differentiate_put};
  static constexpr std::array<Node::Composite::Definition, 3> reducing{
      {{"put_add", expand_reducing_put<Reducer::sum>, differentiate_put_add},
       {"put_max", expand_reducing_put<Reducer::max>, differentiate_put_extreme},
       {"put_min", expand_reducing_put<Reducer::min>, differentiate_put_extreme}}};
  if (reduce && reduce != PutReduce::add) refuse_complex(operation, x);
  const Node::Composite composite{reduce ? &reducing.at(static_cast<std::size_t>(*reduce)) : &plain,
                                  AxisSet().set(axis)};
  Expr put =
      make_node(composite, x.dtype(), x.shape(), {x, indices, values},
                {.keeps_bits = true, .is_untyped = reduce ? std::optional(false) : std::nullopt});
  const std::int64_t count = indices.shape()[axis];
  if (x.size() == 0 || count == 0) return x;
  if (count > 1 && indices.size() > static_cast<std::int64_t>(integer_max(uint32))) {
    fail<ValueError>("{}: {} indices are too many: the limit is 2^32 - 1.", operation,
                     indices.size());
  }
  if (reduce && (count > kernel::Sort::max_length || x.ndim() == max_rank)) {
    fail<ValueError>(
        "{}: with reduce, the limits are 2^31 - 1 indices along the axis, and {} axes.", operation,
        max_rank - 1);
  }
  return put;
}

}  // namespace fusewise
