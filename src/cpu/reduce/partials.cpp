#include "cpu/reduce/partials.hpp"

#include <cstring>

#include "core/arena.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): kernels take addresses as words.
namespace fusewise::host {
namespace {

/// Combining reads this many values at a time, and its last vector may hang over the end.
constexpr std::int64_t max_values_read = max_lanes * wide_radix;
constexpr std::int64_t fill_unit = 8;

template <class Word>
void fill(std::uintptr_t plane, Ranges ranges, std::uint64_t bits) {
  Word* values = reinterpret_cast<Word*>(plane);
  for (std::int64_t row = 0; row < ranges.count; ++row, values += ranges.pitch) {
    // Only a fill of known length becomes vector stores at -O2.
    std::int64_t begin = ranges.begin;
    for (; begin + fill_unit <= ranges.end; begin += fill_unit)
      std::fill_n(values + begin, fill_unit, static_cast<Word>(bits));
    std::fill(values + begin, values + ranges.end, static_cast<Word>(bits));
  }
}

constexpr std::array fills{fill<std::uint8_t>, fill<std::uint16_t>, fill<std::uint32_t>,
                           fill<std::uint64_t>};

}  // namespace

void fill_with_identity(const kernel::Slot& slot, std::uintptr_t plane, Ranges ranges) {
  fills[std::countr_zero(static_cast<unsigned>(slot.bits / 8))](plane, ranges, slot.identity);
}

std::int64_t Partials::size_for(const Batching& batching, std::int64_t length) {
  const std::int64_t values = length * (batching.is_across ? batching.pitch : batching.rows());
  return round_up(values, max_values_read) + max_lanes;
}

void Partials::pad(std::int64_t begin, std::int64_t end, std::int64_t rows) const {
  for (std::size_t i = 0; i < reducer_.slots.size(); ++i)
    fill_with_identity(reducer_.slots[i], plane(i), {begin, end, rows, end});
}

void Partials::prepare(std::int64_t rows, std::int64_t count) {
  rows_ = rows;
  padded_count_ = batching_.is_across ? power_at_least(count) : padded_along(count);
  if (padded_count_ == count) return;
  if (batching_.is_across) return pad(count * batching_.pitch, padded_count_ * batching_.pitch);
  // The values will overwrite whatever is filled before their end.
  if (padded_count_ <= fill_unit) return pad(0, rows * padded_count_);
  pad(count / fill_unit * fill_unit, padded_count_, rows);
}

std::int64_t Partials::spread(std::int64_t count) const {
  const std::int64_t padded = power_at_least(count);
  for (std::int64_t row = rows_; padded != count && row-- > 0;) {
    for (std::size_t i = 0; row > 0 && i < reducer_.slots.size(); ++i) {
      std::memmove(reinterpret_cast<void*>(address_of(i, row * padded)),
                   reinterpret_cast<const void*>(address_of(i, row * count)),
                   count * reducer_.slots[i].bits / 8);
    }
    pad(row * padded + count, (row + 1) * padded);
  }
  return padded;
}

void Partials::put(std::int64_t position, const Partials& source) const {
  for (std::size_t i = 0; i < reducer_.slots.size(); ++i) {
    const std::int64_t bytes = reducer_.slots[i].bits / 8;
    std::memcpy(reinterpret_cast<void*>(address_of(i, position)),
                reinterpret_cast<const void*>(source.plane(i)), rows_ * bytes);
  }
}

void Partials::combine() const {
  Arena<256> arena;
  std::pmr::vector<std::uint64_t> planes(reducer_.slots.size(), &arena);
  for (std::size_t i = 0; i < planes.size(); ++i) planes[i] = plane(i);
  for (std::int64_t count = padded_count_; count > 1; count = spread(count)) {
    const bool is_long = count >= min_long_row, is_wide = count >= wide_radix;
    BlockFunction* function = is_wide ? reducer_.by_many : reducer_.by_two;
    count /= is_wide ? wide_radix : 2;
    if (batching_.is_across) {
      function(planes.data(), nullptr, &batching_.pitch, count, rows_, 0, nullptr);
    } else if (is_long && reducer_.by_parts != nullptr) {
      reducer_.by_parts(planes.data(), nullptr, &count, rows_, count, 0, nullptr);
    } else {
      function(planes.data(), nullptr, &batching_.pitch, 1, rows_ * count, 0, nullptr);
    }
  }
}

}  // namespace fusewise::host
// NOLINTEND(performance-no-int-to-ptr)
