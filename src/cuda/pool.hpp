#pragma once

#include <vector>

#include "cuda/streams.hpp"

namespace fusewise::gpu {

/// Stream-ordered device memory. A freed block waits here until some stream next allocates: the
/// same stream takes it as it is, and any other request hands it to the driver's pool. So a steady
/// loop never calls the driver, and no block is freed on a stream that may be gone.
/// Calls need the context and a lock.
class Pool {
 public:
  Pool(const Gpu& gpu, Streams& streams);

  /// Null if the GPU is full.
  void* allocate(std::size_t bytes, CUstream stream);
  void free(void* base, std::size_t bytes, Mark last_stream);
  void trim();

 private:
  struct Block {
    void* base;
    std::size_t bytes;
    Mark last_stream;
  };

  void* allocate_from_driver(std::size_t bytes, CUstream stream);
  /// `stream` is known to exist, and `mark` is its own.
  void return_idle_blocks(CUstream stream, const Mark& mark);

  Streams& streams_;
  CUmemoryPool pool_ = nullptr;
  std::vector<Block> idle_;
};

}  // namespace fusewise::gpu
