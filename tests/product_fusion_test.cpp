// What shares a kernel with a product has the bits that it has alone.

#include "support/product_trials.hpp"

namespace fusewise::test {
namespace {

using oracle::multiply_in_order;
using testing::Each;

const MatmulOptions fused{MatmulPath::fused};
const EvalOptions portable{.precision = Precision::portable};

/// Each element of `x` so many times along each axis.
Expr repeated(const Expr& x, std::int64_t down, std::int64_t across) {
  const std::int64_t rows = x.shape()[0], columns = x.shape()[1];
  return reshape(broadcast_to(reshape(x, {rows, 1, columns, 1}), {rows, down, columns, across}),
                 {rows * down, columns * across});
}

/// `(q - zeros) * scales` with one of each for a group of every row, as a user writes it.
Expr dequantised(const Expr& q, const Expr& scales, const std::optional<Expr>& zeros = {}) {
  Expr groups = astype(reshape(q, {q.shape()[0], scales.shape()[1], -1}), scales.dtype());
  if (zeros) groups = groups - expand_dims(*zeros, -1);
  return reshape(groups * expand_dims(scales, -1), q.shape());
}

constexpr int prologue_kinds = 8;

class Prologues : public OnProductTrials {
 protected:
  /// A matrix whose second axis is K, as a formula of tensors on `place`.
  Expr formula(std::int64_t lines, std::int64_t k, Device place) {
    const auto dense = [&](const Shape& shape, DType type) { return draw(shape, type).to(place); };
    const auto any = [&](const Shape& shape, DType type) {
      return upload_at_random(dice_, draw(shape, type), place);
    };
    const std::int64_t group = dice_.pick({16, 32, 64, 128});
    const Tensor scales = dense({lines, k / group}, dtype());
    const Tensor bytes = any({lines, k}, int8);
    switch (seed() % prologue_kinds) {
      case 0:
        return dequantised(dense({lines, k}, int4), scales);
      case 1:
        return astype(bytes, dtype()) * dense({lines, 1}, dtype());
      case 2: {
        const Expr nibbles = bitcast(dense({lines, k / 2}, uint8), uint4);
        return dequantised(nibbles, scales, dense(scales.shape(), dtype()));
      }
      case 3: {
        const Expr blocks = repeated(dense({lines / 16, k / group}, dtype()), 16, group);
        return astype(any({lines, k}, float8_e4m3fn), dtype()) * blocks;
      }
      case 4:
        return tril(astype(bytes, dtype()) * 0.37 + 1, 40);
      case 5: {
        const Expr gate = silu(any({lines, k}, dtype()));
        return where(bytes > 0, gate, any({1, k}, dtype()));
      }
      case 6:
        return astype(any({lines, k}, int4), dtype());
      default:
        return flip(any({lines, k}, dtype()), {1}) - 1;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Prologues,
                         testing::ValuesIn(product_trials({bfloat16}, 5 * prologue_kinds,
                                                          prologue_kinds)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Other, Prologues,
                         testing::ValuesIn(product_trials({float16, float32, float64},
                                                          2 * prologue_kinds, 1)),
                         testing::PrintToStringParamName());

TEST_P(Prologues, GiveTheBitsOfStoringTheOperand) {
  const std::int64_t k = 128 * dice_.between(1, 5), others = extent(60);
  const std::int64_t lines = seed() % prologue_kinds == 3 ? 16 * dice_.between(2, 7) : extent(150);
  const bool is_left = seed() >= prologue_kinds && dice_.percent(40);
  const EvalOptions options = dice_.percent(25) ? portable : EvalOptions{};
  const Tensor x = draw({others, k}).to(device());
  const oracle::Dice before = dice_;
  const Expr computed = formula(lines, k, device());
  dice_ = before;
  const Tensor stored = eval(formula(lines, k, cpu())).to(device());

  const auto product = [&](const Expr& w) {
    return unrounded(is_left ? matmul(w, matrix_transpose(x), fused)
                             : matmul(x, matrix_transpose(w), fused));
  };
  const Explanation plan = explain(product(computed), options);
  EXPECT_TRUE(same_bits(eval(product(computed), options), eval(product(stored), options))) << plan;
  if (device() == cpu()) {
    EXPECT_EQ(plan.kernels.size(), 1) << plan;
  }
}

SUITE_ON_EACH_DEVICE(QuantisedWeights);

TEST_P(QuantisedWeights, TakeEachGroupsOwnScale) {
  const Tensor q = eval(ones({3, 128}, {int4})).to(device());
  const Tensor scales = eval(astype(from_vector<float>({1, 4, 1, 4, 1, 4}, Shape{3, 2}), bfloat16));
  for (const std::int64_t rows : {1, 2}) {
    const Tensor x = eval(ones({rows, 128}, {bfloat16})).to(device());
    const Expr w = dequantised(q, scales.to(device()));
    EXPECT_THAT(values(astype(matmul(x, matrix_transpose(w)), float32)), Each(320));
  }
}

TEST_P(QuantisedWeights, TakeEachRowsOwnZeroPoint) {
  const Expr row = from_vector<float>({0, 3, 15});
  const Tensor q = eval(astype(broadcast_to(row, {3, 3}), uint4)).to(device());
  const Expr w = (astype(q, float32) - tensor<float>({8, 0, 15}, Shape{3, 1})) * 0.5;
  EXPECT_THAT(values(matmul(tensor<float>({1, 1, 1}), matrix_transpose(w))),
              ElementsAre(-3, 9, -13.5));
}

TEST_P(QuantisedWeights, RoundEveryInt8TimesEveryBfloat16) {
  // Each row of weights has one scale, and one integer among zeros.
  const Tensor scales = eval(bitcast(astype(sequential({65'536, 1}), uint16), bfloat16));
  const Tensor on_device = scales.to(device()), x = eval(ones({1, 64}, {bfloat16})).to(device());
  const Tensor q = eval(zeros({64}, {int8}));
  for (int integer = -128; integer < 128; integer += device() == cpu() ? 1 : 17) {
    q.set_item({5}, integer);
    const Tensor weights = eval(broadcast_to(q, {65'536, 64})).to(device());
    const Expr w = astype(weights, bfloat16) * on_device;
    // The zeros make a NaN of an infinite scale.
    const Expr expected = astype(eval(scales * integer), float32) + (scales * 0 + 0);
    ASSERT_TRUE(same_bits(eval(astype(matmul(x, matrix_transpose(w), fused), float32)),
                          eval(reshape(expected, {1, -1}))))
        << integer;
  }
}

TEST_P(QuantisedWeights, KeepAnInfiniteScale) {
  const Tensor q = eval(full({2, 64}, 3, {int8})).to(device());
  const Tensor scales = eval(astype(from_vector<float>({inf, -inf}, Shape{2, 1}), bfloat16));
  const Expr w = astype(q, bfloat16) * scales.to(device());
  const Tensor x = eval(ones({1, 64}, {bfloat16})).to(device());
  EXPECT_THAT(values(astype(matmul(x, matrix_transpose(w), fused), float32)),
              ElementsAre(inf, -inf));
}

TEST_P(QuantisedWeights, AreNotStoredForOneRow) {
  const Tensor q = empty({4096, 4096}, int4, device());
  const Tensor scales = empty({4096, 32}, bfloat16, device());
  const Tensor x = empty({1, 4096}, bfloat16, device());
  EXPECT_LT(explain(matmul(x, matrix_transpose(dequantised(q, scales)))).scratch_bytes, 1 << 20);
}

constexpr int reduction_kinds = 6;

Expr reduce(int kind, const Expr& x, std::int64_t axis) {
  switch (kind % reduction_kinds) {
    case 0:
      return argmax(x, axis);
    case 1:
      return logsumexp(x, axis);
    case 2:
      return sum(x * x, axis);
    case 3:
      return max(x, axis);
    case 4:
      return argmin(x, axis);
    default:
      return min(x, axis);
  }
}

class ReducingEpilogues : public OnProductTrials {};

INSTANTIATE_TEST_SUITE_P(, ReducingEpilogues,
                         testing::ValuesIn(product_trials({bfloat16}, 3 * reduction_kinds,
                                                          reduction_kinds + 2)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Other, ReducingEpilogues,
                         testing::ValuesIn(product_trials({float32, float64, int8},
                                                          2 * reduction_kinds, 1)),
                         testing::PrintToStringParamName());

TEST_P(ReducingEpilogues, GiveTheBitsOfReducingStoredSums) {
  const bool is_along_rows = seed() / reduction_kinds == 1;
  const std::int64_t lines = dice_.between(130, 160), length = dice_.between(260, 700), k = 32;
  const std::int64_t axis = is_along_rows ? 0 : 1;
  for (const bool has_ties : {false, true}) {
    const auto matrix = [&](std::int64_t count) {
      const Expr few_values = remainder(draw({count, k}, int8), 3) - 1;
      return has_ties ? eval(astype(few_values, dtype())) : draw({count, k});
    };
    const Tensor a = matrix(is_along_rows ? length : lines);
    const Tensor b = matrix_transpose(matrix(is_along_rows ? lines : length));
    // Lines of only -inf, with -inf but for the last element, with NaNs, and with +inf.
    const Tensor offsets = eval(zeros({lines, length}));
    eval(-inf, {.out = slice(offsets, 0, {0, 2})});
    offsets.set_item({1, -1}, 0);
    for (const std::int64_t place : {200, 70, 71}) offsets.set_item({2, place}, nan);
    offsets.set_item({3, 129}, inf);
    const Tensor mask = is_along_rows ? eval(matrix_transpose(offsets)) : offsets;

    const Expr sums = unrounded(matmul(a.to(device()), b.to(device())));
    const Expr actual = reduce(seed(), sums + mask.to(device()), axis);
    const Tensor logits = eval(multiply_in_order(a, b) + mask);
    const Explanation plan = explain(actual, portable);
    EXPECT_TRUE(same_bits(eval(actual, portable), eval(reduce(seed(), logits, axis)))) << plan;
    EXPECT_LT(plan.scratch_bytes, lines * length) << plan;
  }
}

SUITE_ON_EACH_DEVICE(ProductPlans);

TEST_P(ProductPlans, ReduceBatchesOfLogitsSeveralWays) {
  oracle::Dice dice(3);
  const Tensor x = random_matrix(dice, {3, 50, 64}, float32);
  const Tensor w = random_matrix(dice, {64, 1001}, float32);
  const Tensor stored = reshape(multiply_in_order(reshape(x, {150, 64}), w), {3, 50, 1001});
  const auto summary = [](const Expr& logits) {
    return std::vector{logsumexp(logits, -1), argmax(logits, -1), mean(logits, -1)};
  };
  const std::vector<Expr> actual = summary(matmul(x.to(device()), w.to(device())));
  const std::vector<Tensor> results = eval(actual), expected = eval(summary(stored));
  for (std::size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(same_bits(results[i], expected[i]));
  EXPECT_LT(explain(actual).scratch_bytes, 2 * stored.size()) << explain(actual);
}

TEST_P(ProductPlans, ComputeOnlyTheSliceThatIsRead) {
  oracle::Dice dice(4);
  const Tensor a = random_matrix(dice, {90, 300}, float32);
  const Tensor b = random_matrix(dice, {300, 80}, float32);
  const Tensor bias = random_matrix(dice, {1, 80}, float32);
  const std::vector<std::function<Expr(const Expr&)>> views{
      [](const Expr& y) { return select(y, 0, -1); },
      [](const Expr& y) { return slice(slice(y, 0, {3, 70, 2}), 1, {16, 48}); },
      [](const Expr& y) { return flip(slice(y, 1, {5, 25}), {0, 1}); },
      [](const Expr& y) { return matrix_transpose(slice(y, 0, {40, 60})); }};
  const Tensor whole = eval(relu(multiply_in_order(a, b) + bias));
  for (const auto& view : views) {
    const Expr part = view(relu(matmul(a.to(device()), b.to(device())) + bias.to(device())));
    EXPECT_TRUE(same_bits(eval(part), eval(view(whole))));
    std::int64_t terms = 0;
    for (const KernelReport& kernel : explain(part).kernels)
      terms = std::max(terms, oracle::count(kernel.loops));
    EXPECT_EQ(terms, part.size() * 300) << explain(part);
  }
}

TEST_P(ProductPlans, GatherAndCheckInAnEpilogue) {
  oracle::Dice dice(5);
  const Tensor a = random_matrix(dice, {50, 40}, float32),
               b = random_matrix(dice, {40, 70}, float32);
  const Tensor table = random_matrix(dice, {7, 70}, float32);
  const Tensor rows = eval(remainder(sequential({50}), 7));
  const auto with_rows = [&] {
    return matmul(a.to(device()), b.to(device())) +
           take(table.to(device()), astype(rows.to(device()), int32), 0);
  };
  const Tensor expected = eval(multiply_in_order(a, b) + take(table, astype(rows, int32), 0));
  EXPECT_TRUE(same_bits(eval(with_rows()), expected));
  rows.set_item({49}, 7);
  EXPECT_ERROR(values(with_rows()), IndexError, "7");
}

SUITE_OF_PRODUCT_TRIALS(TwoProducts, {bfloat16, float32, int8}, 6, 1);

TEST_P(TwoProducts, ThatShareAnOperandShareAKernel) {
  const std::int64_t rows = seed() == 0 ? 150 : extent(90), columns = 8 * dice_.between(2, 20);
  const std::int64_t k = seed() == 1 ? 4400 : 16 * dice_.between(1, 20);
  const Tensor x = draw({rows, k});
  const Tensor gate = draw({columns, k}), up = draw({columns, k});
  const auto gated = [](const Expr& a, const Expr& b) { return silu(a * 0.125) * b; };
  const Tensor shared = x.to(device());
  const auto times = [&](const Tensor& w) {
    const Tensor weights = seed() < 2 ? w.to(device()) : upload(w);
    return unrounded(matmul(shared, matrix_transpose(weights)));
  };
  const Expr first = times(gate), both = gated(first, times(up));
  const Tensor expected = eval(gated(multiply_in_order(x, matrix_transpose(gate)),
                                     multiply_in_order(x, matrix_transpose(up))));
  EXPECT_TRUE(same_bits(eval(both, portable), expected)) << explain(both, portable);
  EXPECT_TRUE(same_bits(eval(both), eval(gated(eval(first).to(cpu()), eval(times(up)).to(cpu())))));
  if (device() == cpu() || dtype() == bfloat16) {
    EXPECT_EQ(explain(both).kernels.size(), 1) << explain(both);
  }
}

}  // namespace
}  // namespace fusewise::test
