#include "api/sorting.hpp"

#include <bit>
#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"
#include "api/reductions.hpp"
#include "core/fail.hpp"
#include "graph/backward.hpp"
#include "graph/build.hpp"
#include "kernel/sort.hpp"

namespace fusewise {
namespace {

/// A dtype of whole bytes that holds the values of `dtype` in their order.
DType in_bytes(DType dtype) {
  return dtype == bool_ ? uint8 : bit_width(dtype) == 4 ? int8 : dtype;
}

Expr to_bits(const Expr& x) {
  return bitcast(converted(x, in_bytes(x.dtype())), unsigned_dtype(bit_width(x.dtype())));
}

Expr from_bits(const Expr& bits, DType dtype) {
  return converted(bitcast(bits, in_bytes(dtype)), dtype);
}

Expr result_of(const Expr& sort, std::size_t position, DType dtype) {
  return make_node(Node::Result{position}, dtype, sort.shape(), {sort}, {.keeps_bits = true});
}

/// The first `count` results of a `Node::Sort`, which takes no empty operand and no row of one.
SortedPairs sort_node(std::string_view operation, const Node::Sort& sort, const Expr& keys,
                      const std::optional<Expr>& values, std::int64_t count) {
  const std::int64_t length = keys.shape()[sort.axis];
  if (length > kernel::Sort::max_length)
    fail<ValueError>("{}: an axis of extent {} is too long: the limit is 2^31 - 1.", operation,
                     length);
  View first = View::identity(keys.shape());
  first.shape[sort.axis] = count;
  const Shape& shape = first.shape;
  if (length == 1 || element_count(shape) == 0) {
    return {view_node(keys, first),
            values ? view_node(*values, first) : zeros(shape, {int64, keys.device()})};
  }
  std::vector inputs{keys};
  if (values) inputs.push_back(*values);
  const Expr both = make_node(sort, keys.dtype(), shape, std::move(inputs));
  return {result_of(both, 0, keys.dtype()),
          values ? result_of(both, 1, values->dtype()) : astype(result_of(both, 1, uint32), int64)};
}

/// Its inputs are the sorted values, their source and their positions. Gradients cannot follow the
/// values through their keys.
void differentiate_sorted(Backward& step) {
  const Expr& g = step.cotangent();
  const Expr blank = zeros(step.input(1).shape(), {g.dtype()});
  const std::int64_t axis = axis_list(step.composite().axes)[0];
  step.pass_masked(1, put_along_axis(blank, step.input(2), g, axis, {PutMode::drop}));
}

/// The first `count` elements of the sorted rows, and their positions.
TopK sort_rows(std::string_view operation, const Expr& x, std::size_t axis, bool is_descending,
               std::int64_t count) {
  refuse_complex(operation, x);
  const ops::Order order{in_bytes(x.dtype()), is_descending};
  const auto apply = [&](const ops::Definition& definition, const Expr& bits) {
    return compute_node({&definition, order.options(), {bits.dtype()}}, bits.dtype(), {bits},
                        {.keeps_bits = true});
  };
  const auto [keys, positions] =
      sort_node(operation, {axis, bit_width(order.dtype), order},
                apply(ops::to_sort_key_definition, to_bits(x)), {}, count);
  // Through a key, it could not be computed in float64 for a float64 consumer.
  if (node_of(x).is_untyped && positions.size() > 0)
    return {gather_node(positions, x, axis, positions.shape()), positions};
  const Expr values = from_bits(apply(ops::from_sort_key_definition, keys), x.dtype());
  static constexpr Node::Composite::Definition sorted{"sorted", first_input, differentiate_sorted};
  return {make_node(Node::Composite{&sorted, AxisSet().set(axis)}, x.dtype(), values.shape(),
                    {values, x, positions}, node_of(values).flags()),
          positions};
}

TopK sort_all(std::string_view operation, const Expr& x, std::int64_t axis, SortOptions options) {
  const std::size_t along = normalize_axis(operation, axis, x.ndim());
  return sort_rows(operation, x, along, options.descending, x.shape()[along]);
}

/// In the order of a sort.
Expr is_before(const Expr& a, const Expr& b) {
  // No dtype holds both a uint64 and a negative number.
  const auto may_be_negative = [](const Expr& x) {
    return kind_of(x.dtype()) == Kind::integer && integer_min(x.dtype()) < 0;
  };
  if (may_be_negative(a) && b.dtype() == uint64) return (a < 0) | (astype(a, uint64) < b);
  if (a.dtype() == uint64 && may_be_negative(b)) return (b > 0) & (a < astype(b, uint64));
  const bool has_nans = kind_of(b.dtype()) == Kind::floating;
  return has_nans ? logical_not(a >= b) & (a == a) : a < b;  // NOLINT(misc-redundant-expression)
}

}  // namespace

DType unsigned_dtype(int bits) {
  return integer_dtype(static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(bits, 8)))),
                       false);
}

SortedPairs sort_by_key(std::string_view operation, const Expr& keys, int key_bits,
                        const std::optional<Expr>& values, std::size_t axis) {
  key_bits = std::max(key_bits, 1);
  const DType narrow = unsigned_dtype(key_bits);
  Expr low = converted(keys, narrow);
  if (key_bits < bit_width(narrow)) low = low & ((std::uint64_t{1} << key_bits) - 1);
  const auto [sorted, carried] =
      sort_node(operation, {axis, key_bits, {narrow}}, low,
                values ? std::optional(to_bits(broadcast_to(*values, keys.shape()))) : std::nullopt,
                keys.shape()[axis]);
  return {converted(sorted, keys.dtype()), values ? from_bits(carried, values->dtype()) : carried};
}

SumsByKey sum_by_key(const Expr& keys, const Expr& values, std::size_t axis, std::int64_t extent) {
  const DType dtype = values.dtype(), compute = traits(dtype).compute;
  const DType summed =
      kind_of(dtype) == Kind::floating ? compute : unsigned_dtype(std::max(bit_width(dtype), 32));
  const Expr bits = to_bits(broadcast_to(converted(values, summed), keys.shape()));
  const Expr both =
      make_node(Node::Sort{axis, 32, {uint32}, summed}, uint32,
                with_extent(keys.shape(), axis, extent), {astype(keys, uint32), bits});
  return {converted(from_bits(result_of(both, 1, bits.dtype()), summed), compute),
          result_of(both, 0, uint32) != 0};
}

Expr sort(const Expr& x, std::int64_t axis, SortOptions options) {
  return sort_all("sort", x, axis, options).values;
}

Expr argsort(const Expr& x, std::int64_t axis, SortOptions options) {
  return sort_all("argsort", x, axis, options).indices;
}

TopK top_k(const Expr& x, std::int64_t k, std::int64_t axis, TopKOptions options) {
  const std::size_t along = normalize_axis("top_k", axis, x.ndim());
  if (k < 0 || k > x.shape()[along]) {
    fail<ValueError>("top_k: k is {}, but must be from 0 to the extent of axis {}, which is {}.", k,
                     axis, x.shape()[along]);
  }
  return sort_rows("top_k", x, along, options.largest, k);
}

// A binary search with no branch, whose steps are unrolled into gathers.
Expr searchsorted(const Expr& sorted, const Expr& values, const SearchOptions& options) {
  constexpr std::string_view name = "searchsorted";
  refuse_complex(name, sorted);
  refuse_complex(name, values);
  const std::size_t axis = normalize_axis(name, options.axis, sorted.ndim());
  if (options.sorter && options.sorter->shape() != sorted.shape()) {
    fail<ValueError>("searchsorted: the sorter has shape {}, but the sequence has shape {}.",
                     to_string(options.sorter->shape()), to_string(sorted.shape()));
  }
  Shape shape = values.shape();
  if (sorted.ndim() > 1) {
    if (values.ndim() != sorted.ndim()) {
      fail<ValueError>("searchsorted: the values have shape {}, but need as many axes as shape {}.",
                       to_string(shape), to_string(sorted.shape()));
    }
    shape = broadcast_shapes(name, with_extent(sorted.shape(), axis, 1), shape);
  }
  const Expr sequence =
      options.sorter ? take_along_axis(sorted, *options.sorter, options.axis) : sorted;
  const auto goes_after = [&](const Expr& position) {
    const TakeOptions unchecked{TakeMode::fill};
    const Expr element = sorted.ndim() == 1
                             ? take(sequence, position, 0, unchecked)
                             : take_along_axis(sequence, position, options.axis, unchecked);
    return options.side == SearchSide::left ? is_before(element, values)
                                            : logical_not(is_before(values, element));
  };

  const std::int64_t length = sorted.shape()[axis];
  const std::optional<Device> device =
      (node_of(sorted).is_movable && values.device() ? values : sorted).device();
  if (length == 0) return zeros(shape, {int64, device});
  // The result is one of the `candidates` from `first` on.
  Expr first =
      zeros(Shape::filled(shape.size(), 1), {length <= UINT32_MAX ? uint32 : int64, device});
  for (std::int64_t candidates = length + 1; candidates > 1; candidates -= candidates / 2) {
    const Expr probe = first + (candidates / 2 - 1);
    first = where(goes_after(probe), probe + 1, first);
  }
  return converted(first, int64);
}

}  // namespace fusewise
