#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <vector>

namespace fusewise {

/// Numbers keys from 0, in the order that they are first seen. Every `eval` uses it, and
/// `std::unordered_map` would take longer than the rest of a small one.
class Numbering {
 public:
  using Bits = std::array<std::uint64_t, 2>;

  explicit Numbering(std::pmr::memory_resource* memory) : keys_(memory), table_(memory) {}

  std::size_t operator()(const void* key) {
    return (*this)(Bits{reinterpret_cast<std::uintptr_t>(key)});
  }

  std::size_t operator()(Bits key) {
    for (std::size_t i = 0; i < few_count_; ++i) {
      if (few_[i][0] == key[0] && few_[i][1] == key[1]) return i;
    }
    if (few_count_ == few_.size()) return few_.size() + hashed_number(key);
    few_[few_count_] = key;
    return few_count_++;
  }

 private:
  std::size_t hashed_number(Bits key) {
    if (2 * keys_.size() >= table_.size()) grow();
    std::uint32_t& entry = find(key);
    if (entry == 0) {
      keys_.push_back(key);
      entry = static_cast<std::uint32_t>(keys_.size());
    }
    return entry - 1;
  }

  std::uint32_t& find(Bits key) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const __uint128_t product = __uint128_t{key[0] + golden_ratio * key[1]} * golden_ratio;
    for (auto i = static_cast<std::size_t>(product >> 64 ^ product >> 32);; ++i) {
      std::uint32_t& entry = table_[i & (table_.size() - 1)];
      if (entry == 0 || (keys_[entry - 1][0] == key[0] && keys_[entry - 1][1] == key[1]))
        return entry;
    }
  }

  void grow() {
    table_.assign(table_.empty() ? 64 : 4 * table_.size(), 0);
    keys_.reserve(table_.size() / 2);
    for (std::uint32_t entry = 0; const Bits key : keys_) find(key) = ++entry;
  }

  /// The first keys are searched in order, and only the rest are hashed.
  std::array<Bits, 4> few_;
  std::size_t few_count_ = 0;
  std::pmr::vector<Bits> keys_;
  /// Open addressing. An entry is a position among `keys_` plus 1, or 0.
  std::pmr::vector<std::uint32_t> table_;
};

}  // namespace fusewise
