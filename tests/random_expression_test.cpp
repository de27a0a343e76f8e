// Random expressions of exact operations, over random layouts, against a scalar evaluator.

#include "oracle/random_case.hpp"
#include "oracle/trials.hpp"

namespace fusewise::oracle {
namespace {

class RandomExpressions : public testing::TestWithParam<Trial> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(GetParam().device); }
};

TEST_P(RandomExpressions, MatchTheOracle) {
  const auto& [family, seed, device] = GetParam();
  EXPECT_TRUE(agrees_with_oracle(random_case(*family, seed), device));
}

INSTANTIATE_TEST_SUITE_P(Small, RandomExpressions,
                         testing::ValuesIn(trials(families(), {cpu(), cuda(0)})), trial_name);
INSTANTIATE_TEST_SUITE_P(Large, RandomExpressions,
                         testing::ValuesIn(trials(large_families(), {cpu(), cuda(0)}, 13)),
                         trial_name);
INSTANTIATE_TEST_SUITE_P(Reducing, RandomExpressions,
                         testing::ValuesIn(trials(reduction_families(), {cpu(), cuda(0)}, 4)),
                         trial_name);
INSTANTIATE_TEST_SUITE_P(Sorting, RandomExpressions,
                         testing::ValuesIn(trials(sort_families(), {cpu(), cuda(0)}, 4)),
                         trial_name);

}  // namespace
}  // namespace fusewise::oracle
