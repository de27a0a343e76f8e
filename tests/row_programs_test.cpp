// Reductions whose results broadcast back: softmax, the norms, and a user's variants of them.

#include <cmath>
#include <numeric>
#include <random>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using testing::Each;
using testing::FloatEq;
using testing::IsNan;
using Row = std::vector<double>;

constexpr ReduceOptions keep{.keepdims = true};
constexpr std::int64_t length = 1000;

class RowPrograms : public OnEachDevice {
 protected:
  /// Uniform in `centre` ± 4.
  static Tensor noise(const Shape& shape, DType dtype = float32, double centre = 0) {
    Row numbers(static_cast<std::size_t>(empty(shape, bool_).size()));
    std::mt19937_64 engine(numbers.size());
    for (double& x : numbers) x = centre - 4 + std::ldexp(engine() >> 11, -50);
    return eval(astype(from_vector(numbers, shape), dtype)).to(device());
  }
};
INSTANTIATE_ON_EACH_DEVICE(RowPrograms);

Row each(Row row, const std::function<double(double)>& function) {
  std::ranges::transform(row, row.begin(), function);
  return row;
}

double total(const Row& row) {
  return static_cast<double>(std::accumulate(row.begin(), row.end(), 0.0L));
}

Row reference_logsumexp(const Row& row) {
  const double top = std::ranges::max(row);
  return {top + std::log(total(each(row, [=](double x) { return std::exp(x - top); })))};
}

Row reference_log_softmax(const Row& row) {
  return each(row, [shift = reference_logsumexp(row)[0]](double x) { return x - shift; });
}

Row reference_softmax(const Row& row) {
  return each(reference_log_softmax(row), [](double x) { return std::exp(x); });
}

Row reference_rms_norm(const Row& row, double eps) {
  const double mean_square = total(each(row, [](double x) { return x * x; })) / row.size();
  return each(row, [=](double x) { return x / std::sqrt(mean_square + eps); });
}

Row reference_layer_norm(const Row& row) {
  const double centre = total(row) / row.size();
  return reference_rms_norm(each(row, [=](double x) { return x - centre; }), 1e-5);
}

/// `function` of each run of `length` elements.
Row by_rows(const Tensor& x, const std::function<Row(const Row&)>& function) {
  const Row numbers = x.to_vector<double>();
  Row results;
  for (auto row = numbers.begin(); row != numbers.end(); row += length)
    std::ranges::copy(function({row, row + length}), std::back_inserter(results));
  return results;
}

testing::AssertionResult is_near(const Expr& y, const Row& expected, double relative,
                                 double absolute = 0) {
  const Row actual = values<double>(y);
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "got " << y;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - expected[i]) <= absolute + relative * std::abs(expected[i]))) {
      return testing::AssertionFailure()
             << "element " << i << ": got " << actual[i] << ", expected " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

Expr masked_softmax(const Expr& x, const Expr& mask) { return softmax(where(mask, x, -inf)); }

std::vector<Expr> add_norm_quantize(const Expr& x, const Expr& residual, const Expr& weight) {
  const Expr added = x + residual, normed = rms_norm(added, weight.shape(), weight);
  const Expr scale = max(abs(normed), -1, keep) / 448;
  return {added, astype(normed / scale, float8_e4m3fn, {.saturate = true}), scale};
}

TEST_P(RowPrograms, SoftmaxAgreesWithFloat64) {
  // exp overflows on these unless the greatest is subtracted.
  const Tensor x = noise({5, length}, float32, 200), wide = noise({5, length}, float64, 800);
  EXPECT_TRUE(is_near(softmax(x), by_rows(x, reference_softmax), 16 * 0x1p-24));
  EXPECT_TRUE(is_near(log_softmax(x), by_rows(x, reference_log_softmax), 8 * 0x1p-24));
  EXPECT_TRUE(is_near(logsumexp(x, -1), by_rows(x, reference_logsumexp), 2 * 0x1p-24));
  EXPECT_TRUE(is_near(softmax(wide), by_rows(wide, reference_softmax), 1e-12));
}

TEST_P(RowPrograms, SoftmaxOfSixteenBitsIsRoundedOnce) {
  const Tensor x = noise({5, length}, bfloat16);
  EXPECT_EQ(softmax(x).dtype(), bfloat16);
  EXPECT_TRUE(is_near(softmax(x), by_rows(x, reference_softmax), 0x1p-8));
}

TEST_P(RowPrograms, SoftmaxRunsAlongAnyAxis) {
  const Tensor x = noise({24, length}), columns = contiguous(matrix_transpose(x));
  const Tensor y = matrix_transpose(eval(softmax(columns, 0)));
  EXPECT_TRUE(is_near(y, by_rows(x, reference_softmax), 24 * 0x1p-24));
  EXPECT_TRUE(same_bits(y, eval(softmax(x))));
}

TEST_P(RowPrograms, SoftmaxKeepsSpecialValuesToTheirRows) {
  const Tensor x = tensor<float>({-inf, 3e38, -inf, -inf, 1, inf, 1, nan, 7, 7}, Shape{5, 2});
  const std::vector<Tensor> y = eval({softmax(x), logsumexp(x, 1)});
  EXPECT_THAT(values(y[0]),
              ElementsAre(0, 1, IsNan(), IsNan(), IsNan(), IsNan(), IsNan(), IsNan(), 0.5, 0.5));
  EXPECT_THAT(values(y[1]), ElementsAre(3e38F, -inf, inf, IsNan(), FloatEq(7.6931472F)));
}

TEST_P(RowPrograms, TakeEmptyTensorsAndRowsOfOne) {
  for (const Shape& shape : {Shape{0, 10}, Shape{3, 0}}) {
    const Tensor x = counting(shape);
    for (const Expr& y :
         {softmax(x), log_softmax(x), layer_norm(x, {shape[1]}), rms_norm(x, {shape[1]})})
      EXPECT_EQ(eval(y).shape(), shape);
  }
  EXPECT_THAT(values(logsumexp(counting({2, 0}), 1)), ElementsAre(-inf, -inf));
  EXPECT_THAT(values(softmax(counting({3, 1}, int32))), ElementsAre(1, 1, 1));
}

TEST_P(RowPrograms, MaskedSoftmaxGivesExactZeros) {
  const Tensor x = noise({3, length});
  const Tensor mask = eval(counting({length}) < 700);
  const Row expected = by_rows(x, [](const Row& row) {
    Row shown = reference_softmax({row.begin(), row.begin() + 700});
    shown.resize(length);
    return shown;
  });
  EXPECT_TRUE(is_near(masked_softmax(x, mask), expected, 24 * 0x1p-24));
}

TEST_P(RowPrograms, NormsAgreeWithFloat64) {
  const Tensor x = noise({2, 3, length}, float32, 1), weight = noise({length});
  const Tensor bias = eval(weight + 2);
  const auto affine = [factors = values(weight)](Row row, const std::vector<float>& terms) {
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = row[i] * factors[i] + terms[i];
    return row;
  };
  const Row layers =
      by_rows(x, [&](const Row& row) { return affine(reference_layer_norm(row), values(bias)); });
  EXPECT_TRUE(is_near(layer_norm(x, {length}, weight, bias), layers, 0, 1e-5));
  const Row scaled = by_rows(x, [&](const Row& row) {
    return affine(reference_rms_norm(row, 0.5), std::vector<float>(length));
  });
  EXPECT_TRUE(is_near(rms_norm(x, {length}, weight, 0.5), scaled, 16 * 0x1p-24));
}

TEST_P(RowPrograms, LayerNormTakesSeveralAxesAndALargeMean) {
  const Tensor x = noise({3, 40, 25}, float32, 10'000);
  // Only the mean's own rounding remains. Subtracting mean squares would leave no digit.
  EXPECT_TRUE(is_near(layer_norm(x, {40, 25}), by_rows(x, reference_layer_norm), 0, 2e-3));
}

TEST_P(RowPrograms, RmsNormAddsTheEpsilonOfItsDtype) {
  for (const auto& [dtype, eps] : {std::pair{float32, 0x1p-23}, {float64, 0x1p-52}}) {
    const Tensor x = eval(full({length}, std::sqrt(eps), {dtype, device()}));
    EXPECT_TRUE(is_near(rms_norm(x, {length}), Row(length, std::sqrt(0.5)), 16 * eps));
  }
}

TEST_P(RowPrograms, AddNormAndQuantizeGivesThreeOutputs) {
  const Tensor x = noise({6, length}), residual = eval(flip(x, {0}) * 3), weight = noise({length});
  const std::vector<Tensor> y = eval(add_norm_quantize(x, residual, weight));
  std::vector<float> added = values(x);
  std::ranges::transform(added, values(residual), added.begin(), std::plus());
  EXPECT_EQ(values(y[0]), added);

  const auto normed = [factors = values(weight)](Row row) {
    std::ranges::transform(reference_rms_norm(row, 0x1p-23), factors, row.begin(),
                           std::multiplies());
    return row;
  };
  const auto scale = [&](const Row& row) {
    return Row{std::ranges::max(each(normed(row), [](double v) { return std::abs(v); })) / 448};
  };
  const Row quantized = by_rows(y[0], [&](const Row& row) {
    return each(normed(row), [divisor = scale(row)[0]](double v) { return v / divisor; });
  });
  EXPECT_EQ(y[1].dtype(), float8_e4m3fn);
  EXPECT_TRUE(is_near(y[1], quantized, 0x1p-4, 0x1p-10));
  EXPECT_EQ(y[2].shape(), Shape({6, 1}));
  EXPECT_TRUE(is_near(y[2], by_rows(y[0], scale), 16 * 0x1p-24));
}

TEST_P(RowPrograms, WriteOverTheirInput) {
  const Tensor x = noise({5, length}, float32, 200);
  const Row expected = by_rows(x, reference_softmax);
  eval(softmax(x), {.out = x});
  EXPECT_TRUE(is_near(x, expected, 16 * 0x1p-24));
}

TEST_P(RowPrograms, ReadAnInputThatAnEarlierPassCouldOverwrite) {
  // The longer rows fit on no chip, so that each pass reads them again.
  for (const std::int64_t columns : {100, 1 << 19}) {
    const Tensor x = eval(ones({2, columns}, {float32, device()}));
    const Tensor shares = empty(x.shape(), float32, device());
    const Expr doubled = x + x;
    eval({doubled, doubled + sum(doubled, 1, {.keepdims = true})}, {.out = {x, shares}});
    EXPECT_TRUE(values(x) == std::vector<float>(x.size(), 2));
    EXPECT_TRUE(values(shares) == std::vector<float>(x.size(), 2 + 2 * columns));
  }
}

TEST_P(RowPrograms, TellRowsFromColumnsInASquare) {
  const Tensor x = counting({2, 2});
  // Without keepdims, the row sums broadcast down the columns.
  EXPECT_THAT(values(x + sum(x, 1)), ElementsAre(1, 6, 3, 8));
  EXPECT_THAT(values(x - mean(x, 0, keep) - mean(x, 1, keep) + mean(x)), Each(0));
  EXPECT_THAT(values(x + flip(max(x, 1, keep), {0})), ElementsAre(3, 4, 3, 4));
}

TEST_P(RowPrograms, RunPreparedWithANewEpsilon) {
  const Tensor x = noise({4, length}), y = noise({4, length});
  const Plan plan = prepare(
      [](const Expr& a, const Expr& eps) { return rms_norm(a, {length}, {}, eps); }, y, 1.0);
  const std::int64_t misses = cache_stats().misses;
  plan.run({x, 3.0}, {.out = y});
  EXPECT_EQ(cache_stats().misses, misses);
  const Row expected = by_rows(x, [](const Row& row) { return reference_rms_norm(row, 3); });
  EXPECT_TRUE(is_near(y, expected, 16 * 0x1p-24));
}

TEST(RowProgramErrors, NameTheCause) {
  const Tensor x = empty({2, 3}), z = empty({3}, complex64);
  EXPECT_ERROR(softmax(x, 2), IndexError, "softmax", "axis 2");
  EXPECT_ERROR(log_softmax(z), TypeError, "log_softmax", "complex64");
  EXPECT_ERROR(logsumexp(z), TypeError, "logsumexp", "complex64");
  EXPECT_ERROR(layer_norm(x, {2}), ValueError, "layer_norm", "(2, 3)", "(2,)");
  EXPECT_ERROR(layer_norm(x, {1, 2, 3}), ValueError, "layer_norm", "(1, 2, 3)");
  EXPECT_ERROR(layer_norm(x, {3}, {}, empty({4})), ValueError, "bias", "(4,)", "(3,)");
  EXPECT_ERROR(rms_norm(x, {3}, x), ValueError, "rms_norm", "weight", "(2, 3)");
}

// Planning for a GPU needs none, so these tests never skip.

TEST(RowProgramPlans, AreOneKernelWithoutScratch) {
  const Tensor x = empty({8, 64, 1024}, bfloat16), w = empty({1024}, bfloat16);
  const std::vector<OneOrMore<Expr>> programs = {
      sqrt(sum(x * x + 1, -1)),
      {min(x, -1), argmax(x, -1), var(x, -1)},
      x / sqrt(sum(x * x, -1, {.keepdims = true})),
      softmax(x),
      softmax(x, 1),
      log_softmax(x),
      logsumexp(x, -1),
      layer_norm(x, {1024}, w, w),
      rms_norm(x, {1024}, w),
      rms_norm(reshape(x, {512, 32, 32}), {32, 32}),
      masked_softmax(x * 0.125, empty({64, 1024}, bool_)),
      add_norm_quantize(x, empty(x.shape(), bfloat16), w),
  };
  for (const Device target : {cpu(), cuda(0)}) {
    for (const OneOrMore<Expr>& program : programs) {
      const Explanation plan = explain(program, {}, target);
      EXPECT_EQ(plan.kernels.size(), 1) << to_string(plan, false);
      EXPECT_EQ(plan.scratch_bytes, 0) << to_string(plan, false);
    }
  }
}

TEST(RowProgramPlans, NeverStoreWhatTheyReduce) {
  const Tensor x = empty({2048, 1024});
  for (const Device target : {cpu(), cuda(0)}) {
    for (const Expr& y : {sum(exp(x)), var(x * 2), sum(x * x, 0), logsumexp(x + 1)}) {
      const Explanation plan = explain(y, {}, target);
      EXPECT_LT(plan.scratch_bytes, x.size()) << to_string(plan, false);
    }
    EXPECT_EQ(explain(sum(exp(x)), {}, target).kernels.size(), 2);
  }
}

TEST(RowProgramPlans, NeedNoCopyToRunInPlace) {
  const Tensor x = empty({512, 1024});
  for (const Device target : {cpu(), cuda(0)}) {
    const Explanation plan = explain(softmax(x), {.out = x}, target);
    EXPECT_EQ(plan.kernels.size(), 1) << to_string(plan, false);
    EXPECT_EQ(plan.scratch_bytes, 0);
  }
}

}  // namespace
}  // namespace fusewise::test
