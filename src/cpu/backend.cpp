#include "core/fail.hpp"
#include "cpu/blas.hpp"
#include "cpu/blocks.hpp"
#include "cpu/cpu.hpp"
#include "cpu/rows.hpp"
#include "cpu/target.hpp"

namespace fusewise::host {
namespace {

class CpuBackend final : public plan::Backend {
 public:
  ir::Natives natives(Precision /*precision*/) const override {
    if (!target().has_float16) return {};
    ir::Natives natives{ir::Primitive::from_float16, ir::Primitive::to_float16};
    if (target().vector_bits == 512) natives.add(ir::Primitive::ldexp);
    return natives;
  }

  /// Kernels find the alignment of their outputs as they run.
  std::int64_t alignment() const override { return 1; }
  int min_slot_bits() const override { return 8; }
  bool raises_faults_at_once() const override { return true; }

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop) const override {
    return std::make_unique<BlockSchedule>(std::move(loop));
  }

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop,
                                           const plan::Passes& passes) const override {
    return std::make_unique<RowSchedule>(std::move(loop), passes);
  }

  std::shared_ptr<const plan::Code> compile(const std::string& source) const override {
    return std::make_shared<MachineCode>(source);
  }

  plan::FactorFormat factor_format(plan::BySide<DType> dtypes, std::int64_t depth,
                                   std::int64_t /*columns*/,
                                   const MatmulOptions& options) const override {
    if (options.path == MatmulPath::fused) {
      fail<ValueError>("matmul: the fused path runs on Hopper GPUs, not on the CPU.");
    }
    const DType dtype = blas_dtype(dtypes.front(), depth);
    return {{{dtype, dtype}}};
  }

  std::optional<plan::ProductNeeds> needs_of(const plan::Loop& loop,
                                             const plan::Product& product) const override {
    return suits_blas(loop, product) ? std::optional(plan::ProductNeeds{}) : std::nullopt;
  }

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop,
                                           const plan::Product& product) const override {
    return schedule_blas(std::move(loop), product);
  }
};

}  // namespace

const plan::Backend& backend() {
  static const auto& instance = *new CpuBackend;
  return instance;
}

}  // namespace fusewise::host
