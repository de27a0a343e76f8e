#include <thread>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Prepared);

Expr descend(const Expr& p, const Expr& g, const Expr& rate) { return p - rate * g; }
Expr symmetrise(const Expr& x) { return x + matrix_transpose(x); }

TEST_P(Prepared, RunsOnNewArgumentsWithoutCompilingOrAllocating) {
  const Plan step = prepare(descend, counting({3}), counting({3}), 0.1);
  const Tensor p = tensor<float>({10, 20, 30}), g = tensor<float>({2, 4, 8});
  const std::int64_t misses = cache_stats().misses;
  {
    const MemoryLimit nothing_more(device(), 0);
    step.run({p, g, 0.5}, {.out = p});
    step.run({p, g, 1}, {.out = p});
  }
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_THAT(p.to_vector<float>(), ElementsAre(7, 14, 18));
}

TEST_P(Prepared, DescribesAndAllocatesItsResults) {
  const Plan plan = prepare(
      [](const Expr& x) { return std::vector{x > 1, matrix_transpose(x) * 2}; }, counting({2, 3}));
  ASSERT_EQ(plan.results().size(), 2);
  EXPECT_EQ(plan.results()[0].dtype, bool_);
  EXPECT_EQ(plan.results()[1].shape, Shape({3, 2}));
  EXPECT_EQ(plan.results()[1].device, device());
  EXPECT_THAT(plan.run({counting({2, 3})})[1].to_vector<float>(), ElementsAre(0, 6, 2, 8, 4, 10));
}

TEST_P(Prepared, KeepsParametersApartThoughTheirExamplesAreOneTensor) {
  const Tensor x = counting({2});
  const Plan plan = prepare([](const Expr& a, const Expr& b) { return a - b; }, x, x);
  EXPECT_THAT(plan.run({tensor<float>({5, 5}), x})[0].to_vector<float>(), ElementsAre(5, 4));
}

TEST_P(Prepared, KeepsWhatItCapturesAndNoneOfItsExamples) {
  const std::size_t before = memory_in_use(device());
  const Plan plan =
      prepare([bias = tensor<float>({1})](const Expr& x) { return x + bias; }, counting({1 << 16}));
  EXPECT_LT(memory_in_use(device()) - before, 1 << 16);
  EXPECT_EQ(plan.run({counting({1 << 16})})[0].item({-1}).as<float>(), 1 << 16);
}

TEST_P(Prepared, RefusesOtherArguments) {
  const Tensor x = counting({4}), out = counting({4});
  const Plan step = prepare(descend, x, x, 0.1);
  EXPECT_THROW(step.run({x, x}, {.out = out}), Error);
  EXPECT_THROW(step.run({x, 1.0, 1.0}, {.out = out}), Error);
  EXPECT_THROW(step.run({x, x, x}, {.out = out}), Error);
  EXPECT_ERROR(step.run({x, counting({5}), 1.0}, {.out = out}), Error, "(4,)", "(5,)");
  EXPECT_ERROR(step.run({x, counting({4}, float16), 1.0}, {.out = out}), Error, "float32",
               "float16");
  EXPECT_ERROR(step.run({x, x, 1.0}, {.out = wrap(out.data(), {4}, float32, device())}), Error,
               "read-only");
  EXPECT_THAT(out.to_vector<float>(), ElementsAre(0, 1, 2, 3));
}

TEST_P(Prepared, ChecksEachIntegerScalar) {
  const Tensor x = counting({2}, int8);
  const Plan plan = prepare([](const Expr& a, const Expr& n) { return a + n; }, x, 1);
  EXPECT_THAT(plan.run({x, 100})[0].to_vector<int>(), ElementsAre(100, 101));
  EXPECT_ERROR(plan.run({x, 200}), ValueError, "200", "int8");
  EXPECT_THROW(plan.run({x, 0.5}), Error);
}

TEST_P(Prepared, ThrowsForANewLayoutOrOverlapUnlessItIsAdaptive) {
  const Tensor x = counting({64, 64}), out = counting({64, 64}), expected = eval(symmetrise(x));
  const Tensor stepped = slice(counting({64, 128}), 1, {.step = 2});
  const Plan strict = prepare(symmetrise, x);
  const std::int64_t misses = cache_stats().misses;
  EXPECT_ERROR(strict.run({stepped}, {.out = out}), ValueError, "layout");
  EXPECT_ERROR(strict.run({x}, {.out = x}), ValueError, "overlap");
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_TRUE(same_bits(x, out));

  const Plan adaptive = prepare({.adaptive = true}, symmetrise, x);
  EXPECT_TRUE(same_bits(adaptive.run({stepped})[0], eval(2 * expected)));
  adaptive.run({x}, {.out = x});
  EXPECT_TRUE(same_bits(x, expected));
}

TEST_P(Prepared, UsesItsOwnScratchOrTheCallers) {
  const Tensor example = counting({40, 40}), x = counting({40, 40}),
               expected = eval(symmetrise(symmetrise(x)));
  const Plan owning = prepare({.out = example}, symmetrise, example);
  const Plan borrowing = prepare({.out = example, .own_scratch = false}, symmetrise, example);
  ASSERT_GE(borrowing.scratch_bytes(), 40 * 40 * 4);
  const Tensor scratch = empty({borrowing.scratch_bytes()}, uint8, device());
  {
    const MemoryLimit nothing_more(device(), 0);
    EXPECT_ERROR(borrowing.run({x}, {.out = x}), ValueError, "scratch");
    EXPECT_ERROR(borrowing.run({x}, {.out = x, .scratch = slice(scratch, 0, {16})}), ValueError,
                 "scratch");
    owning.run({x}, {.out = x});
    borrowing.run({x}, {.out = x, .scratch = scratch});
  }
  EXPECT_TRUE(same_bits(x, expected));
}

TEST_P(Prepared, RunsOnSeveralThreadsAtOnce) {
  const Tensor example = counting({32, 32}, int32);
  const Plan plan = prepare({.out = example}, symmetrise, example);
  std::vector<Tensor> tensors;
  while (tensors.size() < 4) tensors.push_back(eval(example + std::ssize(tensors)));
  {
    std::vector<std::jthread> threads;
    threads.reserve(tensors.size());
    for (const Tensor& x : tensors) {
      threads.emplace_back([&] {
        for (int run = 0; run < 16; ++run) plan.run({x}, {.out = x});
      });
    }
  }
  for (int id = 0; id < 4; ++id)
    EXPECT_TRUE(same_bits(tensors[id], eval(symmetrise(example + id) * (1 << 15))));
}

TEST(Parameters, MeanNothingOutsideTheirFunction) {
  std::optional<Expr> escaped;
  prepare([&](const Expr& x) { return *(escaped = x + 1); }, empty({2}));
  EXPECT_ERROR(eval(*escaped), Error, "traced parameter");
  EXPECT_ERROR(prepare([&](const Expr& x) { return x + *escaped; }, empty({2})), Error,
               "traced parameter");
}

}  // namespace
}  // namespace fusewise::test
