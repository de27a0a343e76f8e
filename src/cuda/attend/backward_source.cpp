#include "cuda/attend/backward_source.hpp"

#include <numeric>

#include "cuda/contract/wgmma.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::gradient_parts;
using kernel::Part;

constexpr std::string_view finite_source =
#include "backward_finite.cuh.inc"
    ;
constexpr std::string_view pass_source =
#include "backward_tiles.cuh.inc"
// It needs the one before.
#include "backward_scores.cuh.inc"
    ;
constexpr std::string_view wgmma_source =
#include "backward_wgmma.cuh.inc"
    ;
constexpr std::string_view multistage_source =
#include "backward_multistage.cuh.inc"
    ;
constexpr std::string_view kernel_source =
#include "backward_kernel.cuh.inc"
    ;

enum Variant : std::uint8_t { by_wgmma, by_mma, by_threads, variant_count };

/// Each pass has the same text, in a namespace with constants of its own.
std::string join_passes(std::size_t variant, std::size_t passes) {
  constexpr std::string_view packed_weights = "using Weights = PackedWeights;\n";
  const std::array products{packed_weights, mma_source, fma_source};
  std::string text =
      fmt::format("{}{}{}", common_source, finite_source, variant == by_wgmma ? hopper_source : "");
  for (std::size_t i = 0; i < BackwardTiling::max_passes; ++i) {
    text += i >= passes ? fmt::format("namespace pass{} = pass0;\n", i)
                        : fmt::format("namespace pass{} {{\n{}{}{}{}}}\n", i, layout_source,
                                      products[variant], pass_source,
                                      variant == by_wgmma ? wgmma_source : multistage_source);
  }
  return text += kernel_source;
}

void print_pass(CudaText& text, const Attention& attention, const BackwardTiling& tiling,
                std::size_t number) {
  const BackwardTiling::Pass& pass = tiling.passes[number];
  text.add(R"(namespace pass{0} {{
constexpr bool owns_keys = {1}, has_head_sums = {2}, has_value_sums = {3}, is_light = {7};
constexpr int pass_number = {0}, block_columns = {4}, stages = {5}, row_stages = {6};
)",
           number, pass.owns_keys, pass.has_head_sums, pass.has_value_sums, pass.block_columns,
           pass.stages, pass.row_stages, pass.is_light);
  if (tiling.uses_wgmma)
    print_wgmma(text,
                {{{attention.dtype, attention.dtype}}, pass.block_columns, false, {{true, true}}});
  text.add("}}\n");
}

void print_hopper_definitions(CudaText& text, const Attention& attention,
                              const BackwardTiling& tiling) {
  // A producer may spill with 24 registers, but a pass with two sums needs all the rest.
  const bool is_tight = tiling.passes[0].has_head_sums && tiling.passes[0].has_value_sums;
  text.add(R"(constexpr int row_groups = tile_rows / 64, box_rows = {};
constexpr int launch_registers = 168, producer_registers = {}, consumer_registers = {};
)",
           tiling.box_rows(), is_tight ? 24 : 40, is_tight ? 240 : 232);
  for (const auto& [name, width] :
       {std::pair("heads", tiling.padded_head), {"values", tiling.padded_values}}) {
    text.add("namespace of_{} {{", name);
    print_wgmma(text, {{{attention.dtype, attention.dtype}}, width, true, {{true, false}}});
    text.add("}}\n");
  }
}

}  // namespace

std::string_view backward_name(const BackwardTiling& tiling) {
  if (tiling.uses_wgmma) return "attention's backward pass by wgmma";
  if (tiling.multiplier == Multiplier::tensor_cores) return "attention's backward pass by mma.sync";
  return tiling.multiplier == Multiplier::fma
             ? "attention's backward pass by FMA"
             : "attention's backward pass by replaying tensor cores";
}

std::string_view backward_source(const BackwardTiling& tiling) {
  constexpr std::size_t most = BackwardTiling::max_passes;
  static const auto& sources = *new auto([] {
    std::array<std::string, variant_count * most> all;
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = join_passes(i / most, i % most + 1);
    return all;
  }());
  const Variant variant = tiling.uses_wgmma                               ? by_wgmma
                          : tiling.multiplier == Multiplier::tensor_cores ? by_mma
                                                                          : by_threads;
  return sources[variant * most + tiling.passes.size() - 1];
}

int gradient_lanes(kernel::AttentionLoop parts, Part part) {
  return static_cast<int>(
      std::gcd(is_matrix(part) ? parts.attention.size_of(part) : parts.keys(), 4));
}

void print_backward_definitions(CudaText& text, const Attention& attention,
                                const BackwardTiling& tiling) {
  print_common_definitions(text, attention);
  text.add(R"(#define USES_WGMMA {:d}
constexpr int threads = {}, shared_bytes = {}, padded_head = {}, padded_values = {};
constexpr int pass_count = {}, used_rows = tile_rows < 16 ? tile_rows : 16, column_parts = 1;
constexpr bool has_score_gradient = {}, sums_queries_and_keys = {};
)",
           tiling.uses_wgmma, tiling.threads, tiling.shared_bytes, tiling.padded_head,
           tiling.padded_values, tiling.passes.size(), attention.has_gradient(Part::score),
           attention.sums_queries() && attention.has_gradient(Part::key));
  if (tiling.uses_wgmma) {
    print_hopper_definitions(text, attention, tiling);
  } else {
    print_warp_multiplier(text, attention, tiling.multiplier);
  }
  for (std::size_t i = 0; i < tiling.passes.size(); ++i) print_pass(text, attention, tiling, i);
}

void print_backward_programs(CudaText& text, kernel::AttentionLoop parts,
                             std::span<const ir::Program> programs) {
  const Attention& attention = parts.attention;
  print_named(text, "Weight", programs[Attention::weight_program], 0, 0);
  text.add("}};\n");
  for (const Part part : kernel::all_parts) {
    const ir::Program& program = programs[Attention::program_of(part)];
    print_part(text, parts, part, program);
    if (is_matrix(part)) {
      text.add(
          "  static constexpr Route route = Route::copied;\n  static constexpr int size = "
          "{};\n}};\n",
          attention.size_of(part));
    } else {
      text.add("  static constexpr bool gathers = {};\n}};\n",
               std::ranges::count(program.instructions, ir::Primitive::fetch,
                                  &ir::Instruction::primitive) > 0);
    }
  }
  for (const Part part : gradient_parts) {
    print_named(text, fmt::format("{}Gradient", name_of(part)),
                programs[Attention::gradient_program(part)], attention.first_store_of(part),
                attention.stores_of(part));
    text.add("  static constexpr int size = {}, lanes = {};\n}};\n", attention.size_of(part),
             gradient_lanes(parts, part));
  }
}

}  // namespace fusewise::gpu
