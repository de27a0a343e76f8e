#include "cpu/tray.hpp"

#include <bit>
#include <cstring>

#include "core/arena.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): kernels take addresses as words.
namespace fusewise::host {
namespace {

/// Combining reads this many values at a time.
constexpr std::int64_t max_values_read = 16 * wide_radix;

template <class Word>
void fill(std::uintptr_t plane, std::int64_t begin, std::int64_t end, std::uint64_t bits) {
  Word* values = reinterpret_cast<Word*>(plane);
  std::fill(values + begin, values + end, static_cast<Word>(bits));
}

}  // namespace

std::int64_t Tray::size_for(const Batching& batching, std::int64_t length) {
  return round_up(length * (batching.is_across ? batching.pitch : batching.batch), max_values_read);
}

void Tray::expect(std::int64_t rows, std::int64_t count) {
  rows_ = rows;
  padded_count_ = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
  if (padded_count_ == count) return;
  const std::int64_t width = batching_.is_across ? batching_.pitch : rows;
  // Filling short rows whole is quicker than filling the end of each.
  const std::int64_t begin = batching_.is_across || rows == 1 ? count * width : 0;
  for (std::size_t i = 0; i < folds_.slots.size(); ++i) {
    const plan::Slot& slot = folds_.slots[i];
    (slot.bits == 32 ? fill<std::uint32_t>
                     : fill<std::uint64_t>)(plane(i), begin, padded_count_ * width, slot.identity);
  }
}

void Tray::put(std::int64_t position, const Tray& source) const {
  for (std::size_t i = 0; i < folds_.slots.size(); ++i) {
    const std::int64_t bytes = folds_.slots[i].bits / 8;
    std::memcpy(reinterpret_cast<void*>(address_of(i, position)),
                reinterpret_cast<const void*>(source.plane(i)), rows_ * bytes);
  }
}

void Tray::combine() const {
  Arena<256> arena;
  std::pmr::vector<std::uint64_t> planes(folds_.slots.size(), &arena);
  for (std::size_t i = 0; i < planes.size(); ++i) planes[i] = plane(i);
  for (std::int64_t count = padded_count_; count > 1;) {
    BlockFunction* function = count >= wide_radix ? folds_.by_many : folds_.by_two;
    count /= count >= wide_radix ? wide_radix : 2;
    function(planes.data(), nullptr, &batching_.pitch, batching_.is_across ? count : 1,
             batching_.is_across ? rows_ : rows_ * count, 0, nullptr);
  }
}

}  // namespace fusewise::host
// NOLINTEND(performance-no-int-to-ptr)
