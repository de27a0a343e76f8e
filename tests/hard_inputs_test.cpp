// Inputs that other tensor libraries got wrong.

#include <cmath>
#include <thread>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(HardInputs);

/// The NaN that results hold.
const float stored_nan = std::bit_cast<float>(0x7FFFFFFF);

/// `pattern` over and over, in every `step`th element.
Tensor repeated(const std::vector<float>& pattern, std::int64_t length, std::int64_t step,
                Device device) {
  std::vector<float> elements(static_cast<std::size_t>(length * step), 42);
  for (std::int64_t i = 0; i < length; ++i) elements[i * step] = pattern[i % pattern.size()];
  return slice(from_vector(elements, {}, device), 0, {.step = step});
}

/// Puts each case in the body of a vector loop and in its tail.
void sweep(const std::function<Expr(Tensor, Tensor)>& function, const std::vector<float>& a,
           const std::vector<float>& b, const std::vector<float>& expected, Device device) {
  for (const std::int64_t step : {1, 2}) {
    for (const std::int64_t length : {1, 7, 8, 9, 17, 33, 67}) {
      const Expr result =
          function(repeated(a, length, step, device), repeated(b, length, step, device));
      EXPECT_TRUE(same_bits(eval(result), repeated(expected, length, 1, cpu())))
          << "length " << length << ", step " << step;
    }
  }
}

TEST_P(HardInputs, ReluKeepsNanAndInfinity) {
  const std::vector<float> x = {nan, -1, inf};
  sweep([](const Tensor& a, const Tensor&) { return relu(a); }, x, x, {stored_nan, 0, inf},
        device());
  EXPECT_THAT(values(relu(tensor(x), NanPolicy::ignore)), ElementsAre(0, 0, inf));
}

TEST_P(HardInputs, MinimumAndMaximumOrderTheZeros) {
  sweep(minimum, {0.0F, -0.0F}, {-0.0F, 0.0F}, {-0.0F}, device());
  sweep(maximum, {0.0F, -0.0F}, {-0.0F, 0.0F}, {0.0F}, device());
}

TEST_P(HardInputs, ARoundTripThroughFloat16Rounds) {
  EXPECT_THAT(values(astype(astype(tensor<float>({2049, 0.1F}), float16), float32)),
              ElementsAre(2048, 0.0999755859375));
}

TEST_P(HardInputs, FloatsSaturateToIntegers) {
  EXPECT_THAT(values<int>(astype(tensor<float>({inf, 510, -200, nan, -1.9F}), int8)),
              ElementsAre(127, 127, -128, 0, -1));
  EXPECT_THAT(values<int>(astype(tensor<float>({0x1p31F}), int32)), ElementsAre(2147483647));
}

TEST_P(HardInputs, ANewSlopeIsNeitherStaleNorCompiled) {
  const Tensor x = tensor<float>({-10, 10});
  EXPECT_THAT(values(leaky_relu(x, 0.1)), ElementsAre(-1, 10));
  const std::int64_t misses = cache_stats().misses;
  EXPECT_THAT(values(leaky_relu(x, 0.2)), ElementsAre(-2, 10));
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_THAT(values(relu6(x)), ElementsAre(0, 6));
}

TEST_P(HardInputs, OnlyTheColumnsWrittenChange) {
  for (const std::int64_t first : {0, 1}) {
    const Tensor x = counting({4, 1185}), window = slice(x, 1, {first, first + 256});
    eval(-window, {.out = window});
    const std::vector<float> got = x.to_vector<float>();
    for (int i = 0; i < 4 * 1185; ++i) {
      ASSERT_EQ(got[i], i % 1185 >= first && i % 1185 < first + 256 ? -i : i) << i;
    }
  }
}

TEST_P(HardInputs, AThousandTensorsAreSummed) {
  const auto sum = [](int first) {
    Expr total = 0;
    for (int i = first; i < first + 500; ++i) total = total + tensor<int>({i, 1, -i});
    return total;
  };
  EXPECT_THAT(values<int>(sum(0) + sum(500)), ElementsAre(499'500, 1000, -499'500));
}

TEST_P(HardInputs, ALongChainIsEvaluatedOrDropped) {
  const auto chain = [] {
    Expr y = tensor<float>({0, 1});
    for (int i = 0; i < 100'000; ++i) y = y + 1;
    return y;
  };
  EXPECT_EQ(chain().shape(), Shape({2}));
  EXPECT_THAT(values(chain()), ElementsAre(100'000, 100'001));
}

TEST_P(HardInputs, SharedWorkIsNotRepeated) {
  Expr y = tensor<float>({1});
  for (int i = 0; i < 60; ++i) y = y + y;
  EXPECT_THAT(values(y), ElementsAre(0x1p60F));
}

TEST_P(HardInputs, AStencilIsAppliedAHundredTimesLazily) {
  std::vector<std::uint32_t> expected(300);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = i * i * i % 1009;
  Expr y = tensor(expected);
  for (int pass = 0; pass < 100; ++pass) {
    y = slice(y, 0, {0, -2}) + slice(y, 0, {1, -1}) * 3 + slice(y, 0, {2});
    for (std::size_t i = 0; i + 2 < expected.size(); ++i)
      expected[i] += expected[i + 1] * 3 + expected[i + 2];
    expected.resize(expected.size() - 2);
  }
  EXPECT_EQ(values<std::uint32_t>(y), expected);
}

TEST_P(HardInputs, ThreadsShareAColdCache) {
  std::array<std::vector<int>, 8> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (int id = 0; id < 8; ++id) {
      threads.emplace_back([&, id] {
        // No other test has these two kernels, and four threads race for each.
        const Expr x = abs(-abs(-square(tensor<std::int16_t>({static_cast<std::int16_t>(id), 1}))));
        results[id] = values<int>(id % 2 == 0 ? x + 100 : x - 100);
      });
    }
  }
  for (int id = 0; id < 8; ++id) {
    const int shift = id % 2 == 0 ? 100 : -100;
    EXPECT_THAT(results[id], ElementsAre(id * id + shift, 1 + shift));
  }
}

SUITE_ON_EACH_DEVICE(HugeTensors);

/// A square whose element (i, j) is 7i + j, modulo 256.
Tensor huge_square(const Tensor& indices) { return eval(expand_dims(indices, 1) * 7 + indices); }

void expect_row(const Tensor& square, std::int64_t row,
                const std::function<std::int64_t(std::int64_t)>& element) {
  const std::vector<std::uint8_t> got = select(square, 0, row).to_vector<std::uint8_t>();
  for (std::int64_t j = 0; j < std::ssize(got); ++j)
    ASSERT_EQ(got[j], element(j) % 256) << row << ", " << j;
}

TEST_P(HugeTensors, AreTransposedPastTwoToThe31) {
  const Tensor y = eval(matrix_transpose(huge_square(counting({46341}, uint8))) + 1);
  for (const std::int64_t row : {0, 23171, 46339, 46340})
    expect_row(y, row, [=](std::int64_t j) { return 7 * j + row + 1; });
}

TEST_P(HugeTensors, AreUpdatedPastTwoToThe32) {
  const Tensor y = huge_square(counting({65539}, uint8));
  eval(y + 1, {.out = y});
  for (const std::int64_t row : {0, 32767, 65533, 65538})
    expect_row(y, row, [=](std::int64_t j) { return 7 * row + j + 1; });
  // Few elements, but far apart.
  expect_row(eval(expand_dims(select(y, 1, 2) + 1)), 0, [](std::int64_t i) { return 7 * i + 4; });
}

}  // namespace
}  // namespace fusewise::test
