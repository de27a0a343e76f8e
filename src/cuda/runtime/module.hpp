#pragma once

#include <mutex>

#include "cuda/runtime/driver.hpp"
#include "kernel/backend.hpp"

namespace fusewise::gpu {

struct LaunchOptions {
  int threads = block_threads;
  /// Dynamic.
  int shared_bytes = 0;
  /// If there are any, they are the second parameter.
  std::span<const CUtensorMap> tensor_maps = {};
};

/// A loaded cubin, or PTX, that defines `kernel`.
class Module final : public kernel::Code {
 public:
  /// `chip` is what it was planned for.
  Module(const Gpu& gpu, const Chip& chip, const std::string& image);
  ~Module() override;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// `arguments` is the kernel's first parameter. It needs the context.
  void launch(std::int64_t blocks, std::span<const std::uint64_t> arguments, Stream stream,
              const LaunchOptions& options) const;

 private:
  const Gpu& gpu_;
  Chip chip_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  mutable std::once_flag shared_limit_raised_;
};

}  // namespace fusewise::gpu
