#include "cpu/backend.hpp"

#include "cpu/attend/attention_schedule.hpp"
#include "cpu/attend/backward_schedule.hpp"
#include "cpu/contract/product_schedule.hpp"
#include "cpu/map/block_schedule.hpp"
#include "cpu/reduce/row_schedule.hpp"
#include "cpu/runtime/target.hpp"
#include "cpu/scan/schedules.hpp"
#include "cpu/sort/sort_schedule.hpp"

namespace fusewise::host {
namespace {

class CpuBackend final : public kernel::Backend {
 public:
  ir::Natives natives(Precision /*precision*/) const override {
    if (!target().has_float16) return {};
    ir::Natives natives{ir::Primitive::from_float16, ir::Primitive::to_float16,
                        ir::Primitive::from_e4m3};
    if (target().vector_bits == 512) natives.add(ir::Primitive::ldexp);
    return natives;
  }

  /// Kernels find the alignment of their outputs as they run.
  std::int64_t alignment() const override { return 1; }
  int min_slot_bits() const override { return 8; }
  bool raises_faults_at_once() const override { return true; }
  /// A launch costs little, but a few microseconds should pay for compiling.
  std::int64_t kernel_cost() const override { return 1 << 18; }
  /// Unlike a GPU's threads, a core has few instructions to spare for each byte that it moves.
  int max_cost_of_taps() const override { return 20; }
  /// Its loop over a short row costs several times as much as the loads.
  int max_loads_of_taps() const override { return 128; }
  kernel::Sharing sharing() const override { return {.max_operands = 10, .of_taps = false}; }
  bool sorts_can_sum() const override { return true; }
  /// A run of such rows stays in L2.
  std::int64_t max_summed_row_bytes() const override { return 64 << 10; }
  std::int64_t min_summed_size() const override { return 1 << 19; }
  bool takes_outer_reduced(const kernel::Loop& /*loop*/) const override { return false; }

  std::unique_ptr<kernel::Schedule> schedule(kernel::Loop loop,
                                             const kernel::Nest& nest) const override {
    switch (nest.kind()) {
      case kernel::Region::Kind::map:
        return std::make_unique<BlockSchedule>(std::move(loop));
      case kernel::Region::Kind::reduce:
        return std::make_unique<RowSchedule>(std::move(loop), nest);
      case kernel::Region::Kind::scan:
        return schedule_scan(std::move(loop), nest);
      case kernel::Region::Kind::ragged:
        return schedule_ragged(std::move(loop), nest);
      case kernel::Region::Kind::contract:
        return std::make_unique<ProductSchedule>(std::move(loop), nest.product());
      case kernel::Region::Kind::attend:
        if (nest.attention().is_backward())
          return std::make_unique<BackwardSchedule>(std::move(loop), nest.attention());
        return std::make_unique<AttentionSchedule>(std::move(loop), nest.attention());
      case kernel::Region::Kind::sort:
        return schedule_sort(std::move(loop), nest.sort());
    }
    __builtin_unreachable();
  }

  std::shared_ptr<const kernel::Code> compile(const std::string& source) const override {
    return std::make_shared<MachineCode>(source);
  }

  kernel::MatrixFormat matrix_format(const kernel::Arithmetic& arithmetic, std::int64_t /*k*/,
                                     std::int64_t /*columns*/) const override {
    return {arithmetic.dtypes};
  }
  bool takes_prologue(kernel::ProductLoop parts, const kernel::Factor& factor) const override {
    return parts.product.arithmetic.options.path == MatmulPath::fused ||
           prologue_pays(parts, factor);
  }
  bool takes_epilogue(kernel::ProductLoop /*parts*/) const override { return true; }
};

}  // namespace

const kernel::Backend& backend() {
  static const auto& instance = *new CpuBackend;
  return instance;
}

}  // namespace fusewise::host
