#include <numeric>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

class Groups : public OnEachDevice {
 protected:
  /// Tensor i counts up to i, so that each has another size.
  static std::vector<Tensor> ramps(std::int64_t count) {
    std::vector<Tensor> tensors;
    tensors.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) tensors.push_back(counting({i + 1}, float64));
    return tensors;
  }
};
INSTANTIATE_ON_EACH_DEVICE(Groups);

/// Adds to each tensor the total of them all.
std::vector<Expr> add_total(std::span<const Expr> tensors) {
  std::vector<Expr> sums, results;
  for (const Expr& x : tensors) sums.push_back(sum(x));
  const Expr total = sum(stack(sums));
  for (const Expr& x : tensors) results.push_back(x + total);
  return results;
}

/// Expects `add_total` of the ramps, whose total is a tetrahedral number.
void expect_total_added(const std::vector<Tensor>& results) {
  const std::int64_t count = std::ssize(results), total = (count - 1) * count * (count + 1) / 6;
  for (std::int64_t i = 0; i < count; ++i) {
    std::vector<double> expected(i + 1);
    std::iota(expected.begin(), expected.end(), total);
    ASSERT_EQ(results[i].to_vector<double>(), expected) << "tensor " << i;
  }
}

TEST_P(Groups, OfAnyCountAreEvaluatedInPlace) {
  for (const std::int64_t count : {1, 12, 13, 300}) {
    const std::vector<Tensor> tensors = ramps(count);
    eval(add_total(std::vector<Expr>(tensors.begin(), tensors.end())), {.out = tensors});
    expect_total_added(tensors);
  }
}

TEST_P(Groups, APlanRunsOnOtherTensorsWithoutCompilingOrAllocating) {
  const std::vector<Tensor> examples = ramps(300), tensors = ramps(300);
  const Plan plan = prepare(add_total, {examples.begin(), examples.end()}, {.out = examples});
  const std::int64_t misses = cache_stats().misses;
  {
    const MemoryLimit nothing_more(device(), 0);
    plan.run(std::vector<Argument>(tensors.begin(), tensors.end()), {.out = tensors});
  }
  EXPECT_EQ(cache_stats().misses, misses);
  expect_total_added(tensors);
}

TEST_P(Groups, AFaultInTheLastTensorLeavesTheFirstUnwritten) {
  const std::vector<Tensor> tensors = ramps(300);
  const std::vector<Argument> arguments(tensors.begin(), tensors.end());
  const Plan plan = prepare(add_total, arguments, {.out = tensors});

  std::vector<Tensor> out = tensors;
  out.back() = wrap(tensors.back().data(), {300}, float64, device());
  EXPECT_ERROR(plan.run(arguments, {.out = out}), ValueError, "read-only");
  out.back() = counting({299}, float64);
  EXPECT_ERROR(plan.run(arguments, {.out = out}), ValueError, "(299,)", "(300,)");
  out = tensors;
  out[200] = slice(tensors.back(), 0, {0, 201});
  EXPECT_ERROR(plan.run(arguments, {.out = out}), ValueError, "overlap");
  EXPECT_THAT(tensors.front().to_vector<double>(), ElementsAre(0));
}

TEST(SharedLaunches, AreReportedWithTheirLoopsAndAllTheirBytes) {
  std::vector<Expr> results;
  for (std::int64_t i = 1; i <= 20; ++i) results.push_back(empty({1024 * i}) + 1);
  const Explanation explanation = explain(results, {}, cuda(0));
  ASSERT_EQ(explanation.kernels.size(), 1);
  EXPECT_THAT(explanation.kernels[0].skeleton, HasSubstr("20 loops"));
  EXPECT_EQ(explanation.kernels[0].bytes_written, 4 * 1024 * 210);
  EXPECT_EQ(explain(results).kernels.size(), 20);
}

}  // namespace
}  // namespace fusewise::test
