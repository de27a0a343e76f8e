// Every operation gives the same bits on each device and instruction set, in any floating-point
// mode. Dtypes of 16 bits or fewer try all their values.

#include <cfenv>
#include <iostream>
#include <numeric>

#include "oracle/dice.hpp"
#include "reference/accuracy.hpp"
#include "support/child_process.hpp"
#include "support/testing.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fusewise::test {
namespace {

constexpr std::int64_t length = 1 << 16;

std::vector<Tensor> operands_of(DType dtype) {
  oracle::Dice dice(1);
  std::vector<Tensor> operands;
  while (operands.size() < 3) operands.push_back(dice.tensor({length}, dtype));
  if (dtype == float32 || dtype == float64) {
    const reference::Operands hard = reference::hard_operands(dtype, length);
    operands[0] = eval(astype(from_vector(hard.x), dtype));
    operands[1] = eval(astype(from_vector(hard.y), dtype));
  } else if (bit_width(dtype) == 8 || bit_width(dtype) == 16) {
    std::vector<std::uint16_t> numbers(length);
    std::iota(numbers.begin(), numbers.end(), 0);
    const Tensor all = from_vector(numbers);
    const bool is_byte = bit_width(dtype) == 8;
    operands[0] = eval(bitcast(astype(all, is_byte ? uint8 : uint16), dtype));
    if (is_byte) operands[1] = eval(bitcast(astype(all >> 8, uint8), dtype));
  }
  return operands;
}

/// A line for each operation and cast, with a hash of its results.
std::string digests(std::vector<Tensor> inputs, Device device) {
  const DType dtype = inputs[0].dtype();
  for (Tensor& input : inputs) input = input.to(device);
  std::vector<std::pair<std::string_view, Expr>> results;
  for (const Operation& operation : operations()) {
    if (!supports(operation.name, dtype)) continue;
    std::vector<Expr> operands(inputs.begin(), inputs.end());
    operands.resize(operation.arity, 0);
    if (operation.name == "where") operands[0] = operands[0] == operands[1];
    results.emplace_back(operation.name, fusewise::apply(operation, operands));
  }
  for (const DType target : all_dtypes()) {
    if (kind_of(dtype) == Kind::complex && kind_of(target) != Kind::complex) continue;
    results.emplace_back(to_string(target), astype(inputs[0], target));
  }

  constexpr std::size_t per_kernel = 12;  // Fewer kernels compile sooner.
  std::ostringstream lines;
  for (std::size_t first = 0; first < results.size(); first += per_kernel) {
    std::vector<Expr> batch;
    for (std::size_t i = first; i < std::min(first + per_kernel, results.size()); ++i) {
      batch.push_back(results[i].second);
    }
    for (std::size_t i = first; const Tensor& result : eval(batch)) {
      const std::vector<std::uint8_t> bytes = bytes_of(result);
      const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      lines << results[i++].first << ' ' << std::hash<std::string_view>()(text) << '\n';
    }
  }
  return lines.str();
}

class HugeCatalogue : public testing::TestWithParam<DType> {
 protected:
  const std::vector<Tensor> operands = operands_of(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, HugeCatalogue,
                         testing::Values(int8, uint8, int16, uint32, int64, float16, bfloat16,
                                         float32, float64, complex64, complex128, float8_e4m3fn,
                                         float8_e5m2),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST_P(HugeCatalogue, GivesTheBitsOfTheCpuOn_cuda) {
  SKIP_UNLESS_PRESENT(cuda(0));
  EXPECT_EQ(digests(operands, cuda(0)), digests(operands, cpu()));
}

#ifdef __x86_64__

TEST_P(HugeCatalogue, GivesEqualBitsOnEachInstructionSetAndInAnyMode) {
  if (is_child_process()) {
    // Set before anything is compiled, since tracing rounds constants too.
    constexpr unsigned flush_subnormals = 0x8040;
    std::fesetround(FE_UPWARD);
    _mm_setcsr(_mm_getcsr() | flush_subnormals);
    std::cout << "<digests>\n" << digests(operands, cpu()) << "<digests>";
    return;
  }
  ChildProcess avx2("FUSEWISE_CPU=x86-64-v3"), baseline("FUSEWISE_CPU=x86-64");
  const std::string expected = digests(operands, cpu());
  for (const std::string& output : {avx2.output(), baseline.output()}) {
    const std::size_t start = output.find("<digests>\n") + 10;
    EXPECT_EQ(output.substr(start, output.rfind("<digests>") - start), expected);
  }
}

#endif

}  // namespace
}  // namespace fusewise::test
