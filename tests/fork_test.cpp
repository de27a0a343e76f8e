// A forked child keeps the CPU, and is told why it has lost the GPU.

#include <thread>

#include "support/child_process.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

/// Large enough for every thread.
constexpr std::int64_t count = 1 << 20;

void use_threads(const Tensor& indices) {
  EXPECT_EQ(eval(indices * 2 + 1).item({-1}).as<std::int64_t>(), 2 * count - 1);
  EXPECT_EQ(eval(sum(indices)).item().as<std::int64_t>(), count * (count - 1) / 2);
  const Expr square = ones({256, 256});
  EXPECT_EQ(eval(matmul(square, square)).item({-1, -1}).as<float>(), 256);
}

TEST(Fork, LeavesBothProcessesWorkingAfterThreadsHaveRun) {
  const Tensor indices = eval(arange(count));
  for (int child = 0; child < 10; ++child) {
    use_threads(indices);
    run_forked([&] { use_threads(indices); });
  }
}

TEST(Fork, LeavesTheChildItsPlansItsCompilerAndItsOwnCopyOfTensors) {
  const Tensor x = from_vector<std::int16_t>({1, 2});
  const Plan triple = prepare({.out = x}, [](const Expr& y) { return 3 * y; }, x);
  run_forked([&] {
    triple.run({x}, {.out = x});
    const std::int64_t misses = cache_stats().misses;
    EXPECT_THAT(values<int>(-square(-square(x) + 1)), ElementsAre(-64, -1225));
    EXPECT_GT(cache_stats().misses, misses);
    run_forked([&] { EXPECT_THAT(values<int>(x + x), ElementsAre(6, 12)); });
  });
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, 2));
}

TEST(Fork, LeavesTheChildWorkingWhileAnotherThreadCompiles) {
  const Tensor x = from_vector<std::uint16_t>({1, 2});
  eval(x + 1);
  const std::jthread compiler([&](const std::stop_token& stop) {
    for (int number = 1; !stop.stop_requested(); ++number) {
      Expr y = x;
      for (int digits = number; digits > 0; digits /= 2) y = digits % 2 == 0 ? y + x : y ^ x;
      eval(y);
    }
  });
  for (int child = 0; child < 100 && !HasFailure(); ++child) {
    run_forked([&] { EXPECT_THAT(values<int>(square(x) * x - x), ElementsAre(0, 6)); });
  }
}

TEST(Fork, LeavesTheChildAPlanWhileAnotherThreadRunsIt) {
  const Tensor x = eval(zeros({512, 512})), y = eval(ones({512, 512}));
  const Plan plan = prepare({.out = x}, [](const Expr& a) { return a + matrix_transpose(a); }, x);
  ASSERT_GT(plan.scratch_bytes(), 0);
  const std::jthread runner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) plan.run({x}, {.out = x});
  });
  for (int child = 0; child < 10 && !HasFailure(); ++child) {
    run_forked([&] { EXPECT_EQ(plan.run({y}, {.out = y}).at(0).item({-1, 0}).as<float>(), 2); });
  }
}

TEST(Fork, LeavesBothProcessesWorkingWhileAnotherThreadMultiplies) {
  const Tensor square = eval(ones({600, 600}));
  const auto multiply = [&] {
    EXPECT_EQ(eval(matmul(square, square)).item({-1, -1}).as<float>(), 600);
  };
  // In a child, so that a hang ends.
  run_forked([&] {
    multiply();
    const std::jthread multiplier([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) multiply();
    });
    for (int child = 0; child < 10 && !HasFailure(); ++child) run_forked(multiply);
  });
}

TEST(Fork, SaysWhyTheChildHasNoGpu_cuda) {
  SKIP_UNLESS_PRESENT(cuda(0));
  std::optional<Tensor> x = from_vector<float>({1, 2}, {}, cuda(0));
  eval(*x + 1, {.out = *x});
  trim_memory(cuda(0));  // The child could take an idle block without calling the driver.
  run_forked([&] {
    EXPECT_ERROR(eval(*x + 1, {.out = *x}), Error, "forked", "spawn");
    EXPECT_ERROR(x->to(cpu()), Error, "forked");
    EXPECT_ERROR(empty({1 << 24}, float32, cuda(0)), Error, "forked");
    EXPECT_ERROR(synchronize(cuda(0)), Error, "forked");
    x.reset();
    EXPECT_THAT(values(from_vector<float>({1, 2}) * 2), ElementsAre(2, 4));
  });
  EXPECT_THAT(values(*x + 1), ElementsAre(3, 4));
}

}  // namespace
}  // namespace fusewise::test
