#pragma once

#include <span>

#include "cuda/runtime/driver.hpp"

namespace fusewise::gpu {

struct MapAxis {
  std::int64_t extent;
  /// In elements. It does not matter if the extent is 1.
  std::int64_t stride;
  /// What one copy takes of it.
  std::int64_t box;
};

/// For TMA to copy swizzled boxes, 128 bytes wide, from rows of `width` contiguous elements. `axes`
/// are the others, from the innermost. Elements of 4 bytes are rounded to TF32.
CUtensorMap make_tensor_map(std::uint64_t address, int element_bytes, std::int64_t width,
                            std::span<const MapAxis> axes);

}  // namespace fusewise::gpu
