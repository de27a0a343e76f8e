#include "cuda/codegen/skeleton.hpp"

#include <algorithm>

#include "cuda/codegen/grouped_launch.hpp"
#include "cuda/codegen/print_program.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Operand;
using kernel::Role;

constexpr std::string_view primitives_source =
#include "primitives.cuh.inc"
    ;
constexpr std::string_view fragment_source =
#include "fragment.cuh.inc"
    ;
constexpr std::string_view indexed_source =
#include "indexed.cuh.inc"
    ;
constexpr std::string_view launch_source =
#include "grouped_launch.cuh.inc"
    ;

/// Leaves room for the steps that a thread works out but does not take.
constexpr std::int64_t max_narrow_index = (std::int64_t{1} << 31) - (1 << 16);

std::int64_t max_offset(const kernel::Loop& loop, const Operand& operand) {
  std::int64_t fields = 0;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    fields += (loop.extents[axis] - 1) * std::abs(operand.strides[axis]);
  }
  return fields;
}

/// The table of operands has no other roles.
std::string_view name_of(Role role) {
  return role == Role::load ? "load" : role == Role::store ? "store" : "index";
}

}  // namespace

Skeleton::Skeleton(kernel::Loop loop, std::string_view name, std::string_view source)
    : Schedule(std::move(loop)), name_(name), source_(source) {
  constants_.reserve(20);
  operands_.reserve(this->loop().operands.size());
  define("rank", static_cast<std::int64_t>(this->loop().rank()));
}

void Skeleton::define(const char* name, std::int64_t value) {
  constants_.emplace_back(name, static_cast<int>(value));
}

void Skeleton::add_operand(OperandClass layout, int lanes) {
  const int bytes = loop().operands[operands_.size()].indexed_bytes;
  if (bytes != 0 && layout.access == Access::vector) {
    layout.access = Access::strided;  // The offsets themselves are not in memory.
    if (lanes > 1) layout.indexed_vector_bytes = static_cast<std::uint8_t>(lanes * bytes);
  }
  operands_.push_back(layout);
}

Arguments& Skeleton::define_launch(std::int64_t blocks, std::int64_t positions) {
  blocks_ = blocks;
  for (const Operand& operand : loop().operands)
    positions = std::max(positions, max_offset(loop(), operand));
  index_bits_ = positions > max_narrow_index ? 64 : 32;
  return arguments_.emplace(loop(), workspace_bytes() > 0, index_bits_);
}

void Skeleton::add_class(Key& key) const {
  // With the size of the arguments here, no launch can reach a kernel that expects another size.
  key.add(source_.data(), static_cast<std::uint8_t>(index_bits_),
          static_cast<std::uint16_t>(max_loops_),
          static_cast<std::uint16_t>(arguments_->word_count(0)));
  for (const auto& [name, value] : constants_) key.add(value);
  for (const OperandClass operand : operands_) key.add(operand);
  for (const Operand& operand : loop().operands) key.add(operand.rereads, operand.summed_rows);
}

std::string Skeleton::describe() const {
  std::string text = fmt::format("{}, {}-bit indices", name_, index_bits_);
  for (const auto& [name, value] : constants_) text += fmt::format(", {} {}", name, value);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    text += (i == 0 ? "; " : ", ") +
            kernel::describe(loop().operands[i],
                             name_of(operands_[i].indexed_vector_bytes != 0 ? Access::vector
                                                                            : operands_[i].access));
  }
  return text;
}

void Skeleton::print_programs(CudaText& text, std::span<const ir::Program> programs) const {
  print_program(text, programs[0]);
}

void Skeleton::print_operands(CudaText& text) const {
  std::vector<std::vector<Cell>> table;
  int ports = 0, widest = 32;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = loop().operands[i];
    const OperandClass& layout = operands_[i];
    table.push_back({Cell::enumerator("Role", "role", name_of(operand.role)),
                     Cell::integer("bits", operand.bits), Cell::integer("fields", operand.fields),
                     Cell::integer("first_port", ports), Cell::integer("repeat", operand.repeat),
                     Cell::integer("row_repeat", operand.row_repeat),
                     Cell::integer("column_repeat", operand.column_repeat),
                     Cell::integer("rereads", operand.rereads),
                     Cell::flag("is_summed", operand.summed_rows > 1),
                     Cell::enumerator("Access", "access", name_of(layout.access)),
                     Cell::flag("is_step_invariant", layout.is_step_invariant),
                     Cell::integer("mode", layout.mode),
                     Cell::integer("broadcast_modes", layout.broadcast_modes),
                     Cell::flag("is_prefetched", layout.is_prefetched),
                     Cell::flag("packs_steps", layout.packs_steps),
                     Cell::flag("is_aligned_index", layout.is_aligned_index),
                     Cell::integer("indexed_vector_bytes", layout.indexed_vector_bytes)});
    ports += operand.fields;
    widest = std::max(widest, operand.bits);
  }
  for (const kernel::Slot& slot : slots()) {
    ++ports;
    widest = std::max(widest, slot.bits);
  }
  text.add("using OperandIds = {};\nusing Port = u{};\n", print_ids(0, operands_.size()), widest);
  text.add("constexpr int operand_count = {}, port_count = {};\n", operands_.size(), ports);
  text.add("enum class Role {{ {}, {}, {} }};\n", name_of(Role::load), name_of(Role::store),
           name_of(Role::index));
  print_access_enum(text);
  text.add_table("Operand", "operands", table);
  if (std::ranges::find(loop().operands, Role::index, &Operand::role) != loop().operands.end())
    text.add("{}", indexed_source);
}

std::string Skeleton::print(std::span<const ir::Program> programs, std::size_t scalar_words) const {
  CudaText text;
  text.add("{}\nusing Index = i{};\n", primitives_source, index_bits_);
  print_operands(text);
  text.add("constexpr int block_threads = {};\n", block_threads);
  for (const auto& [name, value] : constants_) text.add("constexpr int {} = {};\n", name, value);
  arguments_->print(text, scalar_words);
  GroupedLaunch::print(text, max_loops_);
  print_definitions(text);
  print_programs(text, programs);
  text.add("\n{}\n{}\n{}", fragment_source, launch_source, source_);
  return std::move(text).finish();
}

void Skeleton::share_with(std::vector<std::unique_ptr<kernel::Schedule>>&& others,
                          std::size_t scalar_words) {
  others_ = std::move(others);
  max_loops_ = GroupedLaunch::choose_max_loops(
      1 + others_.size(), arguments_->word_count(scalar_words) + slack_words());
}

void Skeleton::launch_with(const kernel::Code& code, std::span<const std::uint64_t> words,
                           Stream stream, const LaunchOptions& options) const {
  const std::size_t loops = 1 + others_.size(), share = words.size() / loops;
  GroupedLaunch launch(max_loops_,
                       arguments_->word_count(arguments_->count_scalars(words.first(share))));
  const auto flush = [&](std::size_t stage) {
    static_cast<const Module&>(code).launch(launch.blocks(), launch.finish(), stream,
                                            options_in_stage(stage, options));
    launch.clear();
  };
  for (std::size_t stage = 0, stages = 1; stage < stages; ++stage) {
    for (std::size_t i = 0; i < loops; ++i) {
      const Skeleton& each = i == 0 ? *this : static_cast<const Skeleton&>(*others_[i - 1]);
      if (stage >= each.stage_count()) continue;
      stages = std::max(stages, each.stage_count());
      launch.add(*each.arguments_, words.subspan(i * share, share), stage,
                 each.blocks_ * each.parts_in_stage(stage));
      if (launch.is_full()) flush(stage);
    }
    if (!launch.is_empty()) flush(stage);
  }
}

}  // namespace fusewise::gpu
