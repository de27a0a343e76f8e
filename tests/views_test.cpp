// Views and joins: the conventions and the errors. The random tests cover how they compose.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Views);

TEST_P(Views, SliceAsPythonDoes) {
  const Tensor x = counting({6}, int32);
  const auto sliced = [&](Slice range) { return slice(x, -1, range).to_vector<int>(); };
  EXPECT_THAT(sliced({1, -1, 2}), ElementsAre(1, 3));
  EXPECT_THAT(sliced({.step = -2}), ElementsAre(5, 3, 1));
  EXPECT_THAT(sliced({-100, 2}), ElementsAre(0, 1));
  EXPECT_THAT(sliced({100, 3, -1}), ElementsAre(5, 4));
  EXPECT_THAT(sliced({4, 2}), ElementsAre());
  EXPECT_THAT(sliced({INT64_MIN, INT64_MAX, INT64_MAX}), ElementsAre(0));
  EXPECT_THAT(sliced({.step = INT64_MIN}), ElementsAre(5));
}

TEST_P(Views, OfATensorShareItsMemory) {
  const Tensor x = counting({3, 3}, int32);
  eval(-1, {.out = diagonal(flip(x, {-1}))});
  reshape(x, {-1}).set_item({0}, 9);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(9, 1, -1, 3, -1, 5, -1, 7, 8));
}

TEST_P(Views, TakeDiagonalsOfAnyTwoAxes) {
  const Tensor x = counting({2, 2, 3}, int32);
  EXPECT_THAT(values<int>(diagonal(x, 1, 0, 2)), ElementsAre(1, 8, 4, 11));
  EXPECT_THAT(values<int>(diagonal(x + 0, -1, 2, 0)), ElementsAre(1, 8, 4, 11));
  EXPECT_EQ(diagonal(x, 5).shape(), Shape({2, 0}));
}

TEST_P(Views, ReshapeByCopyingOnlyWhereStridesCannot) {
  const Tensor x = counting({4, 6}, int32);
  EXPECT_EQ(reshape(slice(x, 1, {0, 4}), {2, 2, 2, 2}).data(), x.data());
  const Tensor copy = reshape(matrix_transpose(slice(slice(x, 1, {0, 2}), 0, {0, 2})), {-1});
  EXPECT_NE(copy.data(), x.data());
  EXPECT_THAT(copy.to_vector<int>(), ElementsAre(0, 6, 1, 7));
}

TEST_P(Views, OfAnExpressionCostOnlyWhatTheyShow) {
  const Tensor x = counting({4}, int32);
  const Expr vast = broadcast_to(x, {1LL << 20, 1LL << 20, 4}) * 2;
  EXPECT_THAT(values<int>(select(select(vast, 0, -1), 0, 12345)), ElementsAre(0, 2, 4, 6));
}

TEST(ViewErrors, NameTheCause) {
  const Tensor x = empty({2, 3});
  EXPECT_ERROR(slice(x, 2, {}), IndexError, "slice", "axis 2");
  EXPECT_ERROR(slice(x, 0, {.step = 0}), ValueError, "slice", "step");
  EXPECT_ERROR(select(x, 1, -4), IndexError, "select", "-4", "(2, 3)");
  EXPECT_ERROR(flip(x, {1, -1}), ValueError, "flip", "twice");
  EXPECT_ERROR(permute_dims(x, {0}), ValueError, "permute_dims", "(0,)");
  EXPECT_ERROR(matrix_transpose(empty({2})), ValueError, "matrix_transpose", "(2,)");
  EXPECT_ERROR(broadcast_to(x, {2, 4}), ValueError, "broadcast_to", "(2, 3)", "(2, 4)");
  EXPECT_ERROR(reshape(x + 1, {4, -1}), ValueError, "reshape", "(2, 3)", "(4, -1)");
  EXPECT_ERROR(reshape(x, {-1, -1}), ValueError, "reshape");
  EXPECT_ERROR(squeeze(x, {0}), ValueError, "squeeze", "extent 1");
  EXPECT_ERROR(expand_dims(empty(Shape::filled(max_rank, 1))), ValueError, "16 axes");
  EXPECT_ERROR(diagonal(x, 0, 1, 1), ValueError, "diagonal", "twice");
}

SUITE_ON_EACH_DEVICE(Joins);

TEST_P(Joins, ConcatenateAndPromote) {
  const Tensor joined = eval(
      concat({counting({2, 1}, int8), empty({2, 0}, int8, device()), counting({2, 2}) * 0.5}, -1));
  EXPECT_EQ(joined.dtype(), float32);
  EXPECT_THAT(joined.to_vector<float>(), ElementsAre(0, 0, 0.5, 1, 1, 1.5));
}

TEST_P(Joins, PromoteWithoutRoundingTo16Bits) {
  EXPECT_THAT(values(concat({tensor<int>({2049}), counting({1}, float16)}) - 2048),
              ElementsAre(1, -2048));
}

TEST_P(Joins, Stack) {
  const Tensor x = counting({3}, int32);
  EXPECT_THAT(values<int>(stack({x, -x})), ElementsAre(0, 1, 2, 0, -1, -2));
  EXPECT_THAT(values<int>(stack({x, -x}, -1)), ElementsAre(0, 0, 1, -1, 2, -2));
}

TEST_P(Joins, PadWithAHostOrDeviceValue) {
  const Tensor x = counting({1, 2}, int32);
  EXPECT_THAT(values<int>(pad(x, {{1, 0}, {0, 1}}, 7)), ElementsAre(7, 7, 7, 0, 1, 7));
  EXPECT_THAT(values<int>(pad(x, {{0, 0}, {1, 0}}, tensor<int>({-3}, Shape{}))),
              ElementsAre(-3, 0, 1));
}

TEST_P(Joins, PadInEachModeBeyondTheExtent) {
  const Tensor x = tensor<int>({1, 2, 3});
  EXPECT_THAT(values<int>(pad(x, {{1, 7}}, {.mode = PadMode::reflect})),
              ElementsAre(2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2));
  EXPECT_THAT(values<int>(pad(x, {{4, 1}}, {.mode = PadMode::wrap})),
              ElementsAre(3, 1, 2, 3, 1, 2, 3, 1));
  EXPECT_THAT(values<int>(pad(x, 2, {.mode = PadMode::edge})), ElementsAre(1, 1, 1, 2, 3, 3, 3));
  EXPECT_THAT(values<int>(pad(x, 1)), ElementsAre(0, 1, 2, 3, 0));
}

TEST_P(Joins, PadUnderASlidingWindow) {
  const Expr windows = sliding_window(pad(tensor<int>({1, 2, 3, 4}), 1, 9), {3}, {.step = {2}});
  EXPECT_THAT(values<int>(windows), ElementsAre(9, 1, 2, 2, 3, 4));
  EXPECT_THAT(values<int>(sum(windows, -1)), ElementsAre(12, 9));
}

TEST_P(Joins, RollAlongAxesOrFlat) {
  const Tensor x = counting({2, 3}, int32);
  EXPECT_THAT(values<int>(roll(x, {1})), ElementsAre(5, 0, 1, 2, 3, 4));
  EXPECT_THAT(values<int>(roll(x, {1, -7}, {0, 1})), ElementsAre(4, 5, 3, 1, 2, 0));
  eval(roll(x, {1}, {1}), {.out = x});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(2, 0, 1, 5, 3, 4));
}

TEST_P(Joins, TakeHundredsOfParts) {
  const Tensor x = counting({300, 5}, int32);
  std::vector<Expr> rows;
  for (std::int64_t row = 300; row-- > 0;) rows.emplace_back(select(x, 0, row));
  EXPECT_EQ(values<int>(stack(rows) + 1), values<int>(flip(x, {0}) + 1));
}

TEST(JoinErrors, NameTheCause) {
  const Tensor x = empty({2, 3}, int8);
  EXPECT_ERROR(concat({}), ValueError, "concat", "at least one");
  EXPECT_ERROR(concat({x, empty({2, 4})}), ValueError, "concat", "(2, 3)", "(2, 4)");
  EXPECT_ERROR(stack({x, empty({3})}), ValueError, "stack", "(2, 3)", "(3,)");
  EXPECT_ERROR(pad(x, {{1, 1}, {1, 1}, {1, 1}}), ValueError, "pad", "2 pairs");
  EXPECT_ERROR(pad(x, {{0, 0}, {-1, 0}}), ValueError, "pad", "-1");
  EXPECT_ERROR(pad(x, {{0, 0}, {1, 0}}, 300), ValueError, "pad", "300", "int8");
  EXPECT_ERROR(roll(x, {1, 2}, {0}), ValueError, "roll", "(1, 2)");
}

}  // namespace
}  // namespace fusewise::test
