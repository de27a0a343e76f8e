#pragma once

#include "fuse/partition.hpp"

namespace fusewise::fuse {

struct ScratchLayout {
  /// In bytes, for each temporary.
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
};

/// Packs temporaries into one block, reusing the room of those that have been read for the last
/// time.
ScratchLayout lay_out_scratch(std::span<const Temporary> temporaries);

}  // namespace fusewise::fuse
