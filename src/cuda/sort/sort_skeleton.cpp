#include "cuda/sort/sort_skeleton.hpp"

#include <bit>
#include <numeric>

#include "cuda/codegen/print_program.hpp"
#include "cuda/sort/sort.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Sort;

/// A longer program would take too long to compile once for each of a thread's keys.
constexpr int max_inlined_cost = 64;

int bits_of_positions(kernel::SortLoop parts, bool has_positions) {
  return has_positions ? std::bit_width<std::uint64_t>(parts.length() - 1) : 0;
}

}  // namespace

SortSkeleton::SortSkeleton(kernel::Loop planned, const Sort& sort, std::string_view name,
                           std::string_view source)
    : Skeleton(std::move(planned), name, source),
      sort_(sort),
      slots_{{{sort.key_port_bits()}, {sort.value_bits}}} {
  define("key_bits", sort.key_bits);
  define("value_bits", sort.value_bits);
  define("has_values", sort.values != Sort::Values::none);
  define("computes_values", sort.values == Sort::Values::computed);
  define("inlines_prologue", inlines_prologue());
  define("epilogue_copies", loop().cost - sort.prologue_cost <= max_inlined_cost ? 4 : 1);
}

bool SortSkeleton::inlines_prologue() const {
  return sort_.prologue_cost + 4 * std::ssize(parts().prologue()) <= max_inlined_cost;
}

void SortSkeleton::define_block(int threads, int min_blocks, int shared_bytes) {
  define("threads", threads_ = threads);
  define("min_blocks", min_blocks);
  define("shared_bytes", shared_bytes_ = shared_bytes);
}

void SortSkeleton::define_words(int word_bits, bool has_positions, int team, const Chip& chip) {
  define("word_bits", word_bits);
  // Below 2^62, words order as the float64 with their bits do. Those take one instruction to
  // compare, in a unit that is otherwise idle.
  constexpr int double_bits = 62;
  const bool compares_as_doubles =
      word_bits == 64 && chip.has_fast_doubles() &&
      sort_.key_bits + bits_of_positions(parts(), has_positions) <= double_bits;
  const int spare_bits = (compares_as_doubles ? double_bits : word_bits) - sort_.key_bits;
  define("compares_as_doubles", compares_as_doubles);
  define("position_bits", has_positions ? std::min(spare_bits, 32) : 0);
  define("team", team);
}

Arguments& SortSkeleton::define_sort_launch(std::int64_t blocks, int lanes) {
  for (std::size_t i = 0; const kernel::Operand& operand : loop().operands) {
    const int own_lanes = i++ < sort_.epilogue_operands ? 1 : lanes;
    add_operand({.access = choose_access(loop(), operand, parts().row_axis(), own_lanes)});
  }
  Arguments& arguments = define_launch(blocks, loop().size());
  arguments.add("length", parts().length());
  arguments.add("count", sort_.count);
  arguments.add("rows", parts().rows(), Arguments::Type::divisor);
  const std::size_t batch_rank = parts().row_axis();
  arguments.add_array("batches", batch_rank, std::span(loop().extents.begin(), batch_rank),
                      Arguments::Type::divisor);
  std::array<std::int64_t, max_rank> axes;
  std::iota(axes.begin(), axes.end(), 0);
  arguments.add_strides(loop().operands, std::span(axes).first(loop().rank()));
  return arguments;
}

void SortSkeleton::print_definitions(CudaText& text) const {
  const auto [first, second] = sort_.ties.value_or(std::array<ops::Ties, 2>());
  text.add("\nconstexpr bool has_ties = {};\n", sort_.ties.has_value());
  text.add("constexpr u64 tie_firsts[] = {{{:#x}, {:#x}}}, tie_counts[] = {{{:#x}, {:#x}}};\n",
           first.first, second.first, first.count, second.count);
  text.add("using EpilogueIds = {};\nusing PrologueIds = {};\n",
           print_ids(0, sort_.epilogue_operands),
           print_ids(sort_.epilogue_operands, parts().prologue().size()));
}

void SortSkeleton::print_programs(CudaText& text, std::span<const ir::Program> programs) const {
  for (const auto& [name, number] :
       {std::pair{"prologue", Sort::prologue_program}, {"epilogue", Sort::epilogue_program}}) {
    text.add("\nnamespace {} {{\n", name);
    print_program(text, programs[number]);
    text.add("}}\n");
  }
}

int choose_word_bits(kernel::SortLoop parts, bool has_positions) {
  return static_cast<int>(
      round_up(parts.sort.key_bits + bits_of_positions(parts, has_positions), 32));
}

std::unique_ptr<kernel::Schedule> schedule_sort(kernel::Loop loop, const Sort& sort,
                                                const Chip& chip) {
  if (auto selection = try_selection(loop, sort, chip)) return selection;
  if (auto block_sort = try_block_sort(loop, sort, chip)) return block_sort;
  return schedule_radix_sort(std::move(loop), sort, chip);
}

}  // namespace fusewise::gpu
