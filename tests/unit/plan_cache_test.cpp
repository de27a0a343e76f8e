// Which calls share a plan. ../repeated_calls_test.cpp checks their results.

#include <set>

#include "core/lru_cache.hpp"
#include "exec/function.hpp"
#include "support/testing.hpp"

namespace fusewise::exec {
namespace {

/// The cache keeps it alive.
const Executable* plan_of(const Expr& expr, const std::vector<Tensor>& out = {},
                          Precision precision = {}) {
  return &Function({&expr, 1}, {"test", out, Order::row_major, precision}).executable();
}

TEST(PlanCache, IgnoresAddressesAndTheValuesOfScalars) {
  const auto formula = [](double scale) { return softmax(empty({4, 64}) * scale + empty({64})); };
  EXPECT_EQ(plan_of(formula(0.5)), plan_of(formula(3.0)));
  EXPECT_EQ(plan_of(formula(0.5), {empty({4, 64})}), plan_of(formula(3.0), {empty({4, 64})}));
}

TEST(PlanCache, TellsApartTypesLayoutsAndOptions) {
  const Tensor x = empty({8, 8}), y = empty({8, 8});
  const std::set<const Executable*> plans{plan_of(x + y),
                                          plan_of(x - y),
                                          plan_of(x + x),
                                          plan_of(x + matrix_transpose(y)),
                                          plan_of(x + empty({8})),
                                          plan_of(x + empty({8, 8}, int32)),
                                          plan_of(x + y, {}, Precision::fast),
                                          plan_of(x + y, {empty({8, 8})}),
                                          plan_of(x + y, {empty({8, 8}, float64)}),
                                          plan_of(x + y, {x})};
  EXPECT_EQ(plans.size(), 10);
}

TEST(PlanCache, ServesEveryColumnOfAMatrixThatIsFarFromTheOthers) {
  const Tensor x = empty({50, 100});
  const auto step = [&](std::int64_t column) {
    return plan_of(select(x, 1, 0) * 2, {select(x, 1, column)});
  };
  EXPECT_EQ(step(30), step(78));
}

TEST(PlanCache, ServesATraceAgain) {
  const Tensor x = empty({64});
  const std::vector<Argument> arguments{x};
  const auto traced = [&](std::uint64_t trace, double constant) {
    const Expr y =
        make_node(Node::Parameter{0, trace}, float32, {64}, {}, {.device = cpu()}) * constant;
    return &Function({&y, 1},
                     {.operation = "test", .out = {}, .arguments = arguments, .trace = trace})
                .executable();
  };
  EXPECT_EQ(traced(1, 0.5), traced(2, 0.25));
}

TEST(LruCache, DropsTheLeastRecentlyUsedOnceItIsTooHeavy) {
  const auto key = [](int number) {
    Key bytes;
    bytes.add(number);
    return bytes;
  };
  LruCache<int> cache(10);
  for (const int number : {1, 2}) cache.insert(key(number), std::make_shared<int>(number), 4);
  EXPECT_EQ(*cache.find(key(1)), 1);
  cache.insert(key(3), std::make_shared<int>(3), 4);
  cache.insert(key(4), std::make_shared<int>(4), 11);
  cache.insert(key(3), std::make_shared<int>(5), 6);
  EXPECT_EQ(*cache.find(key(1)), 1);
  EXPECT_EQ(cache.find(key(2)), nullptr);
  EXPECT_EQ(*cache.find(key(3)), 5);
  EXPECT_EQ(cache.find(key(4)), nullptr);
}

}  // namespace
}  // namespace fusewise::exec
