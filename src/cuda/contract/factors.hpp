#pragma once

// How threads bring a product's factors to shared memory.

#include "cuda/codegen/access.hpp"
#include "kernel/product.hpp"

namespace fusewise::gpu {

/// The part of one factor that a stage holds.
struct FactorExtents {
  int lines;
  int k;
};

/// Whether a side has K contiguous in shared memory. It keeps the order of its source if it may.
bool is_k_major(kernel::ProductLoop parts, kernel::Side side);

/// What a factor's vectors run along.
std::size_t lane_axis(kernel::ProductLoop parts, const kernel::Factor& factor);
Access choose_access(kernel::ProductLoop parts, const kernel::Factor& factor,
                     const kernel::Operand& operand, int lanes);

/// Whether an operand has an element for each of its factor's.
bool is_dense(kernel::ProductLoop parts, const kernel::Factor& factor,
              const kernel::Operand& operand);

/// How a factor reaches the multiplier.
enum class Route : std::uint8_t {
  /// It is copied to shared memory.
  plain,
  /// Its prologue writes it there.
  through_shared,
  /// Its dense operand is copied there, and register_prologue.cuh computes it.
  through_registers,
};

/// What a tile's estimate needs to know of a factor.
struct FactorTraffic {
  FactorTraffic(kernel::ProductLoop parts, const kernel::Factor& factor);

  /// The elements that a thread takes as one vector.
  int lanes(FactorExtents tile) const {
    return std::min(max_lanes, is_k_major ? tile.k : tile.lines);
  }

  bool is_plain;
  bool is_k_major;
  int max_lanes;
  /// For each element: what is read, and the registers and the instructions of a prologue.
  double bytes = 0;
  double words = 0;
  double instructions = 0;
  /// If it can be computed in registers, the position of its dense operand, and the registers that
  /// the others take for each element.
  std::optional<std::size_t> dense_operand;
  double other_words = 0;
};

}  // namespace fusewise::gpu
