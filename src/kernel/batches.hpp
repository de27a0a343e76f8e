#pragma once

// The leading axes of a loop whose last axes have roles of their own, as a product's do.

#include "kernel/loop.hpp"

namespace fusewise::kernel {

/// Zeroes its strides along the axes of extent 1.
void clear_idle_strides(Operand& operand, const Shape& extents);

/// Merges the axes before the last `inner_axes` where it can. It keeps at least one, and puts the
/// longest last. No operand then has a stride along an axis of extent 1.
void merge_batches(Loop& loop, std::size_t inner_axes);

/// The positions of the axes before `end_axis`.
std::int64_t count_batches(const Loop& loop, std::size_t end_axis);

/// What an operand's kernel address gains at a batch, counted through the axes before `end_axis`.
std::uint64_t batch_offset(const Loop& loop, const Operand& operand, std::size_t end_axis,
                           std::int64_t batch);

/// For a launch that takes only `batch_axis`, this calls `launch` with the words for each position
/// of the axes before it.
void for_each_outer_batch(const Loop& loop, std::size_t batch_axis,
                          std::span<const std::uint64_t> words,
                          const std::function<void(std::span<const std::uint64_t>)>& launch);

}  // namespace fusewise::kernel
