#include "cuda/attend/attention_source.hpp"

#include <fmt/ranges.h>

#include "cuda/codegen/access.hpp"
#include "cuda/codegen/print_program.hpp"
#include "cuda/contract/print_pairs.hpp"
#include "cuda/contract/wgmma.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::AttentionLoop;
using kernel::Part;

constexpr std::string_view common_source =
#include "async_copy.cuh.inc"
#include "positions.cuh.inc"
#include "tiles.cuh.inc"
// Each needs those before it.
#include "matrices.cuh.inc"
#include "scores.cuh.inc"
#include "softmax.cuh.inc"
//
#include "masked_values.cuh.inc"
#include "totals.cuh.inc"
    ;
constexpr std::string_view hopper_source =
#include "cluster.cuh.inc"
#include "hopper.cuh.inc"
    ;
constexpr std::string_view wgmma_source =
#include "attention_pipeline.cuh.inc"
#include "attention_wgmma.cuh.inc"
    ;
constexpr std::string_view tensor_cores_source =
#include "tensor_cores.cuh.inc"
    ;
constexpr std::string_view mma_source =
#include "attention_mma.cuh.inc"
    ;
constexpr std::string_view fma_source =
#include "attention_fma.cuh.inc"
    ;
constexpr std::string_view multistage_source =
#include "attention_multistage.cuh.inc"
    ;

constexpr std::array<std::string_view, kernel::all_parts.size()> part_names{
    "Query", "Key", "Value", "Scale", "Length", "Mask", "Coverage", "Score"};
constexpr std::array<std::string_view, 4> route_names{"tma", "copied", "gathered", "computed"};

/// For a program that only fetches. It stores the slice and the offset instead.
ir::Program addressing_of(ir::Program program) {
  const ir::Store result = program.stores.front();
  ir::Instruction& fetch = program.instructions[result.value];
  program.stores = {{result.port, fetch.inputs[0]}, {result.port + 1, fetch.inputs[1]}};
  fetch = {};
  return program;
}

void print_named(CudaText& text, std::string_view name, const ir::Program& program,
                 std::size_t first_operand, std::size_t operand_count) {
  text.add("\nnamespace of{} {{\n", name);
  print_program(text, program);
  text.add("}}\nstruct {0}Code : of{0}::Code {{\n  using Operands = {1};\n", name,
           print_ids(first_operand, operand_count));
}

/// Vectors whose loads are in flight together.
int batch_of(AttentionLoop parts, const AttentionTiling& tiling, Part part) {
  const int elements = lanes_of(parts, part), cost = std::max(parts.attention.source(part).cost, 1);
  const bool gathers =
      std::ranges::any_of(parts.operands_of(part), &kernel::Operand::indexed_bytes);
  const int most = tiling.loader_warpgroups == 1 ? 32 : gathers ? 64 : 128;
  return std::clamp(std::min(most, 4 * max_cost_per_thread / cost) / elements, 1, 8);
}

void print_rows_code(CudaText& text, AttentionLoop parts, const AttentionTiling& tiling, Part part,
                     const ir::Program& program) {
  const auto number = static_cast<std::size_t>(part);
  const Attention::Source& source = parts.attention.source(part);
  const std::string addressing = fmt::format("{}Address", part_names[number]);
  const bool is_gathered = tiling.route_of(part) == RowRoute::gathered;
  if (is_gathered) {
    print_named(text, addressing, addressing_of(program), source.first_operand,
                source.operand_count);
    text.add("}};\n");
  }
  print_named(text, part_names[number], program, source.first_operand, source.operand_count);
  if (is_gathered) text.add("  using Addressing = {}Code;\n", addressing);
  // Turing has no arithmetic on pairs of bfloat16.
  const std::optional<std::string> pairs = tiling.multiplier == Multiplier::fma
                                               ? std::nullopt
                                               : print_pairs(program, parts.attention.dtype);
  text.add(R"(  static constexpr Route route = Route::{};
  static constexpr int size = {}, lanes = {}, batch = {};
  static constexpr bool has_pairs = {};
  static FW_INLINE u32 run_pair(const u32* pairs) {{ return {}; }}
)",
           route_names[static_cast<std::size_t>(tiling.route_of(part))],
           size_of(parts.attention, part), lanes_of(parts, part), batch_of(parts, tiling, part),
           pairs.has_value(), pairs.value_or("0"));
}

/// Indices are checked, but an offset along the keys is only in bounds for keys that exist.
bool gathers_along_keys(AttentionLoop parts, const ir::Program& program) {
  return std::ranges::any_of(program.instructions, [&](const ir::Instruction& instruction) {
    if (instruction.primitive != ir::Primitive::fetch) return false;
    const std::optional<std::size_t> port = program.port_of(instruction.inputs[1]);
    return !port || parts.loop.operands[*port].strides[parts.key_axis()] != 0;
  });
}

/// Whether the score program takes far longer than the products, and most of the registers.
bool has_costly_score(const Attention& attention) {
  constexpr int least = 20;
  return attention.has(Part::score) && attention.source(Part::score).cost >= least;
}

void print_order(CudaText& text, const Attention& attention) {
  using Scale = kernel::SoftmaxScale<double>;
  text.add(R"(constexpr int block_keys = {}, chunk_keys = {};
constexpr int max_log2_weight = {}, max_folded_reference = {};
constexpr double least_moderate_scale = {:a}, greatest_moderate_scale = {:a}, log2_e = {:a};
constexpr int granule_queries = {};
enum class Coverage {{ nothing = {}, everything = {} }};
constexpr int sum_port = {}, weights_port = {}, reference_port = {};
)",
           attention.block_keys(), attention.chunk_keys(), kernel::max_log2_weight,
           kernel::max_folded_reference, Scale::least_moderate, Scale::greatest_moderate,
           std::numbers::log2e, kernel::granule_queries,
           static_cast<int>(kernel::Coverage::nothing),
           static_cast<int>(kernel::Coverage::everything), Attention::sum_port,
           Attention::weights_port, Attention::reference_port);
  static_assert(kernel::weight_sums == 8, "Four threads have two each.");
}

void print_multiplier(CudaText& text, const Attention& attention, const AttentionTiling& tiling) {
  const kernel::BySide<DType> dtypes{{attention.dtype, attention.dtype}};
  if (tiling.uses_wgmma) {
    const auto [launch, producer, consumer, loader] = tiling.registers;
    text.add(R"(constexpr int launch_registers = {}, producer_registers = {};
constexpr int consumer_registers = {}, loader_registers = {}, cluster_blocks = 1;
constexpr bool has_costly_score = {}, overlaps_products = {};
{})",
             launch, producer, consumer, loader, has_costly_score(attention),
             !has_costly_score(attention) && tiling.row_groups < 3, hopper_source);
    print_wgmma(text, {dtypes, attention.block_keys(), false, {{true, true}}});
    return print_wgmma(text, {dtypes, tiling.padded_values, true, {{true, false}}});
  }
  text.add("{}", tensor_cores_source);
  if (tiling.multiplier == Multiplier::tensor_cores)
    return text.add("#define mma mma_{}\n", ptx_name(attention.dtype));
  print_replay_constants(text, dtypes, tiling.multiplier);
}

}  // namespace

std::string_view attention_name(const AttentionTiling& tiling) {
  if (tiling.uses_wgmma) return "attention by wgmma";
  if (tiling.multiplier == Multiplier::tensor_cores) return "attention by mma.sync";
  return tiling.multiplier == Multiplier::fma ? "attention by FMA"
                                              : "attention by replaying tensor cores";
}

std::string_view attention_source(const AttentionTiling& tiling) {
  static const auto& sources =
      *new std::array{fmt::format("{}{}", common_source, wgmma_source),
                      fmt::format("{}{}{}", common_source, mma_source, multistage_source),
                      fmt::format("{}{}{}", common_source, fma_source, multistage_source)};
  return sources[tiling.uses_wgmma ? 0 : tiling.multiplier == Multiplier::tensor_cores ? 1 : 2];
}

int size_of(const Attention& attention, Part part) {
  return part == Part::value ? attention.value_size : attention.head_size;
}

/// A vector fills 16 bytes of shared memory, or 32 if it comes from 16 of a cache of bytes.
int lanes_of(AttentionLoop parts, Part part) {
  const int lanes = 8 * vector_bytes / bit_width(parts.attention.dtype);
  const auto is_narrow = [](const kernel::Operand& operand) {
    return operand.strides.back() == 0 || operand.repeat > 1 || operand.moved_bits() <= 8;
  };
  const bool doubles = is_half(parts.attention.dtype) && size_of(parts.attention, part) % 16 == 0 &&
                       std::ranges::all_of(parts.operands_of(part), is_narrow);
  return doubles ? 2 * lanes : lanes;
}

void print_attention_definitions(CudaText& text, AttentionLoop parts,
                                 const AttentionTiling& tiling) {
  const Attention& attention = parts.attention;
  const bool has_mask = attention.has(Part::mask);
  text.add(R"(using Sum = {};
using Accumulator = Sum;
enum class Route {{ {} }};
enum class Task {{ attend = {}, finish_split = {}, reset_counter = {} }};
constexpr int element_bytes = {}, head_size = {}, value_size = {};
constexpr bool is_bfloat16 = {}, has_hardware_weights = {};
constexpr bool is_causal = {}, has_lengths = {}, has_mask = {}, has_score = {}, has_lse = {};
constexpr bool may_mask_values = is_causal || has_lengths || has_mask;
)",
           attention.dtype == float64 ? "double" : "float", fmt::join(route_names, ", "),
           Task::attend, Task::finish_split, Task::reset_counter, bit_width(attention.dtype) / 8,
           attention.head_size, attention.value_size, attention.dtype == bfloat16,
           is_half(attention.dtype) && attention.precision != Precision::portable,
           attention.is_causal, attention.has(Part::length), has_mask, attention.has(Part::score),
           attention.lse_stores > 0);
  print_order(text, attention);

  constexpr int max_cheap_cost = 24;
  const bool has_cheap_mask = has_mask && attention.source(Part::mask).cost <= max_cheap_cost;
  text.add(R"(constexpr int threads = {}, shared_bytes = {}, exchange_bytes = {};
constexpr int padded_head = {}, padded_values = {}, warp_columns = {}, totals_pitch = {};
constexpr int partial_row_bytes = {}, counter_bytes = {};
constexpr int mask_unrolling = {}, epilogue_unrolling = {};
)",
           tiling.threads, tiling.shared_bytes, tiling.exchange_bytes, tiling.padded_head,
           tiling.padded_values, tiling.warp_columns(), tiling.totals_pitch(),
           tiling.partial_row_bytes(), AttentionTiling::counter_bytes, has_cheap_mask ? 16 : 2,
           parts.loop.cost <= max_cheap_cost ? 4 : 1);
  // A score function, such as ALiBi, may move the references at every block. And holding the scores
  // for a second try takes registers that a third consumer lacks.
  text.add("constexpr bool guesses_references = has_hardware_weights && {};\n",
           tiling.uses_wgmma && tiling.row_groups < 3 && !attention.has(Part::score));
  const int key_pairs = attention.block_keys() / 8;
  const int rounds = std::min(has_costly_score(attention) ? 4 : 1, key_pairs);
  text.add("constexpr int score_rounds = {}, score_pairs = {};\n", rounds,
           std::min(key_pairs / rounds, 4));
  print_multiplier(text, attention, tiling);
}

void print_attention_programs(CudaText& text, AttentionLoop parts, const AttentionTiling& tiling,
                              std::span<const ir::Program> programs) {
  const Attention& attention = parts.attention;
  const auto print = [&](std::string_view name, std::size_t program, std::size_t first_operand,
                         std::size_t operand_count) {
    print_named(text, name, programs[program], first_operand, operand_count);
    text.add("}};\n");
  };
  text.add("{}", pairs_source());
  print("Epilogue", Attention::epilogue_program, 0, attention.epilogue_operands);
  print("Lse", Attention::lse_program, attention.epilogue_operands, attention.lse_stores);
  print("Weight", Attention::weight_program, 0, 0);
  for (const Part part : kernel::all_parts) {
    if (part <= Part::value) {
      print_rows_code(text, parts, tiling, part, programs[Attention::program_of(part)]);
    } else {
      const ir::Program& program = programs[Attention::program_of(part)];
      print_named(text, part_names[static_cast<std::size_t>(part)], program,
                  attention.has(part) ? attention.source(part).first_operand : 0,
                  parts.operands_of(part).size());
      text.add("  static constexpr bool gathers_along_keys = {};\n",
               gathers_along_keys(parts, program));
    }
    text.add("}};\n");
  }
}

}  // namespace fusewise::gpu
