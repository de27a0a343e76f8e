#include "api/data_dependent.hpp"

#include <fusewise/detail/variable.hpp>
#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/scans.hpp>
#include <fusewise/sorting.hpp>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/trace_scope.hpp"

namespace fusewise {

Tensor evaluate_for_shape(std::string_view operation, const Expr& x, std::optional<Device> device) {
  if (TraceScope::current() != nullptr) {
    fail<ValueError>(
        "{}: the shape of the result depends on the data, so it cannot be part of a fused or "
        "prepared function. Call it outside, or keep the shape and use where.",
        operation);
  }
  detail::note_read(x);
  if (x.device() || !device) return eval(x);
  return eval(x, {.out = empty(x.shape(), x.dtype(), *device)});
}

std::int64_t count_true(const Tensor& mask) { return eval(sum(mask)).item().as<std::int64_t>(); }

Expr ranks_of_true(const Tensor& mask, std::int64_t otherwise) {
  const DType dtype = mask.size() <= INT32_MAX ? int32 : int64;
  return where(mask, cumulative_sum(mask, 0, {.dtype = dtype}) - 1, otherwise);
}

Tensor positions_of_true(const Tensor& mask) {
  const std::int64_t count = count_true(mask);
  return eval(put(zeros({count}, {int64, mask.device()}), ranks_of_true(mask, count),
                  arange(mask.size()), 0, {.mode = PutMode::drop}));
}

std::vector<Tensor> nonzero(const Expr& x) {
  if (x.ndim() == 0) fail<ValueError>("nonzero: a 0-d value has no indices. Reshape it to (1,).");
  const Tensor positions =
      positions_of_true(evaluate_for_shape("nonzero", reshape(astype(x, bool_), {x.size()})));
  if (x.ndim() == 1) return {positions};
  const Strides strides = row_major_strides(x.shape());
  std::vector<Expr> indices;
  indices.reserve(x.ndim());
  for (std::size_t axis = 0; axis < x.ndim(); ++axis)
    indices.push_back(floor_divide(positions, strides[axis]) % x.shape()[axis]);
  return eval(indices);
}

Expr repeat(const Expr& x, const Expr& repeats, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(reshape(x, {x.size()}), repeats, 0);
  const std::int64_t extent = x.shape()[normalize_axis("repeat", *axis, x.ndim())];
  if (kind_of(repeats.dtype()) != Kind::integer)
    fail<TypeError>("repeat: the counts must be integers, not {}.", to_string(repeats.dtype()));
  check_broadcasts_to("repeat", repeats.shape(), {extent});
  const Tensor counts = evaluate_for_shape(
      "repeat", broadcast_to(astype(repeats, int64, {.saturate = true}), {extent}), x.device());

  // A sum of integers could wrap.
  const Expr total = where(any(counts < 0), -1, sum(counts, {}, {.dtype = float64}));
  const auto length = eval(total).item().as<double>();
  if (length < 0) fail<ValueError>("repeat: a count is negative.");
  if (length > 0x1p53) fail<MemoryError>("repeat: the counts add up to {:g}.", length);
  const Expr sources =
      searchsorted(cumulative_sum(counts), arange(static_cast<std::int64_t>(length)),
                   {.side = SearchSide::right});
  return take(x, eval(sources), axis, {TakeMode::fill});
}

}  // namespace fusewise
