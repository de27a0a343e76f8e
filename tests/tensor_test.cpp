// Making tensors, wrapping memory, and moving elements to and from the host.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Tensors);

TEST_P(Tensors, AreMadeRowMajor) {
  const Tensor x = empty({2, 3, 4}, int16, device());
  EXPECT_EQ(x.dtype(), int16);
  EXPECT_EQ(x.device(), device());
  EXPECT_EQ(x.strides(), Strides({12, 4, 1}));
  EXPECT_EQ(x.size(), 24);
  EXPECT_TRUE(x.is_contiguous());
  EXPECT_FALSE(x.is_read_only());
}

TEST_P(Tensors, GiveAndTakeSingleElements) {
  const Tensor x = counting({2, 3}, float16);
  x.set_item({-1, 0}, 0.5);
  EXPECT_EQ(x.item({1, 0}).as<double>(), 0.5);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(0, 1, 2, 0.5, 4, 5));
  EXPECT_EQ(tensor<std::uint64_t>({UINT64_MAX}).item().as<std::uint64_t>(), UINT64_MAX);
  EXPECT_ERROR(x.item({2, 0}), IndexError, "2", "(2, 3)");
  EXPECT_ERROR(x.item({1}), IndexError, "item", "2 indices");
}

TEST_P(Tensors, SetOneHalfOfAByte) {
  const Tensor x = counting({5}, uint4);
  x.set_item({1}, 15);
  x.set_item({2}, 9);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, 15, 9, 3, 4));
  EXPECT_THAT(slice(x, 0, {1}).to(cpu()).to_vector<int>(), ElementsAre(15, 9, 3, 4));
}

TEST_P(Tensors, ConvertToVectorsOfTheirKindOrAHigherOne) {
  const Tensor x = matrix_transpose(counting({2, 2}, int8));
  EXPECT_THAT(x.to_vector<double>(), ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(tensor<bool>({true, false}).to_vector<bool>(), ElementsAre(true, false));
  EXPECT_ERROR(counting({2}).to_vector<int>(), TypeError, "float32", "int32", "astype");
}

TEST_P(Tensors, MoveBetweenDevicesFromAnyLayout) {
  const Tensor view = flip(from_vector<int>({1, 2, 3, 4, 5, 6}, Shape{2, 3}), {1});
  const Tensor back = matrix_transpose(view.to(device())).to(cpu());
  EXPECT_THAT(back.to_vector<int>(), ElementsAre(3, 6, 2, 5, 1, 4));
}

TEST_P(Tensors, AreCopiedByContiguousOnlyIfNeeded) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(contiguous(x).data(), x.data());
  const Tensor copy = contiguous(matrix_transpose(x));
  EXPECT_TRUE(copy.is_contiguous());
  EXPECT_THAT(copy.to_vector<float>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_P(Tensors, MayBeEmptyOrHaveUpToSixteenAxes) {
  EXPECT_EQ(eval(empty({3, 0}, float32, device()) + counting({3, 1})).shape(), Shape({3, 0}));
  EXPECT_THAT(values(counting({}) + 2), ElementsAre(2));

  Axes reversed;
  while (reversed.size() < max_rank) reversed.push_back(-1 - std::ssize(reversed));
  const std::vector<int> got =
      values<int>(permute_dims(counting(Shape::filled(max_rank, 2), int32), reversed) + 1);
  std::vector<int> bit_reversed(got.size(), 1);
  for (std::size_t i = 0; i < got.size(); ++i) {
    for (int bit = 0; bit < 16; ++bit) bit_reversed[i] += (i >> bit & 1) << (15 - bit);
  }
  EXPECT_EQ(got, bit_reversed);
}

TEST_P(Tensors, KeepTheirOldValuesForAnOlderExpression) {
  std::optional<Tensor> x = counting({3});
  const Expr doubled = *x * 2;
  x->set_item({0}, 7);
  EXPECT_THAT(values(*x), ElementsAre(7, 1, 2));
  x.reset();
  EXPECT_THAT(values(doubled), ElementsAre(0, 2, 4));
}

TEST_P(Tensors, ThatWereAnOutputMakeOlderExpressionsAnError) {
  const Tensor x = tensor<float>({1, 2, 6});
  const Expr centre = mean(x);
  eval(x - centre, {.out = x});
  EXPECT_ERROR(eval(centre), ValueError, "evaluate the expression before", "prepare");
  EXPECT_THAT(values(x), ElementsAre(-2, -1, 3));
}

TEST_P(Tensors, ThatAPlanCapturesAreReadAtEachRun) {
  const Tensor x = counting({2}), offset = counting({2});
  const Plan plan = prepare([&](const Expr& y) { return y + offset; }, x);
  eval(offset * 10, {.out = offset});
  EXPECT_THAT(values(plan.run({x}).at(0)), ElementsAre(0, 11));
}

TEST_P(Tensors, OverAConstPointerAreReadOnly) {
  const Tensor memory = counting({4});
  const Tensor x = wrap(memory.data(), {4}, float32, device());
  EXPECT_TRUE(flip(x, {0}).is_read_only());
  EXPECT_THAT(values(x + 1), ElementsAre(1, 2, 3, 4));
  EXPECT_ERROR(eval(x + 1, {.out = x}), ValueError, "read-only");
  EXPECT_ERROR(x.set_item({0}, 1), ValueError, "read-only");
  EXPECT_ERROR(x.mutable_data(), ValueError, "read-only");
  EXPECT_THAT(memory.to_vector<float>(), ElementsAre(0, 1, 2, 3));
}

TEST(Wrapping, SharesTheCallersMemory) {
  std::array<float, 6> memory = {0, 1, 2, 3, 4, 5};
  const Tensor odd_backwards = wrap(&memory[5], {3}, float32, cpu(), {.strides = Strides{-2}});
  eval(odd_backwards * from_vector<float>({10, 20, 30}), {.out = odd_backwards});
  EXPECT_THAT(memory, ElementsAre(0, 30, 2, 60, 4, 50));
}

TEST(Wrapping, ReleasesTheMemoryOnceAfterItsLastUser) {
  float memory = 1;
  int deletions = 0;
  auto owner = std::make_shared<int>();
  std::optional<Expr> user =
      wrap(&memory, {1}, float32, cpu(), {.owner = owner, .deleter = [&] { ++deletions; }}) + 1;
  EXPECT_THAT(values(*user), ElementsAre(2));
  EXPECT_EQ(deletions, 0);
  EXPECT_GT(owner.use_count(), 1);
  user.reset();
  EXPECT_EQ(deletions, 1);
  EXPECT_EQ(owner.use_count(), 1);
}

TEST(Wrapping, RefusesWhatCannotBeATensorAndLeavesItToTheCaller) {
  alignas(8) std::array<char, 16> memory{};
  int deletions = 0;
  const auto deleter = [&] { ++deletions; };
  EXPECT_ERROR(wrap(&memory[1], {2}, float32, cuda(0), {.deleter = deleter}), ValueError,
               "aligned to 4");
  EXPECT_ERROR(wrap(static_cast<void*>(nullptr), {2}, float32), ValueError, "null");
  EXPECT_ERROR(wrap(memory.data(), {2, 2}, int8, cpu(), {.strides = Strides{1}}), ValueError,
               "2 strides");
  EXPECT_ERROR(wrap(memory.data(), {3}, int8, cpu(), {.strides = Strides{INT64_MAX}}), ValueError,
               "strides");
  EXPECT_EQ(deletions, 0);
}

TEST(Shapes, ThatCannotExistAreRefused) {
  EXPECT_ERROR(empty({2, -1}), ValueError, "(2, -1)", "negative");
  EXPECT_ERROR(empty({1LL << 32, 1LL << 32}), ValueError, "too large");
  EXPECT_ERROR(Shape::filled(max_rank + 1, 1), ValueError, "16 axes");
  EXPECT_ERROR(from_vector<int>({1, 2, 3}, Shape{2, 2}), ValueError, "(2, 2)", "3 values");
}

TEST(Shapes, ThatDoNotBroadcastGetAdvice) {
  EXPECT_ERROR(empty({64, 256, 5, 5}) + empty({256}), ValueError, "add", "(64, 256, 5, 5)",
               "(256,)", "axis -1 has 5 against 256", "(256, 1, 1)");
}

TEST(Devices, ThatAreMissingSaySo) {
  EXPECT_THAT([] { empty({1}, float32, cuda(cuda_device_count())); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("GPU|driver|CUDA")));
}

TEST(Devices, DoNotMixInOneExpression_cuda) {
  SKIP_UNLESS_PRESENT(cuda(0));
  const Tensor here = empty({2}), there = empty({2}, float32, cuda(0));
  EXPECT_ERROR(here + there, ValueError, "add", "cpu", "cuda:0");
  EXPECT_ERROR(eval(here + 1, {.out = there}), ValueError, "cpu", "cuda:0");
}

}  // namespace
}  // namespace fusewise::test
