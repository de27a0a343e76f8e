#include "cuda/codegen/grouped_launch.hpp"

#include <algorithm>
#include <cstring>

namespace fusewise::gpu {
namespace {

/// CUDA's limit on a kernel's parameters, and a size that is quicker to launch.
constexpr std::size_t max_parameter_bytes = 32764, small_parameter_bytes = 4096;

/// The entries of `first_blocks`, which fill whole words.
std::size_t count_first_blocks(std::size_t max_loops) { return max_loops + max_loops % 2; }

}  // namespace

std::size_t GroupedLaunch::choose_max_loops(std::size_t count, std::size_t loop_words) {
  const std::size_t bytes = 8 * (loop_words + 1);
  const bool is_small = count * bytes <= small_parameter_bytes;
  return (is_small ? small_parameter_bytes : max_parameter_bytes) / bytes;
}

void GroupedLaunch::print(CudaText& text, std::size_t max_loops) {
  text.add(R"(
constexpr int max_loops = {};

struct GroupedLaunch {{
  Arguments loops[max_loops];
  u32 first_blocks[{}];
}};
)",
           max_loops, count_first_blocks(max_loops));
}

GroupedLaunch::GroupedLaunch(std::size_t max_loops, std::size_t loop_words)
    : max_loops_(max_loops), loop_words_(loop_words) {
  const std::size_t count = max_loops * loop_words + count_first_blocks(max_loops) / 2;
  words_ = {static_cast<std::uint64_t*>(arena_.allocate(8 * count)), count};
}

void GroupedLaunch::set_first_block(std::size_t loop, std::uint32_t block) {
  const std::span first_blocks = std::as_writable_bytes(words_.subspan(max_loops_ * loop_words_));
  std::memcpy(&first_blocks[loop * sizeof block], &block, sizeof block);
}

void GroupedLaunch::add(const Arguments& arguments, std::span<const std::uint64_t> launch_words,
                        std::size_t stage, std::int64_t blocks) {
  arguments.pack(launch_words, stage, words_.subspan(loops_ * loop_words_, loop_words_));
  set_first_block(loops_++, static_cast<std::uint32_t>(blocks_));
  blocks_ += blocks;
}

std::span<const std::uint64_t> GroupedLaunch::finish() {
  std::ranges::fill(words_.first(max_loops_ * loop_words_).subspan(loops_ * loop_words_), 0);
  // Unused loops start at the highest number, so no block finds them.
  for (std::size_t loop = loops_; loop < count_first_blocks(max_loops_); ++loop) {
    set_first_block(loop, ~0U);
  }
  return words_;
}

}  // namespace fusewise::gpu
