#pragma once

// The order in which a matrix product adds its terms. docs/matmul.md states it for users.
//
// K is cut into chunks, from 0 on. Within a chunk, the terms are added one after another to an
// accumulator that starts at +0. The chunks' sums are then added, in order, to a total that starts
// at +0. So no result is -0, and padding K with zeros changes nothing.

#include <fusewise/dtype.hpp>

#include "core/dtype_traits.hpp"

namespace fusewise::kernel {

/// `matmul` cuts a longer K into parts, so that a kernel meets a bounded number of chunks, and no
/// sum of int8 products overflows.
inline constexpr std::int64_t max_unsplit_k = 1 << 16;

/// A scaled product has a scale for so many positions of K. They are its chunks.
inline constexpr int scale_block = 128;

/// A chunk is the work that cannot be shared, so short ones suit a product of one row. But adding
/// one to the total stalls the tensor cores, which accumulate 8-bit floats with too few bits for a
/// long one. The sums of int8 are exact, and any order gives them.
constexpr int chunk_length(DType dtype) {
  if (traits(dtype).bits >= 32) return 256;
  return traits(dtype).bits == 16 || dtype == int8 ? 4096 : 128;
}

/// How Hopper's tensor cores add a step of products to a float32 accumulator, which is what
/// `Precision::portable` does everywhere. Each has been checked against an H200.
///
/// 1. A product is exact. Its exponent is the sum of its operands' exponents, and a subnormal,
///    operand or accumulator, has the least normal exponent of its dtype.
/// 2. E is the greatest exponent of the nonzero terms and the accumulator, and `least_exponent` at
///    least.
/// 3. Each is truncated toward zero to a multiple of 2^(E - `aligned_bits`). They add exactly.
/// 4. The sum is truncated toward zero to a float32 with `kept_bits` of fraction. It is infinite if
///    it reaches 2^128, and +0 if it truncates to zero.
///
/// Where a term or the accumulator is infinite or NaN, the result is that of IEEE 754.
struct TensorCoreStep {
  static constexpr int least_exponent = -133;

  int products;
  int aligned_bits;
  int kept_bits;
};

/// For floats of 8 and 16 bits.
constexpr TensorCoreStep tensor_core_step(DType dtype) {
  return traits(dtype).bits == 16 ? TensorCoreStep{16, 25, 23} : TensorCoreStep{32, 13, 13};
}

}  // namespace fusewise::kernel
