// How products are fitted to each chip. None of this needs a GPU.

#include "cuda/contract/multistage.hpp"
#include "cuda/contract/wgmma.hpp"
#include "support/testing.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Arithmetic;
using kernel::Role;
using kernel::Side;

constexpr TensorCoreBits agreeing{true, true}, differing{false, false};

Multiplier multiplier_of(const Chip& chip, DType dtype, Precision precision, TensorCoreBits bits) {
  return choose_multiplier(chip, {.dtypes = {{dtype, dtype}}, .precision = precision},
                           [&] { return bits; });
}

TEST(GpuMultipliers, ServePortableOnlyIfTheSelfTestAgrees) {
  for (const Chip& chip : {a100, h100, b200}) {
    EXPECT_EQ(multiplier_of(chip, bfloat16, Precision::portable, agreeing),
              Multiplier::tensor_cores);
    EXPECT_EQ(multiplier_of(chip, bfloat16, Precision::portable, differing), Multiplier::replay);
    EXPECT_EQ(multiplier_of(chip, bfloat16, Precision::reproducible, differing),
              Multiplier::tensor_cores);
    EXPECT_EQ(multiplier_of(chip, float64, Precision::reproducible, agreeing),
              Multiplier::tensor_cores);
    EXPECT_EQ(multiplier_of(chip, float64, Precision::reproducible, differing), Multiplier::fma);
    EXPECT_EQ(multiplier_of(chip, float8_e4m3fn, Precision::portable, agreeing),
              chip.architecture == hopper ? Multiplier::tensor_cores : Multiplier::replay);
  }
  EXPECT_EQ(multiplier_of(t4, float16, Precision::portable, agreeing), Multiplier::replay);
  EXPECT_EQ(multiplier_of(t4, int8, Precision::portable, agreeing), Multiplier::fma);
  EXPECT_EQ(multiplier_of(l40, float64, Precision::reproducible, agreeing), Multiplier::fma);
}

/// Of K-major operands. It stores its sums.
struct PlainProduct {
  PlainProduct(const Chip& chip, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k)
      : multiplier(multiplier_of(chip, dtype, Precision::reproducible, agreeing)) {
    const Arithmetic arithmetic{.dtypes = {{dtype, dtype}}};
    product = {arithmetic,
               format_for(chip, arithmetic, multiplier),
               {{Side::left, 1, 1, 0, true}, {Side::right, 2, 1, 1, true}}};
    const int bits = bit_width(product.format.dtypes.front());
    loop = {{1, m, n, k},
            {{.role = Role::store, .bits = bit_width(arithmetic.sums()), .strides = {0, n, 1, 0}},
             {.bits = bits, .strides = {0, k, 0, 1}},
             {.bits = bits, .strides = {0, 0, k, 1}}}};
  }

  Multiplier multiplier;
  kernel::Product product;
  kernel::Loop loop;
};

void expect_fits(const TilingProblem& problem, const Tiling& tiling) {
  constexpr int max_threads = 1024, registers = 1 << 16;
  const int stage_bytes =
      tiling.slices * (tiling.rows + tiling.columns) * tiling.k * problem.element_bytes();
  EXPECT_GE(tiling.stages, 2);
  EXPECT_LE(tiling.stages * stage_bytes, tiling.shared_bytes);
  EXPECT_LE(tiling.shared_bytes, problem.chip.shared_bytes);
  EXPECT_LE(tiling.threads, max_threads);
  EXPECT_EQ(problem.chunk_length() % tiling.k, 0);
  if (const auto* warpgroups = std::get_if<Warpgroups>(&tiling.roles)) {
    const Registers each(problem, tiling);
    EXPECT_LE(
        128 * (each.producer + warpgroups->mma * each.mma + warpgroups->epilogue * each.epilogue),
        registers);
    EXPECT_LT(tiling.rows * tiling.columns / (128 * warpgroups->mma), each.mma);
  }
}

TEST(GpuTilings, FitEveryChip) {
  for (const Chip& chip : {t4, a100, l40, h100, b200}) {
    for (const DType dtype : {bfloat16, int8, float8_e4m3fn, float32, float64}) {
      for (const Shape& shape :
           {Shape{2, 2, 16}, {16, 4096, 14336}, {1000, 40, 768}, {8192, 4096, 8192}}) {
        const PlainProduct plain(chip, dtype, shape[0], shape[1], shape[2]);
        const TilingProblem problem({plain.loop, plain.product}, chip, plain.multiplier);
        SCOPED_TRACE(to_string(shape) + " on " + std::to_string(chip.architecture));
        EXPECT_TRUE(choose_tiling(problem).has_value());
        for (const Tiling& tiling : wgmma_tilings(problem)) expect_fits(problem, tiling);
        for (const Tiling& tiling : multistage_tilings(problem)) expect_fits(problem, tiling);
      }
    }
  }
}

TEST(GpuTilings, ShareALongKAmongBlocksIfTheResultIsSmall) {
  for (const DType dtype : {bfloat16, float32}) {
    const PlainProduct plain(h100, dtype, 128, 128, 65536);
    EXPECT_TRUE(
        choose_tiling({{plain.loop, plain.product}, h100, plain.multiplier}).value().is_split);
  }
}

}  // namespace
}  // namespace fusewise::gpu
