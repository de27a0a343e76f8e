// The C++ spellings of the array API standard's functions. python/tests/test_standard.py,
// test_subscripts.py and test_sets.py check their values against NumPy.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Standard);

TEST_P(Standard, RearrangesAndRepeats) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(values(moveaxis(x, {0}, {-1})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_EQ(unstack(x).back().data(), select(x, 0, 1).data());
  EXPECT_THAT(values(unstack(x + 1, -1)[2]), ElementsAre(3, 6));
  EXPECT_EQ(broadcast_shapes({{2, 1}, {3}}), x.shape());
  EXPECT_THAT(values(broadcast_arrays({x, counting({3})})[1]), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(values(meshgrid({counting({2}), counting({2})})[0]), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(values(tile(counting({2}), {2})), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(values(repeat(counting({2}), 2)), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(values(repeat(counting({3}), tensor<int>({1, 0, 2}))), ElementsAre(0, 2, 2));
  EXPECT_THAT(values(diff(x * x, -1, {.prepend = 1})), ElementsAre(-1, 1, 3, 8, 7, 9));
}

TEST_P(Standard, Contracts) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(values(tensordot(x, x)), ElementsAre(55));
  EXPECT_THAT(values(tensordot(x, x, {1}, {1})), ElementsAre(5, 14, 14, 50));
  EXPECT_THAT(values(vecdot(x, eye(2, 3, 1))), ElementsAre(1, 5));
  const Tensor wraps = tensor<std::uint8_t>({16, 3});
  EXPECT_THAT(values(matmul(wraps, wraps)), ElementsAre(9));
}

TEST_P(Standard, IndexesByArraysAndMasks) {
  const Tensor x = counting({2, 3, 4}), ends = tensor<int>({0, -1});
  EXPECT_THAT(values(take_at(select(x, 0, 1), {ends}, 1)), ElementsAre(12, 15, 16, 19, 20, 23));
  EXPECT_THAT(values(take_at(x, {ends, ends}, 1)), ElementsAre(0, 11, 12, 23));
  EXPECT_THAT(values(take_at(x, {x > 21})), ElementsAre(22, 23));
  eval(put_at(x, {x > 1}, 0), {.out = x});
  eval(put_at(x, {1, ends, 2}, tensor<float>({7, 8})), {.out = x});
  EXPECT_THAT(values(nonzero(x)[1]), ElementsAre(0, 0, 2));
  EXPECT_THAT(values(count_nonzero(x, {1, 2})), ElementsAre(1, 2));
  EXPECT_ERROR(take_at(x, {ends, ends}, 2), IndexError, "too many");
}

TEST_P(Standard, FindsDistinctElementsButNotInATrace) {
  const Tensor x = tensor<int>({5, 2, 5, 9});
  const UniqueAll found = unique_all(x);
  EXPECT_THAT(values(found.values), ElementsAre(2, 5, 9));
  EXPECT_THAT(values(found.indices), ElementsAre(1, 0, 3));
  EXPECT_THAT(values(found.inverse_indices), ElementsAre(1, 0, 1, 2));
  EXPECT_THAT(values(found.counts), ElementsAre(1, 2, 1));
  EXPECT_THAT(values(isin(x, tensor<int>({9, 2}), {.invert = true})), ElementsAre(1, 0, 1, 0));
  EXPECT_ERROR(prepare([](const Expr& y) { return Expr(unique_values(y)); }, x), ValueError,
               "unique_values", "depends on the data");
}

TEST(DTypeInfo, GivesLimitsAndPromotions) {
  EXPECT_EQ(finfo(complex64).eps, std::numeric_limits<float>::epsilon());
  EXPECT_EQ(finfo(float64).min, std::numeric_limits<double>::lowest());
  EXPECT_EQ(iinfo(uint64).max, UINT64_MAX);
  EXPECT_TRUE(can_cast(uint8, int16));
  EXPECT_FALSE(can_cast(uint64, int64));
  EXPECT_EQ(result_type({ones({1}, {float16}), 1.0}), float16);
}

}  // namespace
}  // namespace fusewise::test
