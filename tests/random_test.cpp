// Random fills against Random123 and the formulas of docs/random.md. Their statistics are tested
// with SciPy, in python/tests.

#include <Random123/philox.h>

#include <cmath>
#include <cstring>
#include <numbers>

#include "oracle/families.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using oracle::Bits;
using oracle::Real;

constexpr std::uint64_t seed = 0xFEDCBA9876543210, sequence = 0x0123456789ABCDEF;

/// Word `position` of the stream, where a word has 32, 64 or 128 bits.
Bits word(std::uint64_t position, int width) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const std::uint64_t per_block = 128 / width, block = position / per_block;
  const r123::Philox4x32::ctr_type words =
      r123::Philox4x32()({{low(block), low(block >> 32), low(sequence), low(sequence >> 32)}},
                         {{low(seed), low(seed >> 32)}});
  Bits whole = 0;
  for (int i = 0; i < 4; ++i) whole |= Bits{words[i]} << 32 * i;
  return whole >> position % per_block * width & ~Bits{0} >> (128 - width);
}

double unit_uniform(std::uint64_t position, int width) {
  const int digits = width == 32 ? 24 : 53;
  return std::ldexp(static_cast<double>(word(position, width) >> (width - digits)), -digits);
}

struct Polar {
  Real radius;
  Real value;
};

Polar standard_normal(std::uint64_t position, int width) {
  const DType type = width == 32 ? float32 : float64;
  const auto rounded = [&](Real x) { return oracle::convert({x}, float64, type).real; };
  const Real u =
      rounded(std::ldexp(rounded(static_cast<Real>(word(position & ~1ULL, width))) + 0.5L, -width));
  const Real angle = std::ldexp(static_cast<Real>(word(position | 1, width)), 1 - width) *
                     std::numbers::pi_v<Real>;
  const Real radius = std::sqrt(-2 * std::log(u));
  return {radius, radius * (position % 2 == 0 ? std::cos(angle) : std::sin(angle))};
}

class Random : public OnEachDevice {
 protected:
  static constexpr std::int64_t length = 4099;
  /// The start; across 2^32 and the block counter's first carry; and far out, off any block's edge.
  static constexpr std::array<std::int64_t, 4> starts = {0, (1LL << 32) - 2048, (1LL << 34) - 2048,
                                                         (1LL << 57) + 3};
  static inline const Shape vast{1LL << 58};

  template <class T>
  static std::vector<T> window(const Expr& fill, std::int64_t start) {
    return values<T>(slice(fill, 0, {start, start + length}));
  }

  static Expr uniform(const Shape& shape, DType dtype, const Expr& low = 0, const Expr& high = 1) {
    return random::uniform(shape, {seed, sequence, low, high, dtype, device()});
  }
  static Expr normal(const Shape& shape, DType dtype, const Expr& mean = 0,
                     const Expr& stddev = 1) {
    return random::normal(shape, {seed, sequence, mean, stddev, dtype, device()});
  }
  static Expr integers(const Shape& shape, DType dtype, const Expr& low, const Expr& high,
                       bool endpoint = false) {
    return random::integers(shape, {seed, sequence, low, high, endpoint, dtype, device()});
  }

  static std::pair<double, double> extremes(const Expr& x) {
    const auto [least, greatest] = std::ranges::minmax(values<double>(x));
    return {least, greatest};
  }
};
INSTANTIATE_ON_EACH_DEVICE(Random);

TEST_P(Random, UniformFollowsRandom123) {
  for (const std::int64_t start : starts) {
    const std::vector<float> narrow = window<float>(uniform(vast, float32, -3, 4.5), start);
    const std::vector<double> wide = window<double>(uniform(vast, float64), start);
    for (std::int64_t i = 0; i < length; ++i) {
      ASSERT_EQ(narrow[i], std::fma(static_cast<float>(unit_uniform(start + i, 32)), 7.5F, -3.0F))
          << start + i;
      ASSERT_EQ(wide[i], unit_uniform(start + i, 64)) << start + i;
    }
  }
}

TEST_P(Random, NormalFollowsRandom123AndBoxMuller) {
  for (const std::int64_t start : starts) {
    for (const DType dtype : {float32, float64}) {
      const std::vector<double> got = window<double>(normal(vast, dtype), start);
      const Real tolerance = dtype == float32 ? 0x1p-21L : 0x1p-50L;
      for (std::int64_t i = 0; i < length; ++i) {
        const auto [radius, value] = standard_normal(start + i, bit_width(dtype));
        ASSERT_LE(std::abs(got[i] - value), radius * tolerance) << start + i;
      }
    }
  }
}

TEST_P(Random, IntegersScaleAWholeBlock) {
  const auto scaled = [](Bits block, Bits count) {
    return static_cast<std::uint64_t>(
        ((block >> 64) * count + ((block & UINT64_MAX) * count >> 64)) >> 64);
  };
  for (const std::int64_t start : starts) {
    const auto small = window<int>(integers(vast, int16, -500, 777), start);
    const auto large = window<std::int64_t>(integers(vast, int64, INT64_MIN + 5, 1LL << 61), start);
    const auto all = window<std::uint64_t>(integers(vast, uint64, 0, UINT64_MAX, true), start);
    for (std::int64_t i = 0; i < length; ++i) {
      const Bits block = word(start + i, 128);
      ASSERT_EQ(small[i] + 500, scaled(block, 1277));
      ASSERT_EQ(static_cast<std::uint64_t>(large[i]) - (1ULL << 63) - 5,
                scaled(block, (5ULL << 61) - 5));
      ASSERT_EQ(all[i], static_cast<std::uint64_t>(block >> 64));
    }
  }
}

TEST_P(Random, BernoulliComparesAWord) {
  for (const double p : {0.0, 0.3, 1.0}) {
    const std::vector<bool> got = window<bool>(
        random::bernoulli(vast, {.seed = seed, .sequence = sequence, .p = p, .device = device()}),
        starts[1]);
    for (std::int64_t i = 0; i < length; ++i)
      ASSERT_EQ(got[i], static_cast<double>(word(starts[1] + i, 32)) < std::rint(p * 0x1p32));
  }
}

// These must never change. The tests above show that they follow the formulas.
TEST_P(Random, ValuesArePinned) {
  const auto checksum = [](const Expr& x) {
    std::uint64_t sum = 0xCBF29CE484222325;  // FNV-1a
    for (const std::uint8_t byte : bytes_of(eval(x))) sum = (sum ^ byte) * 0x100000001B3;
    return sum;
  };
  const Shape shape{1 << 18};
  EXPECT_EQ(checksum(uniform(shape, float32, -0.1, 0.7)), 0x80DD71B73D47662F);
  EXPECT_EQ(checksum(uniform(shape, bfloat16, -0.1, 0.7)), 0x1B5B32F49E83DBAF);
  EXPECT_EQ(checksum(uniform(shape, float64, -0.1, 0.7)), 0x8F9D559BA3D35948);
  EXPECT_EQ(checksum(normal(shape, float32, 0.1, 0.7)), 0x84955C9C12CDCDA4);
  EXPECT_EQ(checksum(normal(shape, float16, 0.1, 0.7)), 0xA0A65508AA47E8B7);
  EXPECT_EQ(checksum(normal(shape, float64, 0.1, 0.7)), 0xF66B7C5691D903F3);
  EXPECT_EQ(checksum(slice(normal(vast, float32), 0, {starts[3], starts[3] + length})),
            0x8D9459D76E0AB1BC);
}

TEST_P(Random, ComplexPartsAreConsecutiveRealValues) {
  for (const auto& [both, part] : {std::pair(complex64, float32), {complex128, float64}}) {
    EXPECT_EQ(bytes_of(eval(uniform({1001}, both, -1, 2))),
              bytes_of(eval(uniform({2002}, part, -1, 2))));
    EXPECT_EQ(bytes_of(eval(normal({1001}, both, 1, 2))),
              bytes_of(eval(normal({2002}, part, 1, 2))));
  }
}

TEST_P(Random, ViewsAndLayoutsShowTheValuesOfTheWhole) {
  oracle::Dice dice(1);
  for (const oracle::Family& family : oracle::families()) {
    const Shape shape = family.shape(dice);
    const DType dtype = dice.pick({float32, float32, bfloat16, float64, complex64, int4});
    const auto draw = [&](Device on) {
      return random::normal(shape, {.seed = 7, .stddev = 3, .dtype = dtype, .device = on});
    };
    Expr lazy = draw(device());
    Tensor expected = eval(draw(cpu()));
    for (std::int64_t axis = 0; axis < std::ssize(shape) && shape.size() < 4; ++axis) {
      const Slice range{.start = dice.pick<std::optional<std::int64_t>>({std::nullopt, 1, 2, 4}),
                        .step = dice.pick({1, 1, 1, 2, -1})};
      lazy = slice(lazy, axis, range);
      expected = slice(expected, axis, range);
    }
    const oracle::Placement placement = random_placement(dice, family, dtype, lazy.shape());
    const Tensor out =
        placement.in(empty({static_cast<std::int64_t>(placement.reach())}, uint8, device()));
    EXPECT_TRUE(same_bits(eval(lazy, {.out = out}), expected))
        << family.name << '\n'
        << to_string(explain(lazy, {.out = out}), false);
  }
}

TEST_P(Random, ShortRowsShowTheValuesOfOneLongRow) {
  constexpr std::int64_t rows = 300;
  for (const DType dtype : {float32, float64}) {
    for (const std::int64_t columns : {2, 3, 4, 5, 6}) {
      const Expr lazy = uniform({rows, columns}, dtype, 0, 1);
      const Tensor expected = reshape(eval(uniform({rows * columns}, dtype, 0, 1)), lazy.shape());
      const Tensor padded = slice(empty({rows, 8}, dtype, device()), 1, {0, columns});
      const Tensor planar = matrix_transpose(empty({columns, rows}, dtype, device()));
      EXPECT_TRUE(same_bits(eval(lazy, {.out = padded}), expected)) << columns;
      EXPECT_TRUE(same_bits(eval(lazy, {.out = planar}), expected)) << columns;
    }
  }
}

TEST_P(Random, UniformStaysInItsRangeAfterRounding) {
  const Shape many{200'000};
  EXPECT_EQ(extremes(uniform(many, bfloat16, 0.5, 1)), std::pair(0.5, 1 - 0x1p-8));
  EXPECT_EQ(extremes(uniform(many, float16, 2047.2, 2054)), std::pair(2048.0, 2052.0));
  EXPECT_EQ(extremes(uniform(many, float8_e4m3fn, -448, 0)), std::pair(-448.0, -0x1p-9));
  EXPECT_EQ(extremes(uniform(many, float32, 1, 1 + 0x1p-22)), std::pair(1.0, 1 + 0x1p-23));
  EXPECT_EQ(extremes(uniform(many, float32, 2, 2)), std::pair(2.0, 2.0));
  EXPECT_EQ(extremes(uniform(many, int4, -8, 7.5)), std::pair(-8.0, 7.0));
  EXPECT_EQ(extremes(integers(many, uint8, 0, 256)), std::pair(0.0, 255.0));

  constexpr double most = std::numeric_limits<double>::max();
  const auto [least, greatest] = extremes(uniform(many, float64, -most, most));
  EXPECT_THAT(-least / most, testing::DoubleNear(0.9995, 0.0005));
  EXPECT_THAT(greatest / most, testing::DoubleNear(0.9995, 0.0005));
}

TEST_P(Random, NormalIsFinite) {
  for (const DType dtype : {float16, bfloat16}) {
    EXPECT_THAT(values<bool>(isfinite(normal({1'000'000}, dtype))),
                testing::Not(testing::Contains(false)));
  }
  EXPECT_EQ(extremes(normal({1000}, float16, 0, 60'000)), std::pair(-65504.0, 65504.0));
  EXPECT_EQ(extremes(normal({1000}, float8_e4m3fn, 0, 400)), std::pair(-448.0, 448.0));
  EXPECT_EQ(extremes(normal({1000}, int4, 0, 10)), std::pair(-8.0, 7.0));
}

TEST_P(Random, BitsTruncateTheRoundedValue) {
  for (const DType dtype : {bfloat16, float32, float64}) {
    std::vector<double> expected = values<double>(normal({1000}, dtype, 0, 5));
    for (double& x : expected) x = std::trunc(x * 8) / 8;
    EXPECT_EQ(values<double>(random::normal({1000}, {seed, sequence, 0, 5, dtype, device(), 3})),
              expected);
  }
  EXPECT_TRUE(
      same_bits(eval(random::uniform({99}, {seed, sequence, 1e37, 1e38, float32, device(), 24})),
                eval(uniform({99}, float32, 1e37, 1e38))));
}

TEST_P(Random, TakesItsParametersFromTheDevice) {
  const auto scalar = [](auto value) { return tensor<decltype(value)>({value}, Shape{}); };
  EXPECT_TRUE(same_bits(eval(random::uniform({999}, {scalar(seed), scalar(sequence), scalar(-0.1),
                                                     scalar(0.7), float16})),
                        eval(uniform({999}, float16, -0.1, 0.7))));
  const Expr rows = normal({2, 500}, float32, tensor<float>({-100, 100}, Shape{2, 1}));
  EXPECT_TRUE(
      same_bits(eval(select(rows, 0, 1)), eval(slice(normal({1000}, float32, 100), 0, {500}))));
}

TEST_P(Random, NewSeedsCompileNothing) {
  const auto draw = [](const Expr& key) {
    return random::normal({4096}, {.seed = key, .device = device()});
  };
  const Plan plan = prepare(draw, 0);
  const Tensor first = eval(draw(1));
  const std::int64_t misses = cache_stats().misses;
  const Tensor second = eval(draw(2)), planned = plan.run({2})[0];
  EXPECT_EQ(cache_stats().misses, misses);
  EXPECT_FALSE(same_bits(first, second));
  EXPECT_TRUE(same_bits(planned, second));
  EXPECT_TRUE(same_bits(eval(draw(-1)), eval(draw(UINT64_MAX))));
}

TEST_P(Random, DropoutIsOneKernelWithoutAMask) {
  const Tensor x = counting({1000}, float32);
  const Expr y = random::dropout(x, {seed, sequence, 0.2});
  const Explanation explanation = explain(y);
  EXPECT_EQ(explanation.kernels.size(), 1);
  EXPECT_EQ(explanation.scratch_bytes, 0);
  const std::vector<float> got = values(y);
  for (int i = 0; i < 1000; ++i)
    ASSERT_EQ(got[i], static_cast<double>(word(i, 32)) < 0.2 * 0x1p32 ? 0 : i * 1.25F) << i;

  EXPECT_THAT(values(random::dropout(x * nan, {.seed = 1, .p = 1})), testing::Each(0));
  EXPECT_TRUE(same_bits(eval(random::dropout(x, {.seed = 1, .p = 0})), x));
  EXPECT_EQ(random::dropout(astype(x, bfloat16), {.seed = 1}).dtype(), bfloat16);
}

TEST_P(Random, ADistributionChoosesAFillAtRunTime) {
  const auto sample = [](const random::Distribution& distribution) {
    return eval(random::sample(distribution, {2, 2}, {seed, sequence, float16, device()}));
  };
  EXPECT_TRUE(same_bits(sample(random::Uniform{-2, 2}), eval(uniform({2, 2}, float16, -2, 2))));
  EXPECT_TRUE(
      same_bits(sample(random::Normal{0, 9, 0}), eval(trunc(normal({2, 2}, float16, 0, 9)))));
  EXPECT_THAT(sample(random::Identity{}).to_vector<float>(), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(sample(random::Sequential{1, 2, Fastest::first_index}).to_vector<float>(),
              ElementsAre(1, 5, 3, 7));
  EXPECT_THAT(sample(random::Constant{0.5}).to_vector<float>(), testing::Each(0.5));
}

TEST(RandomErrors, NameTheCause) {
  const Shape shape{4};
  EXPECT_ERROR(random::uniform(shape, {.seed = 1, .low = 2}), ValueError, "uniform", "low is 2",
               "high, 1");
  EXPECT_ERROR(random::uniform(shape, {.seed = 1, .high = nan}), ValueError, "uniform",
               "high is nan");
  EXPECT_ERROR(random::uniform(shape, {.seed = 1, .high = 1e6, .dtype = float16}), ValueError,
               "float16", "65504");
  EXPECT_ERROR(random::uniform(shape, {.seed = 1, .dtype = bfloat16, .bits = 9}), ValueError,
               "bits is 9", "0 to 8");
  EXPECT_ERROR(random::uniform(shape, {.seed = 1, .dtype = bool_}), TypeError, "bernoulli");
  EXPECT_ERROR(random::uniform(shape, {.seed = 1.5}), TypeError, "seed", "integer");
  EXPECT_ERROR(random::normal(shape, {.seed = 1, .stddev = -1}), ValueError, "normal",
               "stddev is -1");
  EXPECT_ERROR(random::normal(shape, {.seed = 1, .mean = empty({3})}), ValueError, "normal", "(3,)",
               "(4,)");
  EXPECT_ERROR(random::integers(shape, {.seed = 1, .low = 3, .high = 3}), ValueError, "integers",
               "[3, 3)");
  EXPECT_ERROR(random::integers(shape, {.seed = 1, .high = 17, .dtype = uint4}), ValueError,
               "[0, 17)", "uint4");
  EXPECT_ERROR(random::integers(shape, {.seed = 1, .high = 2.5}), TypeError, "high", "integer");
  EXPECT_ERROR(random::bernoulli(shape, {.seed = 1, .p = 1.5}), ValueError, "bernoulli",
               "p is 1.5");
  EXPECT_ERROR(random::dropout(empty(shape, int8), {.seed = 1}), TypeError, "dropout", "int8");
}

SUITE_ON_EACH_DEVICE(HugeRandom);

TEST_P(HugeRandom, NormalIsFiniteInAHundredMillionDraws) {
  const std::vector<std::uint8_t> is_finite =
      bytes_of(eval(isfinite(random::normal({100'000'000}, {.seed = 1, .device = device()}))));
  EXPECT_EQ(std::memchr(is_finite.data(), 0, is_finite.size()), nullptr);
}

}  // namespace
}  // namespace fusewise::test
