#include "ops/indexing.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>

#include "api/checks.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/view_chain.hpp"

namespace fusewise {
namespace {

/// A costlier formula is stored, and its elements are taken from there. The second limit holds
/// where only a small share of them is taken.
constexpr int max_cost_to_take_through = 64, max_cost_to_take_few_through = 512;
constexpr int small_share = 16;

/// As int64. With `raises`, one that is outside `extent` is an error.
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

Expr choose(const Expr& mask, const Expr& a, const Expr& b, bool keeps_bits,
            const NodePtr& twin = {}) {
  const DType dtype = a.dtype(), held = keeps_bits ? dtype : traits(dtype).compute;
  const Node::Compute compute{
      &ops::choose_definition, keeps_bits ? ops::choose_keeps_bits : 0, {bool_, held, held}};
  return compute_node(compute, dtype, std::array{mask, a, b}, [&](Node& node) {
    node.keeps_bits = keeps_bits;
    node.widened = twin;
  });
}

/// Takes elements along an axis, at indices of the source's rank.
class Taker {
 public:
  Taker(Expr indices, std::size_t axis, const Shape& shape)
      : indices_(std::move(indices)), axis_(axis), shape_(shape) {}

  Expr from(const Expr& source) const {
    const std::int64_t extent = source.shape()[axis_];
    if (extent == 0) return zeros(shape_, {source.dtype(), indices_.device()});
    const Node& node = node_of(source);
    const std::int64_t count = element_count(shape_);
    const int max_cost = count <= source.size() / small_share ? max_cost_to_take_few_through
                                                              : max_cost_to_take_through;
    if (!node.keeps_bits && node.cost <= max_cost && count < source.size()) {
      if (const std::optional<Expr> values = through(source, {}, extent)) {
        const Expr is_inside = (indices_ >= -extent) & (indices_ < extent);
        return choose(is_inside, broadcast_to(*values, shape_), zeros({}, {source.dtype()}), false,
                      node.widened ? from(Expr(node.widened)).internals() : nullptr);
      }
    }
    return gather_node(indices_, source, axis_, shape_);
  }

 private:
  /// Computes only the chosen elements of a view of `x`, if `x` is a formula of tensors and fills.
  std::optional<Expr> through(const Expr& x, const ViewChain& view, std::int64_t extent) const {
    const Node& node = node_of(x);
    if (node.is_host_scalar()) return x;
    const std::optional<Layout> positions =
        view.of(Layout{x.shape(), row_major_strides(x.shape())});
    const auto first_slice = [&] {
      return slice(view.of(x), static_cast<std::int64_t>(axis_), {0, 1});
    };
    if (positions && (positions->strides[axis_] == 0 || extent == 1)) return first_slice();
    if (positions && node.as<Node::Index>() != nullptr) {
      return first_slice() +
             where(indices_ < 0, indices_ + extent, indices_) * positions->strides[axis_];
    }
    if (const View* inner = node.as_view())
      return through(Expr(node.inputs[0]), view.after(*inner), extent);
    if (node.as<Node::Reshape>() != nullptr)
      return through(Expr(node.inputs[0]), view.after(x.shape()), extent);
    const auto* compute = node.as<Node::Compute>();
    if (compute == nullptr) {
      if (node.as<Input>() == nullptr && node.as<Node::Parameter>() == nullptr) return {};
      return gather_node(indices_, view.of(x), axis_, shape_);
    }
    std::vector<Expr> operands;
    for (const NodePtr& input : node.inputs) {
      std::optional<Expr> operand = through(
          Expr(input),
          input->shape == node.shape ? view : view.after(View::broadcast(input->shape, node.shape)),
          extent);
      if (!operand) return {};
      operands.push_back(std::move(*operand));
    }
    return compute_node(*compute, node.dtype, operands, [&](Node& taken) {
      taken.keeps_bits = node.keeps_bits;
      if (node.device) taken.device = node.device;
    });
  }

  Expr indices_;
  std::size_t axis_;
  Shape shape_;
};

std::size_t axis_along(std::string_view operation, const Expr& x, const Expr& indices,
                       std::int64_t axis) {
  if (indices.ndim() != x.ndim()) {
    fail<ValueError>("{}: the indices have shape {}, but need as many axes as shape {} has.",
                     operation, to_string(indices.shape()), to_string(x.shape()));
  }
  return normalize_axis(operation, axis, x.ndim());
}

/// `values` converted as for an output of `dtype`, and checked against the places that they fill.
Expr as_values(std::string_view operation, const Expr& values, DType dtype, const Shape& places) {
  check_broadcasts_to(operation, values.shape(), places);
  if (node_of(values).is_weak) return adopt_scalar(operation, values, dtype);
  if (kind_of(values.dtype()) > kind_of(dtype)) {
    fail<TypeError>("{}: cannot write {} into {}. Convert it with astype.", operation,
                    to_string(values.dtype()), to_string(dtype));
  }
  return values.dtype() == dtype ? values : astype(values, dtype);
}

/// All three have one rank.
Expr put_along(std::string_view operation, const Expr& x, const Expr& indices, const Expr& values,
               std::size_t axis) {
  const std::int64_t extent = x.shape()[axis], count = indices.shape()[axis];
  check_one_device(operation, node_of(x), node_of(indices));
  check_one_device(operation, node_of(x), node_of(values));
  if (x.size() == 0 || count == 0) return x;
  const Expr spread = broadcast_to(values, with_extent(x.shape(), axis, count));
  if (count == 1) {
    const Expr places = index_node(with_extent(Shape::filled(x.ndim(), 1), axis, extent), {});
    const Expr is_named = places == where(indices < 0, indices + extent, indices);
    return scatter_node(indices, spread, x, choose(is_named, values, x, true), axis);
  }

  if (indices.size() > static_cast<std::int64_t>(integer_max(uint32))) {
    fail<ValueError>("{}: {} indices are too many: the limit is 2^32 - 1.", operation,
                     indices.size());
  }
  const Expr winners = winners_node(indices, axis, extent);
  const Expr positions = index_node(indices.shape(), {}) + 1;
  const Expr wins = gather_node(indices, winners, axis, indices.shape()) == positions;

  const std::int64_t stride = row_major_strides(indices.shape())[axis];
  const Expr winner = remainder(floor_divide(astype(winners, int64) - 1, stride), count);
  const Expr chosen =
      values.shape()[axis] == 1 ? values : gather_node(winner, values, axis, x.shape());
  return scatter_node(where(wins, indices, extent), spread, x,
                      choose(winners != 0, chosen, x, true), axis);
}

}  // namespace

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
      Taker(placed(positions, along, shape.size()), along, shape).from(view_node(x, spread));
  return indices.ndim() == 0 ? view_node(taken, View::without(shape, 1U << along)) : taken;
}

Expr take_along_axis(const Expr& x, const Expr& indices, std::int64_t axis, TakeOptions options) {
  constexpr std::string_view name = "take_along_axis";
  const std::size_t along = axis_along(name, x, indices, axis);
  const Shape shape = broadcast_shapes(name, with_extent(x.shape(), along, 1), indices.shape());
  return Taker(as_indices(name, indices, x.shape()[along], options.mode == TakeMode::raise), along,
               shape)
      .from(x);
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
