// Fits a product to wgmma.cuh.

#include "cuda/contract/wgmma.hpp"

#include "cuda/contract/product_skeleton.hpp"
#include "cuda/contract/tensor_map.hpp"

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
CUtensorMap map_of(kernel::ProductLoop parts, const Factor& factor, std::uint64_t address,
                   int share) {
  const kernel::Operand& operand = parts.operand(factor);
  const auto [is_row_major, pitch] = parts.matrix_of(factor);
  const std::int64_t lines = parts.lines(factor.side);
  const std::int64_t batch_stride = operand.strides[parts.batch_axis()];
  const std::array axes{
      is_row_major ? MapAxis{lines, pitch, share} : MapAxis{parts.k(), pitch, box_lines},
      MapAxis{batch_stride == 0 ? 1 : parts.batches(), batch_stride, 1}};
  return make_tensor_map(address, operand.bits / 8, is_row_major ? parts.k() : lines, axes);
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
    define("stores_totals", chosen.stores_totals);
    const int registers = std::min(Registers(problem(), chosen).for_epilogue, 104);
    define_product({warp_threads, subtile_rows, subtile_columns / problem().sum_count(), registers},
                   blocks());
  }

  std::int64_t workspace_bytes() const override {
    if (!tiling().stores_totals) return ProductSkeleton::workspace_bytes();
    return blocks() * tiling().rows * tiling().columns * problem().sum_bytes();
  }

 private:
  std::int64_t blocks() const {
    const int cluster = tiling().cluster_blocks;
    return cluster * std::min<std::int64_t>(problem().tiles(tiling()),
                                            problem().chip.multiprocessors / cluster);
  }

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
      maps[2 * i] = map_of(problem(), factors[i], address, share);
      if (edge > 0) maps[2 * i + 1] = map_of(problem(), factors[i], address, edge);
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
    print_wgmma(text, {problem().product.format.dtypes,
                       tiling().columns,
                       false,
                       {{is_k_major(problem(), Side::left), is_k_major(problem(), Side::right)}}});
  }
};

}  // namespace

// The instruction names each of its registers, which C++ cannot write for any count.
void print_wgmma(CudaText& text, const WgmmaForm& form) {
  const auto& [dtypes, b_lines, has_a_in_registers, is_k_major] = form;
  const bool is_integer = dtypes.front() == int8;
  const int count = b_lines / 2, bytes = bit_width(dtypes.front()) / 8;
  std::string registers, operands;
  for (int i = 0; i < count; ++i) {
    const std::string_view comma = i == 0 ? "" : ", ";
    registers += fmt::format("{}%{}", comma, i);
    operands += fmt::format(R"({}"+{}"(accumulators[{}]))", comma, is_integer ? 'r' : 'f', i);
  }
  std::string signs_and_transposes = is_integer ? "" : ", 1, 1";
  for (const Side side : kernel::sides) {
    if (bytes == 2 && !(has_a_in_registers && side == Side::left))
      signs_and_transposes += is_k_major[side] ? ", 0" : ", 1";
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
