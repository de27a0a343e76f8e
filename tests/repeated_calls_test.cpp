// A call that looks like an earlier one may reuse its plan, and work that is written twice is done
// once. Neither may change a result.

#include <numeric>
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

TEST_P(RepeatedCalls, DoNotCompileForEachWayThatScalarsCoincide) {
  const Tensor x = tensor<std::int64_t>({1, 10});
  const auto check = [&](const std::array<int, 5>& weights) {
    Expr total = 0;
    for (const int weight : weights) total = total + abs(x * weight);
    const int sum = std::reduce(weights.begin(), weights.end());
    EXPECT_THAT(values<int>(total), ElementsAre(sum, 10 * sum));
  };
  check({1, 1, 2, 2, 3});
  check({1, 1, 2, 3, 3});
  check({1, 2, 2, 3, 3});
  const std::int64_t compiled = cache_stats().misses;
  for (int n = 0; n < 243; ++n) check({n % 3, n / 3 % 3, n / 9 % 3, n / 27 % 3, n / 81});
  EXPECT_EQ(cache_stats().misses, compiled);
}

TEST_P(RepeatedCalls, CompareTheScalarsBeneathAComputedOne) {
  const Tensor x = tensor<float>({1, 2});
  for (const auto& [a, b] : {std::pair{3.0F, 3.0F}, {3, 4}}) {
    const Expr first = 1 - Expr(a), second = 1 - Expr(b);
    EXPECT_THAT(values(x * first * 10 + x * second + second),
                ElementsAre(12 - 10 * a - 2 * b, 23 - 20 * a - 3 * b));
  }
}

TEST_P(RepeatedCalls, OfAPlanKeepItsKernelsWhateverOtherTracesHold) {
  const Tensor wider = counting({4, 16}), out = counting({4, 8});
  const auto scaled = [&](int a, int b) {
    return prepare([=](const Expr& y) { return y * a + y * b; }, slice(wider, 1, {0, 8}));
  };
  const Plan twice = scaled(2, 2), different = scaled(2, 3), later = scaled(3, 3);
  const Tensor other = slice(counting({4, 32}), 1, {0, 8});
  for (const auto& [plan, scale] : {std::pair{twice, 4}, {different, 5}, {later, 6}, {twice, 4}}) {
    EXPECT_TRUE(same_bits(plan.run({other}, {.out = out})[0], eval(other * scale)));
  }
}

TEST_P(RepeatedCalls, OnASlidingWindowHoldOnlyItsRows) {
  const std::size_t before = memory_in_use(device());
  Expr window = counting({4, 256});
  for (int step = 0; step < 50; ++step)
    window = concat({slice(window, 0, {1}), eval(counting({1, 256}) + step)});
  EXPECT_EQ(memory_in_use(device()), before + sizeof(float) * 4 * 256);
  EXPECT_THAT(values(select(window, 1, 0)), ElementsAre(46, 47, 48, 49));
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

TEST(PreparedWithoutOutputs, StillChecksIndicesBeforeItWritesOne) {
  const Tensor x = from_vector<float>({5, 6}), out = from_vector<float>({0, 0});
  const Plan plan = prepare([](const Expr& y, const Expr& i) { return take(y, i) + 1; }, x,
                            from_vector<int>({0, 1}));
  EXPECT_ERROR(plan.run({x, from_vector<int>({1, 2})}, {.out = out}), IndexError, "2");
  EXPECT_THAT(out.to_vector<float>(), ElementsAre(0, 0));
}

}  // namespace
}  // namespace fusewise::test
