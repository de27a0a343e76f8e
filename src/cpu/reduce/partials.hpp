#pragma once

#include "cpu/codegen/jit.hpp"
#include "cpu/reduce/batching.hpp"

namespace fusewise::host {

/// The folds of one pass, with the functions that combine them by 2 and by `wide_radix`.
struct Folds {
  std::span<const kernel::Slot> slots;
  BlockFunction* by_two;
  BlockFunction* by_many;
  /// Combines distant parts of a long row, which needs no shuffles. Null if order matters.
  BlockFunction* by_parts;
};

/// A buffer in which a batch's values are combined. Each fold has a plane of it, laid out as a tile
/// is: a row after a row, or across the rows.
class Tray {
 public:
  /// It holds `length` values for each row, padding included.
  Tray(const Batching& batching, const Folds& folds, std::int64_t length, std::uintptr_t address)
      : batching_(batching), folds_(folds), size_(size_for(batching, length)), address_(address) {}

  /// The values in a plane.
  static std::int64_t size_for(const Batching& batching, std::int64_t length);

  std::uintptr_t plane(std::size_t fold) const {
    return address_ + size_ * bytes_of(folds_.slots.first(fold));
  }

  /// Of the first row's value at `position`.
  std::uintptr_t address_of(std::size_t fold, std::int64_t position) const {
    const std::int64_t offset = position * (batching_.is_across ? batching_.pitch : 1);
    return plane(fold) + offset * folds_.slots[fold].bits / 8;
  }

  /// Prepares for `count` values for each of `rows`, by padding them with identities.
  void expect(std::int64_t rows, std::int64_t count);
  /// The distance between a kernel's rows, given what it expects.
  std::int64_t row_bytes(std::size_t fold) const {
    return (batching_.is_across ? batching_.pitch : padded_count_) * folds_.slots[fold].bits / 8;
  }
  /// Takes the totals of `source` as the values at `position`. Along rows there is only one row.
  void put(std::int64_t position, const Tray& source) const;
  /// Leaves the totals of the rows side by side, at the start of each plane.
  void combine() const;

 private:
  void pad(std::int64_t begin, std::int64_t end) const;
  /// Moves rows of `count` values apart, and pads them to a power of two, which it returns.
  std::int64_t spread(std::int64_t count) const;

  const Batching& batching_;
  const Folds& folds_;
  std::int64_t size_;
  std::uintptr_t address_;
  std::int64_t rows_ = 0;
  std::int64_t padded_count_ = 0;
};

}  // namespace fusewise::host
