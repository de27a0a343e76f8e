#include "cpu/attend/masking.hpp"

#include <cstring>

#include "cpu/contract/call.hpp"

namespace fusewise::host {

using kernel::Coverage;
using kernel::granule_keys;
using kernel::granule_queries;
using kernel::Part;

Masking::Masking(kernel::AttentionLoop parts, const PartKernels& kernels, HeadContext& context,
                 std::pmr::memory_resource* memory)
    : parts_(parts), kernels_(kernels), context_(context), rows_(memory), coverage_(memory) {
  static_assert(AttentionBlocking::max_span_keys == granules * granule_keys);
}

void Masking::start(const TileRows& tile) {
  tile_ = tile;
  if (has_mask_) {
    query_granules_ = {tile.position(0)[Along::queries] / granule_queries,
                       tile.position(tile.size() - 1)[Along::queries] / granule_queries + 1};
    heads_ =
        kernels_[Part::coverage].varies_along(Along::group) ? std::min(tile.group, tile.size()) : 1;
    coverage_.resize(heads_ * query_granules_.size() * granules);
  }
  const std::int64_t length = parts_.attention.has(Part::length)
                                  ? kernels_.evaluate<std::int32_t>(Part::length, context_)
                                  : parts_.keys();
  const std::int64_t first_end = length - parts_.queries() + 1;
  rows_.resize(tile.size());
  for (std::int64_t row = 0; row < tile.size(); ++row) {
    const std::int64_t query = tile.position(row)[Along::queries];
    rows_[row].end = static_cast<std::int32_t>(
        parts_.attention.is_causal ? std::max<std::int64_t>(first_end + query, 0) : length);
    if (!has_mask_) continue;
    const std::int64_t granule = query / granule_queries - query_granules_.first;
    rows_[row].place =
        static_cast<std::int32_t>((row % heads_ * query_granules_.size() + granule) * granules);
  }
}

bool Masking::enter(Interval span) {
  span_ = span;
  if (!has_mask_) return true;
  const std::int64_t first = span.first / granule_keys;
  std::ranges::fill(coverage_, static_cast<std::int32_t>(Coverage::nothing));
  for (std::int64_t head = 0; head < heads_; ++head) {
    const Plane plane{{{tile_.position(head)[Along::group], query_granules_.first, first, 0}},
                      Along::queries,
                      query_granules_.size(),
                      ceil_divide(span.end, granule_keys) - first};
    const auto table = reinterpret_cast<std::uintptr_t>(&coverage_[head * plane.rows * granules]);
    kernels_[Part::coverage].run(context_, plane, {{table, granules * sizeof(std::int32_t)}});
  }
  return std::ranges::any_of(coverage_, [](std::int32_t coverage) {
    return static_cast<Coverage>(coverage) != Coverage::nothing;
  });
}

Coverage Masking::coverage_at(std::int64_t row, std::int64_t key) const {
  return static_cast<Coverage>(
      coverage_[rows_[row].place + key / granule_keys - span_.first / granule_keys]);
}

Interval Masking::rest_of_granule(std::int64_t key, std::int64_t end) const {
  return {key, std::min(round_up(key + 1, granule_keys), end)};
}

Interval Masking::keys_of(Interval strip) const {
  const std::int64_t end = std::min(span_.end, end_of(strip.end - 1));
  if (!has_mask_) return {span_.first, end};
  Interval keys{span_.end, span_.first};
  for (Interval part = rest_of_granule(span_.first, end); !part.is_empty();
       part = rest_of_granule(part.end, end)) {
    for (std::int64_t row = strip.first; row < strip.end; ++row) {
      if (coverage_at(row, part.first) != Coverage::nothing)
        keys = {std::min(keys.first, part.first), part.end};
    }
  }
  return keys;
}

bool Masking::evaluate(Interval strip, Interval keys, Rows allowed) const {
  if (!has_mask_) return false;
  bool hides_any = false;
  for (std::int64_t row = strip.first; row < strip.end; ++row) {
    const std::int64_t end = std::min(keys.end, end_of(row));
    for (Interval part = rest_of_granule(keys.first, end); !part.is_empty();
         part = rest_of_granule(part.end, end)) {
      const Rows bytes = allowed.from(row - strip.first, part.first - keys.first);
      const Coverage coverage = coverage_at(row, part.first);
      hides_any = hides_any || coverage != Coverage::everything;
      if (coverage == Coverage::some) {
        kernels_[Part::mask].run(
            context_, {.first = tile_.position(row, part.first), .columns = part.size()}, {bytes});
      } else {
        std::memset(pointer_to<void>(bytes.address), coverage == Coverage::everything ? 1 : 0,
                    part.size());
      }
    }
  }
  return hides_any;
}

}  // namespace fusewise::host
