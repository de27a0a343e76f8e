#pragma once

#include <string>

namespace fusewise::gpu {

struct Nvrtc;

/// The NVRTC that suits one kind of GPU.
class Compiler {
 public:
  /// It uses no instruction that `latest_architecture` lacks.
  Compiler(int gpu_architecture, int latest_architecture);

  /// The latest that the GPU has, that is allowed, and that NVRTC knows.
  int architecture() const { return architecture_; }

  /// For CUDA C++ that includes no header, from the disk cache or else from NVRTC. It is a cubin
  /// for the GPU's own architecture, and otherwise PTX for the driver to compile.
  std::string compile(const std::string& source) const;

 private:
  const Nvrtc& nvrtc_;
  int architecture_;
  bool makes_ptx_;
};

}  // namespace fusewise::gpu
