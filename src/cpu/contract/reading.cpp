#include "cpu/contract/reading.hpp"

#include <numeric>

#include "cpu/runtime/runs.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

Access access_along(const Operand& operand, std::size_t axis) {
  const Access access = direct_access(with_axis_last(operand, axis), operand.strides.size() - 1);
  return access == Access::contiguous || access == Access::broadcast ? access : Access::strided;
}

}  // namespace

Reading::Reading(kernel::ProductLoop parts, std::size_t number, bool is_packed_left)
    : Reading(parts.operands_of(parts.product.factors[number]),
              parts.product.factors[number].first_operand,
              parts.axis_of(parts.product.factors[number].side), parts.k_axis(), is_packed_left) {
  factor = number;
}

Reading::Reading(std::span<const Operand> operands, std::size_t first_position,
                 std::size_t line_axis, std::size_t k_axis, bool is_packed_left)
    : is_left(is_packed_left) {
  const std::size_t lane_axis = is_left ? k_axis : line_axis;
  const std::size_t step_axis = is_left ? line_axis : k_axis;

  // A cache line of 4-bit elements, which is the longest stage.
  stage = is_left ? left_alignment : 2 * line_bytes;
  for (const Operand& operand : operands) {
    const int line_repeat = operand.row_repeat * operand.column_repeat;
    const int lane_repeat = is_left ? operand.repeat : line_repeat;
    const int step_repeat = is_left ? line_repeat : operand.repeat;
    if (step_repeat > 1) stage = std::gcd(stage, step_repeat);
    sources.push_back({first_position + sources.size(),
                       lane_repeat > 1 ? Access::broadcast : access_along(operand, lane_axis),
                       lane_repeat, step_repeat,
                       step_repeat > 1 || operand.strides[step_axis] == 0});
  }
  for (Source& source : sources) {
    const Operand& operand = operands[source.position - first_position];
    source.is_transposed = operand.role == kernel::Role::load && source.access == Access::strided &&
                           !source.is_steady && stage * operand.bits >= square_bits &&
                           access_along(operand, step_axis) == Access::contiguous &&
                           (!transposes() || operand.bits == transposed_bits);
    if (source.is_transposed) transposed_bits = operand.bits;
  }
  if (transposes()) stage = std::min(stage, 8 * line_bytes / transposed_bits);
}

bool Reading::needs_aligned_steps() const {
  return transposes() ||
         std::ranges::any_of(sources, [](const Source& source) { return source.step_repeat > 1; });
}

void Reading::add_to(Key& key) const {
  for (const Source& source : sources)
    key.add(source.access, source.is_steady, source.is_transposed);
}

std::string_view Reading::describe() const {
  const bool gathers = std::ranges::any_of(sources, [](const Source& source) {
    return source.access == Access::strided && !source.is_steady && !source.is_transposed;
  });
  return gathers ? "gathered" : transposes() ? "transposed" : "in order";
}

}  // namespace fusewise::host
