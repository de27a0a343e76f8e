#include "cpu/runtime/runs.hpp"

#include <algorithm>

#include "core/layout.hpp"

namespace fusewise::host {

Axes axes_by_stride(const kernel::Operand& operand) {
  Axes axes;
  for (std::size_t axis = operand.strides.size(); axis-- > 0;) {
    if (operand.strides[axis] != 0) axes.push_back(static_cast<std::int64_t>(axis));
  }
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return std::abs(operand.strides[axis]); });
  return axes;
}

Runs::Runs(const kernel::Operand& operand, const Axes& axes, const Shape& box)
    : operand_(operand), axes_(axes), box_(box) {
  std::int64_t bits = operand.bits * operand.fields;
  for (const std::size_t axis : axes) {
    const std::int64_t step = operand.strides[axis] * operand.bits;
    if (step < 0) lowest_bit_ += step * (box[axis] - 1);
    if (count_ == 1 && (box[axis] == 1 || std::abs(step) < bits + 8 * line_bytes)) {
      bits += std::abs(step) * (box[axis] - 1);
      ++axes_within_run_;
    } else {
      count_ *= box[axis];
    }
  }
  bytes_ = ceil_divide(bits, 8);
}

}  // namespace fusewise::host
