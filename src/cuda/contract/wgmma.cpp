// Fits a product to wgmma.cuh.

#include "cuda/contract/wgmma.hpp"

#include "cuda/contract/product_skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Factor;
using kernel::Side;

constexpr std::string_view source =
#include "cluster.cuh.inc"
#include "hopper.cuh.inc"
#include "product.cuh.inc"
#include "side_layout.cuh.inc"
// Each needs those before it.
#include "epilogue.cuh.inc"
#include "prologue.cuh.inc"
#include "scales.cuh.inc"
#include "subtile.cuh.inc"
//
#include "producer.cuh.inc"
#include "wgmma.cuh.inc"
    ;

constexpr int subtile_rows = 16, subtile_columns = 64;

/// A block loads `share` lines of the factor.
CUtensorMap make_tensor_map(kernel::ProductLoop parts, const Factor& factor, std::uint64_t address,
                            int share) {
  const kernel::Operand& operand = parts.operand(factor);
  const kernel::Matrix matrix = parts.matrix_of(factor);
  const auto count = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t bytes = count(operand.bits / 8);
  const cuuint64_t batch_stride = count(operand.strides[parts.batch_axis()]);

  std::array extents{count(parts.k()), count(parts.lines(factor.side)),
                     batch_stride == 0 ? 1 : count(parts.batches())};
  if (!matrix.is_row_major) std::swap(extents[0], extents[1]);
  const cuuint64_t pitch = count(matrix.pitch) * bytes;
  const std::array strides{pitch, batch_stride == 0 ? pitch * extents[1] : batch_stride * bytes};
  const std::array<cuuint32_t, 3> box{
      static_cast<cuuint32_t>(tile_k_bytes / bytes),
      static_cast<cuuint32_t>(matrix.is_row_major ? share : box_lines), 1};
  constexpr std::array<cuuint32_t, 3> steps{1, 1, 1};
  const CUtensorMapDataType type = bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;

  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(
            &map, type, 3, reinterpret_cast<void*>(address), extents.data(), strides.data(),
            box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an operand of matmul");
  return map;
}

class WgmmaProduct final : public ProductSkeleton {
 public:
  WgmmaProduct(kernel::Loop planned, const kernel::Product& product, const Chip& chip,
               const Tiling& chosen)
      : ProductSkeleton(std::move(planned), product, chip, Multiplier::tensor_cores, chosen,
                        "matmul by wgmma", source) {
    const Warpgroups warpgroups = std::get<Warpgroups>(chosen.roles);
    define("mma_warpgroups", warpgroups.mma);
    define("epilogue_warpgroups", warpgroups.epilogue);
    define("prologue_warpgroups", warpgroups.prologue);
    const std::int64_t clusters = std::min<std::int64_t>(
        problem().tiles(chosen), chip.multiprocessors / chosen.cluster_blocks);
    const int registers = std::min(Registers(problem(), chosen).for_epilogue, 104);
    define_product({warp_threads, subtile_rows, subtile_columns / problem().sum_count(), registers},
                   clusters * chosen.cluster_blocks);
  }

 private:
  /// Each factor has one for a block's whole share of a tile, and one for the share at its edge.
  std::vector<CUtensorMap> tensor_maps(std::span<const std::uint64_t> words) const override {
    const std::vector<Factor>& factors = problem().product.factors;
    std::vector<CUtensorMap> maps(2 * factors.size());
    for (std::size_t i = 0; i < factors.size(); ++i) {
      if (!factors[i].is_plain) continue;
      const int share =
          problem().extents_of(tiling(), i).lines / (i == 0 ? 1 : tiling().cluster_blocks);
      const auto edge = static_cast<int>(problem().lines(factors[i].side) % share);
      const std::uint64_t address = words[factors[i].first_operand];
      maps[2 * i] = make_tensor_map(problem(), factors[i], address, share);
      if (edge > 0) maps[2 * i + 1] = make_tensor_map(problem(), factors[i], address, edge);
    }
    return maps;
  }

  void print_definitions(CudaText& text) const override {
    ProductSkeleton::print_definitions(text);
    const Registers registers(problem(), tiling());
    text.add(
        "constexpr int shared_bytes = {}, launch_registers = {}, producer_registers = {};\n"
        "constexpr int mma_registers = {}, epilogue_registers = {};\n",
        tiling().shared_bytes, registers.launch, registers.producer, registers.mma,
        registers.epilogue);
    print_wgmma(text, problem(), tiling().columns, false);
  }
};

}  // namespace

// The instruction names each of its registers, which C++ cannot write for any count.
void print_wgmma(CudaText& text, const TilingProblem& problem, int b_lines,
                 bool has_a_in_registers) {
  const kernel::BySide<DType> dtypes = problem.product.format.dtypes;
  const bool is_integer = dtypes.front() == int8;
  const int count = b_lines / 2, bytes = problem.element_bytes();
  std::string registers, operands;
  for (int i = 0; i < count; ++i) {
    const std::string_view comma = i == 0 ? "" : ", ";
    registers += fmt::format("{}%{}", comma, i);
    operands += fmt::format(R"({}"+{}"(accumulators[{}]))", comma, is_integer ? 'r' : 'f', i);
  }
  std::string signs_and_transposes = is_integer ? "" : ", 1, 1";
  if (has_a_in_registers) signs_and_transposes += ", 0";
  for (const Side side : kernel::sides) {
    if (bytes == 2 && !has_a_in_registers)
      signs_and_transposes += is_k_major(problem, side) ? ", 0" : ", 1";
  }
  const int a = count + 2;
  text.add(R"(
FW_INLINE void wgmma(Accumulator* accumulators, {} a, u64 b, bool accumulates) {{
  asm volatile(
      "{{ .reg .pred scale_d; setp.ne.b32 scale_d, %{}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}, {}, %{}, scale_d{}; }}"
      : {}
      : "l"(b), "r"(u32(accumulates)), {});
}}
)",
           has_a_in_registers ? "const u32*" : "u64", count + 1, b_lines, 32 / bytes,
           is_integer ? "s32" : "f32", ptx_name(dtypes.front()), ptx_name(dtypes.back()), registers,
           has_a_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", a, a + 1, a + 2, a + 3)
                              : fmt::format("%{}", a),
           count, signs_and_transposes, operands,
           has_a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

std::unique_ptr<kernel::Schedule> schedule_wgmma(kernel::Loop loop, const kernel::Product& product,
                                                 const Chip& chip, const Tiling& tiling) {
  return std::make_unique<WgmmaProduct>(std::move(loop), product, chip, tiling);
}

}  // namespace fusewise::gpu
