#pragma once

#include "core/arena.hpp"
#include "cuda/codegen/arguments.hpp"

namespace fusewise::gpu {

/// The parameter of a launch that several loops may share: the `Arguments` of each, and then the
/// block at which each starts. A kernel that never shares declares only its `Arguments`.
class GroupedLaunch {
 public:
  /// How many loops a kernel should be compiled for, if `count` share it and each takes
  /// `loop_words`.
  static std::size_t choose_max_loops(std::size_t count, std::size_t loop_words);
  static void print(CudaText& text, std::size_t max_loops);

  GroupedLaunch(std::size_t max_loops, std::size_t loop_words);

  bool is_empty() const { return loops_ == 0; }
  bool is_full() const { return loops_ == max_loops_; }
  std::int64_t blocks() const { return blocks_; }

  /// It must not be full. Throws unless the loop's arguments take `loop_words`.
  void add(const Arguments& arguments, std::span<const std::uint64_t> launch_words,
           std::size_t stage, std::int64_t blocks);
  /// The parameter, which lasts until `clear`.
  std::span<const std::uint64_t> finish();
  void clear() { loops_ = 0, blocks_ = 0; }

 private:
  void set_first_block(std::size_t loop, std::uint32_t block);

  std::size_t max_loops_;
  std::size_t loop_words_;
  std::size_t loops_ = 0;
  std::int64_t blocks_ = 0;
  Arena<2048> arena_;
  std::span<std::uint64_t> words_;
};

}  // namespace fusewise::gpu
