// The sort that scatters are built on.

#include <numeric>

#include "api/sorting.hpp"
#include "oracle/dice.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(SortByKey);

TEST_P(SortByKey, OrdersByTheLowBitsAndCarriesValues) {
  oracle::Dice dice(1);
  for (const std::int64_t length : {1, 900, 300'000}) {
    for (const auto& [key_bits, dtype] : {std::pair{3, bfloat16}, {10, float32}, {37, float64}}) {
      std::vector<std::int64_t> keys(length), order(length);
      for (std::int64_t& key : keys) key = dice.between(0, std::int64_t{1} << 40);
      const std::int64_t mask = (std::int64_t{1} << key_bits) - 1;
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return keys[i] & mask; });

      const Tensor x = tensor(keys), positions = tensor(order);
      const Tensor carried = dice.tensor({length}, dtype).to(device());
      const SortedPairs pairs = sort_by_key("test", x, key_bits, carried, 0);
      const std::vector<Tensor> sorted = eval({pairs.keys, pairs.values});
      EXPECT_TRUE(same_bits(sorted[0], eval(take(x, positions) & mask)));
      EXPECT_TRUE(same_bits(sorted[1], eval(take(carried, positions))));
      EXPECT_TRUE(same_bits(eval(sort_by_key("test", x, key_bits, {}, 0).values), positions));
    }
  }
}

}  // namespace
}  // namespace fusewise::test
