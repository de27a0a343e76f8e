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
/// Longer programs would take too long to compile for that many registers.
constexpr std::size_t max_short_program = 200;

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

/// Interleaving several registers hides the latency of a chain, as long as their values do not
/// spill.
int interleave_count(std::size_t size, int fmas, std::span<const Operand> operands, int widest) {
  // A block of random bits is one long chain, with few enough values for any instruction set.
  const auto is_random_counter = [](const Operand& operand) { return operand.index_block > 1; };
  if (size <= 600 && std::ranges::any_of(operands, is_random_counter)) return many_registers;

  const auto has_many_fields = [](const Operand& operand) { return operand.fields > 2; };
  if (widest < 32 || size > 400 || std::ranges::any_of(operands, has_many_fields)) return 1;
  // AVX-512 has the registers for any chain. For a polynomial, AVX2 gains even though it spills.
  const int bits = target().vector_bits;
  const bool is_long_chain = bits == 512 ? size >= 24 : bits == 256 && fmas >= 4;
  if (!is_long_chain || operands.size() > 4 || size > max_short_program) return 2;
  // In a program that is mostly polynomials, such as gelu, each step waits for the last and few
  // values are live.
  const bool is_latency_bound = bits == 512 && fmas >= 26 && size <= max_short_program / 2;
  return is_latency_bound ? 2 * many_registers : many_registers;
}

}  // namespace

Lanes::Lanes(const ir::Program& program, std::span<const Operand> operands,
             std::span<const Access> accesses, bool is_rare) {
  int widest = 8;
  for (const ir::Instruction& instruction : program.instructions) {
    widest = std::max(widest, traits(instruction.type).bits);
  }
  bool gathers = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    gathers = gathers || (accesses[i] == Access::strided && operands[i].role != Role::index);
  }
  in_register = std::min(target().vector_bits / widest, gathers ? 16 : 64);
  const UsualPath usual(program);
  const bool is_mostly_rare =
      program.instructions.size() > std::max(2 * usual.size, max_short_program);
  const std::size_t size = is_mostly_rare ? usual.size : program.instructions.size();
  const bool is_narrow = gathers || is_rare;
  in_vector = in_register * (is_narrow ? 1 : interleave_count(size, usual.fmas, operands, widest));
  if (!is_narrow && size <= max_short_program) {
    while (in_vector < many_registers * in_register && splits_several_lines(operands, in_vector)) {
      in_vector *= 2;
    }
  }
  has_side_exit = is_mostly_rare && in_vector > in_register;
  splits_lines = splits_several_lines(operands, in_vector);
}

bool Lanes::may_stream(const Operand& operand) const {
  return is_output(operand) && (!splits_lines || fills_lines(operand, in_vector));
}

}  // namespace fusewise::host
