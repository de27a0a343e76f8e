// Dtypes, promotion and weak scalars.

#include "oracle/numbers.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

Tensor of(DType dtype) { return empty({2}, dtype); }

TEST(DTypes, MapFromHostTypes) {
  EXPECT_EQ(dtype_of<bool>, bool_);
  EXPECT_EQ(dtype_of<std::int8_t>, int8);
  EXPECT_EQ(dtype_of<long long>, int64);
  EXPECT_EQ(dtype_of<std::uint16_t>, uint16);
  EXPECT_EQ(dtype_of<double>, float64);
  EXPECT_EQ(dtype_of<std::complex<float>>, complex64);
}

TEST(Promotion, FollowsTheArrayApiAndGoesBeyondIt) {
  EXPECT_EQ(result_type(int8, uint8), int16);
  EXPECT_EQ(result_type(int32, uint32), int64);
  EXPECT_EQ(result_type(float64, complex64), complex128);
  EXPECT_EQ(result_type(bool_, uint16), uint16);
  EXPECT_EQ(result_type(int64, float16), float16);
  EXPECT_EQ(result_type(float16, bfloat16), float32);
  EXPECT_EQ(result_type(uint4, uint4), int8);
  EXPECT_EQ(result_type(float8_e5m2, float16), float32);
}

TEST(Promotion, OfEveryPairMatchesTheOracle) {
  for (const DType a : all_dtypes()) {
    for (const DType b : all_dtypes()) {
      if (const std::optional<DType> common = oracle::promote(a, b)) {
        EXPECT_EQ(result_type(a, b), *common) << a << " with " << b;
        EXPECT_EQ(where(of(bool_), of(a), of(b)).dtype(), *common) << a << " with " << b;
      } else {
        EXPECT_ERROR(of(a) + of(b), TypeError, "add", "uint64", "astype");
      }
    }
  }
}

TEST(Promotion, GivesFloatsForFloatFunctionsOfIntegers) {
  EXPECT_EQ(sqrt(of(int32)).dtype(), float32);
  EXPECT_EQ(sqrt(of(uint64)).dtype(), float64);
  EXPECT_EQ((of(uint8) / of(uint8)).dtype(), float32);
  EXPECT_EQ((of(int64) / 2).dtype(), float64);
}

TEST(Promotion, RefusesADTypeByListingThoseThatFit) {
  EXPECT_ERROR(less(of(complex64), of(complex64)), TypeError, "less", "complex64", "int8",
               "float64");
  EXPECT_ERROR(where(of(float32), 1, 2), TypeError, "where", "float32", "bool");
  EXPECT_ERROR(astype(of(complex64), float32), TypeError, "astype", "imaginary");
  EXPECT_ERROR(bitcast(of(bool_), int16), TypeError, "bitcast", "8", "16");
}

TEST(Scalars, TakeTheDTypeOfTheTensor) {
  for (const DType dtype : all_dtypes()) {
    if (dtype == bool_) continue;
    EXPECT_EQ((of(dtype) + 1).dtype(), oracle::promote_with_scalar(dtype, Kind::integer));
    EXPECT_EQ((1.5 + of(dtype)).dtype(), oracle::promote_with_scalar(dtype, Kind::floating));
  }
}

TEST(Scalars, ThatDoNotFitAreRefused) {
  EXPECT_ERROR(of(int8) + 128, ValueError, "add", "128", "int8");
  EXPECT_ERROR(of(uint8) * -1, ValueError, "multiply", "-1", "uint8");
  EXPECT_ERROR(of(int64) + UINT64_MAX, ValueError, "18446744073709551615", "int64");
  EXPECT_EQ((of(uint64) + UINT64_MAX).dtype(), uint64);
}

TEST(Scalars, InATensorAreWeakOnlyWhenMarkedOrNamed) {
  const Tensor scalar = empty({}, float64);
  EXPECT_EQ((of(float16) * scalar).dtype(), float64);
  EXPECT_EQ((of(float16) * weak(scalar)).dtype(), float16);
  EXPECT_EQ(leaky_relu(of(float16), scalar).dtype(), float16);
  EXPECT_ERROR(weak(of(float32)), ValueError, "weak", "(2,)");
}

TEST(Scalars, OnBothSidesOfAWhereHaveTheDTypeOfAFill) {
  const Tensor mask = from_vector<bool>({true, false});
  EXPECT_EQ(where(mask, 0, -0.1).dtype(), float32);
  EXPECT_THAT(values<double>(where(mask, 0, -0.1)), ElementsAre(0, -0.1F));
  EXPECT_EQ(where(mask, 1, -1).dtype(), int64);
  EXPECT_EQ(where(mask, 1, std::complex(0.0, 1.0)).dtype(), complex64);
  EXPECT_EQ((of(float16) * where(true, 0, -0.1)).dtype(), float16);
  EXPECT_THAT(values<double>(where(mask, 0, full({}, -0.1, {float64}))), ElementsAre(0, -0.1));
}

SUITE_ON_EACH_DEVICE(SixteenBitFloats);

TEST_P(SixteenBitFloats, AreRoundedOnlyWhenStoredOrCast) {
  const Tensor x = eval(astype(tensor<float>({2048}), float16));
  EXPECT_THAT(values(x + 1 + 1), ElementsAre(2050));
  EXPECT_THAT(values(astype(x + 1, float16) + 1), ElementsAre(2048));
  EXPECT_THAT(values(astype(x + 1, float32)), ElementsAre(2049));
}

TEST_P(SixteenBitFloats, ReachAnotherOutputUnrounded) {
  const Expr odd = eval(astype(tensor<float>({2048}), float16)) + 1;
  const std::vector<Tensor> both = eval({odd, odd - 2048});
  EXPECT_THAT(both[0].to_vector<float>(), ElementsAre(2048));
  EXPECT_THAT(both[1].to_vector<float>(), ElementsAre(1));
}

TEST_P(SixteenBitFloats, RoundAScalarOnlyInAComparison) {
  const Tensor tenth = eval(astype(tensor<float>({0.1F}), float16));
  EXPECT_THAT(values<bool>(tenth == 0.1), ElementsAre(true));
  EXPECT_THAT(values(astype(tenth - 0.1, float32)), ElementsAre(0.0999755859375F - 0.1F));
}

}  // namespace
}  // namespace fusewise::test
