// Every exact operation and every cast, on every dtype, against the oracle.

#include "oracle/random_case.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

using oracle::Case;
using oracle::Term;

class EachDType : public testing::TestWithParam<std::tuple<DType, Device>> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static DType dtype() { return std::get<DType>(GetParam()); }
  static Device device() { return std::get<Device>(GetParam()); }

  Term add_input(DType element_dtype, const Shape& shape) {
    const oracle::Placement placement = oracle::dense(element_dtype, shape);
    dice_.fill(*placement.buffer, element_dtype);
    test_.inputs.push_back(
        {oracle::input("x" + std::to_string(test_.inputs.size()), placement), placement});
    return test_.inputs.back().term;
  }

  testing::AssertionResult agree(const std::vector<Term>& results) {
    test_.results = results;
    return agrees_with_oracle(test_, device());
  }

 private:
  oracle::Dice dice_{1};
  Case test_;
};

TEST_P(EachDType, OperationsMatchTheOracle) {
  // A column against a row, so that special values meet each other.
  const std::vector<Term> inputs = {add_input(dtype(), {96, 1}), add_input(dtype(), {131}),
                                    add_input(dtype(), {96, 131})};
  const Term condition = add_input(bool_, {96, 131});
  std::vector<Term> results;
  for (const oracle::Rule& rule : oracle::rules()) {
    if (!rule.is_exact_on(dtype())) continue;
    const std::size_t arity = oracle::operation_named(rule.name).arity;
    std::vector<Term> operands(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(arity));
    if (arity == 1) operands = {inputs[2]};
    if (rule.result == oracle::Result::selected) operands[0] = condition;
    results.push_back(oracle::apply(rule, operands));
  }
  EXPECT_TRUE(agree(results));
}

TEST_P(EachDType, CastsMatchTheOracleInEveryRounding) {
  using enum Rounding;
  const Term x = add_input(dtype(), {1500});
  for (const Rounding rounding : {nearest_even, toward_zero, up, down, nearest_away}) {
    std::vector<Term> results;
    for (const DType target : all_dtypes()) {
      if (kind_of(dtype()) == Kind::complex && kind_of(target) != Kind::complex && target != bool_)
        continue;
      results.push_back(astype(x, target, {.rounding = rounding}));
      results.push_back(astype(x, target, {.rounding = rounding, .saturate = true}));
    }
    EXPECT_TRUE(agree(results));
  }
}

INSTANTIATE_TEST_SUITE_P(, EachDType,
                         testing::Combine(testing::ValuesIn(all_dtypes().begin(),
                                                            all_dtypes().end()),
                                          testing::Values(cpu(), cuda(0))),
                         [](const auto& test) {
                           return std::string(to_string(std::get<DType>(test.param))) + "_" +
                                  device_label(std::get<Device>(test.param));
                         });

}  // namespace
}  // namespace fusewise::test
