#include "cuda/contract/tensor_map.hpp"

#include <array>

#include "core/layout.hpp"

namespace fusewise::gpu {

CUtensorMap make_tensor_map(std::uint64_t address, int element_bytes, std::int64_t width,
                            std::span<const MapAxis> axes) {
  constexpr std::size_t most = 5;
  constexpr int swizzle_bytes = 128;
  std::array<cuuint64_t, most> extents{static_cast<cuuint64_t>(width)}, strides{};
  std::array<cuuint32_t, most> box{static_cast<cuuint32_t>(swizzle_bytes / element_bytes)};
  constexpr std::array<cuuint32_t, most> steps{1, 1, 1, 1, 1};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto [extent, stride, taken] = axes[i];
    extents[i + 1] = static_cast<cuuint64_t>(extent);
    strides[i] = static_cast<cuuint64_t>(extent == 1 ? round_up(width * element_bytes, 16)
                                                     : stride * element_bytes);
    box[i + 1] = static_cast<cuuint32_t>(taken);
  }
  const CUtensorMapDataType type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                        : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(
            &map, type, static_cast<cuuint32_t>(1 + axes.size()), reinterpret_cast<void*>(address),
            extents.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a matrix for TMA");
  return map;
}

}  // namespace fusewise::gpu
