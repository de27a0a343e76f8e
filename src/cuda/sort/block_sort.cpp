// Fits a sort to block_sort.cuh.

#include <bit>

#include "cuda/sort/sort_skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Sort;

constexpr std::string_view source =
#include "sort_rows.cuh.inc"
// The skeleton comes after what it uses.
#include "bitonic.cuh.inc"
#include "block_sort.cuh.inc"
    ;

/// Beyond this a radix sort does less work.
constexpr int max_words_per_block = 8192;

struct BlockShape {
  BlockShape(kernel::SortLoop parts, const Chip& chip);

  /// A gap follows each thread's words. An odd pitch also suits a warp that runs across the rows.
  int row_pitch() const { return team * (items + 1) | (reads_across || writes_across ? 1 : 0); }
  int shared_bytes() const { return threads / team * row_pitch() * word_bits / 8; }

  bool has_positions;
  int word_bits;
  bool reads_across;
  bool writes_across;
  int items;
  int team;
  int threads;
};

BlockShape::BlockShape(kernel::SortLoop parts, const Chip& chip)
    : has_positions(parts.sort.values != Sort::Values::none || parts.sort.ties),
      word_bits(choose_word_bits(parts, has_positions)),
      reads_across(parts.lies_across(parts.prologue())),
      writes_across(parts.lies_across(parts.epilogue())) {
  const auto capacity = static_cast<int>(std::bit_ceil<std::uint64_t>(parts.length()));
  // Words are cheapest to compare within a thread, but a few rows need more threads.
  items = std::min(capacity, 16);
  const std::int64_t threads_wanted = std::int64_t{chip.multiprocessors} * 256;
  while (items > 4 && capacity / items < 512 && parts.rows() * (capacity / items) < threads_wanted)
    items /= 2;
  team = capacity / items;
  threads = std::max(team, 128);
  // Across the rows, a block needs enough of them to fill sectors.
  constexpr int rows_across = 8;
  while ((reads_across || writes_across) && threads < std::min(rows_across * team, 512) &&
         threads * items < max_words_per_block && 2 * shared_bytes() <= chip.shared_bytes) {
    threads *= 2;
  }
}

class BlockSort final : public SortSkeleton {
 public:
  BlockSort(kernel::Loop planned, const Sort& sort, const BlockShape& shape, const Chip& chip)
      : SortSkeleton(std::move(planned), sort, "block sort", source) {
    const int resident_threads = shape.word_bits > 64 ? 512 : 1024;
    define_block(shape.threads, std::max(resident_threads / shape.threads, 1),
                 shape.shared_bytes());
    define_words(shape.word_bits, shape.has_positions, shape.team, chip);
    define("items", shape.items);
    define("batch", std::min(shape.items, inlines_prologue() ? 8 : 1));
    define("row_pitch", shape.row_pitch());
    define("reads_across", shape.reads_across);
    define("writes_across", shape.writes_across);
    define_sort_launch(ceil_divide(parts().rows(), shape.threads / shape.team));
  }
};

}  // namespace

std::unique_ptr<kernel::Schedule> try_block_sort(kernel::Loop& loop, const Sort& sort,
                                                 const Chip& chip) {
  if (loop.extents.back() > max_words_per_block) return nullptr;
  const BlockShape shape({loop, sort}, chip);
  if (shape.shared_bytes() > chip.shared_bytes) return nullptr;
  return std::make_unique<BlockSort>(std::move(loop), sort, shape, chip);
}

}  // namespace fusewise::gpu
