#pragma once

#include "cpu/codegen/jit.hpp"
#include "cpu/reduce/batching.hpp"

namespace fusewise::host {

/// The same range of `count` rows that lie `pitch` apart.
struct Ranges {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t count = 1;
  std::int64_t pitch = 0;
};

void fill_with_identity(const kernel::Slot& slot, std::uintptr_t plane, Ranges ranges);

/// The accumulators of one pass, with the functions that combine their values by 2 and by
/// `wide_radix`.
struct Reducer {
  std::span<const kernel::Slot> slots;
  BlockFunction* by_two;
  BlockFunction* by_many;
  /// Combines distant parts of a long row, which needs no shuffles. Null if order matters.
  BlockFunction* by_parts;
};

/// A buffer of a batch's partial results, in which they are combined. Each accumulator has a plane
/// of it, laid out as a tile is: row after row, or across the rows.
class Partials {
 public:
  /// It holds `length` values for each row, padding included.
  Partials(const Batching& batching, const Reducer& reducer, std::int64_t length,
           std::uintptr_t address)
      : batching_(batching),
        reducer_(reducer),
        size_(size_for(batching, length)),
        address_(address) {}

  /// The values in a plane.
  static std::int64_t size_for(const Batching& batching, std::int64_t length);

  std::uintptr_t plane(std::size_t accumulator) const {
    return address_ + size_ * bytes_of(reducer_.slots.first(accumulator));
  }

  /// Of the first row's value at `position`.
  std::uintptr_t address_of(std::size_t accumulator, std::int64_t position) const {
    const std::int64_t offset = position * (batching_.is_across ? batching_.pitch : 1);
    return plane(accumulator) + offset * reducer_.slots[accumulator].bits / 8;
  }

  /// Prepares for `count` values for each of `rows`, by padding them with identities.
  void prepare(std::int64_t rows, std::int64_t count);
  /// The distance between a kernel's rows, as `prepare` has laid them out.
  std::int64_t row_bytes(std::size_t accumulator) const {
    return (batching_.is_across ? batching_.pitch : padded_count_) *
           reducer_.slots[accumulator].bits / 8;
  }
  /// Takes the totals of `source` as the values at `position`. Along rows there is only one row.
  void put(std::int64_t position, const Partials& source) const;
  /// Leaves the totals of the rows side by side, at the start of each plane.
  void combine() const;

 private:
  /// Puts identities from `begin` to `end`, in each of `rows` that are `end` long.
  void pad(std::int64_t begin, std::int64_t end, std::int64_t rows = 1) const;
  /// Moves rows of `count` values apart, and pads them to a power of two, which it returns.
  std::int64_t spread(std::int64_t count) const;

  const Batching& batching_;
  const Reducer& reducer_;
  std::int64_t size_;
  std::uintptr_t address_;
  std::int64_t rows_ = 0;
  std::int64_t padded_count_ = 0;
};

}  // namespace fusewise::host
