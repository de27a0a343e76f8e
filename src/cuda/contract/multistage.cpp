// Fits a product to multistage.cuh.

#include "cuda/contract/multistage.hpp"

#include "cuda/contract/product_skeleton.hpp"
#include "cuda/contract/wgmma.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Side;

constexpr std::string_view common_source =
#include "async_copy.cuh.inc"
#include "product.cuh.inc"
#include "side_layout.cuh.inc"
// Each needs those before it.
#include "epilogue.cuh.inc"
#include "prologue.cuh.inc"
#include "stage.cuh.inc"
    ;
constexpr std::string_view tensor_cores_source =
#include "tensor_cores.cuh.inc"
    ;
constexpr std::string_view hopper_source =
#include "cluster.cuh.inc"
#include "hopper.cuh.inc"
    ;
constexpr std::string_view warp_source =
#include "register_prologue.cuh.inc"
#include "warp_tile.cuh.inc"
    ;
constexpr std::string_view thread_source =
#include "thread_tile.cuh.inc"
    ;
constexpr std::string_view kernel_source =
#include "multistage.cuh.inc"
    ;

std::string_view source_for(Multiplier multiplier) {
  const auto with = [](std::string_view unit) {
    return fmt::format("{}{}{}", common_source, unit, kernel_source);
  };
  static const auto& sources = *new std::array{with(warp_source), with(thread_source)};
  return sources[multiplier == Multiplier::tensor_cores ? 0 : 1];
}

std::string_view name_of(Multiplier multiplier) {
  switch (multiplier) {
    case Multiplier::tensor_cores:
      return "matmul by mma.sync";
    case Multiplier::fma:
      return "matmul by FMA";
    case Multiplier::replay:
      return "matmul by replaying tensor cores";
  }
  __builtin_unreachable();
}

class MultistageProduct final : public ProductSkeleton {
 public:
  MultistageProduct(kernel::Loop planned, const kernel::Product& product, const Chip& chip,
                    Multiplier multiplier, const Tiling& chosen)
      : ProductSkeleton(std::move(planned), product, chip, multiplier, chosen, name_of(multiplier),
                        source_for(multiplier)) {
    constexpr int epilogue_registers = 96;
    const Unit unit = std::get<Unit>(chosen.roles);
    define("unit_rows", unit.rows);
    define("unit_columns", unit.columns);
    define("computes_in_registers", chosen.side_in_registers.has_value());
    define("uses_wgmma", unit.uses_wgmma);
    define("has_tails", has_tails());
    Arguments& arguments = define_product(
        {chosen.threads, chosen.rows, chosen.columns / problem().sum_count(), epilogue_registers},
        problem().tiles(chosen));
    // Only a launch that fits beside the one before it starts early.
    arguments.add(
        "prefetched_stages",
        problem().tiles(chosen) <= 2 * std::int64_t{chip.multiprocessors} ? chosen.stages : 0);
  }

 private:
  /// Whether some copies must stop short, at the end of K or of lines that their vectors run along.
  bool has_tails() const {
    const TilingProblem& parts = problem();
    bool has_any = parts.k() % (tiling().slices > 1 ? parts.chunk_length() : tiling().k) != 0;
    for (std::size_t i = 0; const kernel::Factor& factor : parts.product.factors) {
      const FactorTraffic& traffic = parts.traffic[i++];
      has_any = has_any || (factor.is_plain && !traffic.is_k_major &&
                            parts.lines(factor.side) % traffic.max_lanes != 0);
    }
    return has_any;
  }

  void print_definitions(CudaText& text) const override {
    ProductSkeleton::print_definitions(text);
    text.add(
        "constexpr int sums_pitch = {}, resident_blocks = {};\nconstexpr bool has_shared_totals = "
        "{};\n{}",
        sums_pitch(tiling()), resident_blocks(problem(), tiling()),
        shared_total_bytes(problem(), tiling()) > 0, tensor_cores_source);
    const kernel::Product& product = problem().product;
    const Unit unit = std::get<Unit>(tiling().roles);
    if (problem().uses_tensor_cores()) {
      text.add("#define mma mma_{}\n#define USES_WGMMA {:d}\n",
               ptx_name(product.format.dtypes.front()), unit.uses_wgmma);
      if (!unit.uses_wgmma) return;
      text.add("{}", hopper_source);
      const int b_lines = tiling().side_in_registers == Side::left ? unit.columns : unit.rows;
      return print_wgmma(text, {product.format.dtypes, b_lines, true, {{true, true}}});
    }
    print_replay_constants(text, product.arithmetic.dtypes, problem().multiplier);
  }
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_multistage(kernel::Loop loop,
                                                      const kernel::Product& product,
                                                      const Chip& chip, Multiplier multiplier,
                                                      const Tiling& tiling) {
  return std::make_unique<MultistageProduct>(std::move(loop), product, chip, multiplier, tiling);
}

}  // namespace fusewise::gpu
