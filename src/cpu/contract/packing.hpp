// Those that take a `number` add the `CallFunction` that has it.
#pragma once

#include "cpu/contract/micro_kernel.hpp"
#include "cpu/contract/print_reading.hpp"

namespace fusewise::host {

/// Packs elements of `dtype` into a left row, from position `k` on.
void print_left_store(LlvmText& text, const MicroKernel& micro, DType dtype, const Typed& bits,
                      int lanes, const Typed& row, const Typed& k);

void print_left_packing(LlvmText& text, std::size_t number, const MicroKernel& micro,
                        const FactorCode& factor);
void print_right_packing(LlvmText& text, std::size_t number, const MicroKernel& micro,
                         const FactorCode& factor);
/// Multiplies one packed tile of rows by the words that packing a right factor would store.
void print_few_rows(LlvmText& text, std::size_t number, const MicroKernel& micro,
                    const FactorCode& factor);

/// Whether its packed matrices need a survey. That of `int8_quads` sets the excess of each left
/// row. That of a kernel that `flushes` looks for tiny values on both sides.
bool needs_survey(const MicroKernel& micro, kernel::Side side);
/// It covers `lines` runs of `k` bytes, which start `panel_bytes` apart from `left` on.
void print_survey(LlvmText& text, std::size_t number, const MicroKernel& micro);

}  // namespace fusewise::host
