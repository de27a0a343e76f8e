// The limits of docs/limits.md. Those of files are tested with their formats.

#include <random>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

// Expressions have no memory, so they can stand at a limit.
TEST(Limits, AreReachedButNotPassed) {
  const Expr deepest = ones(Shape::filled(max_rank, 1));
  EXPECT_ERROR(expand_dims(deepest), ValueError, "16 axes");
  EXPECT_ERROR(stack({deepest, deepest}), ValueError, "16 axes");

  const Expr longest = ones({1LL << 59});
  EXPECT_THAT(values(select(longest + 1, 0, -1)), ElementsAre(2));
  EXPECT_ERROR(ones({(1LL << 59) + 1}), ValueError, "2^59 elements");
  EXPECT_ERROR(concat({longest, longest}), ValueError, "2^59 elements");
  EXPECT_ERROR(longest + ones({2, 1}), ValueError, "2^59 elements");
  EXPECT_ERROR(eval(longest), MemoryError, "no memory holds");

  const auto put_many = [](std::int64_t count) {
    return put(ones({4}), zeros({count}, {int32}), 2);
  };
  EXPECT_EQ(put_many((1LL << 32) - 1).shape(), Shape{4});
  EXPECT_ERROR(put_many(1LL << 32), ValueError, "2^32 - 1");
}

TEST(Limits, OfAProductAreReachedButNotPassed) {
  const auto squared = [](const Shape& shape, std::optional<int> split_k = {}) {
    return matmul(ones(shape), ones(shape), {.split_k = split_k});
  };
  constexpr std::int64_t most = (1LL << 31) - 16;
  EXPECT_EQ(squared({most}).size(), 1);
  EXPECT_ERROR(squared({most + 1}), ValueError, "2^31 - 16 rows");
  EXPECT_EQ(squared({most, 1, 1}).size(), most);
  EXPECT_ERROR(squared({most + 1, 1, 1}), ValueError, "2^31 - 16 matrices");
  EXPECT_EQ(squared(Shape::filled(14, 1)).size(), 1);
  EXPECT_ERROR(squared(Shape::filled(15, 1)), ValueError, "14 axes");
  EXPECT_THAT(values(squared({1024}, 256)), ElementsAre(1024));
  EXPECT_ERROR(squared({1024}, 257), ValueError, "from 1 to 256");
}

TEST(Limits, EndTheSearchForAnOverlap) {
  // To decide these strides is to solve a subset sum.
  std::mt19937_64 engine(1);
  Strides strides = Strides::filled(max_rank, 0);
  for (std::int64_t& stride : strides) stride = static_cast<std::int64_t>(engine() >> 24);
  std::uint8_t first = 0;
  const Tensor out = wrap(&first, Shape::filled(max_rank, 3), uint8, cpu(), {.strides = strides});
  EXPECT_ERROR(explain(1, {.out = out}), ValueError, "may overlap");
}

TEST(HugeLimits, BoundTheKernelsInMemoryAndSpareThoseOfPlans) {
  constexpr int capacity = 2048;
  const Tensor x = from_vector<std::uint32_t>({12345});
  const Plan plan = prepare([](const Expr& y) { return y * y - y; }, x);
  // Each bit of the number chooses an operation.
  const auto formula = [](int number, const auto& input) {
    auto y = input;
    for (; number > 1; number /= 2) y = number % 2 == 0 ? y + input : y ^ input;
    return y;
  };
  const auto compilations = [&](int number) {
    const std::int64_t before = cache_stats().misses;
    EXPECT_THAT(values<std::uint32_t>(formula(number, Expr(x))),
                ElementsAre(formula(number, 12345U)));
    return cache_stats().misses - before;
  };
  constexpr int first = 1 << 12, last = first + capacity;
  for (int number = first; number <= last; ++number) ASSERT_EQ(compilations(number), 1);
  EXPECT_EQ(cache_stats().kernels, capacity);
  EXPECT_EQ(compilations(first + 1), 0);
  EXPECT_EQ(compilations(first), 1);
  EXPECT_EQ(plan.run({x})[0].item().as<int>(), 12345 * 12344);
}

}  // namespace
}  // namespace fusewise::test
