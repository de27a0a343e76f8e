// A call that looks like an earlier one may reuse its plan, and work that is written twice is done
// once. Neither may change a result.

#include <random>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(RepeatedCalls);

std::size_t count_in(const Explanation& explanation, std::string_view operation) {
  std::size_t count = 0;
  for (const KernelReport& kernel : explanation.kernels) {
    for (std::size_t at = 0; (at = kernel.formula.find(operation, at)) != std::string::npos; ++at)
      ++count;
  }
  return count;
}

TEST_P(RepeatedCalls, ComputeWhatIsWrittenTwiceOnce) {
  const Tensor x = counting({8, 16}), w = counting({4, 16});
  const auto product = [&] { return matmul(x * 0.5, matrix_transpose(w)); };
  EXPECT_EQ(count_in(explain(relu(product()) + product()), "matmul"), 1);
  EXPECT_EQ(count_in(explain({softmax(x) + 1, max(x, 1), softmax(x)}), "max("), 1);
  EXPECT_TRUE(same_bits(eval(product() + product()), eval(eval(product()) * 2)));
}

TEST_P(RepeatedCalls, TakeScalarsThatAreEqualOnlySometimes) {
  const Tensor x = tensor<float>({1, 2});
  for (const auto& [a, b] : {std::pair{3.0F, 3.0F}, {3, 4}, {5, 5}, {4, 3}}) {
    EXPECT_THAT(values(x * a * 10 + x * b), ElementsAre(10 * a + b, 20 * a + 2 * b));
  }
  for (const double zero : {0.0, -0.0}) {
    const std::vector<Tensor> both = eval({x * 0.0, x * zero});
    EXPECT_EQ(std::signbit(both[1].to_vector<float>()[0]), std::signbit(zero));
  }
}

TEST_P(RepeatedCalls, CheckEachIntegerScalar) {
  const Tensor out = counting({2}, uint8);
  eval(7, {.out = out});
  EXPECT_ERROR(eval(300, {.out = out}), ValueError, "300");
  EXPECT_THAT(out.to_vector<int>(), ElementsAre(7, 7));
}

TEST_P(RepeatedCalls, FollowEveryWayThatTensorsLieToEachOther) {
  constexpr std::int64_t count = 300, size = 4 * 3 * count;
  std::mt19937 random(1);
  for (const std::int64_t step : {1, 2, 3}) {
    for (int trial = 0; trial < 150; ++trial) {
      // Each starts in one of three far places, or a few elements after it.
      std::array<std::int64_t, 4> starts{};
      for (std::int64_t& start : starts) start = random() % 3 * (size / 3) + random() % 3;
      const std::int64_t distance = std::abs(starts[2] - starts[3]);
      if (distance < step * count && distance % step == 0) continue;  // The outputs would overlap.

      const Tensor memory = counting({size});
      const auto part = [&](std::size_t i) {
        return slice(memory, 0, {starts[i], starts[i] + step * count, step});
      };
      std::vector<float> expected = memory.to_vector<float>();
      for (std::int64_t at = 0; at < step * count; at += step) {
        expected[starts[2] + at] = static_cast<float>(2 * (starts[0] + at) - (starts[1] + at));
        expected[starts[3] + at] = static_cast<float>(2 * (starts[1] + at));
      }
      eval({part(0) * 2 - part(1), part(1) * 2}, {.out = {part(2), part(3)}});
      ASSERT_EQ(memory.to_vector<float>(), expected) << step << testing::PrintToString(starts);
    }
  }
}

/// `x + 100`, in enough nodes for `eval` to remember them.
Expr long_chain(Expr x) {
  for (int i = 0; i < 100; ++i) x = x + 1;
  return x;
}

TEST_P(RepeatedCalls, OfALargeExpressionTakeAnyOutput) {
  const Tensor memory = counting({9}), x = slice(memory, 0, {0, 3});
  const Expr y = long_chain(x);
  for (const Tensor& out : {counting({3}), counting({3}), counting({3}, float64),
                            flip(counting({3}), {0}), slice(memory, 0, {5, 8})}) {
    EXPECT_THAT(eval(y, {.out = out}).to_vector<float>(), ElementsAre(100, 101, 102));
    EXPECT_THAT(values(y), ElementsAre(100, 101, 102));
  }
  EXPECT_ERROR(eval(y, {.out = counting({2})}), ValueError, "(2,)");
  EXPECT_THAT(eval(y, {.out = slice(memory, 0, {1, 4})}).to_vector<float>(),
              ElementsAre(100, 101, 102));
  EXPECT_ERROR(eval(y), ValueError, "overwritten");
}

TEST_P(RepeatedCalls, OfALargeExpressionKeepItsValueAfterAnUpdate) {
  const Tensor x = counting({3});
  const Expr y = long_chain(x);
  EXPECT_THAT(values(y), ElementsAre(100, 101, 102));
  x.set_item({0}, 50);
  EXPECT_THAT(values(y), ElementsAre(100, 101, 102));
}

TEST_P(RepeatedCalls, KeepNoTensorAlive) {
  const std::size_t before = memory_in_use(device());
  eval(long_chain(counting({1000})));
  eval(softmax(counting({10, 100})));
  EXPECT_EQ(memory_in_use(device()), before);
}

TEST_P(RepeatedCalls, OfPrepareKeepTheirOwnConstants) {
  const auto scaled = [&](double scale) {
    return prepare(
        [=, bias = counting({2})](const Expr& x) { return x * (1 - Expr(scale)) + bias * scale; },
        counting({2}));
  };
  const Plan half = scaled(0.5), triple = scaled(3);
  const Tensor x = tensor<float>({8, 4});
  EXPECT_THAT(half.run({x})[0].to_vector<float>(), ElementsAre(4, 2.5));
  EXPECT_THAT(triple.run({x})[0].to_vector<float>(), ElementsAre(-16, -5));
}

}  // namespace
}  // namespace fusewise::test
