// python/tests/test_indexing*.py check the values against NumPy, for every dtype and layout.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Indexing);

TEST_P(Indexing, TakesAlongAnAxisOrFromTheFlattenedTensor) {
  const Tensor x = counting({2, 3}), indices = tensor<int>({-1, 1, 3});
  EXPECT_THAT(values(take(x, indices)), ElementsAre(5, 1, 3));
  EXPECT_THAT(values(take(x, indices, 1, {TakeMode::fill})), ElementsAre(2, 1, 0, 5, 4, 0));
  EXPECT_EQ(take(x, -1, 0).shape(), Shape({3}));
  EXPECT_THAT(values(take(x, -1, 0)), ElementsAre(3, 4, 5));
  EXPECT_THAT(values(take_along_axis(x, tensor<int>({2, 0}, Shape{2, 1}))), ElementsAre(2, 3));
}

TEST_P(Indexing, PutChangesItsSourceOnlyAsItsOutput) {
  const Tensor x = counting({2, 3});
  const Expr updated =
      put(x, tensor<int>({1, 6, -5}), tensor<float>({7, 8, 9}), {}, {PutMode::drop});
  EXPECT_THAT(values(updated), ElementsAre(0, 9, 2, 3, 4, 5));
  EXPECT_THAT(values(x), ElementsAre(0, 1, 2, 3, 4, 5));
  eval(updated, {.out = x});
  eval(put_along_axis(x, tensor<int>({2, 0}, Shape{2, 1}), -1), {.out = x});
  EXPECT_THAT(values(x), ElementsAre(0, 9, -1, -1, 4, 5));
}

TEST_P(Indexing, RaisesForAnIndexOutOfRangeAndThenWorksAgain) {
  const Tensor x = counting({3}), past = tensor<int>({0, 3});
  EXPECT_ERROR(take(x, 3), IndexError, "index 3", "extent 3");
  EXPECT_ERROR(values(take(x, past)), IndexError, "index 3", "extent 3");
  EXPECT_ERROR(values(put(x, -past - 1, 9)), IndexError, "index -4", "extent 3");
  const Plan plan = prepare([](const Expr& a, const Expr& i) { return take(a, i); }, x, 0);
  EXPECT_ERROR(plan.run({x, 7}), IndexError, "index 7", "extent 3");
  EXPECT_THAT(values(take(x, past - 1)), ElementsAre(2, 2));
}

TEST_P(Indexing, APlanFollowsNewIndicesWithoutCompilingOrAllocating) {
  const auto negate_some = [](const Expr& a, const Expr& i) { return put(a, i, -take(a, i)); };
  const Tensor x = counting({5}), first = tensor<int>({1, 1, 4}), second = tensor<int>({2, 4, -1});
  const Plan plan = prepare({.out = x}, negate_some, x, first);
  const std::int64_t misses = cache_stats().misses;
  {
    const MemoryLimit nothing_more(device(), 0);
    plan.run({x, first}, {.out = x});
    plan.run({x, second}, {.out = x});
  }
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_THAT(values(x), ElementsAre(0, -1, -2, 3, 4));
}

TEST_P(Indexing, FindsTheWinnersInScratchThatHoldsAnything) {
  const Tensor x = counting({4}), indices = tensor<int>({3, 0, 3});
  const Plan plan = prepare(
      {.out = x, .own_scratch = false},
      [](const Expr& a, const Expr& i) { return put(a, i, arange(7, 10)); }, x, indices);
  const Tensor scratch = eval(full({plan.scratch_bytes()}, 255, {uint8, device()}));
  plan.run({x, indices}, {.out = x, .scratch = scratch});
  EXPECT_THAT(values(x), ElementsAre(8, 1, 2, 9));
}

TEST_P(Indexing, WritesNothingWhenTheWinnersDoNotFit) {
  const Tensor x = eval(ones({1 << 20}, {float32, device()}));
  const Tensor indices = eval(arange(0, 1000, 3, {int32, device()}));
  {
    const MemoryLimit little(device(), 1 << 10);
    EXPECT_THROW(eval(put(x, indices, 0), {.out = x}), MemoryError);
    eval(put(x, 7, 0), {.out = x});  // One index needs no scratch.
  }
  EXPECT_THAT(values(slice(x, 0, {3, 8})), ElementsAre(1, 1, 1, 1, 0));
}

TEST_P(Indexing, RefusesWhatCannotBeIndexed) {
  const Tensor x = counting({2, 3}), rows = tensor<int>({0, 1});
  EXPECT_ERROR(take(x, 0.5), TypeError, "take:", "integers");
  EXPECT_ERROR(put(x, x > 0, 1), TypeError, "put:", "where");
  EXPECT_ERROR(take(x, rows, 2), IndexError, "take:", "axis 2");
  EXPECT_ERROR(take_along_axis(x, rows), ValueError, "take_along_axis:", "(2,)", "(2, 3)");
  EXPECT_ERROR(put(x, rows, x, 1), ValueError, "put:", "(2, 3)", "(2, 2)");
  EXPECT_ERROR(put(rows, rows, counting({2})), TypeError, "float32", "int32", "astype");
  EXPECT_ERROR(put(x, broadcast_to(tensor<int>({0}), {1LL << 32}), 1), ValueError, "too many");

  const Tensor read_only = wrap(x.data(), {2, 3}, float32, device());
  EXPECT_ERROR(eval(put(read_only, 0, 1), {.out = read_only}), ValueError, "read-only");
}

SUITE_ON_EACH_DEVICE(HugeIndexing);

TEST_P(HugeIndexing, ReachesPastTwoToThe32InALoopOfFewElements) {
  constexpr std::int64_t side = 65539;
  const Tensor x = empty({side, side}, uint8, device());
  const Tensor rows = tensor<int>({-1, 1, side / 2 + 1});
  const Tensor stripe = slice(x, 1, {-2});
  eval(put(stripe, rows, counting({3, 2}, uint8), 0), {.out = stripe});
  EXPECT_EQ(x.item({-1, -1}).as<int>(), 1);
  EXPECT_EQ(x.item({side / 2 + 1, -2}).as<int>(), 4);

  eval(put(x, side * side - 2, 9), {.out = x});
  EXPECT_THAT(values<int>(take(stripe, rows, 0)), ElementsAre(9, 1, 2, 3, 4, 5));
  EXPECT_THAT(values<int>(take(x, tensor<std::int64_t>({side * side - 1, side * side}), {},
                               {TakeMode::fill})),
              ElementsAre(1, 0));
}

}  // namespace
}  // namespace fusewise::test
