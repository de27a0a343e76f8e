#include "cuda/reduce/row_skeleton.hpp"

#include <fmt/ranges.h>

#include "cuda/codegen/print_program.hpp"

namespace fusewise::gpu {

void RowSkeleton::define_tiling(const RowTiling& tiling) {
  define("is_across", tiling.is_across);
  define("lanes", tiling.lanes);
  define("width", tiling.width);
  define("steps", tiling.steps);
  define("rows_per_block", tiling.rows_per_block);
  define("stack_depth", tiling.stack_depth);
  define("has_tail", !tiling.is_across && loop().row_length() % tiling.lanes != 0);
  define("row_rank", 1 + static_cast<std::int64_t>(loop().outer_reduced));
  define("first_axis_bits", tiling.axis_bits[0]);
  define("second_axis_bits", tiling.axis_bits[1]);
  define("summed_rows", loop().summed_rows());
}

void RowSkeleton::add_row_arguments(Arguments& arguments, const RowTiling& tiling) const {
  arguments.add("length", tiling.length);
  arguments.add("rows", tiling.rows);
  arguments.add("row_blocks", tiling.row_blocks);
  arguments.add("tiles", tiling.tiles);

  // The axes that tell rows apart come first, and then those of a row.
  Axes axes;
  Shape extents;
  for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
    if (loop().is_reduced(axis)) continue;
    axes.push_back(static_cast<std::int64_t>(axis));
    extents.push_back(loop().extents[axis] / (axis == loop().inner() ? tiling.lanes : 1));
  }
  arguments.add_array("extents", axes.size(), extents, Arguments::Type::divisor);
  axes.push_back(static_cast<std::int64_t>(loop().row_axis()));
  for (std::size_t axis = loop().outer_reduced; axis-- > 0;)
    axes.push_back(static_cast<std::int64_t>(axis));
  const Shape row = row_extents(loop());
  arguments.add_array("row_extents", row.size(), row);
  arguments.add_strides(loop().operands, axes);
}

void RowSkeleton::print_passes(CudaText& text, const RowTiling& tiling) const {
  const std::size_t count = nest_.regions.size();
  std::vector<std::vector<Cell>> passes;
  for (std::size_t pass = 0; pass < count; ++pass) {
    const kernel::Region& region = nest_.regions[pass];
    passes.push_back({Cell::integer("first_accumulator", region.first_accumulator),
                      Cell::integer("accumulator_count", region.accumulator_count),
                      Cell::flag("is_ordered", region.is_ordered),
                      Cell::integer("row_program", kernel::row_program(pass)),
                      Cell::integer("element_program", kernel::element_program(pass)),
                      Cell::integer("combining_program", kernel::combining_program(pass))});
  }
  text.add_table("Pass", "passes", passes);

  std::string identities;
  for (const kernel::Slot& accumulator : nest_.accumulators())
    identities += fmt::format("{:#x}, ", accumulator.identity);
  text.add(R"(constexpr int row_lanes = {}, operand_ports = {}, last_program = {};
using AccumulatorWord = u{};

FW_INLINE AccumulatorWord identity_of(int accumulator) {{
  constexpr AccumulatorWord identities[] = {{{}0}};
  return identities[accumulator];
}}
)",
           tiling.row_lanes(), nest_.operand_ports, kernel::last_row_program(count, false),
           8 * tiling.accumulator_word_bytes, identities);
}

void RowSkeleton::print_programs(CudaText& text, std::span<const ir::Program> programs) const {
  text.add("\ntemplate <int number>\nstruct Program;\n");
  for (std::size_t number = 0; number < programs.size(); ++number) {
    const ir::Program& program = programs[number];
    std::uint32_t kept_loads = 0, kept_stores = 0;
    for (std::size_t i = 0; keeping() != kernel::Keeping::nothing && i < nest_.kept().size(); ++i) {
      if (program.loads(nest_.port_of(nest_.first_kept + i))) kept_loads |= 1U << i;
      if (program.stores_to(nest_.port_of(nest_.first_kept + i))) kept_stores |= 1U << i;
    }
    text.add("\nnamespace program{} {{\n", number);
    print_program(text, program);
    text.add(R"(}}

template <>
struct Program<{0}> : program{0}::Code {{
  using Operands = Ids<{1}>;
  static constexpr u32 kept_loads = {2}, kept_stores = {3};
}};
)",
             number, fmt::join(operands_of(program), ", "), kept_loads, kept_stores);
  }
}

std::vector<std::size_t> RowSkeleton::operands_of(const ir::Program& program) const {
  std::vector<std::size_t> ids;
  for (std::size_t id = 0, port = 0; id < loop().operands.size(); ++id) {
    const int fields = loop().operands[id].fields;
    if (program.stores_to(port) || program.loads(port, fields)) ids.push_back(id);
    port += fields;
  }
  return ids;
}

}  // namespace fusewise::gpu
