#include "cuda/attend/operands.hpp"

#include "cuda/contract/tensor_map.hpp"

namespace fusewise::gpu {

using kernel::AttentionLoop;
using kernel::Operand;
using kernel::Part;

OperandClass classify(AttentionLoop parts, const Operand& operand, std::size_t axis, int lanes,
                      std::int64_t extent) {
  const bool repeats = (axis == parts.key_axis() ? operand.column_repeat : operand.repeat) > 1;
  OperandClass own{
      .access = repeats ? Access::broadcast : choose_access(parts.loop, operand, axis, lanes),
      .mode = static_cast<std::uint8_t>(axis - parts.batch_axis())};
  if (own.access == Access::reversed_vector ||
      (operand.indexed_bytes != 0 && extent % lanes != 0 && own.access == Access::vector)) {
    own.access = Access::strided;
  }
  for (std::size_t mode = 0; parts.batch_axis() + mode < parts.loop.rank(); ++mode) {
    if (operand.strides[parts.batch_axis() + mode] == 0) own.broadcast_modes |= 1U << mode;
  }
  return own;
}

void add_strides(Arguments& arguments, AttentionLoop parts) {
  Axes axes;
  for (std::size_t axis = parts.batch_axis(); axis < parts.loop.rank(); ++axis)
    axes.push_back(static_cast<std::int64_t>(axis));
  arguments.add_strides(parts.loop.operands, axes);
}

CUtensorMap map_of(AttentionLoop parts, Part part, std::span<const std::uint64_t> words,
                   std::int64_t heads, std::int64_t rows) {
  const std::size_t position = parts.attention.source(part).first_operand;
  const Operand& operand = parts.loop.operands[position];
  const auto along = [&](std::size_t axis, std::int64_t box) {
    const std::int64_t stride = operand.strides[axis];
    return MapAxis{stride == 0 ? 1 : parts.loop.extents[axis], stride, box};
  };
  const bool has_keys = part == Part::key || part == Part::value;
  return make_tensor_map(words[position], operand.bits / 8, parts.attention.size_of(part),
                         std::array{along(parts.group_axis(), heads),
                                    along(has_keys ? parts.key_axis() : parts.query_axis(), rows),
                                    along(parts.key_head_axis(), 1), along(parts.batch_axis(), 1)});
}

}  // namespace fusewise::gpu
