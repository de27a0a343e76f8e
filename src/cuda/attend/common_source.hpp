#pragma once

// The text that attention's forward and backward kernels share.

#include "cuda/contract/multiplier.hpp"
#include "ir/program.hpp"
#include "kernel/attention.hpp"

namespace fusewise::gpu {

/// What one launch of a kernel does.
struct Task {
  static constexpr std::int64_t attend = 0, finish_split = 1, reset_counter = 2, redo = 3;
};

/// In the order of `RowRoute`.
inline constexpr std::array<std::string_view, 4> route_names{"tma", "copied", "gathered",
                                                             "computed"};
/// A program that costs no more is unrolled.
inline constexpr int max_cheap_cost = 24;

/// `layout_source` needs `block_columns`, and the two for a warp's products need that in turn.
extern const std::string_view common_source, hopper_source, layout_source, mma_source, fma_source;

std::string_view name_of(kernel::Part part);
/// Whether the score program takes far longer than the products, and most of the registers.
bool has_costly_score(const kernel::Attention& attention);

void print_common_definitions(CudaText& text, const kernel::Attention& attention);
/// What a kernel needs that multiplies without wgmma.
void print_warp_multiplier(CudaText& text, const kernel::Attention& attention,
                           Multiplier multiplier);

/// These start the struct of a program, whose name ends in `Code`. The caller ends it.
void print_named(CudaText& text, std::string_view name, const ir::Program& program,
                 std::size_t first_operand, std::size_t operand_count);
void print_part(CudaText& text, kernel::AttentionLoop parts, kernel::Part part,
                const ir::Program& program);

}  // namespace fusewise::gpu
