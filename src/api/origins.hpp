// What keeps a remembered value from going stale.

#pragma once

#include "graph/origin.hpp"

namespace fusewise {

/// For a value that has just been computed from `tensors`. A remembered tensor among them hands on
/// its own sources.
std::shared_ptr<const Origin> origin_of(std::span<const Tensor> tensors, std::uint8_t rounds);

/// Throws if any is a remembered value whose source has since been overwritten.
void check_origins(std::span<const TensorData* const> tensors, Stream stream);

}  // namespace fusewise
