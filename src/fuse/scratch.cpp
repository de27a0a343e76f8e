#include "fuse/scratch.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/fail.hpp"

namespace fusewise::fuse {
namespace {

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

/// The free parts of a memory that never runs out.
class Gaps {
 public:
  Gaps() { add({0, max_size}); }

  /// The start of the smallest gap that fits.
  Range take(std::int64_t bytes) {
    const Range gap = remove(by_begin_.find(by_size_.lower_bound({bytes, 0})->second));
    add({gap.begin + bytes, gap.end});
    return {gap.begin, gap.begin + bytes};
  }

  void give_back(Range range) {
    if (range.begin == range.end) return;
    const auto next = by_begin_.lower_bound(range.end);
    if (next != by_begin_.begin() && std::prev(next)->second == range.begin) {
      range.begin = remove(std::prev(next)).begin;
    }
    if (next->first == range.end) range.end = remove(next).end;
    add(range);
  }

 private:
  using Ends = std::map<std::int64_t, std::int64_t>;

  void add(Range gap) {
    if (gap.begin == gap.end) return;
    by_begin_.emplace(gap.begin, gap.end);
    by_size_.emplace(gap.end - gap.begin, gap.begin);
  }

  Range remove(Ends::iterator entry) {
    const Range gap{entry->first, entry->second};
    by_begin_.erase(entry);
    by_size_.erase({gap.end - gap.begin, gap.begin});
    return gap;
  }

  Ends by_begin_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

}  // namespace

ScratchLayout lay_out_scratch(std::span<const Temporary> temporaries) {
  constexpr std::int64_t alignment = 256;
  ScratchLayout layout{std::vector<std::int64_t>(temporaries.size())};
  if (temporaries.empty()) return layout;

  std::vector<std::size_t> order(temporaries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return temporaries[i].written_at_level; });

  Gaps gaps;
  std::multimap<int, Range, std::greater<>> live;  // By the level that reads them last.
  for (const std::size_t i : order) {
    const Temporary& temporary = temporaries[i];
    while (!live.empty() && live.begin()->first > temporary.written_at_level) {
      gaps.give_back(live.extract(live.begin()).mapped());
    }
    const Range range = gaps.take(round_up(temporary.bytes(), alignment));
    live.emplace(temporary.last_read_at_level, range);
    layout.offsets[i] = range.begin;
    layout.bytes = std::max(layout.bytes, range.end);
    if (layout.bytes > max_size / 8) fail<MemoryError>("no memory holds the temporaries.");
  }
  return layout;
}

}  // namespace fusewise::fuse
