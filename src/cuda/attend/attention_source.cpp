#include "cuda/attend/attention_source.hpp"

#include "cuda/codegen/access.hpp"
#include "cuda/contract/print_pairs.hpp"
#include "cuda/contract/wgmma.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::AttentionLoop;
using kernel::Part;

constexpr std::string_view softmax_source =
#include "tiles.cuh.inc"
// Each needs those before it.
#include "scores.cuh.inc"
#include "softmax.cuh.inc"
//
#include "masked_values.cuh.inc"
#include "totals.cuh.inc"
    ;
constexpr std::string_view wgmma_source =
#include "attention_pipeline.cuh.inc"
#include "attention_wgmma.cuh.inc"
    ;
constexpr std::string_view multistage_source =
#include "attention_multistage.cuh.inc"
    ;

/// For a program that only fetches. It stores the slice and the offset instead.
ir::Program addressing_of(ir::Program program) {
  const ir::Store result = program.stores.front();
  ir::Instruction& fetch = program.instructions[result.value];
  program.stores = {{result.port, fetch.inputs[0]}, {result.port + 1, fetch.inputs[1]}};
  fetch = {};
  return program;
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
  const Attention::Source& source = parts.attention.source(part);
  const std::string addressing = fmt::format("{}Address", name_of(part));
  const bool is_gathered = tiling.route_of(part) == RowRoute::gathered;
  if (is_gathered) {
    print_named(text, addressing, addressing_of(program), source.first_operand,
                source.operand_count);
    text.add("}};\n");
  }
  print_part(text, parts, part, program);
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
           parts.attention.size_of(part), lanes_of(parts, part), batch_of(parts, tiling, part),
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

void print_multiplier(CudaText& text, const Attention& attention, const AttentionTiling& tiling) {
  const kernel::BySide<DType> dtypes{{attention.dtype, attention.dtype}};
  if (tiling.uses_wgmma) {
    const auto [launch, producer, consumer, loader] = tiling.registers;
    text.add(R"(constexpr int launch_registers = {}, producer_registers = {};
constexpr int consumer_registers = {}, loader_registers = {};
constexpr bool has_costly_score = {}, overlaps_products = {};
)",
             launch, producer, consumer, loader, has_costly_score(attention),
             !has_costly_score(attention) && tiling.row_groups < 3);
    print_wgmma(text, {dtypes, attention.block_keys(), false, {{true, true}}});
    return print_wgmma(text, {dtypes, tiling.padded_values, true, {{true, false}}});
  }
  print_warp_multiplier(text, attention, tiling.multiplier);
}

}  // namespace

std::string_view attention_name(const AttentionTiling& tiling) {
  if (tiling.uses_wgmma) return "attention by wgmma";
  if (tiling.multiplier == Multiplier::tensor_cores) return "attention by mma.sync";
  return tiling.multiplier == Multiplier::fma ? "attention by FMA"
                                              : "attention by replaying tensor cores";
}

std::string_view attention_source(const AttentionTiling& tiling) {
  const auto join = [](std::string_view helpers, std::string_view kernel) {
    return fmt::format("{}{}{}{}{}", common_source, layout_source, softmax_source, helpers, kernel);
  };
  static const auto& sources =
      *new std::array{join(hopper_source, wgmma_source), join(mma_source, multistage_source),
                      join(fma_source, multistage_source)};
  return sources[tiling.uses_wgmma ? 0 : tiling.multiplier == Multiplier::tensor_cores ? 1 : 2];
}

/// A vector fills 16 bytes of shared memory, or 32 if it comes from 16 of a cache of bytes.
int lanes_of(AttentionLoop parts, Part part) {
  const int lanes = 8 * vector_bytes / bit_width(parts.attention.dtype);
  const auto is_narrow = [](const kernel::Operand& operand) {
    return operand.strides.back() == 0 || operand.repeat > 1 || operand.moved_bits() <= 8;
  };
  const bool doubles = is_half(parts.attention.dtype) && parts.attention.size_of(part) % 16 == 0 &&
                       std::ranges::all_of(parts.operands_of(part), is_narrow);
  return doubles ? 2 * lanes : lanes;
}

void print_attention_definitions(CudaText& text, AttentionLoop parts,
                                 const AttentionTiling& tiling) {
  const Attention& attention = parts.attention;
  print_common_definitions(text, attention);
  text.add("constexpr int block_keys = {}, block_columns = block_keys, chunk_keys = {};\n",
           attention.block_keys(), attention.chunk_keys());

  text.add(R"(constexpr int threads = {}, shared_bytes = {}, exchange_bytes = {};
constexpr int padded_head = {}, padded_values = {}, warp_columns = {}, totals_pitch = {};
constexpr int partial_row_bytes = {}, counter_bytes = {};
constexpr int epilogue_unrolling = {};
)",
           tiling.threads, tiling.shared_bytes, tiling.exchange_bytes, tiling.padded_head,
           tiling.padded_values, tiling.warp_columns(), tiling.totals_pitch(),
           tiling.partial_row_bytes(), AttentionTiling::counter_bytes,
           parts.loop.cost <= max_cheap_cost ? 4 : 1);
  // A score function, such as ALiBi, may move the references at every block. And holding the scores
  // for a second try takes registers that a third consumer lacks, and that dropout's words need.
  text.add("constexpr bool guesses_references = has_hardware_weights && {};\n",
           tiling.uses_wgmma && tiling.row_groups < 3 && !attention.has(Part::score) &&
               !attention.has_dropout());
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
    if (part == Part::cotangent || is_statistic(part)) continue;
    if (is_matrix(part)) {
      print_rows_code(text, parts, tiling, part, programs[Attention::program_of(part)]);
    } else {
      const ir::Program& program = programs[Attention::program_of(part)];
      print_part(text, parts, part, program);
      text.add("  static constexpr bool gathers_along_keys = {};\n",
               gathers_along_keys(parts, program));
    }
    text.add("}};\n");
  }
}

}  // namespace fusewise::gpu
