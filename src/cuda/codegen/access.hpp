#pragma once

#include "cuda/codegen/cuda_text.hpp"
#include "kernel/loop.hpp"

namespace fusewise::gpu {

/// How the lanes of a thread reach an operand.
enum class Access : std::uint8_t {
  /// Contiguous and aligned, so in accesses of up to 16 bytes.
  vector,
  reversed_vector,
  /// Contiguous but misaligned, so cut from the aligned 32-bit words around it. Only for loads.
  shifted,
  /// Contiguous, but one field at a time.
  adjacent,
  broadcast,
  strided,
};

/// As kernels and `explain` spell it.
std::string_view name_of(Access access);
/// Defines the same enum for a kernel.
void print_access_enum(CudaText& text);

inline constexpr int vector_bytes = 16;
/// Bounds the code of a thread, and so the time to compile it.
inline constexpr int max_cost_per_thread = 768;
/// Of its operands, what a thread holds in registers.
inline constexpr int max_fields_per_thread = 96;

constexpr bool is_vector(Access access) { return access <= Access::reversed_vector; }

/// For `lanes` consecutive positions along `axis`, starting at any multiple of `lanes`.
Access choose_access(const kernel::Loop& loop, const kernel::Operand& operand, std::size_t axis,
                     int lanes);

/// Whether an operand is a sizeable share of a loop's traffic.
bool is_bulk(const kernel::Loop& loop, const kernel::Operand& operand);

/// The most lanes whose fields fit in 16-byte accesses.
int widest_lanes(const kernel::Operand& operand);

/// A power of two.
int max_positions_per_thread(const kernel::Loop& loop);

}  // namespace fusewise::gpu
