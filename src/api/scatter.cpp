// The formulas of `put`. All make the indices distinct before they scatter.

#include "api/scatter.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"
#include "api/reductions.hpp"
#include "api/segments.hpp"
#include "api/sorting.hpp"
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

/// `result` is `x` with `values` at the `distinct` indices, as an element-wise formula.
Expr scatter_node(const Expr& x, const Expr& distinct, const Expr& values, std::size_t axis,
                  const Expr& result) {
  const Expr spread = broadcast_to(values, with_extent(x.shape(), axis, distinct.shape()[axis]));
  return make_node(Node::Scatter{axis}, x.dtype(), x.shape(), {distinct, spread, x, result},
                   {.keeps_bits = true});
}

/// The place of `x` that a lone index along `axis` names.
Expr is_named(const Expr& x, const Expr& index, std::size_t axis) {
  const std::int64_t extent = x.shape()[axis];
  return index_node(with_extent(Shape::filled(x.ndim(), 1), axis, extent), {}) ==
         from_start(index, extent);
}

/// Of indices that name one place, the last wins.
Expr scatter(const Expr& x, const Expr& indices, const Expr& values, std::size_t axis,
             bool are_distinct) {
  const std::int64_t extent = x.shape()[axis], count = indices.shape()[axis];
  const auto node = [&](const Expr& distinct, const Expr& is_written, const Expr& written) {
    return scatter_node(x, distinct, values, axis, choose_node(is_written, written, x, true));
  };
  if (count == 1) return node(indices, is_named(x, indices, axis), values);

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

/// Whether no output can be the memory of `x`, so that a put writes all of its result.
bool is_computed(const Expr& x) {
  const Node& node = node_of(x);
  if (node.as_view() != nullptr || node.as<Node::Reshape>() != nullptr)
    return is_computed(node.inputs[0]);
  return node.as<Node::Parameter>() == nullptr && node.as<Node::Scatter>() == nullptr;
}

/// The formulas of a put that reduces.
class ReducingPut {
 public:
  ReducingPut(std::span<const Expr> inputs, const Node::Composite& put, Reducer wanted)
      : x_(inputs[0]),
        indices_(inputs[1]),
        values_(inputs[2]),
        axis_(axis_list(put.axes)[0]),
        extent_(x_.shape()[axis_]),
        count_(indices_.shape()[axis_]),
        reducer_(x_.dtype() == bool_ && wanted == Reducer::sum ? Reducer::max : wanted) {
    if (!node_of(values_).keeps_bits || node_of(values_).is_untyped)
      values_ = astype(values_, x_.dtype());
    values_ = converted(values_, read_dtype(x_.dtype()));
  }

  Expr expand() const { return count_ == 1 ? with_one_index() : by_segments(); }
  Expr expand_with_summing_sorts() const { return suits_summing_sort() ? by_key() : expand(); }

 private:
  Expr updated(const Expr& old, const Expr& totals) const {
    const DType read = read_dtype(x_.dtype()), compute = traits(read).compute;
    const Node::Compute combine{
        &ops::combine_definition, ops::combine_options(reducer_, 0), {compute, compute}};
    return converted(compute_node(combine, read, {old, totals}), x_.dtype());
  }

  Expr updated_where(const Expr& x, const Expr& exist, const Expr& totals) const {
    return choose_node(exist, updated(x, totals), x, true);
  }

  Expr updated_at(const Expr& x, const Expr& places, const Expr& totals) const {
    const Shape shape = with_extent(x.shape(), axis_, places.shape()[axis_]);
    return updated(gather_node(places, x, axis_, shape), totals);
  }

  /// Nothing can collide.
  Expr with_one_index() const {
    return scatter_node(x_, indices_, updated_at(x_, indices_, values_), axis_,
                        updated_where(x_, is_named(x_, indices_, axis_), values_));
  }

  /// It has an index for each value, and spends some time on each row and on each place.
  bool suits_summing_sort() const {
    constexpr std::int64_t min_row_length = 16, max_places_per_index = 8, few_places = 256;
    return reducer_ == Reducer::sum && !is_complex(x_.dtype()) && count_ > 1 &&
           indices_.shape() == with_extent(x_.shape(), axis_, count_) &&
           (count_ >= min_row_length || indices_.size() == count_) &&
           extent_ <=
               std::clamp(max_places_per_index * count_, few_places, kernel::Sort::max_length);
  }

  Expr by_key() const {
    const Expr keys = keys_of(from_start(indices_, extent_), extent_);
    const auto [sums, exist] = sum_by_key(keys, values_, axis_, extent_);
    return updated_where(x_, exist, sums);
  }

  Expr by_segments() const {
    // A run of values lies along an axis of its own.
    const auto runs = static_cast<std::int64_t>(axis_) + 1;
    const auto [totals, exist, places] =
        reduce_by_index(from_start(expand_dims(indices_, runs), extent_),
                        expand_dims(values_, runs), {axis_, extent_, reducer_, is_computed(x_)});
    const Expr x = expand_dims(x_, runs);
    if (!places) return squeeze(updated_where(x, exist, totals), {runs});
    return scatter(x_, squeeze(*places, {runs}), squeeze(updated_at(x, *places, totals), {runs}),
                   axis_, true);
  }

  Expr x_;
  Expr indices_;
  Expr values_;
  std::size_t axis_;
  std::int64_t extent_;
  std::int64_t count_;
  Reducer reducer_;
};

template <Reducer reducer, Expr (ReducingPut::*formula)() const = &ReducingPut::expand>
Expr expand_reducing_put(std::span<const Expr> inputs, const Node::Composite& put) {
  return (ReducingPut(inputs, put, reducer).*formula)();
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
      {{"put_add", expand_reducing_put<Reducer::sum>, differentiate_put_add,
        expand_reducing_put<Reducer::sum, &ReducingPut::expand_with_summing_sorts>},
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
