#include "oracle/memory.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

class Fills : public OnEachDevice {
 protected:
  static FillOptions here(std::optional<DType> dtype = {}) { return {dtype, device()}; }
};
INSTANTIATE_ON_EACH_DEVICE(Fills);

using Complex = std::complex<double>;

TEST(FillTypes, FollowTheirScalars) {
  EXPECT_EQ(full({2}, true).dtype(), bool_);
  EXPECT_EQ(full({2}, 1).dtype(), int64);
  EXPECT_EQ(full({2}, 1.5).dtype(), float32);
  EXPECT_EQ(full({2}, Complex(0, 1)).dtype(), complex64);
  EXPECT_EQ(full({2}, empty({}, int4)).dtype(), int4);
  EXPECT_EQ(zeros({2}).dtype(), float32);
  EXPECT_EQ(ones_like(empty({2}, uint4)).dtype(), uint4);
  EXPECT_EQ(arange(3).dtype(), int64);
  EXPECT_EQ(arange(0, 1, 0.5).dtype(), float32);
  EXPECT_EQ(linspace(0, 1, 3).dtype(), float32);
  EXPECT_EQ(tril(empty({2, 2}, float8_e5m2)).dtype(), float8_e5m2);
}

TEST(FillErrors, NameTheCause) {
  EXPECT_ERROR(full({-1}, 0), ValueError, "full", "negative");
  EXPECT_ERROR(full({2}, 8, {int4}), ValueError, "full", "8", "int4");
  EXPECT_ERROR(full({2}, empty({2})), ValueError, "full", "0-d");
  EXPECT_ERROR(full({2}, Complex(0, 1), {float32}), TypeError, "full", "complex");
  EXPECT_ERROR(full({2}, ones({}, {.device = cuda(0)}), {.device = cpu()}), ValueError, "full",
               "cuda:0", "cpu");
  EXPECT_ERROR(arange(0, 1, 0), ValueError, "arange", "steps of 0");
  EXPECT_ERROR(arange(0, inf), ValueError, "arange", "inf");
  EXPECT_ERROR(linspace(0, 1, -1), ValueError, "linspace", "-1");
  EXPECT_ERROR(coordinate({2}, 1), IndexError, "coordinate", "axis 1");
  EXPECT_ERROR(linear_fill({2, 2}, 0, {1}), ValueError, "linear_fill", "2 steps");
  EXPECT_ERROR(triu(empty({2})), ValueError, "triu", "2 axes");
}

TEST_P(Fills, ComeInEveryDType) {
  for (const DType dtype : all_dtypes()) {
    const std::vector<Tensor> got =
        eval({zeros({2, 2}, here(dtype)), ones({2, 2}, here(dtype)), identity({2, 2}, here(dtype)),
              sequential({2, 2}, 0, 1, Fastest::last_index, here(dtype))});
    const auto expected = [&](const std::vector<int>& elements) {
      return eval(astype(from_vector(elements, Shape{2, 2}), dtype));
    };
    EXPECT_EQ(got[0].device(), device());
    EXPECT_TRUE(same_bits(got[0], expected({0, 0, 0, 0})));
    EXPECT_TRUE(same_bits(got[1], expected({1, 1, 1, 1})));
    EXPECT_TRUE(same_bits(got[2], expected({1, 0, 0, 1})));
    EXPECT_TRUE(same_bits(got[3], expected({0, 1, 2, 3})));
  }
}

TEST_P(Fills, TakeTheDeviceThatTheyMeetAndNeedNoMemory) {
  const Tensor x = counting({2, 3}, int32);
  EXPECT_EQ(eval(zeros_like(x)).device(), device());
  const MemoryLimit nothing_more(device(), 0);
  eval(x + arange(3, {int32}), {.out = x});
  eval(full({2}, -1), {.out = select(x, 1, 1)});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(0, -1, 4, 3, -1, 7));
}

TEST_P(Fills, AreRoundedOnceEvenWhenFused) {
  // Through float32, this would round to the tie and then down.
  EXPECT_THAT(values<double>(astype(full({1}, 2049.0000001, here(float16)), float64)),
              ElementsAre(2050));
  EXPECT_THAT(values(astype(arange(2048, 2050, 1, here(float16)), float32)),
              ElementsAre(2048, 2048));
}

TEST_P(Fills, ArangeStopsShortAndIsExactForIntegers) {
  EXPECT_THAT(values<int>(arange(7, 0, -3, here())), ElementsAre(7, 4, 1));
  EXPECT_THAT(values<int>(arange(3, 3, 1, here())), ElementsAre());
  EXPECT_THAT(values<int>(arange(3, 0, 1, here())), ElementsAre());
  EXPECT_THAT(values(arange(0, 1, 0.3, here())), ElementsAre(0, 0.3F, 0.6F, 0.9F));
  EXPECT_THAT(values<std::int64_t>(arange(INT64_MAX - 2, INT64_MAX, 1, here())),
              ElementsAre(INT64_MAX - 2, INT64_MAX - 1));
  EXPECT_THAT(values<std::uint64_t>(arange(UINT64_MAX, 0, INT64_MIN, here())),
              ElementsAre(UINT64_MAX, INT64_MAX));
}

TEST_P(Fills, LinspaceEndsExactly) {
  const std::vector<double> steps = values<double>(linspace(0.1, 0.7, 50, {float64, device()}));
  for (int i = 0; i < 49; ++i) EXPECT_EQ(steps[i], 0.1 + i * ((0.7 - 0.1) / 49));
  EXPECT_EQ(steps.back(), 0.7);
  EXPECT_THAT(values(linspace(0, 1, 4, {.device = device(), .endpoint = false})),
              ElementsAre(0, 0.25, 0.5, 0.75));
  EXPECT_THAT(values(linspace(3, 9, 1, {.device = device()})), ElementsAre(3));
  EXPECT_THAT(values<int>(linspace(-1, 1, 5, {int8, device()})), ElementsAre(-1, -1, 0, 0, 1));
  EXPECT_THAT(values<Complex>(linspace(0, Complex(2, -4), 3, {.device = device()})),
              ElementsAre(0.0, Complex(1, -2), Complex(2, -4)));
}

TEST_P(Fills, FollowCoordinates) {
  EXPECT_THAT(values<int>(coordinate({2, 3}, -2, here())), ElementsAre(0, 0, 0, 1, 1, 1));
  EXPECT_THAT(values(linear_fill({2, 3}, 1, {10, tensor<float>({0.5}, Shape{})})),
              ElementsAre(1, 1.5, 2, 11, 11.5, 12));
  EXPECT_THAT(values<int>(sequential({2, 3}, 0, 1, Fastest::first_index, here())),
              ElementsAre(0, 2, 4, 1, 3, 5));
  EXPECT_THAT(values<int>(sequential({4}, 6, 1, Fastest::last_index, here(int4))),
              ElementsAre(6, 7, -8, -7));
  EXPECT_THAT(values<int>(sequential({}, 6, 1, Fastest::last_index, here())), ElementsAre(6));
}

TEST_P(Fills, DoNotStallInFloat16) {
  const std::vector<float> got =
      values(sequential({5000}, 0, 1, Fastest::last_index, here(float16)));
  for (int i = 0; i < 5000; ++i)
    ASSERT_EQ(got[i], oracle::convert({static_cast<oracle::Real>(i)}, int32, float16).real) << i;
}

TEST_P(Fills, CountPastTwoToThe32) {
  const Expr vast = sequential({1 << 20, 1 << 20}, 0, 1, Fastest::last_index, here());
  EXPECT_THAT(values<std::int64_t>(slice(select(vast, 1, 5), 0, {4095, 4098})),
              ElementsAre((4095LL << 20) + 5, (4096LL << 20) + 5, (4097LL << 20) + 5));
}

TEST_P(Fills, FindTheDiagonalOfAnyRank) {
  for (const Shape& shape : {Shape{}, Shape{3}, Shape{3, 40}, Shape{4, 3, 5}, Shape{2, 3, 2, 3}}) {
    const Tensor x = counting(shape, int32);
    std::vector<int> marked, only_diagonal_set, only_rest_set, diagonal_elements;
    oracle::for_each_index(shape, [&](const Dims& index) {
      const bool is_on = std::ranges::all_of(index, [&](auto i) { return i == index[0]; });
      const auto count = static_cast<int>(marked.size());
      marked.push_back(is_on ? 7 : -2);
      only_diagonal_set.push_back(is_on ? -1 : count);
      only_rest_set.push_back(is_on ? count : -1);
      if (is_on) diagonal_elements.push_back(count);
    });
    EXPECT_EQ(values<int>(diagonal_fill(shape, 7, -2, here())), marked);
    EXPECT_EQ(values<int>(with_diagonal(x, -1)), only_diagonal_set);
    EXPECT_EQ(values<int>(with_off_diagonal(x, -1)), only_rest_set);
    EXPECT_EQ(values<int>(main_diagonal(x)), diagonal_elements);
    eval(tensor(std::vector<int>(diagonal_elements.size(), -1)), {.out = main_diagonal(x)});
    EXPECT_EQ(x.to_vector<int>(), only_diagonal_set);
  }
}

TEST_P(Fills, KeepTriangles) {
  const Expr x = counting({2, 2, 3}, int32) + 1;
  EXPECT_THAT(values<int>(tril(x)), ElementsAre(1, 0, 0, 4, 5, 0, 7, 0, 0, 10, 11, 0));
  EXPECT_THAT(values<int>(triu(x, 1)), ElementsAre(0, 2, 3, 0, 0, 6, 0, 8, 9, 0, 0, 12));
  EXPECT_EQ(values<int>(triu(x, INT64_MIN)), values<int>(x));
  EXPECT_THAT(values(tril(full({1, 2}, nan, here()), -1)), ElementsAre(0, 0));
}

}  // namespace
}  // namespace fusewise::test
