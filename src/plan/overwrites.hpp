#pragma once

#include "plan/dag.hpp"
#include "plan/draft.hpp"

namespace fusewise::kernel {

/// A read of an input by a kernel that runs while outputs are being written.
struct ExposedRead {
  Handle vertex;
  const KernelDraft* kernel;
  /// Among the kernel's operands, or its windows.
  std::size_t position;
  bool is_window = false;
};

/// The vertices of the reads that could see what an output has overwritten, and so need a copy.
std::vector<Handle> find_overwritten(const Draft& draft,
                                     const std::pmr::vector<ExposedRead>& reads);

}  // namespace fusewise::kernel
