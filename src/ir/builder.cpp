#include "ir/builder.hpp"

#include <algorithm>
#include <utility>

#include "ir/ordering.hpp"
#include "ir/simplify.hpp"

namespace fusewise::ir {
namespace {

thread_local Builder* current_builder = nullptr;

}  // namespace

std::vector<bool> find_needed(const Program& program) {
  std::vector<bool> needed(program.instructions.size());
  for (const Store& store : program.stores) needed[store.value] = true;
  for (const Scatter& scatter : program.scatters) {
    needed[scatter.address] = needed[scatter.offset] = needed[scatter.value] = true;
  }
  for (const auto [condition, address, index, extent] : program.reports) {
    needed[condition] = needed[address] = needed[index] = needed[extent] = true;
  }
  for (std::size_t id = needed.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const Id input : program.instructions[id].inputs) {
      if (input != no_id) needed[input] = true;
    }
  }
  return needed;
}

Builder::Builder(Natives natives)
    : natives_(natives), enclosing_(std::exchange(current_builder, this)) {}

Builder::~Builder() { current_builder = enclosing_; }

Builder& Builder::current() { return *current_builder; }

const Instruction& Builder::operator[](Id id) const { return program_.instructions.at(id); }

Id Builder::add(const Instruction& instruction) {
  if (instruction.primitive == Primitive::begin_rare) return append(instruction);
  if (instruction.primitive == Primitive::end_rare) {
    forget_since(instruction.inputs[0]);
    return append(instruction);
  }
  if (const Id simpler = simplify(*this, instruction); simpler != no_id) return simpler;
  const auto [entry, is_new] = known_.try_emplace(instruction, no_id);
  if (is_new) entry->second = append(instruction);
  return entry->second;
}

Id Builder::append(const Instruction& instruction) {
  program_.instructions.push_back(instruction);
  return static_cast<Id>(program_.instructions.size() - 1);
}

// What a rare block computed does not exist where the block was skipped.
void Builder::forget_since(Id first) {
  for (auto id = static_cast<std::size_t>(first); id < program_.instructions.size(); ++id) {
    known_.erase(program_.instructions[id]);
  }
}

std::uint64_t Builder::add_table(const Table& table) {
  const auto found = std::ranges::find(program_.tables, table);
  const auto index = static_cast<std::uint64_t>(found - program_.tables.begin());
  if (found == program_.tables.end()) program_.tables.push_back(table);
  return index;
}

Program Builder::finish() const {
  const std::vector<bool> needed = find_needed(program_);
  Program result{{}, program_.tables, program_.stores, program_.scatters, program_.reports};
  std::vector<Id> order, renamed(needed.size(), no_id);
  for (std::size_t id = 0; id < needed.size(); ++id) {
    if (needed[id]) order.push_back(static_cast<Id>(id));
  }
  if (natives_.has(Primitive::stored_constant)) gather_divisions(program_, order);
  for (const Id id : order) {
    renamed[id] = static_cast<Id>(result.instructions.size());
    for (Id& input : result.instructions.emplace_back(program_.instructions[id]).inputs) {
      if (input != no_id) input = renamed[input];
    }
  }
  for (Store& store : result.stores) store.value = renamed[store.value];
  for (Scatter& scatter : result.scatters) {
    for (Id* id : {&scatter.address, &scatter.offset, &scatter.value}) *id = renamed[*id];
  }
  for (auto& [condition, address, index, extent] : result.reports) {
    for (Id* id : {&condition, &address, &index, &extent}) *id = renamed[*id];
  }
  return result;
}

}  // namespace fusewise::ir
