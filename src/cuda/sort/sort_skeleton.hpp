#pragma once

#include "cuda/codegen/skeleton.hpp"

namespace fusewise::gpu {

/// What the sorts share on the host: all that sort_rows.cuh needs.
class SortSkeleton : public Skeleton {
 public:
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const final {
    launch_with(code, words, stream, {.threads = threads_, .shared_bytes = shared_bytes_});
  }

 protected:
  SortSkeleton(kernel::Loop loop, const kernel::Sort& sort, std::string_view name,
               std::string_view source);

  kernel::SortLoop parts() const { return {loop(), sort_}; }
  bool inlines_prologue() const;

  /// The compiler leaves registers for `min_blocks` blocks on each multiprocessor.
  void define_block(int threads, int min_blocks, int shared_bytes);
  /// For bitonic.cuh.
  void define_words(int word_bits, bool has_positions, int team, const Chip& chip);
  /// Adds the operands too. The prologue's may be read `lanes` positions at a time.
  Arguments& define_sort_launch(std::int64_t blocks, int lanes = 1);

 private:
  void print_definitions(CudaText& text) const final;
  void print_programs(CudaText& text, std::span<const ir::Program> programs) const final;
  std::span<const kernel::Slot> slots() const final { return slots_; }

  kernel::Sort sort_;
  std::array<kernel::Slot, kernel::Sort::own_ports> slots_;
  int threads_ = 0;
  int shared_bytes_ = 0;
};

/// The bits of a word of bitonic.cuh: 32, 64 or 96.
int choose_word_bits(kernel::SortLoop parts, bool has_positions);

// These two are null if the sort does not suit them, and then leave `loop` as it is.
std::unique_ptr<kernel::Schedule> try_selection(kernel::Loop& loop, const kernel::Sort& sort,
                                                const Chip& chip);
std::unique_ptr<kernel::Schedule> try_block_sort(kernel::Loop& loop, const kernel::Sort& sort,
                                                 const Chip& chip);
std::unique_ptr<kernel::Schedule> schedule_radix_sort(kernel::Loop loop, const kernel::Sort& sort,
                                                      const Chip& chip);

}  // namespace fusewise::gpu
