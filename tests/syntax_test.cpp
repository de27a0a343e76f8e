// The operators and typed accessors that let C++ read as Python does.

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

SUITE_ON_EACH_DEVICE(Subscripts);
SUITE_ON_EACH_DEVICE(Assignments);

TEST_P(Subscripts, AreThoseOfPython) {
  const Tensor x = counting({3, 4}, int32);
  EXPECT_EQ(x(1, 2).item<int>(), 6);
  EXPECT_EQ(x(-1, std::size_t{0}).item<int>(), 8);
  EXPECT_THAT(values<int>(x(1)), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(values<int>(x({}, 0)), ElementsAre(0, 4, 8));
  EXPECT_THAT(values<int>(x({1}, {1, -1})), ElementsAre(5, 6, 9, 10));
  EXPECT_THAT(values<int>(x({0}, 3)), ElementsAre(3, 7, 11));
  EXPECT_THAT(values<int>(x({{}, 2}, {{}, {}, -2})), ElementsAre(3, 1, 7, 5));
  EXPECT_THAT(values<int>(x(0, Slice{.step = 3})), ElementsAre(0, 3));
  EXPECT_THAT(values<int>((x * 2)(ellipsis, 1)), ElementsAre(2, 10, 18));
  EXPECT_EQ(x(newaxis, ellipsis, newaxis, {2}).shape(), (Shape{1, 3, 1, 2}));
  EXPECT_EQ(x({}).shape(), x.shape());
  EXPECT_EQ(x(0, 0).data(), x.data());
}

TEST(SubscriptErrors, NameTheCause) {
  const Tensor x = empty({3, 4});
  EXPECT_ERROR(x(0, 4), IndexError, "4 is out of range", "axis 1", "(3, 4)");
  EXPECT_ERROR(x(newaxis, -4), IndexError, "-4 is out of range", "axis 0");
  EXPECT_ERROR(x(0, 0, 0), IndexError, "3 indices", "(3, 4)");
  EXPECT_ERROR(x(ellipsis, ellipsis), IndexError, "one ellipsis");
  EXPECT_ERROR(x({0, 1, 2, 3}), IndexError, "not 4");
  EXPECT_ERROR(x({0, 1, 0}), ValueError, "step is 0");
}

TEST_P(Assignments, WriteThroughViewsAndRebindNames) {
  const Tensor x = counting({2, 3}, int32);
  x(0) = x(1);
  x(1, 1) = -1;
  x({}, 2) *= 10;
  EXPECT_THAT(values<int>(x), ElementsAre(3, 4, 50, 3, -1, 50));
  Tensor row = x(0);
  row = x(1);
  EXPECT_THAT(values<int>(x(0)), ElementsAre(3, 4, 50));
}

TEST_P(Assignments, HaveEachOperator) {
  const Tensor i = tensor<int>({13}), x = tensor<float>({3});
  const auto now = [&] { return i.item<int>(); };
  EXPECT_EQ((i += 4, now()), 17);
  EXPECT_EQ((i -= 20, now()), -3);
  EXPECT_EQ((i %= 10, now()), 7);
  EXPECT_EQ((i <<= 2, now()), 28);
  EXPECT_EQ((i |= 5, now()), 29);
  EXPECT_EQ((i &= 15, now()), 13);
  EXPECT_EQ((i ^= 6, now()), 11);
  EXPECT_EQ((i >>= 1, now()), 5);
  x /= i + 1;
  EXPECT_EQ(x.item<float>(), 0.5);
}

TEST_P(Assignments, ReadFirstAndKeepOlderExpressions) {
  const Tensor x = tensor<float>({1, 2, 6});
  const Expr centre = mean(x);
  x -= centre;
  EXPECT_THAT(values(centre), ElementsAre(3));
  x({1}) += x({0, -1});
  EXPECT_THAT(values(x), ElementsAre(-2, -3, 2));
}

TEST_P(Assignments, CopyNothingThatOnlyTheyRead) {
  const Tensor x = counting({1 << 20}), step = counting({1 << 20});
  const MemoryLimit limit(device(), 1 << 16);
  x -= 0.5 * step;
  x *= x;
  EXPECT_EQ(x(6).item<float>(), 9);
}

TEST(AssignmentErrors, LeaveTheTensorAlone) {
  const Tensor i = from_vector<int>({1, 2});
  EXPECT_THROW(i /= 2, TypeError);
  EXPECT_THROW(i(0) += i, ValueError);
  EXPECT_ERROR(sliding_window(i, {1}) += 1, ValueError, "read-only");
  const auto step = [&](const Expr& x) { return i += 1, x; };
  EXPECT_ERROR(prepare(step, i), ValueError, "not one of its arguments");
  EXPECT_THAT(values<int>(i), ElementsAre(1, 2));
}

TEST(TypedData, ChecksTheDTypeAndConstness) {
  std::array<float, 6> elements{0, 1, 2, 3, 4, 5};
  const Tensor x = wrap(std::span(elements), Shape{2, 3});
  *x(1, 0).data<float>() = 7;
  x(0) += 1;
  EXPECT_THAT(elements, ElementsAre(1, 2, 3, 7, 4, 5));
  EXPECT_ERROR(x.data<double>(), TypeError, "float32", "float64");

  const Tensor fixed = wrap(std::span<const float>(elements));
  EXPECT_EQ(fixed.shape(), Shape{6});
  EXPECT_EQ(fixed.data<const float>(), elements.data());
  EXPECT_ERROR(fixed.data<float>(), ValueError, "read-only");
}

TEST(WrappedSpan, MustHoldEveryElement) {
  std::vector<int> elements{0, 1, 2, 3, 4};
  const auto strided = [&](std::int64_t stride) {
    return wrap(std::span(elements), Shape{3}, cpu(), {.strides = Strides{stride}});
  };
  EXPECT_THAT(values<int>(strided(2)), ElementsAre(0, 2, 4));
  EXPECT_ERROR(strided(3), ValueError, "5 elements", "(3,)");
  EXPECT_ERROR(strided(-1), ValueError, "5 elements", "(-1,)");
  EXPECT_ERROR(wrap(std::span(elements), Shape{2, 3}), ValueError, "5 elements", "(2, 3)");
  EXPECT_EQ(wrap(std::span<int>()).size(), 0);
}

}  // namespace
}  // namespace fusewise::test
