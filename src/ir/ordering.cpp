#include "ir/ordering.hpp"

#include <algorithm>
#include <set>
#include <span>

namespace fusewise::ir {
namespace {

// What moves up holds registers for longer.
constexpr std::size_t max_moved = 16;
constexpr int max_gathered = 4;

/// Moves the last of `part` and what it needs to the front, if that pays. Returns their number.
std::size_t move_up(const Program& program, std::span<Id> part) {
  std::set<Id> needed{part.back()};
  std::size_t moved = 0;
  bool passes_constants = false;
  for (std::size_t i = part.size(); i-- > 0;) {
    const Instruction& instruction = program.instructions[part[i]];
    if (needed.contains(part[i])) {
      needed.insert(instruction.inputs.begin(), instruction.inputs.end());
      ++moved;
    } else if (instruction.primitive == Primitive::stored_constant) {
      passes_constants = true;
    }
  }
  if (!passes_constants || moved > max_moved) return 0;
  std::stable_partition(part.begin(), part.end(), [&](Id id) { return needed.contains(id); });
  return moved;
}

}  // namespace

void gather_divisions(const Program& program, std::vector<Id>& order) {
  std::size_t after_branch = 0;
  int gathered = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const Primitive primitive = program.instructions[order[i]].primitive;
    const bool divides = primitive == Primitive::divide;
    if (!divides && primitive != Primitive::begin_rare && primitive != Primitive::end_rare)
      continue;
    const std::span<Id> part = std::span(order).subspan(after_branch, i + 1 - after_branch);
    const std::size_t moved = divides && gathered < max_gathered ? move_up(program, part) : 0;
    gathered = moved > 0 ? gathered + 1 : 0;
    after_branch += moved > 0 ? moved : part.size();
  }
}

}  // namespace fusewise::ir
