#pragma once

#include <random>

#include "oracle/memory.hpp"

namespace fusewise::oracle {

/// Seeded choices that come out the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool percent(int chance) { return between(0, 99) < chance; }

  template <class Range>
  const auto& pick(const Range& choices) {
    return std::data(choices)[below(std::size(choices))];
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Axes permutation(std::size_t rank);

  /// Mostly a number of moderate size; else a tie, a limit, a NaN with a payload, or any bits.
  Bits element(DType dtype);
  void fill(Bytes& bytes, DType dtype);

  /// Floats of either sign within a factor of 2^`octaves` of 1, so that a long sum stays finite and
  /// shows the order of its additions. Other dtypes get any value.
  void fill_finite(Bytes& bytes, DType dtype, int octaves);

  /// A row-major CPU tensor of such elements.
  Tensor tensor(const Shape& shape, DType dtype);

 private:
  std::mt19937_64 engine_;
};

}  // namespace fusewise::oracle
