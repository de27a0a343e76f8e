// What fuses, and what is compiled again. Plans for a GPU are checked without one.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

class Plans : public testing::TestWithParam<Device> {
 protected:
  static Explanation plan(const OneOrMore<Expr>& exprs, const EvalOptions& options = {}) {
    return explain(exprs, options, GetParam());
  }

  static void expect_one_pass(const OneOrMore<Expr>& exprs, const EvalOptions& options = {}) {
    const Explanation explanation = plan(exprs, options);
    EXPECT_EQ(explanation.kernels.size(), 1) << to_string(explanation, false);
    EXPECT_EQ(explanation.scratch_bytes, 0) << to_string(explanation, false);
  }
};

#ifdef FUSEWISE_HAS_CUDA
INSTANTIATE_TEST_SUITE_P(ForAGpu, Plans, testing::Values(cuda(0)));
#endif
INSTANTIATE_TEST_SUITE_P(ForTheCpu, Plans, testing::Values(cpu()));

TEST_P(Plans, ReportLoopsBytesAndSourceWithoutCompiling) {
  const std::int64_t misses = cache_stats().misses;
  const Explanation explanation = plan(relu(1.5 * empty({4, 8, 64}) + empty({64}, float16)));
  ASSERT_EQ(explanation.kernels.size(), 1);
  const KernelReport& kernel = explanation.kernels[0];
  EXPECT_EQ(kernel.device, GetParam());
  EXPECT_EQ(kernel.loops, Shape({32, 64}));
  EXPECT_EQ(kernel.bytes_read, 2048 * 4 + 64 * 2);
  EXPECT_EQ(kernel.bytes_written, 2048 * 4);
  EXPECT_THAT(kernel.formula, has_phrases({"multiply", "add", "relu"}));
  const std::string first_line = kernel.source.substr(0, kernel.source.find('\n'));
  EXPECT_THAT(to_string(explanation, true), HasSubstr(first_line));
  EXPECT_THAT(to_string(explanation), testing::Not(HasSubstr(first_line)));
  EXPECT_EQ(cache_stats().misses, misses);
}

TEST_P(Plans, AreSummarizedInAFewLinesHoweverLarge) {
  Expr y = empty({64});
  for (int step = 0; step < 5000; ++step) y = tanh(y);
  EXPECT_LT(std::ranges::count(to_string(plan(y)), '\n'), 200);
}

TEST_P(Plans, MergeAxesInTheOrderOfMemory) {
  const Tensor x = permute_dims(empty({5, 6, 7}), {2, 0, 1});
  EXPECT_EQ(plan(x * x, {.order = Order::keep}).kernels.at(0).loops, Shape({210}));
}

TEST_P(Plans, KeepTotalsThatAreReducedFurtherInTheOrderOfMemory) {
  const Tensor x = permute_dims(empty({5, 6, 7, 300}), {3, 2, 1, 0});
  const Explanation explanation = plan(sum(x * x));
  EXPECT_EQ(explanation.kernels.at(0).loops, Shape({210, 300}));
  EXPECT_EQ(explanation.kernels.at(1).loops, Shape({30, 7}));
}

TEST_P(Plans, KeepTotalsThatAreReshapedInRowMajorOrder) {
  const Expr totals = sum(permute_dims(empty({5, 6, 300}), {2, 1, 0}), 0, {.keepdims = true});
  EXPECT_EQ(plan(reshape(totals, {30}) + empty({4, 30})).kernels.size(), 2);
}

TEST(CpuPlans, ReadAheadOnlyOfLongRisingRunsThatOutgrowTheCache) {
  const auto reads_ahead = [](const Expr& expr) {
    return explain(expr).kernels.at(0).skeleton.find("reading ahead") != std::string::npos;
  };
  const Tensor x = empty({4096, 4096});
  EXPECT_TRUE(reads_ahead(relu(x)));
  EXPECT_TRUE(reads_ahead(sum(x, 1)));
  EXPECT_FALSE(reads_ahead(sum(x, 0)));
  EXPECT_FALSE(reads_ahead(relu(slice(x, 0, {0, 64}))));
  EXPECT_FALSE(reads_ahead(relu(slice(x, 1, {0, 2048}))));
  EXPECT_FALSE(reads_ahead(relu(slice(x, 0, {{}, {}, -1}))));
}

TEST_P(Plans, FuseThroughViews) {
  const Tensor x = empty({64, 128});
  expect_one_pass(matrix_transpose(x + 1) * 2);
  expect_one_pass(slice(relu(x), 1, {0, 64}) * slice(x + 1, 1, {64}));
  expect_one_pass(reshape(x + empty({128}), {8, 8, 2, 64}) * 2);
  expect_one_pass(reshape(x * 2, {-1}) + empty({8192}));
}

TEST_P(Plans, WriteSeveralOutputsInPlaceAndReadEachInputOnce) {
  const Tensor p = empty({1000}), g = empty({1000}), m = empty({1000});
  const Expr new_m = 0.9 * m + 0.1 * g;
  expect_one_pass({p - 0.01 * new_m, new_m}, {.out = {p, m}});
  EXPECT_EQ(plan({p - 0.01 * new_m, new_m}, {.out = {p, m}}).kernels.at(0).bytes_read, 3 * 4000);
}

TEST_P(Plans, CopyOnlyForRealOverlap) {
  const Tensor x = empty({100, 100});
  const Tensor even = slice(x, 1, {0, {}, 2}), odd = slice(x, 1, {1, {}, 2});
  expect_one_pass(even + odd, {.out = even});
  expect_one_pass(slice(x, 1, {0, 50}) * 2, {.out = slice(x, 1, {50})});
  EXPECT_GE(plan(x + matrix_transpose(x), {.out = x}).scratch_bytes, 40'000);
}

TEST_P(Plans, FuseOneStencilAndStoreBetweenMany) {
  const auto smooth = [](const Expr& y) { return (slice(y, 0, {0, -2}) + slice(y, 0, {2})) * 0.5; };
  Expr y = smooth(empty({10'000}));
  expect_one_pass(y);
  for (int pass = 1; pass < 100; ++pass) y = smooth(y);
  const Explanation explanation = plan(y);
  EXPECT_GT(explanation.kernels.size(), 1);
  EXPECT_LE(explanation.kernels.size(), 100);
}

TEST_P(Plans, WriteThePartsOfAJoinStraightIntoTheResult) {
  const Tensor a = empty({64, 100}), b = empty({64, 28});
  for (const Expr& joined : {concat({a * 2, b}, 1), relu(concat({a, b}, 1)), stack({a, -a}, -1),
                             pad(a + 1, {{1, 1}, {2, 2}}), roll(a * 2, {3}, {1})}) {
    const Explanation explanation = plan(joined);
    std::int64_t written = 0;
    for (const KernelReport& kernel : explanation.kernels) written += kernel.bytes_written;
    EXPECT_EQ(written, 4 * joined.size()) << to_string(explanation, false);
    EXPECT_EQ(explanation.scratch_bytes, 0);
  }
}

TEST_P(Plans, RunNothingForNoElements) {
  EXPECT_THAT(plan(empty({4, 0}) + 1).kernels, testing::IsEmpty());
}

SUITE_ON_EACH_DEVICE(KernelCache);

TEST_P(KernelCache, ServesNewPointersExtentsAndScalars) {
  const auto last_of = [](const Tensor& x, double scale) {
    return values(floor(x * scale) - x).back();
  };
  const Tensor small = counting({4096}), large = counting({8192});
  EXPECT_EQ(last_of(small, 3), 2 * 4095);
  const std::int64_t misses = cache_stats().misses;
  EXPECT_EQ(last_of(large, 1), 0);
  EXPECT_EQ(last_of(small, 0), -4095);
  EXPECT_EQ(cache_stats().misses, misses);
}

TEST_P(KernelCache, TellsApartGraphsThatDifferOnlyInSharing) {
  const Tensor a = tensor<int>({5}), b = tensor<int>({3});
  EXPECT_THAT(values<int>(a * a - b), ElementsAre(22));
  EXPECT_THAT(values<int>(a * b - b), ElementsAre(12));
  EXPECT_THAT(values<int>(a * b - a), ElementsAre(10));
}

}  // namespace
}  // namespace fusewise::test
