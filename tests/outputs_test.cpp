// Where results go: new tensors, the caller's, and those that overlap an input.

#include <sys/mman.h>
#include <unistd.h>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Outputs);

TEST_P(Outputs, AreRowMajorUnlessTheyKeepTheInputsOrder) {
  const Expr y = permute_dims(counting({2, 3, 4}), {2, 0, 1}) + 1;
  const Tensor kept = eval(y, {.order = Order::keep});
  EXPECT_EQ(eval(y).strides(), Strides({6, 3, 1}));
  EXPECT_EQ(kept.strides(), Strides({1, 12, 4}));
  EXPECT_TRUE(same_bits(kept, eval(y)));
}

TEST_P(Outputs, OfABareTensorAreCopies) {
  const Tensor x = counting({3});
  eval(x).set_item({0}, 5);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(0, 1, 2));
}

TEST_P(Outputs, TakeTheSameKindOrAHigherOne) {
  const Tensor out = counting({2, 2}, float16);
  eval(counting({2}, int64) + 5, {.out = out});
  EXPECT_THAT(out.to_vector<float>(), ElementsAre(5, 6, 5, 6));
  EXPECT_ERROR(eval(out * 2, {.out = counting({2, 2}, int32)}), TypeError, "float16", "int32",
               "astype");
}

TEST_P(Outputs, AreAllCheckedBeforeAnyIsWritten) {
  const Tensor good = counting({3}), small = counting({2});
  EXPECT_ERROR(eval({good + 1, good + 2}, {.out = {good, small}}), ValueError, "(3,)", "(2,)");
  EXPECT_ERROR(eval({good + 1, good + 2}, {.out = good}), ValueError, "2", "1");
  EXPECT_THAT(good.to_vector<float>(), ElementsAre(0, 1, 2));
}

TEST_P(Outputs, KeepANansBitsOnlyIfTheyMerelyMoveThem) {
  const Tensor bits = tensor<std::uint32_t>({0xFFA00001, 0x7FC00002});
  const Tensor x = eval(bitcast(bits, float32));
  const auto stored = [](const Expr& y) { return values<std::uint32_t>(bitcast(eval(y), uint32)); };
  EXPECT_THAT(stored(concat({flip(x, {0}), x})),
              ElementsAre(0x7FC00002, 0xFFA00001, 0xFFA00001, 0x7FC00002));
  EXPECT_THAT(stored(x * 1), testing::Each(0x7FFFFFFF));
  EXPECT_THAT(stored(where(x != x, x, 0)), testing::Each(0x7FFFFFFF));
}

SUITE_ON_EACH_DEVICE(Overlap);

TEST_P(Overlap, ActsAsIfInputsWereReadFirst) {
  constexpr std::int64_t length = 300'001;  // Long enough for several threads and blocks.
  const Tensor x = counting({length}, int32), original = counting({length}, int32);
  eval(slice(x, 0, {0, -1}) + 1, {.out = slice(x, 0, {1})});
  EXPECT_TRUE(same_bits(x, original));
  eval(x + flip(x, {0}), {.out = x});
  EXPECT_EQ(x.to_vector<int>(), std::vector<int>(length, length - 1));
}

TEST_P(Overlap, AddsAMatrixToItsTranspose) {
  const Tensor x = counting({100, 100}, int32);
  eval(x + matrix_transpose(x), {.out = x});
  const std::vector<int> sums = x.to_vector<int>();
  for (int i = 0; i < 10'000; ++i) ASSERT_EQ(sums[i], 101 * (i / 100 + i % 100)) << i;
}

TEST_P(Overlap, SubtractsARowOfTheOutputItself) {
  const Tensor x = counting({2000, 64}, int32);
  eval(x - select(x, 0, 0), {.out = x});
  EXPECT_THAT(select(x, 0, -1).to_vector<int>(), testing::Each(1999 * 64));
}

TEST_P(Overlap, SwapsTensorsOfOneShapeOrOfTwo) {
  const Tensor a = tensor<int>({1, 2}), b = tensor<int>({3, 4}), c = tensor<int>({5, 6, 7});
  eval({b, a}, {.out = {a, b}});
  EXPECT_THAT(values<int>(concat({a, b})), ElementsAre(3, 4, 1, 2));
  eval({slice(c, 0, {1}), select(a, 0, 0) + c}, {.out = {a, c}});
  EXPECT_THAT(values<int>(concat({a, c})), ElementsAre(6, 7, 8, 9, 10));
}

TEST_P(Overlap, IsSeenBetweenSeparateWrappingsOfOneBuffer) {
  const Tensor wide = counting({4096}, int32);
  const Tensor narrow = wrap(wide.mutable_data(), {4096}, int16, device());
  const std::vector<int> before = narrow.to_vector<int>();
  eval(narrow, {.out = wide});
  EXPECT_EQ(wide.to_vector<int>(), before);
}

TEST_P(Overlap, AllowsInterleavedOutputs) {
  const Tensor y = counting({6}, int32), x = counting({3}, int32);
  eval({x, -x}, {.out = {slice(y, 0, {0, {}, 2}), slice(y, 0, {1, {}, 2})}});
  EXPECT_THAT(y.to_vector<int>(), ElementsAre(0, 0, 1, -1, 2, -2));
}

TEST_P(Overlap, OfAnOutputWithItselfIsRefused) {
  const Tensor one = tensor<float>({5}), million = broadcast_to(one, {1'000'000});
  EXPECT_ERROR(eval(million + 1, {.out = million}), ValueError, "overlap");
  EXPECT_EQ(one.item().as<float>(), 5);

  const Tensor memory = counting({16});
  const Tensor windows =
      wrap(memory.mutable_data(), {4, 3}, float32, device(), {.strides = Strides{2, 3}});
  EXPECT_ERROR(eval(1, {.out = windows}), ValueError, "overlap");
  eval(1, {.out = slice(windows, 0, {0, 3})});
  EXPECT_THAT(slice(memory, 0, {0, 12}).to_vector<float>(),
              ElementsAre(1, 1, 1, 1, 1, 1, 1, 1, 1, 9, 1, 11));
}

TEST_P(Overlap, OfTwoOutputsIsRefused) {
  const Tensor y = counting({5});
  EXPECT_ERROR(eval({1, 2}, {.out = {slice(y, 0, {0, 3}), slice(y, 0, {2})}}), ValueError,
               "overlap");
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(0, 1, 2, 3, 4));
}

/// Pages with no memory on either side: a vector that reaches past them ends the process.
class FencedPages : public testing::Test {
 protected:
  void SetUp() override {
    mapping_ = static_cast<std::uint8_t*>(
        mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(mprotect(mapping_ + size, size, PROT_READ | PROT_WRITE), 0);
  }
  void TearDown() override { munmap(mapping_, 3 * size); }

  /// A tensor of ones that touches their start or their end.
  Tensor at_edge(bool at_end, std::int64_t length, DType dtype) const {
    const std::int64_t bytes = (length * bit_width(dtype) + 7) / 8;
    Tensor x = wrap(mapping_ + (at_end ? 2 * size - bytes : size), {length}, dtype);
    eval(1, {.out = x});
    return x;
  }

 private:
  static inline const std::int64_t size = std::int64_t{64} * getpagesize();
  std::uint8_t* mapping_ = nullptr;
};

TEST_F(FencedPages, AreNeverReadOrWrittenPast) {
  for (const DType dtype : {uint4, uint8, float16, float32}) {
    for (const std::int64_t rows : {1, 7, 17, 33, 67, 129}) {
      for (const bool at_end : {false, true}) {
        const Tensor x = at_edge(at_end, 3 * rows, dtype), pixels = reshape(x, {rows, 3});
        for (const Tensor& view :
             {x, flip(x, {0}), slice(x, 0, {2, {}, 3}), slice(x, 0, {.step = -2}),
              matrix_transpose(pixels), select(pixels, 1, 0), flip(pixels, {1})}) {
          const Tensor twos = eval(view + 1);
          EXPECT_THAT(twos.to_vector<float>(), testing::Each(2));
          eval(twos - 1, {.out = view});
        }
      }
    }
  }
}

TEST_F(FencedPages, AreNeverPassedWhenConditionsOutnumberTheMaskRegisters) {
  for (const DType dtype : {uint8, float16, float64}) {
    const Expr x = astype(at_edge(false, 6, dtype), float64);
    for (int conditions = 4; conditions <= 12; ++conditions) {
      Expr y = x;
      for (const int change : {1, -1}) {
        for (int i = 0; i < conditions; ++i) y = where(x < i + 2, y + change, y);
      }
      const Tensor out = at_edge(true, 6, uint8);
      eval(y != x, {.out = out});
      EXPECT_THAT(out.to_vector<float>(), testing::Each(0));
    }
  }
}

TEST_F(FencedPages, AreNeverReducedPast) {
  for (const DType dtype : {uint8, float32}) {
    for (const std::int64_t length : {5, 97, 9001}) {
      const std::int64_t rows = 50'000 / length;
      for (const bool at_end : {false, true}) {
        const Tensor x = reshape(at_edge(at_end, rows * length, dtype), {rows, length});
        for (const Tensor& view : {x, flip(x, {0}), flip(x, {1}), slice(x, 1, {.step = 2})}) {
          EXPECT_THAT(values(sum(view, 0)), testing::Each(rows));
          EXPECT_THAT(values(sum(view, 1)), testing::Each(view.shape()[1]));
          EXPECT_THAT(values(max(view, 0)), testing::Each(1));
          EXPECT_THAT(values(max(view, 1)), testing::Each(1));
        }
      }
    }
  }
}

}  // namespace
}  // namespace fusewise::test
