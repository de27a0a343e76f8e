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
    char* end = extend(1 + 8 * dims.size());
    *end++ = static_cast<char>(dims.size());
    for (const std::int64_t value : dims) end = static_cast<char*>(mempcpy(end, &value, 8));
  }

  std::string_view bytes() const { return {bytes_.data(), size_}; }
  void clear() { size_ = 0; }

 private:
  [[gnu::always_inline]] char* extend(std::size_t count) {
    const std::size_t start = size_;
    size_ += count;
    if (size_ > bytes_.size()) [[unlikely]]
      grow();
    return &bytes_[start];
  }
  [[gnu::noinline]] void grow() { bytes_.resize(std::max<std::size_t>(2 * size_, 512)); }

  std::pmr::string bytes_;
  std::size_t size_ = 0;
};

}  // namespace fusewise
