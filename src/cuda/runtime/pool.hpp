#pragma once

#include <vector>

#include "cuda/runtime/streams.hpp"

namespace fusewise::gpu {

/// Stream-ordered device memory. A freed block waits here until some stream next allocates: the
/// same stream takes it as it is, and any other request hands it to the driver. So a steady loop
/// never calls the driver, and no block is freed on a stream that may be gone. Only a small share
/// of the GPU's memory may wait, since no other library can have it meanwhile.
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
  void set_release_threshold();

  Streams& streams_;
  /// Null on a GPU without memory pools, where the driver waits to free each block.
  CUmemoryPool pool_ = nullptr;
  /// The most that may wait here, and the most idle memory that the driver's pool may keep.
  std::size_t max_idle_bytes_;
  std::size_t max_retained_bytes_;
  std::vector<Block> idle_;
  std::size_t idle_bytes_ = 0;
  /// Of the blocks that are in use or wait here.
  std::size_t held_bytes_ = 0;
};

}  // namespace fusewise::gpu
