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
  Expr place;

  /// Whether it needs the entries of a level. Those of level 0 are the values.
  Expr reaches(int level) const { return count > span(level); }
  Expr entries(int level) const { return (count + (span(level) - 1)) >> run_bits * level; }

  static std::int64_t span(int level) { return std::int64_t{1} << run_bits * level; }
};

class Segments {
 public:
  Segments(const Expr& indices, const Expr& values, const Places& places)
      : axis_(places.axis),
        count_(indices.shape()[axis_]),
        extent_(places.extent),
        reducer_(places.reducer),
        values_(values),
        carries_values_(values.shape() == indices.shape() && bit_width(values.dtype()) <= 64),
        sorted_(sort(indices)) {
    // A search for each index must cost little beside moving the values.
    const auto steps =
        static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(count_)));
    const std::int64_t slice = std::max<std::int64_t>(values.size() / indices.size(), 1);
    is_sparse_ = extent_ > count_ * std::min(8 * slice, 2 * steps) / steps;
    if (!is_sparse_ || (places.are_all_visited && slice >= 2 * steps)) {
      const Expr keys = astype(positions(extent_ + 1), sorted_.keys.dtype());
      bounds_ =
          stored(searchsorted(sorted_.keys, keys, {.axis = static_cast<std::int64_t>(axis_)}));
    }
  }

  SegmentTotals reduce() {
    if (!is_sparse_) return totals_of(segment_of_each_place());
    // Each segment's total lies where it starts.
    const Expr own = positions(count_), keys = astype(sorted_.keys, int64);
    const Expr exist = starts_segment(own) & (keys < extent_);
    const Expr end = bounds_ ? read(*bounds_, keys + 1) : ends();
    const SegmentTotals result = totals_of({own, where(exist, end - own, 0), keys});
    if (!bounds_) return {result.totals, result.exist, stored(where(exist, keys, extent_))};
    const auto [start, count, place] = segment_of_each_place();
    return {read(result.totals, where(count > 0, start, count_)), count > 0};
  }

 private:
  SortedPairs sort(const Expr& indices) const {
    const int bits = std::bit_width(static_cast<std::uint64_t>(extent_));
    return sort_by_key("put", astype(keys_of(indices, extent_), unsigned_dtype(bits)), bits,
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

  Segment segment_of_each_place() const {
    const Expr starts = range(*bounds_, 0, extent_);
    return {starts, range(*bounds_, 1, extent_) - starts, positions(extent_)};
  }

  Segment segment_of(const Expr& place) const {
    const Expr start = read(*bounds_, place);
    return {start, read(*bounds_, place + 1) - start, place};
  }

  Segment segment_at(const Expr& position) const {
    const Expr place = astype(read(sorted_.keys, position), int64);
    if (bounds_) return segment_of(place);
    const Expr start = read(starts(), position);
    return {start, read(ends(), position) - start, place};
  }

  /// Whether a segment of the mean length reaches a level.
  bool is_usual(int level) const { return count_ / extent_ > Segment::span(level); }

  /// A level has an entry for each span of sorted values, and spare ones for the parts of spans at
  /// the ends of segments: one for each place at a usual level, and otherwise one for each span.
  Expr first_entry(const Segment& segment, int level) const {
    if (level == 0) return segment.start;
    const Expr spans = segment.start >> run_bits * level;
    return spans + (is_usual(level) ? segment.place : spans);
  }

  /// The segment that each entry of a level belongs to, if to any.
  Segment owners_of_entries(int level) const {
    const std::int64_t spans = count_ >> run_bits * level;
    if (!is_usual(level))
      return segment_at((((positions(2 * spans) >> 1) + 1) << run_bits * level) - 1);
    const Expr firsts = first_entry(segment_of_each_place(), level);
    const SearchOptions options{.side = SearchSide::right,
                                .axis = static_cast<std::int64_t>(axis_)};
    return segment_of(searchsorted(firsts, positions(spans + extent_), options) - 1);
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

  /// The total of `element(first + i, i < length)` for each `i` below `length`, at most a run. If
  /// the indices are spread evenly, the lengths add up to `entries`.
  SegmentTotals reduce_run(const Expr& first, const Expr& length, std::int64_t entries,
                           const std::function<Expr(const Expr&, const Expr&)>& element) const {
    const Expr lane = astype(positions(std::clamp<std::int64_t>(count_, 2, run), 1), uint32);
    const Expr end = stored(astype(length, uint32));
    const DType dtype = values_.dtype();
    const Node::Compute truncate{&ops::truncate_definition,
                                 static_cast<std::uint32_t>(reducer_),
                                 {uint32, uint32, traits(dtype).compute}};
    const Expr values = element(stored(astype(first, uint32)) + lane, lane < end);
    Expr padded = compute_node(truncate, dtype, {lane, end, values});
    // With little padding to skip, a plain reduction is quicker, since threads share each run. One
    // more step hides the padding from the planner.
    constexpr std::int64_t min_mean_length = 32;
    if (carries_values_ &&
        std::max(entries, count_ / run) / min_mean_length >= first.shape()[axis_])
      padded = promote_to(padded, dtype);
    return {reduce_node(reducer_, {padded}, AxisSet().set(axis_ + 1))[0], end > 0};
  }

  void add_level(int level) {
    const Segment segment = owners_of_entries(level);
    const Expr own = positions(segment.start.shape()[axis_]);
    const Expr skipped = (own - first_entry(segment, level)) * run;
    const Expr length = clip(segment.entries(level - 1) - skipped, 0, run);
    const auto element = std::bind_front(&Segments::entry, this, level - 1);
    const std::int64_t entries = is_usual(level) ? count_ >> run_bits * (level - 1) : 0;
    levels_.push_back(reduce_run(first_entry(segment, level - 1) + skipped,
                                 where(segment.reaches(level), length, 0), entries, element)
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
    std::int64_t entries = count_;
    Expr first = segments.start, length = segments.count, levels = astype(0, uint8);
    while (count_ > Segment::span(top + 1)) {
      add_level(++top);
      if (is_usual(top)) entries >>= run_bits;
      first = where(segments.reaches(top), first_entry(segments, top), first);
      length = where(segments.reaches(top), segments.entries(top), length);
      levels = levels + astype(segments.reaches(top), uint8);
    }
    return reduce_run(first, length, entries, [&](const Expr& at, const Expr& needed) {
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
  /// Whether there are too many places to reduce a segment for each.
  bool is_sparse_ = false;
  /// Where the segment of each index starts, and then where the last ends.
  std::optional<Expr> bounds_;
  /// From level 1 on.
  std::vector<Expr> levels_;
};

}  // namespace

Expr keys_of(const Expr& indices, std::int64_t extent) {
  return where((indices >= 0) & (indices < extent), indices, extent);
}

SegmentTotals reduce_by_index(const Expr& indices, const Expr& values, const Places& places) {
  return Segments(indices, values, places).reduce();
}

}  // namespace fusewise
