// Sorts and selections of each size that a back end treats in its own way. The random expressions
// of the sorted_* families cover layouts and fusion, and python/tests/test_sorting.py the rest.

#include <cstring>

#include "oracle/dice.hpp"
#include "oracle/sorts.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Sorting);

TEST_P(Sorting, PutsNaNsOfBothSignsLastAndKeepsZerosInOrder) {
  const Tensor x = tensor<float>({0.0F, -nan, -0.0F, -inf, nan, 0.0F});
  EXPECT_THAT(values<std::int64_t>(argsort(x)), ElementsAre(3, 0, 2, 5, 1, 4));
  EXPECT_TRUE(same_bits(eval(sort(x)), tensor<float>({-inf, 0.0F, -0.0F, 0.0F, -nan, nan})));
  EXPECT_THAT(values<std::int64_t>(top_k(x, 4).indices), ElementsAre(1, 4, 0, 2));
  EXPECT_THAT(values<std::int64_t>(top_k(x, 3, 0, {.largest = false}).indices),
              ElementsAre(3, 0, 2));
}

TEST_P(Sorting, KeepsTiesInOrderAmongAMillion) {
  constexpr std::int64_t repeats = 166'667;
  const Tensor six = tensor<float>({0.0F, -nan, -0.0F, -inf, nan, 0.0F});
  const Tensor x = eval(reshape(broadcast_to(Expr(six), {repeats, 6}), {-1}));
  std::vector<std::int64_t> expected;
  for (const std::vector<int>& equal : {std::vector{3}, {0, 2, 5}, {1, 4}}) {
    for (std::int64_t first = 0; first < x.size(); first += 6) {
      for (const int position : equal) expected.push_back(first + position);
    }
  }
  EXPECT_TRUE(same_bits(eval(argsort(x)), tensor(expected)));
  EXPECT_TRUE(same_bits(eval(sort(x)), eval(take(x, tensor(expected)))));
}

TEST_P(Sorting, IsStableWhenDescending) {
  EXPECT_THAT(values<std::int64_t>(argsort(tensor<float>({5, 7, 5, 7}), 0, {.descending = true})),
              ElementsAre(1, 3, 0, 2));
  EXPECT_THAT(
      values<std::uint8_t>(sort(tensor<std::uint8_t>({4, 0, 255}), 0, {.descending = true})),
      ElementsAre(255, 4, 0));
}

TEST_P(Sorting, SearchesInTheSameOrder) {
  const Tensor sorted = tensor<float>({-inf, -0.0F, 0.0F, 2, nan, -nan});
  const Tensor wanted = tensor<float>({0.0F, -0.0F, -nan, inf, -inf, 1});
  EXPECT_THAT(values<std::int64_t>(searchsorted(sorted, wanted)), ElementsAre(1, 1, 4, 4, 0, 3));
  EXPECT_THAT(values<std::int64_t>(searchsorted(sorted, wanted, {.side = SearchSide::right})),
              ElementsAre(3, 3, 6, 4, 1, 3));
  const Tensor unsorted = tensor<int>({30, 10, 20});
  EXPECT_THAT(values<std::int64_t>(searchsorted(unsorted, 25, {.sorter = argsort(unsorted)})),
              ElementsAre(2));
}

TEST_P(Sorting, SortsInPlace) {
  for (const std::int64_t length : {100, 300'000}) {
    const Tensor x = eval(astype(flip(counting({length}, int32), {0}) * 256 / length, uint8));
    const Tensor expected = eval(Expr(flip(x, {0})) + 0);
    eval(sort(x), {.out = x});
    EXPECT_TRUE(same_bits(x, expected));
  }
}

TEST_P(Sorting, RefusesBadArguments) {
  const Tensor x = counting({2, 3});
  EXPECT_ERROR(sort(astype(x, complex64)), TypeError, "sort", "complex64 has no order");
  EXPECT_ERROR(top_k(x, 4), ValueError, "k is 4", "which is 3");
  EXPECT_ERROR(top_k(x, -1), ValueError, "k is -1");
  EXPECT_ERROR(argsort(zeros({std::int64_t{1} << 31})), ValueError, "argsort", "2^31 - 1");
  EXPECT_ERROR(searchsorted(x, counting({3})), ValueError, "as many axes");
  EXPECT_ERROR(searchsorted(x, x, {.sorter = tensor<int>({0})}), ValueError, "the sorter has");
}

enum class Data : std::uint8_t {
  any_bits,
  /// With many ties, zeros and NaNs.
  special,
  /// They differ only in their low bits, but for a few.
  clustered,
  rising,
  falling,
  equal,
};

oracle::Bytes draw(oracle::Dice& dice, Data data, DType dtype, std::int64_t size) {
  const std::int64_t width = bit_width(dtype) / 8;
  oracle::Bytes bytes(size * width);
  std::vector<std::uint64_t> special(64);
  for (std::uint64_t& bits : special) bits = dice.element(dtype);
  for (std::size_t i = 0; i < 8 && kind_of(dtype) == Kind::floating; ++i)
    special[i] = (i % 2 << (8 * width - 1)) | (i < 4 ? 0 : (~0ULL >> (65 - 8 * width)) - i / 6);
  for (std::int64_t i = 0; i < size; ++i) {
    const std::uint64_t any = dice.below(SIZE_MAX);
    const std::array<std::uint64_t, 6> choices{
        any,      special[any % 64], any % 4999 == 0 ? any : special[8] ^ (any % 2'000'003),
        0ULL + i, 0ULL + size - i,   special[8]};
    std::memcpy(&bytes[i * width], &choices[static_cast<std::size_t>(data)], width);
  }
  return bytes;
}

struct SortCase {
  DType dtype;
  std::int64_t rows;
  std::int64_t length;
  /// Of `top_k`.
  std::int64_t count = length;
  bool sorts_columns = false;
};

/// Checks the values and the positions, each alone and both together.
void expect_sorts(Device device, const SortCase& test, Data data, oracle::Dice& dice) {
  const auto [dtype, rows, length, count, sorts_columns] = test;
  const bool is_descending = dice.percent(50);
  SCOPED_TRACE(testing::Message() << dtype << ", " << rows << " x " << length << ", first " << count
                                  << ", data " << static_cast<int>(data) << ", descending "
                                  << is_descending << ", columns " << sorts_columns);
  const std::int64_t width = bit_width(dtype) / 8;
  const oracle::Bytes bytes = draw(dice, data, dtype, rows * length);
  oracle::Bytes expected;
  std::vector<std::int64_t> positions;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::uint8_t* const first = bytes.data() + row * length * width;
    std::vector<oracle::Real> numbers(length);
    for (std::int64_t i = 0; i < length; ++i) {
      oracle::Bits bits = 0;
      std::memcpy(&bits, first + i * width, width);
      numbers[i] = oracle::decode(bits, dtype).real;
    }
    std::vector<std::int64_t> order = oracle::sorted_positions(numbers, is_descending);
    order.resize(count);
    positions.insert(positions.end(), order.begin(), order.end());
    for (const std::int64_t i : order)
      expected.insert(expected.end(), first + i * width, first + (i + 1) * width);
  }

  const auto lay_out = [&](const Expr& x) { return eval(sorts_columns ? matrix_transpose(x) : x); };
  const auto upload = [&](const oracle::Bytes& elements) {
    return lay_out(bitcast(reshape(from_vector(elements, {}, device), {rows, -1}), test.dtype));
  };
  const TopK sorted = top_k(upload(bytes), count, sorts_columns ? 0 : 1, {is_descending});
  const std::vector<Tensor> both = eval({sorted.values, sorted.indices});
  const Tensor expected_values = upload(expected);
  EXPECT_TRUE(same_bits(both[0], expected_values));
  EXPECT_TRUE(same_bits(both[1], lay_out(from_vector(positions, Shape{rows, count}, device))));
  EXPECT_TRUE(same_bits(eval(sorted.values), expected_values));
}

void expect_all_sort(Device device, std::initializer_list<SortCase> tests) {
  oracle::Dice dice(tests.begin()->length);
  for (const SortCase& test : tests) {
    for (const Data data : {Data::any_bits, Data::special, Data::clustered,
                            dice.pick({Data::rising, Data::falling, Data::equal})}) {
      expect_sorts(device, test, data, dice);
    }
  }
}

TEST_P(Sorting, ShortRows) {
  expect_all_sort(device(), {{float32, 3001, 2},
                             {int8, 700, 7},
                             {float64, 301, 33},
                             {float8_e4m3fn, 50, 100},
                             {bfloat16, 70, 257, 257, true}});
}

TEST_P(Sorting, RowsThatFitACache) {
  expect_all_sort(device(), {{float32, 9, 1024},
                             {uint64, 5, 1500, 700},
                             {int32, 19, 2049, 2049, true},
                             {float16, 2, 8192},
                             {float64, 1, 4096}});
}

TEST_P(Sorting, LongRows) {
  expect_all_sort(device(), {{float32, 1, 40'001},
                             {uint8, 2, 33'000},
                             {float64, 3, 17'000, 17'000, true},
                             {bfloat16, 1, 70'000, 9000}});
}

TEST_P(Sorting, FewOfShortRows) {
  expect_all_sort(device(), {{float32, 101, 256, 8},
                             {int16, 50, 64, 1},
                             {float64, 20, 999, 17, true},
                             {float8_e5m2, 9, 3000, 100}});
}

TEST_P(Sorting, FewOfLongRows) {
  expect_all_sort(device(), {{bfloat16, 1, 128'256, 50},
                             {float32, 2, 50'257, 5},
                             {int64, 1, 40'000, 512},
                             {uint8, 3, 20'000, 300, true}});
}

SUITE_ON_EACH_DEVICE(HugeSorts);

TEST_P(HugeSorts, Rows) {
  expect_all_sort(device(), {{float32, 1, 1'200'003}, {int64, 2, 300'000}, {float16, 1, 400'000}});
}

// The oracle would take too long. Only one order of the positions makes the pairs rise throughout.
TEST_P(HugeSorts, ARowThatFillsAGpu) {
  static constexpr std::int64_t length = 7'000'001;
  const Tensor noise = eval(random::normal({length}, {.seed = 1, .device = device()}));
  for (const DType dtype : {float32, float64, int8}) {
    const Tensor x = eval(astype(noise * 40, dtype));
    const std::vector<Tensor> sorted = eval({sort(x), argsort(x)});
    const auto change_of = [](const Tensor& y, auto compare) {
      return compare(slice(y, 0, {0, length - 1}), slice(y, 0, {1, length}));
    };
    const Expr rises = change_of(sorted[0], std::less()) |
                       (change_of(sorted[0], std::equal_to()) & change_of(sorted[1], std::less()));
    const Expr agrees = (take(x, sorted[1]) == sorted[0]) & (eval(sort(x)) == sorted[0]);
    EXPECT_THAT(values<bool>(all(rises) & all(agrees)), ElementsAre(true)) << dtype;
  }
}

TEST_P(HugeSorts, Selections) {
  expect_all_sort(device(), {{float32, 1, 1'000'001, 100}, {bfloat16, 300, 4000, 20}});
}

TEST_P(HugeSorts, SeededShapes) {
  oracle::Dice dice(21);
  for (int trial = 0; trial < 40; ++trial) {
    const std::int64_t length = dice.between(2, std::int64_t{4} << dice.between(0, 15));
    const std::int64_t few =
        std::min(dice.between(1, std::int64_t{1} << dice.between(0, 10)), length);
    const SortCase test{
        dice.pick({float32, float32, bfloat16, float64, int8, uint16, int32, int64}),
        dice.between(1, 1 + (100'000 >> dice.between(0, 4)) / length), length,
        dice.percent(50) ? few : length, dice.percent(30)};
    expect_sorts(device(), test, static_cast<Data>(dice.below(6)), dice);
  }
}

}  // namespace
}  // namespace fusewise::test
