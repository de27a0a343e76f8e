// Inexact functions have no exact oracle, but their bits must not depend on where or how they run.

#include <cfenv>

#include "oracle/families.hpp"
#include "support/child_process.hpp"
#include "support/testing.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fusewise::test {
namespace {

using oracle::Dice;

const Shape shape{37, 83};

/// Six random operations of the whole catalogue. Each result feeds the later ones.
std::vector<Expr> random_steps(
    std::uint64_t seed, std::vector<Expr> known,
    const std::function<Expr(const Expr&)>& after_each = std::identity()) {
  Dice dice(seed);
  const std::size_t inputs = known.size();
  const DType dtype = known[0].dtype();
  while (known.size() < inputs + 6) {
    const Operation& operation = dice.pick(operations());
    if (operation.name == "where" || !supports(operation.name, dtype) ||
        (operation.ulps == 0 && dice.percent(70)))
      continue;
    std::vector<Expr> operands;
    while (operands.size() < operation.arity) operands.push_back(dice.pick(known));
    const Expr result = fusewise::apply(operation, operands);
    if (result.dtype() == dtype) known.push_back(after_each(result));
  }
  return {known.begin() + static_cast<std::ptrdiff_t>(inputs), known.end()};
}

std::vector<Tensor> random_inputs(std::uint64_t seed) {
  constexpr std::array dtypes = {float32, float64, bfloat16, float16};
  Dice dice(seed);
  return {dice.tensor(shape, dtypes.at(seed % 4)), dice.tensor(shape, dtypes.at(seed % 4))};
}

/// A copy of `x` on `device`, in a random layout.
Tensor scattered(Dice& dice, const Tensor& x, Device device) {
  const oracle::Family awkward{.name = "awkward",
                               .shape = nullptr,
                               .permuted = 50,
                               .padded = 30,
                               .misaligned = 30,
                               .stepped = 15};
  const oracle::Placement placement = random_placement(dice, awkward, x.dtype(), x.shape());
  const Tensor memory = empty({static_cast<std::int64_t>(placement.reach())}, uint8, device);
  return eval(x.to(device), {.out = placement.in(memory)});
}

class InexactExpressions : public testing::TestWithParam<std::tuple<int, Device>> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(std::get<Device>(GetParam())); }
};

TEST_P(InexactExpressions, GiveTheBitsOfThePlainCpuLoop) {
  const auto [seed, device] = GetParam();
  const std::vector<Tensor> x = random_inputs(seed);
  Dice dice(seed);
  const std::vector<Tensor> got =
      eval(random_steps(seed, {scattered(dice, x[0], device), scattered(dice, x[1], device)}));
  // Storing a wide float does not round it, so there fusing must change nothing either.
  const auto unfuse = [](const Expr& y) { return bit_width(y.dtype()) > 16 ? Expr(eval(y)) : y; };
  const std::vector<Tensor> expected = eval(random_steps(seed, {x[0], x[1]}, unfuse));
  for (std::size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(same_bits(got[i], expected[i]))
        << "output " << i << " of\n"
        << to_string(explain(random_steps(seed, {x[0], x[1]})), false);
  }
}

INSTANTIATE_TEST_SUITE_P(, InexactExpressions,
                         testing::Combine(testing::Range(0, 16), testing::Values(cpu(), cuda(0))),
                         [](const auto& test) {
                           return std::to_string(std::get<int>(test.param)) + "_" +
                                  device_label(std::get<Device>(test.param));
                         });

std::string fingerprint() {
  std::string bytes;
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    const std::vector<Tensor> x = random_inputs(seed);
    for (const Tensor& y : eval(random_steps(seed, {x[0], x[1]})))
      std::ranges::copy(bytes_of(y), std::back_inserter(bytes));
  }
  return "fingerprint " + std::to_string(std::hash<std::string>()(bytes));
}

#ifdef __x86_64__

// A process has one instruction set, so this test runs itself again under the lower ones.
TEST(InstructionSets, GiveEqualBits) {
  if (is_child_process()) {
    std::cout << device_name(cpu()) << '\n' << fingerprint() << '\n';
    return;
  }
  const std::string expected = fingerprint();
  for (const std::string level : {"x86-64", "x86-64-v2"}) {
    EXPECT_THAT(ChildProcess("FUSEWISE_CPU=" + level).output(), has_phrases({level, expected}));
  }
}

TEST(FloatingPointModes, OfTheCallerChangeNothingAndAreRestored) {
  Dice dice(1);
  const Tensor x = dice.tensor({300'000}, float32), y = dice.tensor({300'000}, float64);
  const auto compute = [&] {
    return eval({x * 0.1 + 1e-40, astype(y / 3, float32), astype(x, float16)});
  };
  const std::vector<Tensor> expected = compute();

  constexpr unsigned flush_subnormals = 0x8040;
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fesetround(FE_DOWNWARD);
  _mm_setcsr(_mm_getcsr() | flush_subnormals);
  const unsigned unusual = _mm_getcsr();
  const std::vector<Tensor> got = compute();
  const unsigned after = _mm_getcsr();
  std::fesetenv(&usual);

  constexpr unsigned exception_flags = 0x3F;
  EXPECT_EQ(after | exception_flags, unusual | exception_flags);
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(same_bits(got[i], expected[i]));
}

#endif

TEST(LookupTables, GiveTheBitsOfTheKernel) {
  const auto formula = [](const Expr& x, DType dtype) { return astype(gelu(x * 0.3) * 9, dtype); };
  for (const auto& [from, to] : {std::pair{bfloat16, bfloat16},
                                 {float16, float32},
                                 {int16, int8},
                                 {uint8, float32},
                                 {float8_e5m2, float16},
                                 {int8, int8}}) {
    const bool is_byte = bit_width(from) == 8;
    const std::int64_t patterns = is_byte ? 256 : 65'536;
    const Expr counting = astype(arange(0, patterns, 1), is_byte ? uint8 : uint16);
    const Tensor row = eval(bitcast(counting, from));
    ASSERT_THAT(explain(formula(row, to)).kernels[0].skeleton, testing::Not(HasSubstr("table")));
    const Tensor expected = broadcast_to(eval(formula(row, to)), {17, patterns});

    const Tensor padded = slice(empty({17, patterns + 3}, from), 1, {3});
    eval(row, {.out = padded});
    const Tensor out = from == to ? padded : empty(padded.shape(), to);
    ASSERT_THAT(explain(formula(padded, to), {.out = out}).kernels[0].skeleton, HasSubstr("table"));
    EXPECT_TRUE(same_bits(eval(formula(padded, to), {.out = out}), expected)) << from;
  }
}

}  // namespace
}  // namespace fusewise::test
