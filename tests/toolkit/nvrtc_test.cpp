// NVRTC compiles every kind of kernel, for each chip that can get it. This needs the toolkit but no
// GPU. Compiling is slow, so most cases take only one of the chips, in turn.

#include <nvrtc.h>

#include <set>

#include "api/explain.hpp"
#include "api/sorting.hpp"
#include "cuda/backend.hpp"
#include "cuda/contract/self_test.hpp"
#include "oracle/products.hpp"
#include "oracle/random_case.hpp"
#include "oracle/trials.hpp"

namespace fusewise::test {
namespace {

using gpu::a100;
using gpu::b200;
using gpu::Chip;
using gpu::h100;

constexpr std::array chips{h100, a100, b200};

const Chip& chip_for(std::size_t turn) { return chips[turn % chips.size()]; }

testing::AssertionResult compiles(const std::string& source, const Chip& chip) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::string target = "--gpu-architecture=sm_" + std::to_string(chip.architecture) +
                             (chip.architecture == gpu::hopper ? "a" : "");
  const std::array options = {target.c_str(), "--std=c++17", "--fmad=false", "--minimal"};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  std::size_t length = 0;
  nvrtcGetProgramLogSize(program, &length);
  std::string log(length, '\0');
  nvrtcGetProgramLog(program, log.data());
  nvrtcDestroyProgram(&program);
  // The assembler only warns where it serializes wgmma, or ignores bounds that the chip cannot
  // meet.
  if (result == NVRTC_SUCCESS && log.find("Performance Loss") == std::string::npos &&
      log.find("ptxas warning") == std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << target << ": " << nvrtcGetErrorString(result) << '\n'
                                     << log << source;
}

void expect_compiles(const Chip& chip, const Explanation& explanation) {
  static std::set<std::pair<int, std::string>> seen;
  for (const KernelReport& kernel : explanation.kernels) {
    if (kernel.source.empty() || !seen.emplace(chip.architecture, kernel.source).second) continue;
    EXPECT_TRUE(compiles(kernel.source, chip)) << kernel.skeleton;
  }
}

/// Returns the kernels' skeletons.
std::string compile_for(const Chip& chip, const OneOrMore<Expr>& exprs,
                        const EvalOptions& options = {}) {
  const Explanation explanation = explain_for(*gpu::make_backend(chip), cuda(0), exprs, options);
  expect_compiles(chip, explanation);
  std::string skeletons;
  for (const KernelReport& kernel : explanation.kernels) skeletons += kernel.skeleton + "\n";
  return skeletons;
}

using RandomKernels = testing::TestWithParam<oracle::Trial>;

TEST_P(RandomKernels, Compile) {
  const Chip& chip = chip_for(GetParam().seed);
  const auto plan = [&](const OneOrMore<Expr>& exprs, const EvalOptions& options) {
    return explain_for(*gpu::make_backend(chip), cuda(0), exprs, options);
  };
  expect_compiles(chip, explain(random_case(*GetParam().family, GetParam().seed), plan));
}

INSTANTIATE_TEST_SUITE_P(, RandomKernels, testing::ValuesIn(trials(oracle::families(), {cpu()}, 5)),
                         oracle::trial_name);

INSTANTIATE_TEST_SUITE_P(Reducing, RandomKernels,
                         testing::ValuesIn(trials(oracle::reduction_families(), {cpu()}, 20)),
                         oracle::trial_name);

INSTANTIATE_TEST_SUITE_P(Sorting, RandomKernels,
                         testing::ValuesIn(trials(oracle::sort_families(), {cpu()}, 13)),
                         oracle::trial_name);

TEST(Kernels, OfEveryOperationCompile) {
  std::size_t turn = 0;
  for (const DType dtype : {uint64, bfloat16, bool_, float32, float64, int8, complex64}) {
    const std::vector<Expr> operands = {empty({64}, dtype), empty({64}, dtype), empty({64}, dtype)};
    std::vector<Expr> results;
    for (const Operation& operation : operations()) {
      if (operation.name != "where" && supports(operation.name, dtype)) {
        results.push_back(fusewise::apply(operation, std::span(operands).first(operation.arity)));
      }
    }
    compile_for(chip_for(turn++), results);
    if (dtype == float32) compile_for(a100, results, {.precision = Precision::fast});
  }
}

TEST(Kernels, OfPaddedWindowsCompile) {
  std::size_t turn = 0;
  for (const PadMode mode : {PadMode::constant, PadMode::edge, PadMode::reflect, PadMode::wrap}) {
    const auto filter = [&](const Shape& shape, std::int64_t size, DType dtype) {
      const Expr padded = pad(empty(shape, dtype), {{2, 2}, {2, 2}, {0, 0}}, {.mode = mode});
      const Expr windows = sliding_window(padded, {size, size}, {.axis = Axes{0, 1}});
      return sum(windows * empty({size, size}, dtype), {-2, -1});
    };
    compile_for(chip_for(turn++), filter({64, 64, 32}, 3, bfloat16));
    compile_for(chip_for(turn++), filter({64, 64, 1}, 5, float32));
  }
}

TEST(Kernels, OfNativePrimitivesCompile) {
  const Tensor x = empty({64}, float16), y = empty({64}, bfloat16);
  for (const Chip& chip : chips) {
    for (const Precision precision : {EvalOptions().precision, Precision::fast}) {
      compile_for(chip, {tanh(x) / rsqrt(x), maximum(exp(y), minimum(log(y), y))},
                  {.precision = precision});
    }
  }
}

TEST(Kernels, OfScansCompile) {
  auto expect = [turn = std::size_t{0}](const Expr& scan, std::string_view wanted) mutable {
    EXPECT_THAT(compile_for(chip_for(turn++), scan), testing::HasSubstr(wanted));
  };
  expect(cumulative_sum(empty({1 << 25}, bfloat16)), "levels 3");
  expect(cumulative_logsumexp(empty({9, 20001}, float32), 1), "levels 1");
  expect(cumulative_prod(empty({5000, 72}, complex128), 0), "is_across 1");
  expect(cumulative_max(empty({5000, 7}, int8), 1), "levels 0");
  EXPECT_THAT(compile_for(gpu::h100, cumulative_sum(empty({1 << 20}))),
              testing::HasSubstr("parks 1"));
}

TEST(Kernels, OfAttentionCompile) {
  const auto expect = [](const Chip& chip, const OneOrMore<Expr>& exprs, std::string_view wanted,
                         Precision precision = Precision::reproducible) {
    const std::string skeletons = compile_for(chip, exprs, {.precision = precision});
    EXPECT_NE(skeletons.find(wanted), std::string::npos) << skeletons;
  };
  const auto over = [](const Shape& shape, DType dtype, const AttentionOptions& options = {}) {
    const Tensor x = empty(shape, dtype);
    return attention(x, x, x, options);
  };
  const Tensor table = empty({512}, float32);
  const AttentionOptions varied{
      .causal = true,
      .score =
          [&](const Expr& s, const ScorePosition& at) {
            return 50 * tanh(s / 50) + take(table, at.query - at.key);
          },
      .mask = [](const ScorePosition& at) { return at.query - at.key < 512; },
      .dropout = 0.1,
      .seed = 1};
  expect(h100, over({4, 16, 2048, 128}, bfloat16), "wgmma");
  expect(h100, over({4, 16, 2048, 64}, float16, {.causal = true}), "row_groups 3");
  expect(h100, over({4, 16, 2047, 256}, bfloat16, varied), "has_shared_totals 0");
  expect(h100, over({4, 16, 999, 20}, float16), "wgmma", Precision::portable);
  expect(a100, over({4, 16, 999, 80}, bfloat16, varied), "mma.sync");
  expect(a100, over({2, 300, 32}, bfloat16), "replaying", Precision::portable);
  expect(b200, over({2, 300, 64}, float32, varied), "FMA");
  expect(gpu::t4, over({2, 300, 256}, float64), "stages 1");
  expect(gpu::t4, over({2, 300, 128}, bfloat16, {.causal = true}), "FMA");

  const Tensor q = empty({2, 8, 1, 128}, bfloat16), pages = empty({2, 512}, int32);
  const auto paged = [&](DType dtype) {
    const Expr rows = reshape(take(empty({900, 16, 2, 128}, dtype), pages, 0), {2, 8192, 2, 128});
    return permute_dims(rows, {0, 2, 1, 3});
  };
  for (const Chip& chip : {h100, a100}) {
    const auto [output, lse] =
        attention_and_lse(q * 2, paged(bfloat16), astype(paged(float8_e4m3fn), bfloat16),
                          {.lengths = empty({2}, int32)});
    expect(chip, {gelu(output), lse}, "is_split 1");
  }
}

TEST(Kernels, OfAttentionsGradientsCompile) {
  const auto expect = [](const Chip& chip, std::int64_t size, DType dtype,
                         const AttentionOptions& options, std::string_view wanted,
                         Precision precision = Precision::reproducible) {
    const Tensor x = empty({2, 4, 999, size}, dtype);
    const Expr gradient = vjp({attention(x, x, x, options)}, {x}, {x})[0];
    EXPECT_THAT(compile_for(chip, gradient, {.precision = precision}),
                HasSubstr(fmt::format("backward pass by {}", wanted)));
  };
  const Tensor table = empty({512}, float32);
  const AttentionOptions varied{
      .score =
          [&](const Expr& s, const ScorePosition& at) {
            return 50 * tanh(s / 50) + take(table, at.query - at.key);
          },
      .mask = [](const ScorePosition& at) { return abs(at.query - at.key) < 512; },
      .lengths = empty({2}, int32),
      .dropout = 0.1,
      .seed = empty({}, int64)};
  expect(h100, 128, bfloat16, {.causal = true}, "wgmma");
  expect(h100, 250, float16, varied, "wgmma", Precision::portable);
  expect(a100, 80, bfloat16, varied, "mma.sync");
  expect(a100, 7, float16, {}, "replaying", Precision::portable);
  expect(gpu::t4, 256, float64, {.causal = true},
         "FMA, 32-bit indices, rank 6, has_odd_keys 0, tile_rows 8");

  const Tensor x = empty({2, 4, 200, 64}, bfloat16), bias = empty({4, 200, 200}, bfloat16);
  const Expr biased =
      attention(x, x, x, {.score = [&](const Expr& s, const ScorePosition&) { return s + bias; }});
  for (const Chip& chip : {h100, a100}) compile_for(chip, vjp({biased}, {x, bias}, {x}));
}

TEST(Kernels, OfFillsCompile) {
  std::size_t turn = 0;
  for (const DType dtype : {int4, uint64, float16, float32, float64, complex64}) {
    const Chip& chip = chip_for(turn++);
    const Expr noise = random::normal({64, 66}, {.seed = 1, .dtype = dtype});
    compile_for(chip, {noise, random::uniform({64, 66}, {.seed = 2, .high = 5, .dtype = dtype})});
    compile_for(chip, tril(slice(matrix_transpose(noise), 0, {1})));
  }
}

TEST(Kernels, OfEveryEpilogueCompile) {
  oracle::Dice dice(1);
  constexpr std::array dtypes{bfloat16, int8, float16, float8_e4m3fn, float8_e5m2, float32};
  std::size_t count = 0;
  for (const oracle::Epilogue& epilogue : oracle::epilogues()) {
    for (const std::int64_t rows : {30, 2100}) {
      const Tensor a = empty({rows, dice.pick({64, 8192})}, dtypes[count++ % dtypes.size()]);
      const Chip& chip = count % 5 == 0 ? a100 : h100;
      EXPECT_THAT(compile_for(chip, epilogue.apply(matmul(a, matrix_transpose(a)), bfloat16, dice)),
                  HasSubstr("matmul by"));
    }
  }
}

/// Weights of `dtype` with a scale for each 128, as a right operand.
Expr unpacked(std::int64_t columns, std::int64_t k, DType dtype, DType scales) {
  const Expr groups =
      astype(empty({columns, k / 128, 128}, dtype), scales) * empty({columns, k / 128, 1}, scales);
  return matrix_transpose(astype(reshape(groups, {columns, k}), bfloat16));
}

TEST(Kernels, OfEveryMultiplierCompile) {
  const auto product = [](DType dtype, const MatmulOptions& options = {}) {
    return matmul(empty({1000, 8192}, dtype), empty({8192, 2000}, dtype), options);
  };
  const EvalOptions portable{.precision = Precision::portable};
  EXPECT_THAT(compile_for(h100, product(bfloat16), portable), HasSubstr("wgmma"));
  EXPECT_THAT(compile_for(h100, product(float32, {.tf32 = true})), HasSubstr("wgmma"));
  EXPECT_THAT(compile_for(h100, product(float64)), HasSubstr("mma.sync"));
  EXPECT_THAT(compile_for(h100, product(float32)), HasSubstr("FMA"));
  EXPECT_THAT(compile_for(a100, product(float64)), HasSubstr("mma.sync"));
  EXPECT_THAT(compile_for(a100, product(float32, {.tf32 = true})), HasSubstr("mma.sync"));
  EXPECT_THAT(compile_for(a100, product(float16), portable), HasSubstr("replaying"));
  EXPECT_THAT(compile_for(gpu::l40, product(int8)), HasSubstr("mma.sync"));
  EXPECT_THAT(compile_for(b200, product(float8_e5m2)), HasSubstr("mma.sync"));
  EXPECT_THAT(compile_for(gpu::t4, product(float16)), HasSubstr("FMA"));
  for (const Chip& chip : {a100, h100}) EXPECT_TRUE(compiles(gpu::self_test_source(), chip));
}

TEST(Kernels, OfProloguesCompile) {
  for (const auto& [chip, rows, dtype, scales] : {std::tuple{h100, 1, int4, bfloat16},
                                                  {h100, 64, uint4, bfloat16},
                                                  {h100, 512, int4, bfloat16},
                                                  {h100, 16, float8_e4m3fn, float32},
                                                  {a100, 16, int8, bfloat16},
                                                  {a100, 512, int4, float32}}) {
    const Expr y = matmul(empty({rows, 4096}, bfloat16), unpacked(14336, 4096, dtype, scales),
                          {MatmulPath::fused});
    EXPECT_EQ(std::ranges::count(compile_for(chip, y), '\n'), 1);
  }
}

TEST(Kernels, OfFusedProductsCompile) {
  for (const Chip& chip : {h100, a100}) {
    const Tensor x = empty({2048, 256}, bfloat16), w = empty({256, 5000}, bfloat16),
                 v = empty({256, 5000}, bfloat16);
    EXPECT_EQ(std::ranges::count(compile_for(chip, silu(matmul(x, w)) * matmul(x, v)), '\n'), 1);
    EXPECT_EQ(std::ranges::count(compile_for(chip, logsumexp(matmul(x, w), -1)), '\n'), 2);
    EXPECT_EQ(std::ranges::count(compile_for(chip, argmax(matmul(x, w), -1)), '\n'), 2);
    const Tensor q = empty({4096, 1024}, float8_e4m3fn);
    for (const std::int64_t scale_columns : {32, 4096}) {
      EXPECT_THAT(compile_for(chip, scaled_matmul(q, matrix_transpose(q), empty({4096, 8}),
                                                  empty({8, scale_columns}))),
                  HasSubstr("matmul by"));
    }
  }
}

TEST(Kernels, AroundALibraryMatmulCompile) {
  // 8-bit floats are widened first, and the epilogue runs last.
  const Tensor a = empty({2048, 2048}, float8_e4m3fn);
  EXPECT_THAT(compile_for(a100, gelu(matmul(a, matrix_transpose(a), {MatmulPath::library}))),
              HasSubstr("cuBLASLt"));
}

TEST(Kernels, OfEveryReductionCompile) {
  std::size_t turn = 0;
  for (const DType dtype : {bool_, int4, uint64, bfloat16, float64, complex64}) {
    const Tensor x = empty({40, 1000}, dtype);
    std::vector<Expr> results = {sum(x, 1), prod(x, 1), var(x, 1), any(x, 1)};
    if (dtype != complex64) results.insert(results.end(), {min(x, 1), argmax(x, 1)});
    compile_for(chip_for(turn++), results);
  }
}

TEST(Kernels, OfSoftmaxAndNormsCompile) {
  // A norm has a fallback, which each schedule takes in its own way.
  for (const auto& [chip, shape] : {std::pair{b200, Shape{999, 3}},
                                    {h100, {999, 128}},
                                    {a100, {99, 4096}},
                                    {h100, {300, 50257}},

                                    {h100, {2, 1 << 21}}}) {
    compile_for(chip, layer_norm(empty(shape, bfloat16), {shape[1]}));
  }
  compile_for(h100, softmax(empty({99, 4096}, bfloat16)));
  compile_for(h100, {softmax(empty({64, 1024}), 0), var(empty({100'000, 3}, float64), 0)});
}

using RowSchedules = testing::TestWithParam<Chip>;

TEST_P(RowSchedules, AllCompile) {
  const Chip& chip = GetParam();
  std::string skeletons;
  // Rows for a thread, a warp, a block, a cluster, L2, and many blocks.
  for (const Shape& shape : {Shape{999, 3}, Shape{999, 128}, Shape{99, 4096}, Shape{300, 50257},
                             Shape{150, 300'000}, Shape{2, 1 << 21}}) {
    // Two passes, with a formula that is quick to compile.
    const Tensor x = empty(shape);
    skeletons += compile_for(chip, x - expand_dims(sum(x, 1), 1));
    skeletons += compile_for(chip, sum(x, 0));
  }
  const Tensor columns = empty({64, 1024});
  skeletons += compile_for(chip, columns - sum(columns, 0));
  skeletons += compile_for(chip, sum(empty({8, 1 << 21}), 0));

  for (const std::string across : {"is_across 0", "is_across 1"}) {
    for (const char* kind : {"kept_count [1-9]", "has_shared_partials 0", "has_shared_partials 1",
                             "is_looped 1, is_split 0", "is_split 1"}) {
      EXPECT_THAT(skeletons, testing::ContainsRegex(across + "[^;]*" + kind));
    }
  }
  const auto has_clusters = testing::ContainsRegex("cluster_blocks ([2-9]|1[0-9])");
  EXPECT_EQ(testing::Value(skeletons, has_clusters), chip.architecture >= gpu::hopper);
}

INSTANTIATE_TEST_SUITE_P(, RowSchedules, testing::ValuesIn(chips), [](const auto& test) {
  return "sm_" + std::to_string(test.param.architecture);
});

TEST(Kernels, ThatShareWorkCompile) {
  const Tensor images = empty({64, 32, 28, 28}), x = empty({8192, 2048});
  const Tensor points = empty({5000, 1, 32}), centres = empty({64, 32});
  const Tensor odd = empty({20'000, 197}, bfloat16);
  std::size_t turn = 0;
  const auto expect = [&](const OneOrMore<Expr>& exprs, const char* pattern) {
    EXPECT_THAT(compile_for(chip_for(turn++), exprs), testing::ContainsRegex(pattern));
  };
  expect(images - sum(images, {2, 3}, {.keepdims = true}), "row_rank 2.*has_gaps 1");
  expect({sum(x, 0), sum(x, 1)}, "summed_rows (8|16)");
  expect(sum(abs(points - centres), 2), "is_across 1");
  expect(odd - sum(odd, 1, {.keepdims = true}), "used_steps [1-9]");
  expect(take(x, empty({300}, int32), 0), "indexed 32-bit");
}

TEST(Kernels, OfIndexedReadsAndWritesCompile) {
  const Tensor position = empty({}, int64), ids = empty({300}, int32);
  const Tensor order = empty({300, 256}, uint8);
  std::size_t turn = 0;
  for (const DType dtype : {bool_, int4, bfloat16, float32, complex128}) {
    const Chip& chip = chip_for(turn++);
    const Tensor x = empty({300, 256}, dtype), y = empty({300, 256}, dtype);
    compile_for(chip, {take(x, ids, 0), take_along_axis(x, order)});
    compile_for(chip, put(x, position, select(y, 0, 0), 0), {.out = x});
    compile_for(chip, put_along_axis(x, order, y), {.out = x});
  }
  const Tensor x = empty({300, 256});
  const Expr rows = take(x, ids, 0);
  for (const Expr& y : {softmax(rows), sum(rows, 0), matrix_transpose(rows + x), put(x, ids, x, 0)})
    compile_for(chip_for(turn++), y);
}

TEST(Kernels, OfSortsCompile) {
  const auto expect = [](const Chip& chip, const TopK& sorted, std::string_view wanted) {
    EXPECT_THAT(compile_for(chip, {sorted.values, sorted.indices}), HasSubstr(wanted));
  };
  const auto all_of = [](const Expr& x) { return top_k(x, x.shape().back()); };
  for (std::size_t turn = 0; const Chip& chip : chips) {
    const DType dtype = std::array{float32, float64, bfloat16}[turn++];
    expect(chip, all_of(empty({4096, 1000}, dtype)), "block sort");
    expect(chip, all_of(empty({1 << 23}, dtype)), "radix sort");
    expect(chip, top_k(empty({3, 50257}, dtype), 50), "is_split 1");
  }
  expect(h100, top_k(empty({4096, 256}, float32), 8), "team 32");
  expect(h100, top_k(empty({100, 4096}, int8), 100, 0), "reads_across 1");
  expect(h100, all_of(erf(exp(tan(log(empty({9, 10'000}, float64)))))), "inlines_prologue 0");
  expect(gpu::t4, all_of(empty({64, 8192}, float64)), "radix sort");
  expect(a100, top_k(zeros({1 << 20, 4096}) + empty({4096}, float32), 512), "64-bit indices");
  const SortedPairs pairs =
      sort_by_key("test", empty({1 << 20}, int64), 10, empty({1 << 20}, float64), 0);
  expect(b200, {pairs.keys, pairs.values}, "passes 2");
}

TEST(Kernels, OfGroupedLaunchesCompile) {
  // The more loops a launch holds, the larger its parameter.
  for (const auto& [chip, count] : {std::pair{h100, 300}, {a100, 300}, {b200, 13}}) {
    std::vector<Expr> results;
    for (std::int64_t i = 0; i < count; ++i) {
      const Tensor x = empty({64 + i, 256});
      results.insert(results.end(),
                     {x + 1, softmax(x), take(x, -1, 0), sum(empty({(1 << 18) + 64 * i}))});
    }
    EXPECT_THAT(compile_for(chip, results), HasSubstr("shared by"));
  }
}

TEST(Kernels, OfPackedWeightsCompile) {
  std::size_t turn = 0;
  for (const DType dtype : {int4, uint4, int8}) {
    for (const std::int64_t block : {2, 96, 128}) {
      const Expr blocks =
          astype(empty({999, 32, block}, dtype), float32) * empty({999, 32, 1}, bfloat16);
      const Expr products = reshape(blocks, {999, -1}) * empty({32 * block}, bfloat16);
      compile_for(chip_for(turn++), sum(products, -1));
    }
    ++turn;
  }
}

TEST(Kernels, WithWideIndicesCompile) {
  // Planning never touches the memory.
  float unused = 0;
  const auto vast = [&](const Shape& shape) { return wrap(&unused, shape, float32); };
  const Tensor square = vast({70'001, 70'001}), pixels = vast({1LL << 31, 3});
  for (const Chip& chip : chips) {
    for (const Expr& y : {square + vast({70'001}), matrix_transpose(square) + 1, sum(pixels, 0)}) {
      EXPECT_THAT(compile_for(chip, y), HasSubstr("64-bit indices"));
    }
  }
  std::size_t turn = 0;
  for (const Expr& y :
       {softmax(square), argmax(square), flip(square, {1}) + 1, matrix_transpose(pixels) + 1}) {
    compile_for(chip_for(turn++), y);
  }
  const Tensor rows = empty({70'001}, int32);
  compile_for(h100, take(square, rows, 0));
  compile_for(h100, put(square, rows, 1, 0), {.out = square});
}

}  // namespace
}  // namespace fusewise::test
