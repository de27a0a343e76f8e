#include "kernel/batches.hpp"

#include <numeric>

namespace fusewise::kernel {

void clear_idle_strides(Operand& operand, const Shape& extents) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) operand.strides[axis] = 0;
  }
}

void merge_batches(Loop& loop, std::size_t inner_axes) {
  // So that no alignment or stride of an axis that never moves is held against an operand.
  for (Operand& operand : loop.operands) clear_idle_strides(operand, loop.extents);
  const std::size_t batch_rank = loop.rank() - inner_axes;
  std::vector<std::size_t> kept;
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (loop.extents[axis] == 1) continue;
    if (!kept.empty() && steps_evenly(loop, kept.back(), axis)) {
      loop.extents[axis] *= loop.extents[kept.back()];
      kept.pop_back();
    }
    kept.push_back(axis);
  }
  std::ranges::stable_sort(kept, {}, [&](std::size_t axis) { return loop.extents[axis]; });
  const bool needs_batch = kept.empty();
  for (std::size_t axis = batch_rank; axis < loop.rank(); ++axis) kept.push_back(axis);

  const auto rearrange = [&](Dims& dims, std::int64_t of_new_batch) {
    Dims arranged = Dims::filled(needs_batch ? 1 : 0, of_new_batch);
    for (const std::size_t axis : kept) arranged.push_back(dims[axis]);
    dims = arranged;
  };
  rearrange(loop.extents, 1);
  for (Operand& operand : loop.operands) rearrange(operand.strides, 0);
}

std::int64_t count_batches(const Loop& loop, std::size_t end_axis) {
  return std::accumulate(loop.extents.begin(), loop.extents.begin() + end_axis, std::int64_t{1},
                         std::multiplies());
}

std::uint64_t batch_offset(const Loop& loop, const Operand& operand, std::size_t end_axis,
                           std::int64_t batch) {
  std::int64_t offset = 0;
  for (std::size_t axis = end_axis; batch > 0; batch /= loop.extents[axis]) {
    --axis;
    offset += batch % loop.extents[axis] * operand.strides[axis];
  }
  return static_cast<std::uint64_t>(offset * operand.kernel_address_step());
}

void for_each_outer_batch(const Loop& loop, std::size_t batch_axis,
                          std::span<const std::uint64_t> words,
                          const std::function<void(std::span<const std::uint64_t>)>& launch) {
  launch(words);
  for (std::int64_t outer = 1; outer < count_batches(loop, batch_axis); ++outer) {
    std::vector<std::uint64_t> moved(words.begin(), words.end());
    for (std::size_t i = 0; i < loop.operands.size(); ++i)
      moved[i] += batch_offset(loop, loop.operands[i], batch_axis, outer);
    launch(moved);
  }
}

}  // namespace fusewise::kernel
