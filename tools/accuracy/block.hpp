#pragma once

#include <bit>
#include <cstdint>

#include "reference/formulas.hpp"

namespace accuracy {

/// An error's float bits above its input's: the greatest of these names the worst input.
using Finding = unsigned long long;

/// The results of a unary operation for the floats whose bits are `first + i * stride`.
struct Block {
  reference::Formula formula;
  float parameter;
  /// Errors count in ulps of at least this.
  double least_scale;
  std::uint32_t first;
  std::uint32_t stride;
  std::uint32_t count;
  const float* results;

  REFERENCE_FUNCTION Finding check(std::uint32_t i) const {
    const std::uint32_t bits = first + i * stride;
    auto exact =
        reference::evaluate<double>(formula, std::bit_cast<float>(bits), parameter, 0x1p-126);
    exact.scale = std::fmax(exact.scale, least_scale);
    const auto error = static_cast<float>(reference::ulps(results[i], exact));
    return Finding{std::bit_cast<std::uint32_t>(error)} << 32 | bits;
  }
};

/// `block.results` is in the GPU's memory, and was written on the default stream.
Finding check_on_gpu(const Block& block);

}  // namespace accuracy
