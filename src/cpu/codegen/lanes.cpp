#include "cpu/codegen/lanes.hpp"

#include <algorithm>

#include "core/dtype_traits.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using ir::Primitive;
using kernel::Operand;
using kernel::Role;

constexpr int many_registers = 4;
/// The time to compile grows with the size and the registers, so longer programs need more reason.
constexpr std::size_t max_short_program = 200, max_long_program = 1200;

/// What a program does outside its rare blocks.
struct UsualPath {
  std::size_t size = 0;
  int fmas = 0;

  explicit UsualPath(const ir::Program& program) {
    int rare_depth = 0;
    for (const ir::Instruction& instruction : program.instructions) {
      if (instruction.primitive == Primitive::begin_rare) ++rare_depth;
      if (instruction.primitive == Primitive::end_rare) --rare_depth;
      if (rare_depth > 0) continue;
      ++size;
      if (instruction.primitive == Primitive::fma) ++fmas;
    }
  }
};

/// A slot's buffer, which has no strides, is read again soon, and so is not an output.
bool is_output(const Operand& operand) {
  return operand.role == Role::store && !operand.strides.empty();
}

bool fills_lines(const Operand& operand, int lanes) {
  return lanes * operand.fields * operand.bits % (8 * line_bytes) == 0;
}

bool splits_several_lines(std::span<const Operand> operands, int lanes) {
  return std::ranges::count_if(operands, [&](const Operand& operand) {
           return is_output(operand) && !fills_lines(operand, lanes);
         }) > 1;
}

/// Interleaving several registers hides the latency of a chain, but their values may spill.
int interleave_count(std::size_t size, int fmas, std::span<const Operand> operands, int widest) {
  // A block of random bits is one long chain, with few enough values for any instruction set.
  const auto is_random_counter = [](const Operand& operand) { return operand.index_block > 1; };
  if (size <= 600 && std::ranges::any_of(operands, is_random_counter)) return many_registers;
  if (widest < 32 || size > max_long_program) return 1;

  const int bits = target().vector_bits;
  const bool has_spare_registers = bits == 512 && operands.size() <= 4 && size <= max_short_program;
  // Each step of a polynomial waits for the last, so it gains even if it spills. In a program that
  // is little else, such as gelu, few values are live.
  if (bits >= 256 && fmas >= 4) {
    const bool is_mostly_polynomial = fmas >= 26 && size <= max_short_program / 2;
    return has_spare_registers && is_mostly_polynomial ? 2 * many_registers : many_registers;
  }
  const auto has_many_fields = [](const Operand& operand) { return operand.fields > 2; };
  if (size > 2 * max_short_program || std::ranges::any_of(operands, has_many_fields)) return 1;
  return has_spare_registers && size >= 24 ? many_registers : 2;
}

}  // namespace

Lanes::Lanes(const UniformValues& values, std::span<const Operand> operands,
             std::span<const Access> accesses, int most) {
  const ir::Program& program = values.program;
  const int widest = values.widest();
  bool gathers = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    gathers = gathers || (accesses[i] == Access::strided && operands[i].role != Role::index);
  }
  in_register = std::min(target().vector_bits / widest, gathers ? 16 : 64);
  const UsualPath usual(program);
  const bool is_mostly_rare =
      program.instructions.size() > std::max(2 * usual.size, max_short_program);
  const std::size_t size = is_mostly_rare ? usual.size : program.instructions.size();
  in_vector = in_register * (gathers ? 1 : interleave_count(size, usual.fmas, operands, widest));
  if (!gathers && size <= max_short_program) {
    while (in_vector < many_registers * in_register && splits_several_lines(operands, in_vector)) {
      in_vector *= 2;
    }
  }
  in_vector = std::max(std::min(in_vector, most), in_register);
  has_side_exit = is_mostly_rare && in_vector > in_register &&
                  std::ranges::any_of(program.instructions, &ir::Instruction::begins_side_exit);
  splits_lines = splits_several_lines(operands, in_vector);
}

bool Lanes::may_stream(const Operand& operand) const {
  return is_output(operand) && (!splits_lines || fills_lines(operand, in_vector));
}

}  // namespace fusewise::host
