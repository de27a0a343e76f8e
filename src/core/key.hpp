#pragma once

#include <algorithm>
#include <cstring>
#include <fusewise/shape.hpp>
#include <memory_resource>
#include <string>
#include <type_traits>

namespace fusewise {

/// Everything that a cached object depends on, as bytes.
class Key {
 public:
  explicit Key(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : bytes_(memory) {}

  template <class... Values>
    requires(std::has_unique_object_representations_v<Values> && ...)
  void add(const Values&... values) {
    // NOLINTBEGIN(bugprone-sizeof-expression): a pointer adds its own bytes.
    char* end = extend((sizeof(Values) + ...));
    ((std::memcpy(end, static_cast<const void*>(&values), sizeof(Values)), end += sizeof(Values)),
     ...);
    // NOLINTEND(bugprone-sizeof-expression)
  }

  void add_dims(const Dims& dims) {
    add(static_cast<std::uint8_t>(dims.size()));
    for (const std::int64_t value : dims) add(value);
  }

  std::string_view bytes() const { return {bytes_.data(), size_}; }
  void clear() { size_ = 0; }

 private:
  char* extend(std::size_t count) {
    size_ += count;
    if (size_ > bytes_.size()) bytes_.resize(std::max<std::size_t>(2 * size_, 512));
    return &bytes_[size_ - count];
  }

  std::pmr::string bytes_;
  std::size_t size_ = 0;
};

}  // namespace fusewise
