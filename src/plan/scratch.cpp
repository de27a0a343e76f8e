#include "plan/scratch.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"

namespace fusewise::plan {

ScratchLayout lay_out_scratch(std::span<const Partition::Temporary> temporaries) {
  constexpr std::int64_t alignment = 256;
  struct Block {
    std::int64_t begin;
    std::int64_t end;
    int last_read_at_level;
  };

  std::vector<std::size_t> order(temporaries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return temporaries[i].written_at_level; });

  ScratchLayout layout{std::vector<std::int64_t>(temporaries.size())};
  std::vector<Block> live;  // By address.
  for (const std::size_t i : order) {
    const Partition::Temporary& temporary = temporaries[i];
    std::erase_if(live, [&](const Block& block) {
      return block.last_read_at_level > temporary.written_at_level;
    });
    const std::int64_t bytes = round_up(byte_count(temporary.shape, temporary.dtype), alignment);
    std::int64_t begin = 0;
    auto next = live.begin();
    for (; next != live.end() && next->begin - begin < bytes; ++next) begin = next->end;
    live.insert(next, {begin, begin + bytes, temporary.last_read_at_level});
    layout.offsets[i] = begin;
    layout.bytes = std::max(layout.bytes, begin + bytes);
    if (layout.bytes > max_size / 8) fail<MemoryError>("no memory holds the temporaries.");
  }
  return layout;
}

}  // namespace fusewise::plan
