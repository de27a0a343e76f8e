#pragma once

#include <llvm-c/Orc.h>

#include <string>
#include <vector>

#include "kernel/backend.hpp"

namespace fusewise::host {

/// Addresses for a kernel to prefetch, a few with each vector, because a processor drops those that
/// come in a burst. The kernel may read `slack` entries past the end.
struct PrefetchQueue {
  static constexpr int slack = 16;
  const std::uintptr_t* next = nullptr;
  const std::uintptr_t* end = nullptr;
};

/// Runs a plane of `rows` by `columns` positions. `steps` holds each operand's distance between
/// rows, then each one's between columns. Bit i of `streaming` lets operand i bypass the cache.
using BlockFunction = void(const std::uint64_t* addresses, const std::uint64_t* scalars,
                           const std::int64_t* steps, std::int64_t rows, std::int64_t columns,
                           std::uint64_t streaming, PrefetchQueue* queue);

/// Machine code for LLVM IR that defines `@kernel0`, `@kernel1` and so on, or some of them.
class MachineCode final : public kernel::Code {
 public:
  explicit MachineCode(const std::string& source);

  /// Null if it is not defined.
  template <class Function = BlockFunction>
  Function* function(std::size_t number) const {
    return number < functions_.size() ? reinterpret_cast<Function*>(functions_[number]) : nullptr;
  }

 private:
  struct Unload {
    void operator()(LLVMOrcResourceTrackerRef tracker) const;
  };

  std::unique_ptr<LLVMOrcOpaqueResourceTracker, Unload> tracker_;
  std::vector<void*> functions_;
};

}  // namespace fusewise::host
