#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <unordered_map>

namespace fusewise {

/// Maps 128 bits to a position, which starts as -1. It hashes only past its first few entries,
/// which are all that most graphs need. References to positions stay valid.
class SmallMap {
 public:
  using Bits = std::array<std::uint64_t, 2>;

  explicit SmallMap(std::pmr::memory_resource* memory) : rest_(memory) {}

  std::int32_t& operator[](const void* key) {
    return (*this)[Bits{reinterpret_cast<std::uintptr_t>(key)}];
  }

  std::int32_t& operator[](Bits key) {
    for (std::size_t i = 0; i < count_; ++i) {
      if (keys_[i][0] == key[0] && keys_[i][1] == key[1]) return positions_[i];
    }
    if (count_ == keys_.size()) return rest_.try_emplace(key, -1).first->second;
    keys_[count_] = key;
    return positions_[count_++] = -1;
  }

 private:
  struct Hash {
    std::size_t operator()(Bits key) const noexcept { return key[0] + 31 * key[1]; }
  };

  std::array<Bits, 8> keys_;
  std::array<std::int32_t, 8> positions_;
  std::size_t count_ = 0;
  std::pmr::unordered_map<Bits, std::int32_t, Hash> rest_;
};

}  // namespace fusewise
