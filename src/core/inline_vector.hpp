#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <utility>

namespace fusewise {

/// A vector of a few elements that never allocates.
template <class T, std::size_t capacity>
class InlineVector {
 public:
  InlineVector() = default;
  InlineVector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size_; }
  T& operator[](std::size_t index) { return items_[index]; }
  const T& operator[](std::size_t index) const { return items_[index]; }

  void push_back(T item) { items_.at(size_++) = std::move(item); }

 private:
  std::array<T, capacity> items_{};
  std::size_t size_ = 0;
};

}  // namespace fusewise
