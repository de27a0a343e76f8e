#include "cuda/codegen/skeleton.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/arena.hpp"
#include "cuda/codegen/print_program.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Operand;
using kernel::Role;

constexpr std::string_view primitives_source =
#include "primitives.cuh.inc"
    ;
constexpr std::string_view operand_source =
#include "operand.cuh.inc"
    ;
constexpr std::string_view fragment_source =
#include "fragment.cuh.inc"
    ;
constexpr std::string_view launch_source =
#include "launch.cuh.inc"
    ;

/// CUDA's limit on a kernel's parameters, and a size that is quicker to launch.
constexpr std::size_t max_parameter_bytes = 32764, small_parameter_bytes = 4096;

constexpr std::array<std::string_view, 3> role_names{"load", "store", "index"};
constexpr std::array<std::string_view, 6> access_names{"vector",   "reversed_vector", "shifted",
                                                       "adjacent", "broadcast",       "strided"};

/// Leaves room for the steps that a thread works out but does not take.
constexpr std::int64_t max_narrow_index = (std::int64_t{1} << 31) - (1 << 16);

std::int64_t reach(const kernel::Loop& loop, const Operand& operand) {
  std::int64_t fields = 0;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    fields += (loop.extents[axis] - 1) * std::abs(operand.strides[axis]);
  }
  return fields;
}

}  // namespace

Skeleton::Skeleton(kernel::Loop loop, std::string_view name, std::string_view source)
    : Schedule(std::move(loop)), name_(name), source_(source) {
  const std::size_t rank = this->loop().rank(), count = this->loop().operands.size();
  constants_.reserve(10);
  operands_.reserve(count);
  geometry_.reserve(24 + rank * (3 + count));
  define("rank", static_cast<std::int64_t>(rank));
  pass(0);  // C++ has no empty arrays, so the kernel's array of scalars has a spare element.
}

void Skeleton::define(const char* name, std::int64_t value) {
  constants_.emplace_back(name, static_cast<int>(value));
}

void Skeleton::set_grid(std::int64_t blocks, std::int64_t positions) {
  blocks_ = blocks;
  for (const Operand& operand : loop().operands)
    positions = std::max(positions, reach(loop(), operand));
  has_wide_indices_ = positions > max_narrow_index;
}

// Granlund and Montgomery's division by an invariant: n / d = (high(n * multiplier) + n) >> shift.
void Skeleton::pass_divisor(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  const int shift = static_cast<int>(std::bit_width(divisor - 1));
  const __uint128_t excess = (std::uint64_t{1} << shift) - divisor;
  pass(value);
  pass(static_cast<std::int64_t>((excess << (has_wide_indices_ ? 64 : 32)) / divisor + 1));
  pass(shift);
}

void Skeleton::add_class(Key& key) const {
  key.add(source_.data(), has_wide_indices_, static_cast<std::uint16_t>(max_loops_));
  for (const auto& [name, value] : constants_) key.add(value);
  for (const OperandClass operand : operands_) key.add(operand);
}

std::string Skeleton::describe() const {
  std::string text = fmt::format("{}, {}-bit indices", name_, has_wide_indices_ ? 64 : 32);
  for (const auto& [name, value] : constants_) text += fmt::format(", {} {}", name, value);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const auto access = static_cast<std::size_t>(operands_[i].access);
    text += (i == 0 ? "; " : ", ") + kernel::describe(loop().operands[i], access_names[access]);
  }
  return text;
}

std::string Skeleton::print_programs(std::span<const ir::Program> programs) const {
  return print_program(programs[0]);
}

std::string Skeleton::print(std::span<const ir::Program> programs, std::size_t scalar_words) const {
  std::string table, ids;
  int ports = 0, widest = 32;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = loop().operands[i];
    table += fmt::format("    {{Role::{}, {}, {}, {}, Access::{}, {}, {}, {}}},\n",
                         role_names[static_cast<std::size_t>(operand.role)], operand.bits,
                         operand.fields, ports,
                         access_names[static_cast<std::size_t>(operands_[i].access)],
                         operands_[i].group, operands_[i].still, operand.repeat);
    ids += fmt::format("{}{}", i == 0 ? "" : ", ", i);
    ports += operand.fields;
    widest = std::max(widest, operand.bits);
  }
  for (const kernel::Slot& slot : slots()) {
    ++ports;
    widest = std::max(widest, slot.bits);
  }

  std::string generated = fmt::format(
      "using Index = i{};\nusing Port = u{};\nusing OperandIds = Ids<{}>;\n"
      "constexpr Operand operands[] = {{\n{}}};\n",
      has_wide_indices_ ? 64 : 32, widest, ids, table);
  auto constants = constants_;
  constants.insert(constants.end(), {{"block_threads", block_threads},
                                     {"operand_count", static_cast<int>(operands_.size())},
                                     {"port_count", ports},
                                     {"max_loops", static_cast<int>(max_loops_)},
                                     {"scalar_words", static_cast<int>(scalar_words)}});
  for (const auto& [name, value] : constants) {
    generated += fmt::format("constexpr int {} = {};\n", name, value);
  }
  return fmt::format("{}\n{}\n{}{}{}\n{}\n{}\n{}", primitives_source, operand_source, generated,
                     print_definitions(), print_programs(programs), fragment_source, launch_source,
                     source_);
}

void Skeleton::share_with(std::vector<std::unique_ptr<kernel::Schedule>>&& others,
                          std::size_t scalar_words) {
  others_ = std::move(others);
  const std::size_t bytes =
      8 * (loop().operands.size() + scalar_words + stage_words + geometry_.size() + 1);
  const bool is_small = (1 + others_.size()) * bytes <= small_parameter_bytes;
  max_loops_ = (is_small ? small_parameter_bytes : max_parameter_bytes) / bytes;
}

void Skeleton::launch_with(const kernel::Code& code, std::span<const std::uint64_t> words,
                           Stream stream, const LaunchOptions& options) const {
  const std::size_t members = 1 + others_.size(), share = words.size() / members;
  Arena<2048> arena;
  Words arguments(&arena);
  arguments.reserve(max_loops_ * (share + stage_words + geometry_.size() + 1));
  std::pmr::vector<std::uint32_t> first_blocks(&arena);
  first_blocks.reserve(max_loops_ + 1);
  std::int64_t blocks = 0;

  const auto launch_seated = [&] {
    arguments.resize(arguments.size() / first_blocks.size() * max_loops_);
    first_blocks.resize(max_loops_ + max_loops_ % 2, ~0U);
    for (std::size_t i = 0; i < max_loops_; i += 2) {
      arguments.push_back(first_blocks[i] | std::uint64_t{first_blocks[i + 1]} << 32);
    }
    static_cast<const Module&>(code).launch(std::exchange(blocks, 0), arguments, stream, options);
    arguments.clear();
    first_blocks.clear();
  };
  for (std::size_t stage = 0, stages = 1; stage < stages; ++stage) {
    for (std::size_t i = 0; i < members; ++i) {
      const Skeleton& member = i == 0 ? *this : static_cast<const Skeleton&>(*others_[i - 1]);
      if (stage >= member.stage_count()) continue;
      stages = std::max(stages, member.stage_count());
      const std::span own = words.subspan(i * share, share);
      arguments.insert(arguments.end(), own.begin(), own.end());
      first_blocks.push_back(static_cast<std::uint32_t>(blocks));
      blocks += member.add_stage(stage, arguments);
      arguments.insert(arguments.end(), member.geometry_.begin(), member.geometry_.end());
      if (first_blocks.size() == max_loops_) launch_seated();
    }
    if (!first_blocks.empty()) launch_seated();
  }
}

}  // namespace fusewise::gpu
