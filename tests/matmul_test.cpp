// What matmul and the linear combinations promise, case by case. random_matmul_test.cpp covers
// shapes and layouts.

#include "oracle/memory.hpp"
#include "support/paths.hpp"

namespace fusewise::test {
namespace {

using testing::Each;

/// Each test runs on each route.
class Matmul : public testing::TestWithParam<Route> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static Device device() { return GetParam().device; }

  static Tensor tensor(const std::vector<double>& numbers, const Shape& shape,
                       DType dtype = float16) {
    return eval(astype(from_vector(numbers, shape, device()), dtype));
  }
  static Tensor filled(const Shape& shape, double value, DType dtype = float16) {
    return eval(astype(full(shape, value, {float64, device()}), dtype));
  }
  static Expr product(const Expr& a, const Expr& b, std::optional<int> split_k = {}) {
    return matmul(a, b, {GetParam().path, split_k});
  }
  static std::vector<double> numbers(const Expr& x) { return values<double>(astype(x, float64)); }
};

INSTANTIATE_TEST_SUITE_P(, Matmul, testing::ValuesIn(routes), testing::PrintToStringParamName());

TEST_P(Matmul, TreatsVectorsAsNumPyDoes) {
  const Tensor matrix = tensor({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor two = tensor({1, 10}, {2}), three = tensor({1, 10, 100}, {3});
  EXPECT_THAT(numbers(product(matrix, three)), ElementsAre(321, 654));
  EXPECT_THAT(numbers(product(two, matrix)), ElementsAre(41, 52, 63));
  EXPECT_THAT(numbers(product(two, two) + 1), ElementsAre(102));
  EXPECT_EQ(product(two, two).shape(), Shape{});
  EXPECT_EQ(product(two, broadcast_to(matrix, {5, 2, 3})).shape(), (Shape{5, 3}));
}

TEST_P(Matmul, OfNoTermsIsZeroAndStillHasItsEpilogue) {
  EXPECT_THAT(numbers(product(filled({2, 0}, 1), filled({0, 2}, 1)) + 3), ElementsAre(3, 3, 3, 3));
  EXPECT_EQ(eval(product(filled({0, 4}, 1), filled({4, 3}, 1))).shape(), (Shape{0, 3}));
}

TEST_P(Matmul, HandsOnItsSumsUnrounded) {
  // float16 has no 2049.
  const Expr sums = product(filled({8, 2049}, 1), filled({2049, 8}, 1));
  EXPECT_THAT(numbers(eval(sums - 2048)), Each(1));
  EXPECT_THAT(numbers(eval(sums)), Each(2048));
  for (const std::int64_t rows : {1, 8, 300}) {
    const Expr aligned =
        product(filled({rows, 2056}, 1, bfloat16), filled({2056, 64}, 1, bfloat16));
    EXPECT_THAT(numbers(eval(aligned + filled({64}, -2048, bfloat16))), Each(8));
  }
}

TEST_P(Matmul, RoundsAComputedOperandToItsDtype) {
  const Expr barely_over_one = filled({1, 1}, 1) + 0x1p-12;
  EXPECT_THAT(numbers(product(barely_over_one, filled({1, 1}, 4096))), ElementsAre(4096));
}

TEST_P(Matmul, MayOverwriteItsOperands) {
  const Tensor square = filled({999, 999}, 1);
  eval(product(square, square), {.out = square});
  EXPECT_THAT(numbers(square), Each(999));

  const Tensor aligned = filled({512, 512}, 1);
  eval(product(aligned, aligned) + aligned, {.out = aligned});
  EXPECT_THAT(numbers(aligned), Each(513));
}

TEST_P(Matmul, MayOverwriteOneOperandInEitherOrderBesideAComputedOne) {
  constexpr std::int64_t size = 512;
  for (int variant = 0; variant < 8; ++variant) {
    const DType dtype = variant / 4 == 0 ? float16 : float32;
    const Tensor memory = eval(astype(sequential({size, size}) % 61, dtype)).to(device());
    const Tensor x = variant % 2 == 0 ? memory : matrix_transpose(memory);
    // Multiplying by this reverses the rows or the columns.
    const Expr exchange = flip(identity({size, size}, {dtype, device()}), {0});
    const bool is_left = variant / 2 % 2 == 0;
    const std::vector<double> expected = numbers(flip(x, {is_left ? 1 : 0}) + 0);
    eval(is_left ? product(x, exchange) : product(exchange, x), {.out = x});
    EXPECT_TRUE(numbers(x) == expected) << variant;
  }
}

TEST_P(Matmul, AddsToOneRowInPlace) {
  for (const DType dtype : {bfloat16, float32}) {
    const Tensor state = filled({1, 512}, 64, dtype), weights = filled({512, 4096}, 0.25, dtype);
    const Expr update = state + product(filled({1, 4096}, 1, dtype), matrix_transpose(weights));
    EXPECT_THAT(numbers(eval(update)), Each(1088));
    EXPECT_THAT(numbers(eval(update, {.out = state})), Each(1088));
  }
}

TEST_P(Matmul, RunsTheEpilogueOnceOnTheTotalOfASplit) {
  EXPECT_THAT(numbers(relu(product(tensor({-3, 5}, {1, 2}), filled({2, 1}, 1), 2))),
              ElementsAre(2));
  EXPECT_THAT(numbers(product(filled({1, 6147}, 1), filled({6147, 1}, 1), 3)), ElementsAre(6147));
}

TEST_P(Matmul, GivesTheSameBitsAtEveryRun) {
  const Tensor a =
      eval(random::normal({16, 50'000}, {.seed = 1, .dtype = bfloat16, .device = device()}));
  for (const std::optional<int> split_k : {std::optional<int>(), std::optional(7)}) {
    const Expr gram = astype(product(a, matrix_transpose(a), split_k), float32);
    const Tensor first = eval(gram);
    for (int run = 0; run < 5; ++run) EXPECT_TRUE(same_bits(eval(gram), first));
  }
}

TEST_P(Matmul, OfInt8IsExactModulo2To32) {
  for (const std::int64_t depth : {1024, 1027, 140'000, 300'001}) {
    const Expr sums = product(filled({2, depth}, -128, int8), filled({depth, 4}, -127, int8));
    EXPECT_THAT(values<std::int32_t>(sums), Each(static_cast<std::int32_t>(depth * 128 * 127)));
  }
  const Tensor narrow = empty({1, 1}, int8, device());
  eval(product(filled({1, 3}, 100, int8), filled({3, 1}, 1, int8)), {.out = narrow});
  EXPECT_THAT(numbers(narrow), ElementsAre(300 - 256));
}

TEST_P(Matmul, OfFloat8KeepsSmallTermsBesideALargeSum) {
  const Tensor a = filled({1, 8192}, 1, float8_e4m3fn);
  eval(256, {.out = slice(a, 1, {0, 128})});
  EXPECT_THAT(numbers(product(a, matrix_transpose(a))), ElementsAre(128 * 65536 + 8064));
}

TEST_P(Matmul, MixesWithOtherProductsAndViews) {
  const Tensor a = tensor({1, 2, 3, 4}, {2, 2}), b = tensor({0, 1, -1, 0}, {2, 2});
  const Expr ab = product(a, b), ba = product(b, a);  // -2 1 -4 3, and 3 4 -1 -2.
  EXPECT_THAT(numbers(ab * ba + ab), ElementsAre(-8, 5, 0, -3));
  EXPECT_THAT(numbers(product(relu(ab), a) + relu(ab)), ElementsAre(3, 5, 9, 15));
  EXPECT_THAT(numbers(select(ab, 1, 0) * select(ab, 1, 1)), ElementsAre(-2, -12));
  EXPECT_THAT(numbers(flip(ab, {0})), ElementsAre(-4, 3, -2, 1));
  EXPECT_THAT(numbers(reshape(matrix_transpose(ab), {4}) + 1), ElementsAre(-1, -3, 2, 4));
  EXPECT_THAT(numbers(reshape(ab, {4}) + reshape(Expr(matrix_transpose(a)), {4})),
              ElementsAre(-1, 4, -2, 7));
  EXPECT_THAT(numbers(concat({ab, ba}, 1)), ElementsAre(-2, 1, 3, 4, -4, 3, -1, -2));
  EXPECT_THAT(numbers(ab + tensor({0, 10}, {2, 1, 1})), ElementsAre(-2, 1, -4, 3, 8, 11, 6, 13));

  Expr power = a;
  for (int turn = 0; turn < 400; ++turn) power = product(power, b) * 1;
  EXPECT_THAT(numbers(power), ElementsAre(1, 2, 3, 4));
}

TEST_P(Matmul, RunsInAPreparedPlan) {
  const Tensor weights = filled({16, 16}, 2), x = filled({8, 16}, 1);
  const auto layer = [&](const Expr& input, const Expr& scale) {
    return relu(product(input, weights)) * scale;
  };
  const Plan plan = prepare({.adaptive = true}, layer, x, 1.0);
  EXPECT_THAT(numbers(plan.run({filled({8, 16}, 3), 0.5})[0]), Each(48));
  plan.run({x, 2.0}, {.out = x});
  EXPECT_THAT(numbers(x), Each(64));
}

TEST_P(Matmul, IgnoresTheSourceWhereBetaIsZero) {
  const Expr sums = product(tensor({1, 2}, {1, 2}), tensor({3, 4, 5, 6}, {2, 2}));
  const Tensor poison = filled({1, 2}, nan);
  EXPECT_THAT(numbers(linear_combination(sums, poison, 1, 0)), ElementsAre(13, 16));
  EXPECT_THAT(numbers(linear_combination(sums, poison, 1, filled({}, 0))), ElementsAre(13, 16));
  EXPECT_THAT(numbers(linear_combination(sums, tensor({nan, 1}, {2}), 1, tensor({0, 2}, {2}))),
              ElementsAre(13, 18));
}

TEST_P(Matmul, ScalesAnInt32AccumulatorInFloat32) {
  const Expr sums = product(tensor({2, 1}, {1, 2}, int8), tensor({3, -3, 1, 1}, {2, 2}, int8));
  const Tensor source = filled({1, 2}, 0, int8);
  for (const Expr& accumulator : {sums, Expr(eval(sums))}) {
    const auto scaled = [&](double alpha, double threshold, LinearCombinationOptions options) {
      return numbers(linear_combination_relu(accumulator, source, alpha, 0, threshold, options));
    };
    EXPECT_THAT(scaled(0.25, 0, {float32}), ElementsAre(1.75, 0));
    EXPECT_THAT(scaled(0.5, -100, {}), ElementsAre(4, -2));
    EXPECT_THAT(scaled(0.5, -100, {.rounding = Rounding::down}), ElementsAre(3, -3));
    EXPECT_THAT(scaled(100, 3, {}), ElementsAre(127, 3));
    EXPECT_THAT(scaled(1e6, 0, {float16}), ElementsAre(65504, 0));
  }
}

SUITE_ON_EACH_DEVICE(WideMatmul);

TEST_P(WideMatmul, KeepsEveryBitOfFloat32UnlessAsked) {
  const Tensor a = eval(full({256, 256}, 1 + 0x1p-15, {float32, device()}));
  const Tensor b = eval(identity({256, 256}, {.device = device()}));
  EXPECT_TRUE(same_bits(eval(matmul(a, b)), a));
  EXPECT_THAT(values(matmul(a, b, {.tf32 = true})), Each(testing::FloatNear(1, 0x1p-10)));
}

TEST_P(WideMatmul, CombinesWithOneRounding) {
  const Tensor x = tensor<float>({1 + 0x1p-12F}), source = tensor<float>({-1});
  EXPECT_THAT(values(linear_combination(x, source, x, 1)), ElementsAre(0x1p-11F + 0x1p-24F));
  const Tensor z = tensor<std::complex<float>>({{1, 2}});
  EXPECT_THAT(values<std::complex<float>>(linear_combination(z, z, std::complex(0.0, 1.0), 2)),
              ElementsAre(std::complex<float>(0, 5)));
}

TEST(MatmulTypes, FollowPromotion) {
  const auto result = [](DType a, DType b) {
    return matmul(ones({2}, {a}), ones({2}, {b})).dtype();
  };
  EXPECT_EQ(result(bfloat16, bfloat16), bfloat16);
  EXPECT_EQ(result(bfloat16, float16), float32);
  EXPECT_EQ(result(int8, int8), int32);
  EXPECT_EQ(result(int4, bfloat16), bfloat16);
  EXPECT_EQ(result(float8_e4m3fn, float8_e5m2), float32);
  EXPECT_EQ(result(float64, complex64), complex128);
}

TEST(MatmulErrors, NameTheCause) {
  const Expr a = ones({2, 3}), half = ones({2, 2}, {float16});
  EXPECT_ERROR(matmul(a, a), ValueError, "(2, 3) and (2, 3)", "3 columns", "2 rows");
  EXPECT_ERROR(matmul(a, 2), ValueError, "no axes");
  EXPECT_ERROR(matmul(ones({2, 1, 1}), ones({3, 1, 1})), ValueError, "batch axes", "2 against 3");
  EXPECT_ERROR(matmul(ones({1LL << 31}), ones({1LL << 31})), ValueError, "2^31");
  EXPECT_ERROR(matmul(ones({1LL << 31, 1, 1}), ones({1, 1})), ValueError, "2^31", "matrices");
  EXPECT_ERROR(matmul(ones(Shape::filled(15, 1)), ones({1})), ValueError, "14 axes");
  EXPECT_ERROR(matmul(ones({2}, {bool_}), ones({2}, {bool_})), TypeError, "bool", "astype");
  EXPECT_ERROR(matmul(half, half, {.split_k = 0}), ValueError, "split_k is 0");
  const EvalOptions portable{.precision = Precision::portable};
  EXPECT_ERROR(eval(matmul(half, half, {MatmulPath::library}), portable), ValueError, "library",
               "portable");
  EXPECT_ERROR(eval(matmul(a, matrix_transpose(a), {.tf32 = true}), portable), ValueError, "tf32",
               "portable");
  EXPECT_ERROR(matmul(ones({2}, {.device = cpu()}), ones({2}, {.device = cuda(0)})), ValueError,
               "cpu", "cuda:0");
  EXPECT_ERROR(linear_combination(a, half, 1, 1), ValueError, "(2, 2)", "(2, 3)");
  EXPECT_ERROR(linear_combination_relu(astype(a, complex64), a, 1, 1), TypeError, "complex");
}

TEST(MatmulPlans, ReadTransposedAndPaddedOperandsInPlace) {
  const Tensor wide = empty({64, 100}, float32);
  const Explanation plan =
      explain(matmul(slice(wide, 1, {3, 67}), matrix_transpose(slice(wide, 1, {0, 64}))));
  ASSERT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.scratch_bytes, 0);
  EXPECT_THAT(plan.kernels[0].skeleton,
              has_phrases({"left packed in order", "right packed transposed"}));
}

TEST(MatmulPlans, CopyAVectorWithoutPadding) {
  const Tensor v = empty({1024}, float32), w = empty({8, 1024}, float32);
  EXPECT_EQ(explain(matmul(w, take(v, empty({1024}, int32)))).scratch_bytes, 4096);
  EXPECT_EQ(explain(matmul(w, v + 1)).scratch_bytes, 0);
}

TEST(MatmulPlans, ReachTheLongestDepth) {
  constexpr std::int64_t depth = (1LL << 31) - 16;
  std::int64_t terms = 0;
  for (const KernelReport& kernel : explain(matmul(ones({2, depth}), ones({depth, 2}))).kernels) {
    if (kernel.skeleton.starts_with("matmul")) terms += oracle::count(kernel.loops);
  }
  EXPECT_EQ(terms, 4 * depth);
}

TEST(MatmulPlans, SplitWhatIsLeftOfALongInt8SumToo) {
  const Expr row = ones({65'536LL * 4400 - 1}, {int8});
  for (const KernelReport& kernel : explain(matmul(row, row)).kernels) {
    if (kernel.skeleton.starts_with("matmul")) {
      EXPECT_LE(kernel.loops.back(), 65'536);
    }
  }
}

TEST(MatmulPlans, MakeRowsOfBatchesAndShareCopies) {
  const Tensor x = empty({5, 7, 16}, float32), w = empty({16, 32}, float32);
  EXPECT_EQ(explain(matmul(x, w)).kernels[0].loops, (Shape{1, 35, 32, 16}));
  const Expr activated = softmax(x);
  EXPECT_EQ(explain({matmul(activated, w), matmul(activated, flip(w, {0}))}).kernels.size(), 3);
}

TEST(MatmulPlans, StoreACostlyOperandThatWouldBeComputedOftenUnlessForced) {
  const Tensor x = empty({64, 16, 256}, float32), w = empty({16, 16}, float32);
  const Expr costly = tanh(exp(w));
  EXPECT_EQ(explain(matmul(costly, x)).kernels.size(), 2);
  EXPECT_EQ(explain(matmul(costly, x, {MatmulPath::fused})).kernels.size(), 1);
  EXPECT_EQ(explain(matmul(costly, select(x, 0, 0))).kernels.size(), 1);
}

TEST(MatmulPaths, AllRunTheSameKernelsOnTheCpu) {
  const Tensor a = eval(random::normal({20, 300}, {.seed = 1}));
  const Tensor expected = eval(matmul(a, matrix_transpose(a)));
  EXPECT_TRUE(same_bits(eval(matmul(a, matrix_transpose(a), {MatmulPath::library})), expected));
  EXPECT_TRUE(same_bits(eval(matmul(a, matrix_transpose(a), {.tf32 = true})), expected));
}

#ifdef FUSEWISE_HAS_CUDA
TEST(MatmulPlans, UseTheLibraryOnAGpuOnlyIfAsked) {
  const auto steps = [](const Expr& y) {
    std::vector<std::string> skeletons;
    for (const KernelReport& kernel : explain(y, {}, cuda(0)).kernels) {
      skeletons.push_back(kernel.skeleton);
    }
    return skeletons;
  };
  const Tensor a = empty({4096, 4096}, bfloat16), bias = empty({4096}, bfloat16);
  const Tensor single = empty({64, 64}, float32);
  const auto by_library = HasSubstr("cuBLASLt");
  EXPECT_THAT(steps(silu(matmul(a, a) + bias) * a), ElementsAre(testing::Not(by_library)));
  EXPECT_THAT(steps(matmul(a, a) + bias), ElementsAre(testing::Not(by_library)));
  EXPECT_THAT(steps(matmul(single, single, {MatmulPath::fused})),
              ElementsAre(testing::Not(by_library)));
  EXPECT_THAT(steps(relu(matmul(a, a, {MatmulPath::library}))),
              ElementsAre(by_library, HasSubstr("sweep")));
}
#endif

}  // namespace
}  // namespace fusewise::test
