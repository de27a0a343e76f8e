#include "cuda/codegen/access.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace fusewise::gpu {

namespace {

using kernel::Operand;
using kernel::Role;

Access access_of_indexed_rows(const kernel::Loop& loop, const Operand& offset, std::size_t axis,
                              int lanes) {
  const int bytes = lanes * offset.indexed_bytes;
  bool is_aligned = offset.strides[axis] == offset.indexed_bytes &&
                    loop.extents[axis] % lanes == 0 && offset.indexed_alignment % bytes == 0 &&
                    offset.address % bytes == 0;
  for (std::size_t other = 0; other < loop.rank(); ++other)
    is_aligned = is_aligned && (other == axis || offset.strides[other] % bytes == 0);
  return is_aligned ? Access::vector : Access::strided;
}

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
  if (operand.indexed_bytes != 0) return access_of_indexed_rows(loop, operand, axis, lanes);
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
  return operand.role == Role::store || operand.indexed_bytes != 0 ||
         16 * loop.bytes_of(operand) >= loop.bytes();
}

int max_positions_per_thread(const kernel::Loop& loop) {
  int fields = 0;
  for (const Operand& operand : loop.operands) {
    if (loop.is_per_row(operand) || (!loop.reduced && operand.strides.back() == 0)) continue;
    fields += operand.indexed_bytes != 0 ? 1 : operand.fields * std::max(operand.bits / 32, 1);
  }
  // Much of the cost of indexing rows is in addresses, which the lanes share.
  const bool indexes_rows = std::ranges::any_of(loop.operands, &Operand::indexed_bytes);
  const int most = std::min((indexes_rows ? 2 : 1) * max_cost_per_thread / std::max(loop.cost, 1),
                            max_fields_per_thread / std::max(fields, 1));
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(most, 1))));
}

int widest_lanes(const Operand& operand) {
  if (operand.indexed_bytes != 0) return vector_bytes / operand.indexed_bytes;
  return std::max(8 * vector_bytes / (operand.bits * (operand.fields & -operand.fields)), 1);
}

}  // namespace fusewise::gpu
