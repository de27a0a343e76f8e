#pragma once

#include "cuda/driver.hpp"
#include "plan/backend.hpp"

namespace fusewise::gpu {

inline constexpr int block_threads = 256;

/// A loaded cubin that defines `kernel`.
class Module final : public plan::Code {
 public:
  Module(const Gpu& gpu, const std::string& cubin);
  ~Module() override;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// The kernel's one parameter is `words` and then `geometry`. It needs the context.
  void launch(std::int64_t blocks, std::span<const std::uint64_t> words,
              std::span<const std::int64_t> geometry, Stream stream) const;

 private:
  const Gpu& gpu_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace fusewise::gpu
