#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>

namespace fusewise {

/// Everything that a kernel's code depends on, as bytes.
class Key {
 public:
  template <class... Values>
    requires(std::has_unique_object_representations_v<Values> && ...)
  void add(const Values&... values) {
    // NOLINTBEGIN(bugprone-sizeof-expression): a pointer adds its own bytes.
    const std::size_t needed = size_ + (sizeof(Values) + ...);
    if (needed > bytes_.size()) bytes_.resize(std::max<std::size_t>(2 * needed, 256));
    ((std::memcpy(&bytes_[size_], static_cast<const void*>(&values), sizeof(Values)),
      size_ += sizeof(Values)),
     ...);
    // NOLINTEND(bugprone-sizeof-expression)
  }

  std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  std::string bytes_;
  std::size_t size_ = 0;
};

}  // namespace fusewise
