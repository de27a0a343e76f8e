#pragma once

#include <cstdlib>
#include <span>

#include "kernel/loop.hpp"

namespace fusewise::host {

inline constexpr int line_bytes = 64;

/// Moves the operands' kernel addresses along an axis.
inline void advance(std::span<std::uint64_t> addresses, std::span<const kernel::Operand> operands,
                    std::size_t axis, std::int64_t distance) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    addresses[i] += distance * operands[i].strides[axis] * operands[i].kernel_address_step();
  }
}

/// The axes along which an operand moves, from its shortest stride to its longest.
Axes axes_by_stride(const kernel::Operand& operand);

/// The memory that an operand reaches in a box of positions, as equal runs that skip no cache line.
class Runs {
 public:
  /// `axes` is `axes_by_stride(operand)`.
  Runs(const kernel::Operand& operand, const Axes& axes, const Shape& box);

  std::int64_t count() const { return count_; }
  /// Of each.
  std::int64_t bytes() const { return bytes_; }

  /// Visits the start of each run, given the address of the box's first position.
  void for_each(std::uintptr_t address, const auto& visit) const {
    visit_from(axes_.size(), address + lowest_bit_ / 8, visit);
  }

 private:
  void visit_from(std::size_t axes_left, std::uintptr_t start, const auto& visit) const {
    if (axes_left == axes_within_run_) return visit(start);
    const std::size_t axis = axes_[axes_left - 1];
    const std::int64_t step = std::abs(operand_.strides[axis]) * operand_.bits / 8;
    for (std::int64_t i = 0; i < box_[axis]; ++i)
      visit_from(axes_left - 1, start + i * step, visit);
  }

  const kernel::Operand& operand_;
  const Axes& axes_;
  const Shape& box_;
  std::size_t axes_within_run_ = 0;
  /// Relative to the box's first position.
  std::int64_t lowest_bit_ = 0;
  std::int64_t bytes_ = 0;
  std::int64_t count_ = 1;
};

}  // namespace fusewise::host
