#pragma once

#include "kernel/loop.hpp"

namespace fusewise::kernel {

/// A tensor that a kernel reads or writes at computed positions along one axis. The kernel gets
/// the other axes as an index operand, and the rest as scalars, all counted as its addresses are.
struct Window {
  /// Its lowest address, its span, and the extent and the stride of the axis.
  static constexpr int words = 4;

  /// Its `bits` are those of a whole element.
  Operand memory;
  Shape shape;
  std::size_t axis;
  /// Among the kernel's scalars.
  std::uint32_t first_word;

  Footprint footprint() const { return {memory.address, memory.bits, shape, memory.strides}; }

  /// All its words but the first.
  std::array<std::int64_t, words - 1> measures() const {
    const BitRange range = footprint().range();
    return {(range.end - range.begin) >> memory.address_shift(), shape[axis],
            memory.strides[axis] * memory.kernel_address_step()};
  }

  /// Where each line along the axis starts, counted from the lowest address.
  Layout lines() const {
    Layout layout{shape, memory.strides,
                  (memory.address - footprint().range().begin) >> memory.address_shift()};
    layout.shape[axis] = 1;
    for (std::int64_t& stride : layout.strides) stride *= memory.kernel_address_step();
    return layout;
  }
};

}  // namespace fusewise::kernel
