#include "cpu/codegen/access.hpp"

#include <algorithm>
#include <array>

#include "cpu/runtime/target.hpp"

namespace fusewise::host {

namespace {

using kernel::Operand;
using kernel::Role;

bool starts_rows_on_bytes(const Operand& operand) {
  return operand.address % 8 == 0 &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                     [](std::int64_t stride) { return stride % 2 == 0; });
}

Access stepped_access(std::int64_t step) {
  if (!target().has_masks || step < 2 || step > 4) return Access::strided;
  return std::array{Access::every_second, Access::every_third, Access::every_fourth}[step - 2];
}

}  // namespace

std::string describe_accesses(std::span<const kernel::Operand> operands,
                              std::span<const Access> accesses) {
  constexpr std::array<std::string_view, 8> names{"contiguous",   "broadcast",   "reversed",
                                                  "every second", "every third", "every fourth",
                                                  "strided",      "staged"};
  std::string text;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto access = static_cast<std::size_t>(accesses[i]);
    text += (i == 0 ? " " : ", ") + kernel::describe(operands[i], names[access]);
  }
  return text;
}

Access direct_access(const Operand& operand, std::size_t axis) {
  const std::int64_t stride = operand.strides[axis];
  if (stride == 0) return Access::broadcast;
  if (operand.role == Role::index) {
    const int bytes = operand.indexed_bytes;
    if (bytes == 0 || stride % bytes != 0) return Access::strided;
    if (stride == -bytes) return Access::reversed;
    return stride == bytes ? Access::contiguous : stepped_access(stride / bytes);
  }
  if (operand.bits == 4) {
    return stride == 1 && starts_rows_on_bytes(operand) ? Access::contiguous : Access::strided;
  }
  if (stride == operand.fields) return Access::contiguous;
  if (stride == -1) return Access::reversed;
  return operand.role == Role::load ? stepped_access(stride) : Access::strided;
}

Operand with_axis_last(Operand operand, std::size_t axis) {
  std::swap(operand.strides[axis], operand.strides.back());
  return operand;
}

}  // namespace fusewise::host
