#include "cuda/attend/common_source.hpp"

#include <fmt/ranges.h>

#include "cuda/codegen/print_program.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::Part;

constexpr std::string_view tensor_cores_source =
#include "tensor_cores.cuh.inc"
    ;

void print_order(CudaText& text) {
  using Scale = kernel::SoftmaxScale<double>;
  text.add(R"(constexpr int max_log2_weight = {}, max_folded_reference = {};
constexpr double least_moderate_scale = {:a}, greatest_moderate_scale = {:a}, log2_e = {:a};
constexpr int granule_queries = {}, granule_keys = {};
enum class Coverage {{ nothing = {}, everything = {} }};
constexpr int sum_port = {}, weights_port = {}, scaled_reference_port = {}, reference_port = {};
constexpr int scale_port = {}, slope_port = {};
)",
           kernel::max_log2_weight, kernel::max_folded_reference, Scale::least_moderate,
           Scale::greatest_moderate, std::numbers::log2e, kernel::granule_queries,
           kernel::granule_keys, static_cast<int>(kernel::Coverage::nothing),
           static_cast<int>(kernel::Coverage::everything), Attention::sum_port,
           Attention::weights_port, Attention::scaled_reference_port, Attention::reference_port,
           Attention::scale_port, Attention::slope_port);
  static_assert(kernel::weight_sums == 8, "Four threads have two each.");
}

}  // namespace

constexpr std::string_view common_source =
#include "async_copy.cuh.inc"
#include "positions.cuh.inc"
// It needs those before it.
#include "matrices.cuh.inc"
    ;
constexpr std::string_view hopper_source =
#include "cluster.cuh.inc"
#include "hopper.cuh.inc"
#include "warp_roles.cuh.inc"
    ;
constexpr std::string_view layout_source =
#include "score_layout.cuh.inc"
    ;
constexpr std::string_view mma_source =
#include "attention_mma.cuh.inc"
    ;
constexpr std::string_view fma_source =
#include "attention_fma.cuh.inc"
    ;

std::string_view name_of(Part part) {
  constexpr std::array<std::string_view, kernel::all_parts.size()> names{
      "Query",  "Key",       "Value",     "Cotangent", "Shift",   "Offset", "Delta",    "Scale",
      "Length", "KeptShare", "Threshold", "QueryWord", "KeyWord", "Mask",   "Coverage", "Score"};
  return names[static_cast<std::size_t>(part)];
}

bool has_costly_score(const Attention& attention) {
  constexpr int least = 20;
  return attention.has(Part::score) && attention.source(Part::score).cost >= least;
}

void print_common_definitions(CudaText& text, const Attention& attention) {
  const bool has_mask = attention.has(Part::mask);
  const bool has_cheap_mask = has_mask && attention.source(Part::mask).cost <= max_cheap_cost;
  text.add(
      R"(using Sum = {};
using Accumulator = Sum;
enum class Route {{ {} }};
enum class Task {{ attend = {}, finish_split = {}, reset_counter = {}, redo = {} }};
constexpr int element_bytes = {}, head_size = {}, value_size = {};
constexpr bool is_bfloat16 = {}, has_hardware_weights = {};
constexpr bool is_causal = {}, has_lengths = {}, has_mask = {}, has_score = {}, has_lse = {};
constexpr bool may_mask_values = {}, has_dropout = {};
constexpr int mask_unrolling = {}, cluster_blocks = 1;
)",
      attention.dtype == float64 ? "double" : "float", fmt::join(route_names, ", "), Task::attend,
      Task::finish_split, Task::reset_counter, Task::redo, bit_width(attention.dtype) / 8,
      attention.head_size, attention.value_size, attention.dtype == bfloat16,
      is_half(attention.dtype) && attention.precision != Precision::portable, attention.is_causal,
      attention.has(Part::length), has_mask, attention.has(Part::score), attention.lse_stores > 0,
      attention.may_mask(), attention.has_dropout(), has_cheap_mask ? 16 : 2);
  print_order(text);
}

void print_warp_multiplier(CudaText& text, const Attention& attention, Multiplier multiplier) {
  text.add("{}", tensor_cores_source);
  if (multiplier == Multiplier::tensor_cores)
    return text.add("#define mma mma_{}\n", ptx_name(attention.dtype));
  print_replay_constants(text, {{attention.dtype, attention.dtype}}, multiplier);
}

void print_named(CudaText& text, std::string_view name, const ir::Program& program,
                 std::size_t first_operand, std::size_t operand_count) {
  text.add("\nnamespace of{} {{\n", name);
  print_program(text, program);
  text.add("}}\nstruct {0}Code : of{0}::Code {{\n  using Operands = {1};\n", name,
           print_ids(first_operand, operand_count));
}

void print_part(CudaText& text, kernel::AttentionLoop parts, Part part,
                const ir::Program& program) {
  print_named(text, name_of(part), program,
              parts.attention.has(part) ? parts.attention.source(part).first_operand : 0,
              parts.operands_of(part).size());
}

}  // namespace fusewise::gpu
