#include "cuda/codegen/access.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace fusewise::gpu {

namespace {

using kernel::Operand;
using kernel::Role;

/// Bounds the code of a thread, and so the time to compile it.
constexpr int max_cost_per_thread = 768;
constexpr int max_fields_per_thread = 96;

}  // namespace

std::string_view name_of(Access access) {
  switch (access) {
    case Access::vector:
      return "vector";
    case Access::reversed_vector:
      return "reversed_vector";
    case Access::shifted:
      return "shifted";
    case Access::adjacent:
      return "adjacent";
    case Access::broadcast:
      return "broadcast";
    case Access::strided:
      return "strided";
  }
  __builtin_unreachable();
}

void print_access_enum(CudaText& text) {
  text.add("enum class Access {{");
  for (int i = 0; i <= static_cast<int>(Access::strided); ++i) {
    text.add("{} {}", i == 0 ? "" : ",", name_of(static_cast<Access>(i)));
  }
  text.add(" }};\n");
}

Access choose_access(const kernel::Loop& loop, const Operand& operand, std::size_t axis,
                     int lanes) {
  const std::int64_t stride = operand.strides[axis];
  if (stride == 0 || (operand.repeat > 1 && axis == loop.reduced)) return Access::broadcast;
  const bool is_reversed = stride == -1 && lanes > 1;
  if (stride != operand.fields && !is_reversed) return Access::strided;

  const int alignment = std::gcd(lanes * operand.fields * operand.bits, 8 * vector_bytes);
  const BitAddress first =
      is_reversed ? operand.address - (lanes - 1) * operand.bits : operand.address;
  bool is_aligned = operand.role != Role::index && first % alignment == 0;
  for (std::size_t other = 0; other < loop.rank(); ++other) {
    is_aligned =
        is_aligned && (other == axis || operand.strides[other] * operand.bits % alignment == 0);
  }
  if (is_aligned) return is_reversed ? Access::reversed_vector : Access::vector;
  return is_reversed ? Access::strided : Access::adjacent;
}

bool is_bulk(const kernel::Loop& loop, const Operand& operand) {
  return operand.role == Role::store || 16 * loop.bytes_of(operand) >= loop.bytes();
}

int max_positions_per_thread(const kernel::Loop& loop) {
  int fields = 0;
  for (const Operand& operand : loop.operands) {
    if (!loop.is_per_row(operand)) fields += operand.fields * std::max(operand.bits / 32, 1);
  }
  const int most = std::min(max_cost_per_thread / std::max(loop.cost, 1),
                            max_fields_per_thread / std::max(fields, 1));
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(most, 1))));
}

int widest_lanes(const Operand& operand) {
  return std::max(8 * vector_bytes / (operand.bits * (operand.fields & -operand.fields)), 1);
}

}  // namespace fusewise::gpu
