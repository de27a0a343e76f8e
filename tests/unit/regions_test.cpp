// How terms nest in a kernel's regions, by the printed form that `explain` gives.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

std::string only_kernel(const Expr& expr) {
  const Explanation explanation = explain(expr);
  EXPECT_EQ(explanation.kernels.size(), 1);
  return "\n" + explanation.kernels.at(0).formula;
}

TEST(Regions, OfAnElementWiseKernelAreOneMap) {
  EXPECT_EQ(only_kernel(exp(empty({8, 64}))), R"(
map:
  t0 = load: float32
  t1 = exp(t0): float32
  store(t1): float32
)");
}

TEST(Regions, HoldIndependentReductionsInOnePass) {
  const Tensor x = empty({8, 64});
  EXPECT_EQ(only_kernel(x / (max(x, 1, {.keepdims = true}) - min(x, 1, {.keepdims = true}))), R"(
map:
  reduce:
    t0 = load: float32
    t1 = max(t0): float32
    t2 = min(t0): float32
  t3 = subtract(t1, t2): float32
  map:
    t4 = divide(t0, t3): float32
    store(t4): float32
)");
}

TEST(Regions, HaveAnAccumulatorForEachValueOfATuple) {
  EXPECT_EQ(only_kernel(argmax(empty({8, 64}, float64), 1)), R"(
map:
  reduce:
    t0 = load: float64
    t1 = key(t0): uint64
    t2 = index: int64
    t3 = argmax(t1, t2): uint64
    t4 = argmax(t1, t2): int64
  store(t4): int64
)");
}

TEST(Regions, OfAProductAreAContractInsideItsEpilogue) {
  EXPECT_EQ(only_kernel(matmul(empty({8, 64}), empty({64, 16}))), R"(
map:
  contract:
    t0 = load: float32
    t1 = load: float32
    t2 = matmul(t0, t1): float32
  store(t2): float32
)");
}

TEST(Regions, OfANormLeaveRareWorkToAFallback) {
  const std::string text = only_kernel(rms_norm(empty({8, 64}), {64}));
  const std::size_t fallback = text.find("fallback:");
  ASSERT_NE(fallback, std::string::npos);
  EXPECT_GT(text.find("deviation"), fallback);
  EXPECT_LT(text.find("store"), fallback);
}

}  // namespace
}  // namespace fusewise::test
