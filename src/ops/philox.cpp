#include "ops/philox.hpp"

namespace fusewise::ops {
namespace {

constexpr int rounds = 10;
constexpr std::array<std::uint32_t, 2> multipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> key_increments = {0x9E3779B9, 0xBB67AE85};

Value multiply_low_halves(Value x, std::uint32_t factor) {
  constexpr auto native = ir::Primitive::multiply_low_halves;
  return ir::has_native(native) ? emit(native, x, factor) : (x & UINT32_MAX) * factor;
}

}  // namespace

RandomBlock philox(Value block, Value sequence, Value seed) {
  // Each word is the low half of a uint64 whose high half is ignored. A vector unit multiplies just
  // such halves, so no round moves a lane; a GPU's compiler drops the high halves.
  RandomBlock words = {block, block >> 32, sequence, sequence >> 32};
  for (std::uint32_t round = 0; round < rounds; ++round) {
    const Value first = multiply_low_halves(words[0], multipliers[0]);
    const Value second = multiply_low_halves(words[2], multipliers[1]);
    words = {second >> 32 ^ words[1] ^ (seed + round * key_increments[0]), second,
             first >> 32 ^ words[3] ^ ((seed >> 32) + round * key_increments[1]), first};
  }
  for (Value& word : words) word = convert(word, uint32);
  return words;
}

}  // namespace fusewise::ops
