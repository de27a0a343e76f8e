#pragma once

#include "cpu/attend/stage.hpp"

namespace fusewise::host {

/// What a thread's products and its softmax work with.
struct AttentionContext {
  const kernel::Attention& attention;
  const AttentionBlocking& blocking;
  const PartKernels& kernels;
  const AttentionBuffers& buffers;
  HeadContext& head;
  Stage& stage;
};

}  // namespace fusewise::host
