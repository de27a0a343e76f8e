// `bitcast` between dtypes of different widths.

#include "oracle/dice.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// The memory of a row-major copy, with 4-bit elements in pairs.
Bytes packed_bytes(const Tensor& x) {
  Bytes bytes = bytes_of(x);
  if (bit_width(x.dtype()) != 4) return bytes;
  Bytes pairs(bytes.size() / 2);
  for (std::size_t i = 0; i < pairs.size(); ++i)
    pairs[i] = (bytes[2 * i] & 15) | (bytes[2 * i + 1] & 15) << 4;
  return pairs;
}

SUITE_ON_EACH_DEVICE(Bitcast);

TEST_P(Bitcast, PutsTheFirstNarrowElementLowest) {
  const Tensor bytes = tensor<std::uint8_t>({0x21, 0xf8, 0x80, 0x3f});
  EXPECT_THAT(values(astype(bitcast(bytes, int4), float32)),
              ElementsAre(1, 2, -8, -1, 0, -8, -1, 3));
  EXPECT_THAT(values<std::uint32_t>(bitcast(bytes, uint32)), ElementsAre(0x3f80f821));
  EXPECT_EQ(values(astype(bitcast(bytes, bfloat16), float32))[1], 1);
  EXPECT_EQ(bitcast(empty({3, 0}, int32, device()), int4).shape(), (Shape{3, 0}));
}

TEST_P(Bitcast, KeepsEveryBitBetweenAnyWidths) {
  oracle::Dice dice(1);
  const std::vector<DType> dtypes =
      device() == cpu() ? std::vector{int4, uint8, bfloat16, float32, float64, complex128}
                        : std::vector{int4, bfloat16, float64};
  for (const DType from : dtypes) {
    const Tensor x = dice.tensor({3, 512 / bit_width(from)}, from);
    for (const DType to : dtypes) {
      const Tensor y = eval(bitcast(x.to(device()), to));
      EXPECT_EQ(y.shape(), (Shape{3, 512 / bit_width(to)}));
      EXPECT_EQ(packed_bytes(y), packed_bytes(x)) << from << " to " << to;
    }
  }
}

TEST_P(Bitcast, ReadsMisalignedStridedAndComputedSources) {
  oracle::Dice dice(2);
  const std::vector<std::function<Expr(const Expr&)>> sources{
      [](const Expr& x) { return slice(x, 1, {1, 17}); },
      [](const Expr& x) { return slice(x, 1, {0, 32, 2}); },
      [](const Expr& x) { return matrix_transpose(x); },
      [](const Expr& x) { return flip(slice(x, 1, {0, 32}), {0}); },
      [](const Expr& x) { return broadcast_to(slice(x, 1, {0, 1}), {8, 8}); },
      [](const Expr& x) { return astype(slice(x, 1, {0, 32}) + 1, x.dtype()); }};
  for (const auto& [from, to] : {std::pair(uint8, uint32), {uint4, uint8}, {int16, int4}}) {
    const Tensor x = dice.tensor({8, 35}, from);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      EXPECT_EQ(packed_bytes(eval(bitcast(sources[i](x.to(device())), to))),
                packed_bytes(eval(sources[i](x))))
          << from << " to " << to << ", source " << i;
    }
  }
}

TEST_P(Bitcast, TakesViewsAndFormulasAfterIt) {
  const Tensor words = tensor<std::uint16_t>({0x0201, 0x0403, 0x0605, 0x0807}, Shape{2, 2});
  const Expr bytes = bitcast(words, uint8);
  EXPECT_THAT(values<std::uint8_t>(matrix_transpose(bytes)), ElementsAre(1, 5, 2, 6, 3, 7, 4, 8));
  EXPECT_THAT(values<std::uint8_t>(slice(bytes, 1, {1, 3}) * 2), ElementsAre(4, 6, 12, 14));
  EXPECT_THAT(values<std::uint32_t>(bitcast(bytes + 1, uint32)),
              ElementsAre(0x05040302, 0x09080706));
  EXPECT_EQ(explain(bytes * 2).scratch_bytes, 0);
}

TEST_P(Bitcast, MayOverwriteItsSource) {
  constexpr std::int64_t size = 1 << 16;
  oracle::Dice dice(3);
  const Tensor original = dice.tensor({size}, uint8);
  const Bytes before = bytes_of(original);

  Tensor bytes = tensor(before);
  eval(bitcast(flip(bytes, {0}), uint32),
       {.out = wrap(bytes.mutable_data(), {size / 4}, uint32, device())});
  EXPECT_EQ(bytes_of(bytes), Bytes(before.rbegin(), before.rend()));

  // The first half unpacks over the whole.
  bytes = tensor(before);
  eval(astype(bitcast(slice(bytes, 0, {0, size / 2}), uint4), uint8), {.out = bytes});
  Bytes nibbles(size);
  for (std::int64_t i = 0; i < size; ++i) nibbles[i] = before[i / 2] >> i % 2 * 4 & 15;
  EXPECT_EQ(bytes_of(bytes), nibbles);
}

TEST_P(Bitcast, FollowsTheAlignmentOfEachRunOfAPlan) {
  const Tensor bytes = tensor<std::uint8_t>({1, 2, 3, 4, 5, 6, 7, 8, 9});
  const auto as_words = [](const Expr& x) { return bitcast(x, uint32) + 1; };
  const Plan plan = prepare({.adaptive = true}, as_words, slice(bytes, 0, {0, 8}));
  EXPECT_THAT(values<std::uint32_t>(plan.run({slice(bytes, 0, {0, 8})})[0]),
              ElementsAre(0x04030202, 0x08070606));
  EXPECT_THAT(values<std::uint32_t>(plan.run({slice(bytes, 0, {1, 9})})[0]),
              ElementsAre(0x05040303, 0x09080707));
}

TEST(BitcastErrors, NameTheCause) {
  EXPECT_ERROR(bitcast(ones({2, 6}, {uint8}), float32), ValueError, "(2, 6)", "multiple of 4");
  EXPECT_ERROR(bitcast(ones({}, {float32}), int16), TypeError, "0-d", "astype");
  EXPECT_ERROR(bitcast(ones({4}, {bool_}), int32), TypeError, "bool", "uint8");
}

}  // namespace
}  // namespace fusewise::test
