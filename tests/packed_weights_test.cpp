#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(PackedWeights);

constexpr std::int64_t rows = 5, depth = 1152, group = 128;

Expr matvec(const Expr& weights, const Expr& scales, const Expr& x) {
  const Expr groups = astype(reshape(weights, {rows, -1, group}), float32);
  return sum(reshape(groups * expand_dims(scales, -1), {rows, depth}) * x, -1);
}

// Small whole numbers, whose sums are exact in any order.
std::uint8_t byte_at(std::int64_t i) { return static_cast<std::uint8_t>(i * i / 7); }

/// Element `i` of the bytes: low halves come first, in two's complement.
std::int64_t weight_at(std::int64_t i) { return ((byte_at(i / 2) >> i % 2 * 4 & 15) ^ 8) - 8; }

TEST_P(PackedWeights, AreReadInTheCallersBytesFromAnyNibble) {
  std::vector<std::uint8_t> bytes(rows * depth);
  for (std::int64_t i = 0; i < std::ssize(bytes); ++i) bytes[i] = byte_at(i);
  const Tensor buffer = tensor(bytes);
  const Tensor nibbles = wrap(buffer.data(), {2 * buffer.size()}, int4, device());
  const Tensor scales = counting({rows, depth / group}, bfloat16);
  const Tensor x = eval(remainder(counting({depth}), 5));

  for (const std::int64_t first : {0, 1, 2, 8, 32}) {
    std::vector<float> expected(rows);
    for (std::int64_t i = 0; i < rows * depth; ++i) {
      const std::int64_t scale = i / group;
      expected[i / depth] += weight_at(first + i) * scale * (i % depth % 5);
    }
    const Tensor weights = slice(nibbles, 0, {first, first + rows * depth});
    EXPECT_EQ(values(matvec(weights, scales, x)), expected) << "from " << first;
  }
}

TEST_P(PackedWeights, AScaleThatIsNotFiniteSpoilsOnlyItsOwnRow) {
  const Tensor weights = eval(ones({rows, depth}, {int4, device()}));
  const Tensor scales = eval(ones({rows, depth / group}, {float32, device()}));
  scales.set_item({1, 0}, nan);
  scales.set_item({3, -1}, inf);
  EXPECT_THAT(values(matvec(weights, scales, 1)),
              ElementsAre(depth, testing::IsNan(), depth, inf, depth));
}

TEST_P(PackedWeights, APlanStoresNoWeightsOrScales) {
  const Tensor weights = eval(full({rows, depth}, -8, {int4, device()}));
  const Tensor scales = eval(full({rows, depth / group}, 0.5, {float16, device()}));
  const Plan plan = prepare(matvec, weights, scales, 1.0);
  EXPECT_EQ(plan.scratch_bytes(), 0);
  EXPECT_THAT(values(plan.run({weights, scales, 2.0})[0]), testing::Each(-8 * depth));
}

}  // namespace
}  // namespace fusewise::test
