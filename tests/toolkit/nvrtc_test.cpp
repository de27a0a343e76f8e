// NVRTC compiles every kind of kernel. This needs the toolkit but no GPU.

#include <nvrtc.h>

#include "oracle/products.hpp"
#include "oracle/random_case.hpp"
#include "oracle/trials.hpp"

namespace fusewise::test {
namespace {

testing::AssertionResult compiles(const std::string& source, const std::string& architecture) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::string target = "--gpu-architecture=" + architecture;
  const std::array options = {target.c_str(), "--std=c++17", "--fmad=false"};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  std::size_t length = 0;
  nvrtcGetProgramLogSize(program, &length);
  std::string log(length, '\0');
  nvrtcGetProgramLog(program, log.data());
  nvrtcDestroyProgram(&program);
  // The assembler says so where it has to serialize the tensor cores' work.
  if (result == NVRTC_SUCCESS && log.find("Performance Loss") == std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << nvrtcGetErrorString(result) << '\n' << log << source;
}

void expect_compiles(const Explanation& explanation) {
  for (const KernelReport& kernel : explanation.kernels) {
    EXPECT_TRUE(compiles(kernel.source, "sm_90a")) << kernel.skeleton;
  }
}

using RandomKernels = testing::TestWithParam<oracle::Trial>;

TEST_P(RandomKernels, Compile) {
  expect_compiles(explain(random_case(*GetParam().family, GetParam().seed), cuda(0)));
}

INSTANTIATE_TEST_SUITE_P(, RandomKernels, testing::ValuesIn(trials(oracle::families(), {cpu()}, 5)),
                         oracle::trial_name);

INSTANTIATE_TEST_SUITE_P(Reducing, RandomKernels,
                         testing::ValuesIn(trials(oracle::reduction_families(), {cpu()}, 20)),
                         oracle::trial_name);

TEST(Kernels, OfEveryOperationCompile) {
  for (const DType dtype : {bool_, int8, uint64, bfloat16, float32, float64, complex64}) {
    const std::vector<Expr> operands = {empty({64}, dtype), empty({64}, dtype), empty({64}, dtype)};
    std::vector<Expr> results;
    for (const Operation& operation : operations()) {
      if (operation.name != "where" && supports(operation.name, dtype)) {
        results.push_back(fusewise::apply(operation, std::span(operands).first(operation.arity)));
      }
    }
    expect_compiles(explain(results, {}, cuda(0)));
    if (dtype == float32)
      expect_compiles(explain(results, {.precision = Precision::fast}, cuda(0)));
  }
}

TEST(Kernels, OfFillsCompile) {
  for (const DType dtype : {int4, uint64, float16, float32, float64, complex64}) {
    const Expr noise = random::normal({64, 66}, {.seed = 1, .dtype = dtype});
    expect_compiles(explain(
        {noise, random::uniform({64, 66}, {.seed = 2, .high = 5, .dtype = dtype})}, {}, cuda(0)));
    expect_compiles(explain(tril(slice(matrix_transpose(noise), 0, {1})), {}, cuda(0)));
  }
}

TEST(Kernels, OfMatmulCompile) {
  oracle::Dice dice(1);
  constexpr std::array dtypes{bfloat16, int8, float16, float8_e4m3fn, float8_e5m2};
  std::size_t count = 0;
  for (const oracle::Epilogue& epilogue : oracle::epilogues()) {
    for (const std::int64_t rows : {30, 2100}) {
      const DType dtype = dtypes[count++ % dtypes.size()];
      const Tensor a = empty({rows, dice.pick({64, 8192})}, dtype);
      const Expr sums = matmul(a, matrix_transpose(a), {MatmulPath::fused});
      expect_compiles(explain(epilogue.apply(sums, bfloat16, dice), {}, cuda(0)));
    }
  }
}

TEST(Kernels, OfEveryReductionCompile) {
  for (const DType dtype : {bool_, int4, uint64, bfloat16, float64, complex64}) {
    const Tensor x = empty({40, 1000}, dtype);
    std::vector<Expr> results = {sum(x, 1), prod(x, 1), var(x, 1), any(x, 1)};
    if (dtype != complex64) results.insert(results.end(), {min(x, 1), argmax(x, 1)});
    expect_compiles(explain(results, {}, cuda(0)));
  }
}

TEST(Kernels, OfEveryRowScheduleCompile) {
  // Rows for a thread, a warp, a block, shared memory, the second cache, and many blocks.
  for (const Shape& shape : {Shape{999, 3}, Shape{999, 128}, Shape{99, 4096}, Shape{300, 50257},
                             Shape{140, 70'000}, Shape{2, 1 << 21}}) {
    const Tensor x = empty(shape, bfloat16);
    expect_compiles(explain(softmax(x), {}, cuda(0)));
    expect_compiles(explain(layer_norm(x, {shape[1]}), {}, cuda(0)));
    expect_compiles(explain(sum(x, 0), {}, cuda(0)));
  }
  for (const Shape& shape : {Shape{64, 1024}, Shape{100'000, 3}})
    expect_compiles(
        explain({softmax(empty(shape), 0), var(empty(shape, float64), 0)}, {}, cuda(0)));
}

TEST(Kernels, OfIndexedReadsAndWritesCompile) {
  const Tensor position = empty({}, int64), ids = empty({300}, int32);
  const Tensor order = empty({300, 256}, uint8);
  for (const DType dtype : {bool_, int4, bfloat16, float32, complex128}) {
    const Tensor x = empty({300, 256}, dtype), y = empty({300, 256}, dtype);
    expect_compiles(explain({take(x, ids, 0), take_along_axis(x, order)}, {}, cuda(0)));
    expect_compiles(explain(put(x, position, select(y, 0, 0), 0), {.out = x}, cuda(0)));
    expect_compiles(explain(put_along_axis(x, order, y), {.out = x}, cuda(0)));
  }
  const Tensor x = empty({300, 256});
  const Expr rows = take(x, ids, 0);
  for (const Expr& y : {softmax(rows), sum(rows, 0), matrix_transpose(rows + x), put(x, ids, x, 0)})
    expect_compiles(explain(y, {}, cuda(0)));
}

TEST(Kernels, OfSharedLaunchesCompile) {
  // The more seats a launch has, the larger its parameter.
  for (const std::int64_t count : {13, 300}) {
    std::vector<Expr> results;
    for (std::int64_t i = 0; i < count; ++i) {
      const Tensor x = empty({64 + i, 256});
      results.insert(results.end(),
                     {x + 1, softmax(x), take(x, -1, 0), sum(empty({(1 << 18) + 64 * i}))});
    }
    expect_compiles(explain(results, {}, cuda(0)));
  }
}

TEST(Kernels, OfPackedWeightsCompile) {
  for (const DType dtype : {int4, uint4, int8}) {
    for (const std::int64_t group : {2, 96, 128}) {
      const Expr groups =
          astype(empty({999, 32, group}, dtype), float32) * empty({999, 32, 1}, bfloat16);
      const Expr products = reshape(groups, {999, -1}) * empty({32 * group}, bfloat16);
      expect_compiles(explain(sum(products, -1), {}, cuda(0)));
    }
  }
}

TEST(Kernels, WithWideIndicesCompile) {
  // Planning never touches the memory.
  float unused = 0;
  const auto vast = [&](const Shape& shape) { return wrap(&unused, shape, float32); };
  const Tensor square = vast({70'001, 70'001}), pixels = vast({1LL << 31, 3});
  for (const Expr& y :
       {square + 1, square + vast({70'001}), matrix_transpose(square) + 1, flip(square, {1}) + 1,
        matrix_transpose(pixels) + 1, softmax(square), argmax(square), sum(pixels, 0)}) {
    expect_compiles(explain(y, {}, cuda(0)));
  }
  const Tensor rows = empty({70'001}, int32);
  expect_compiles(explain(take(square, rows, 0), {}, cuda(0)));
  expect_compiles(explain(put(square, rows, 1, 0), {.out = square}, cuda(0)));
}

}  // namespace
}  // namespace fusewise::test
