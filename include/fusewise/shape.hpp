#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fusewise/export.hpp>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace fusewise {

inline constexpr std::size_t max_rank = 16;

/// One integer for each axis of a tensor, held without allocating.
class FUSEWISE_API Dims {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) { append(values); }
  Dims(const std::vector<std::int64_t>& values) { append(values); }
  explicit Dims(std::span<const std::int64_t> values) { append(values); }

  static Dims filled(std::size_t rank, std::int64_t value) {
    Dims dims;
    while (dims.size() < rank) dims.push_back(value);
    return dims;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return begin() + size_; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t& back() { return values_[size_ - 1]; }
  std::int64_t back() const { return values_[size_ - 1]; }

  void pop_back() { --size_; }
  void push_back(std::int64_t value) {
    if (size_ == max_rank) refuse_rank();
    values_[size_++] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](auto x, auto y) { return x == y; });
  }

 private:
  [[noreturn]] static void refuse_rank();
  void append(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

using Shape = Dims;
/// Counted in elements, not bytes. Any may be zero or negative.
using Strides = Dims;
/// Negative axes count from the last.
using Axes = Dims;

/// As Python writes a tuple: `(2, 3)`, `(5,)`, `()`.
FUSEWISE_API std::string to_string(const Dims& dims);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Dims& dims);

}  // namespace fusewise
