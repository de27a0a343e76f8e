// One thread reduces a segment of up to a run's length. Longer ones go through levels of partial
// totals first, each with an entry for every run of the level below, so no thread takes long.

#include "api/segments.hpp"

#include <bit>
#include <fusewise/operations.hpp>
#include <fusewise/scans.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"
#include "api/sorting.hpp"

namespace fusewise {
namespace {

using ops::Reducer;

constexpr int run_bits = 8;
constexpr std::int64_t run = 1 << run_bits;

/// Keeps the search for segments out of the kernels that reduce them.
Expr stored(const Expr& x) { return make_node(Node::Barrier{}, x.dtype(), x.shape(), {x}); }

/// Positions among the sorted values.
struct Segment {
  Expr start;
  Expr count;

  /// Whether it needs the entries of a level. Those of level 0 are the values.
  Expr reaches(int level) const { return count > span(level); }
  Expr entries(int level) const { return (count + (span(level) - 1)) >> run_bits * level; }
  /// A segment that reaches a level has fewer than two entries for each whole span of its values,
  /// so they end before those of the next.
  Expr first_entry(int level) const { return level == 0 ? start : 2 * (start >> run_bits * level); }

  static std::int64_t span(int level) { return std::int64_t{1} << run_bits * level; }
};

class Segments {
 public:
  Segments(const Expr& indices, const Expr& values, std::size_t axis, std::int64_t extent,
           Reducer reducer)
      : axis_(axis),
        count_(indices.shape()[axis]),
        extent_(extent),
        reducer_(reducer),
        values_(values),
        carries_values_(values.shape() == indices.shape() && bit_width(values.dtype()) <= 64),
        sorted_(sort(indices)) {
    // A search for each index must cost little beside moving the values.
    const auto steps =
        static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(count_)));
    const std::int64_t slice = std::max<std::int64_t>(values.size() / indices.size(), 1);
    if (extent <= count_ * std::min(8 * slice, 2 * steps) / steps) {
      const Expr keys = astype(positions(extent + 1), sorted_.keys.dtype());
      bounds_ = stored(searchsorted(sorted_.keys, keys, {.axis = static_cast<std::int64_t>(axis)}));
    }
  }

  SegmentTotals reduce() {
    if (bounds_) {
      const Expr starts = range(*bounds_, 0, extent_);
      return totals_of({starts, range(*bounds_, 1, extent_) - starts});
    }
    const Expr own = positions(count_), keys = astype(sorted_.keys, int64);
    const Expr exist = starts_segment(own) & (keys < extent_);
    SegmentTotals result = totals_of({own, where(exist, ends() - own, 0)});
    result.indices = stored(where(exist, keys, extent_));
    return result;
  }

 private:
  SortedPairs sort(const Expr& indices) const {
    const int bits = std::bit_width(static_cast<std::uint64_t>(extent_));
    const Expr keys = where((indices >= 0) & (indices < extent_), indices, extent_);
    return sort_by_key("put", astype(keys, unsigned_dtype(bits)), bits,
                       carries_values_ ? std::optional(values_) : std::nullopt, axis_);
  }

  Expr positions(std::int64_t count, std::size_t offset = 0) const {
    return index_node(with_extent(Shape::filled(values_.ndim(), 1), axis_ + offset, count), {});
  }

  Expr range(const Expr& x, std::int64_t start, std::int64_t count) const {
    return view_node(x, View::range(x.shape(), axis_, start, count));
  }

  /// Past the end it touches no memory.
  Expr read(const Expr& source, const Expr& at) const {
    const Shape shape = broadcast_shapes("put", with_extent(source.shape(), axis_, 1), at.shape());
    return gather_node(astype(at, int64), source, axis_, shape);
  }

  Expr starts_segment(const Expr& at) const {
    return (at == 0) | (read(sorted_.keys, at - 1) != read(sorted_.keys, at));
  }

  // For each sorted value, the bounds of its segment.
  Expr starts() const {
    const Expr own = positions(count_);
    return stored(cumulative_max(astype(where(starts_segment(own), own, 0), int32), axis_));
  }
  Expr ends() const {
    const auto along = static_cast<std::int64_t>(axis_);
    const Expr next = count_ - positions(count_);
    const Expr backwards = astype(where(starts_segment(next), next, count_), int32);
    return stored(flip(cumulative_min(backwards, along), {along}));
  }

  Segment segment_at(const Expr& position) const {
    const Expr at = bounds_ ? astype(read(sorted_.keys, position), int64) : position;
    const Expr start = read(bounds_ ? *bounds_ : starts(), at);
    return {start, (bounds_ ? read(*bounds_, at + 1) : read(ends(), at)) - start};
  }

  /// Reads nothing where it is not `needed`.
  Expr entry(int level, const Expr& at, const Expr& needed) const {
    const auto from = [&](const Expr& source, const Expr& position) {
      return read(source, where(needed, position, source.shape()[axis_]));
    };
    if (level > 0) return from(levels_[level - 1], at);
    if (values_.shape()[axis_] == 1) return values_;
    return carries_values_ ? from(sorted_.values, at) : from(values_, read(sorted_.values, at));
  }

  /// The total of `element(first + i, i < length)` for each `i` below `length`, at most a run.
  SegmentTotals reduce_run(const Expr& first, const Expr& length,
                           const std::function<Expr(const Expr&, const Expr&)>& element) const {
    const Expr lanes = positions(std::clamp<std::int64_t>(count_, 2, run), 1);
    const Expr lane = astype(lanes, uint32), end = stored(astype(length, uint32));
    const DType dtype = values_.dtype();
    const Node::Compute truncate{&ops::truncate_definition,
                                 static_cast<std::uint32_t>(reducer_),
                                 {uint32, uint32, traits(dtype).compute}};
    const Expr values = element(stored(astype(first, uint32)) + lanes, lane < end);
    const Expr padded = compute_node(truncate, dtype, {lane, end, values});
    return {reduce_node(reducer_, {padded}, AxisSet().set(axis_ + 1))[0], end > 0};
  }

  /// Each span of sorted values has two entries, which belong to the segment of its last value.
  void add_level(int level) {
    const Expr own = positions(2 * (count_ >> run_bits * level));
    const Segment segment = segment_at((((own >> 1) + 1) << run_bits * level) - 1);
    const Expr skipped = (own - segment.first_entry(level)) * run;
    const Expr length = clip(segment.entries(level - 1) - skipped, 0, run);
    const auto element = std::bind_front(&Segments::entry, this, level - 1);
    levels_.push_back(reduce_run(segment.first_entry(level - 1) + skipped,
                                 where(segment.reaches(level), length, 0), element)
                          .totals);
  }

  SegmentTotals totals_of(const Segment& segments) {
    if (values_.shape()[axis_] == 1 && !ops::is_ordered(reducer_, values_.dtype())) {
      return {
          reducer_ == Reducer::sum ? values_ * astype(segments.count, values_.dtype()) : values_,
          segments.count > 0};
    }

    // A segment takes the highest level that it reaches.
    int top = 0;
    Expr first = segments.start, length = segments.count, levels = astype(0, uint8);
    while (count_ > Segment::span(top + 1)) {
      add_level(++top);
      first = where(segments.reaches(top), segments.first_entry(top), first);
      length = where(segments.reaches(top), segments.entries(top), length);
      levels = levels + astype(segments.reaches(top), uint8);
    }
    return reduce_run(first, length, [&](const Expr& at, const Expr& needed) {
      if (top == 0) return entry(0, at, needed);
      const Expr own = stored(levels);
      Expr chosen = entry(0, at, needed & (own == 0));
      for (int level = 1; level <= top; ++level)
        chosen = where(own == level, entry(level, at, needed & (own == level)), chosen);
      return chosen;
    });
  }

  std::size_t axis_;
  std::int64_t count_;
  std::int64_t extent_;
  Reducer reducer_;
  Expr values_;
  /// If not, the sort gives the positions of the values.
  bool carries_values_;
  SortedPairs sorted_;
  /// Where the segment of each index starts, and then where the last ends.
  std::optional<Expr> bounds_;
  /// From level 1 on.
  std::vector<Expr> levels_;
};

}  // namespace

SegmentTotals reduce_by_index(const Expr& indices, const Expr& values, std::size_t axis,
                              std::int64_t extent, Reducer reducer) {
  return Segments(indices, values, axis, extent, reducer).reduce();
}

}  // namespace fusewise
