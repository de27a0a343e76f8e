#pragma once

#include "cuda/contract/multiplier.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

std::unique_ptr<kernel::Schedule> schedule_attention(kernel::Loop loop,
                                                     const kernel::Attention& attention,
                                                     const Chip& chip, Multiplier multiplier);
std::unique_ptr<kernel::Schedule> schedule_attention_backward(kernel::Loop loop,
                                                              const kernel::Attention& attention,
                                                              const Chip& chip,
                                                              Multiplier multiplier);

}  // namespace fusewise::gpu
