// Each operation on floats against MPFR. `./dev accuracy` does the same with far more inputs.

#include "reference/accuracy.hpp"

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

std::vector<std::string_view> names_with_formulas() {
  std::vector<std::string_view> names;
  for (const Operation& operation : operations()) {
    if (reference::formula_of(operation)) names.push_back(operation.name);
  }
  return names;
}

reference::Operands operands_for(DType dtype) { return reference::hard_operands(dtype, 6000); }

class Accuracy : public testing::TestWithParam<std::tuple<std::string_view, Device>> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static const Operation& operation() {
    return reference::operation_named(std::get<0>(GetParam()));
  }
  static Device device() { return std::get<1>(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, Accuracy,
                         testing::Combine(testing::ValuesIn(names_with_formulas()),
                                          testing::Values(cpu(), cuda(0))),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param)) + "_" +
                                  device_label(std::get<1>(test.param));
                         });

TEST_P(Accuracy, IsWithinItsBound) {
  for (const DType dtype : {float32, float64}) {
    const reference::Worst worst = worst_error(operation(), operands_for(dtype), {dtype, device()});
    EXPECT_LE(worst.ulps, reference::bound_of(operation())) << dtype << ": " << to_string(worst);
  }
}

SUITE_ON_EACH_DEVICE(FastPrecision);

TEST_P(FastPrecision, IsWithinItsBound) {
  for (const Operation& operation : operations()) {
    const std::optional<double> bound = reference::fast_bound_of(operation);
    if (!bound) continue;
    const reference::Worst worst = worst_error(operation, operands_for(float32),
                                               {.device = device(), .precision = Precision::fast});
    EXPECT_LE(worst.ulps, *bound) << operation.name << ": " << to_string(worst);
  }
}

#ifdef FUSEWISE_HAS_CUDA
TEST(FastPrecisionPlan, AloneUsesApproximateInstructions) {
  const auto source = [](DType dtype, Precision precision) {
    return explain(gelu(empty({8}, dtype)), {.precision = precision}, cuda(0)).kernels[0].source;
  };
  EXPECT_NE(source(bfloat16, Precision::fast), source(bfloat16, Precision::reproducible));
  EXPECT_EQ(source(float64, Precision::fast), source(float64, Precision::reproducible));
}
#endif

TEST(Catalogue, EveryInexactOperationHasAReference) {
  for (const Operation& operation : operations()) {
    EXPECT_TRUE(operation.ulps == 0 || reference::formula_of(operation)) << operation.name;
  }
}

TEST(Reference, CountsUlpsAndRefusesWrongSpecialValues) {
  using Exact = reference::Exact<long double>;
  EXPECT_EQ(ulps(1 + 0x1p-22F, Exact{1}), 2);
  EXPECT_EQ(ulps(1.0F, Exact{1 - 0x1p-24}), 1);
  EXPECT_EQ(ulps(0x3p-149F, Exact{0x1p-149}), 2);
  EXPECT_EQ(ulps(1.0, Exact{1 + 0x1p-54L}), 0.25);
  EXPECT_EQ(ulps(0x1p-23F, Exact{0, 1}), 1);
  EXPECT_EQ(ulps(inf, Exact{1e40}), 0);
  EXPECT_EQ(ulps(-0.0F, Exact{0}), inf);
  EXPECT_EQ(ulps(nan, Exact{1}), inf);
  EXPECT_EQ(ulps(1.0F, Exact{nan}), inf);
  EXPECT_EQ(ulps(3e38F, Exact{inf}), inf);
}

}  // namespace
}  // namespace fusewise::test
