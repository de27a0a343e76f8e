#include "cuda/backend.hpp"

#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "cuda/attend/attention.hpp"
#include "cuda/codegen/access.hpp"
#include "cuda/codegen/compiler.hpp"
#include "cuda/contract/cublas.hpp"
#include "cuda/contract/multistage.hpp"
#include "cuda/contract/self_test.hpp"
#include "cuda/contract/wgmma.hpp"
#include "cuda/map/sweep.hpp"
#include "cuda/map/tile.hpp"
#include "cuda/reduce/row_shape.hpp"
#include "cuda/reduce/rows.hpp"
#include "cuda/runtime/module.hpp"
#include "cuda/scan/schedules.hpp"
#include "cuda/sort/sort.hpp"

namespace fusewise::gpu {
namespace {

using ir::Primitive;

class CudaBackend final : public kernel::Backend {
 public:
  /// It compiles for the GPU numbered `index`, if it has a compiler.
  CudaBackend(const Chip& chip, int index, std::optional<Compiler> compiler = {})
      : index_(index), chip_(chip), compiler_(compiler) {}

  ir::Natives natives(Precision precision) const override {
    ir::Natives natives{Primitive::from_float16,        Primitive::to_float16,
                        Primitive::reciprocal,          Primitive::moderate_sqrt,
                        Primitive::multiply_low_halves, Primitive::stored_constant,
                        Primitive::from_small_integer};
    if (chip_.architecture >= ampere) {
      for (const Primitive primitive :
           {Primitive::to_bfloat16, Primitive::minimum, Primitive::maximum}) {
        natives.add(primitive);
      }
    }
    if (chip_.architecture >= hopper) {
      natives.add(Primitive::to_saturated_e4m3);
      natives.add(Primitive::from_e4m3);
    }
    if (precision == Precision::fast) {
      for (const Primitive primitive :
           {Primitive::approximate_exp2, Primitive::approximate_log2,
            Primitive::approximate_reciprocal, Primitive::approximate_rsqrt}) {
        natives.add(primitive);
      }
      if (chip_.architecture >= turing) natives.add(Primitive::approximate_tanh);
    }
    return natives;
  }

  std::int64_t alignment() const override { return vector_bytes; }
  /// What a register holds, and a shuffle moves.
  int min_slot_bits() const override { return 32; }
  bool raises_faults_at_once() const override { return false; }
  /// What the chip computes in the two microseconds that a small kernel takes.
  std::int64_t kernel_cost() const override { return std::int64_t{chip_.multiprocessors} << 19; }
  int max_cost_of_taps() const override { return 96; }
  /// Each takes registers for its address and its value.
  int max_loads_of_taps() const override { return 32; }
  kernel::Sharing sharing() const override { return {.max_operands = 48, .of_taps = true}; }
  bool sorts_can_sum() const override { return false; }
  /// Shared memory holds three or four such rows, and their padding.
  std::int64_t max_summed_row_bytes() const override {
    return chip_.shared_bytes >= 160 << 10 ? 32 << 10 : 0;
  }
  /// Smaller tensors are still in the cache.
  std::int64_t min_summed_size() const override { return 1 << 23; }
  bool takes_outer_reduced(const kernel::Loop& loop) const override { return suits_rows(loop); }

  std::unique_ptr<kernel::Schedule> schedule(kernel::Loop loop,
                                             const kernel::Nest& nest) const override {
    switch (nest.kind()) {
      case kernel::Region::Kind::map:
        return needs_tiles(loop) ? schedule_tiles(std::move(loop))
                                 : schedule_sweep(std::move(loop));
      case kernel::Region::Kind::reduce:
        return schedule_rows(std::move(loop), nest, chip_);
      case kernel::Region::Kind::scan:
        return schedule_scan(std::move(loop), nest, chip_);
      case kernel::Region::Kind::ragged:
        return schedule_ragged(std::move(loop), nest);
      case kernel::Region::Kind::contract:
        return schedule_product(std::move(loop), nest.product());
      case kernel::Region::Kind::attend:
        return (nest.attention().is_backward() ? schedule_attention_backward : schedule_attention)(
            std::move(loop), nest.attention(), chip_, multiplier_for(nest.attention()));
      case kernel::Region::Kind::sort:
        return schedule_sort(std::move(loop), nest.sort(), chip_);
    }
    __builtin_unreachable();
  }

  std::shared_ptr<const kernel::Code> compile(const std::string& source) const override {
    const Gpu& gpu = open_gpu(index_);
    return std::make_shared<Module>(gpu, chip_, compiler_.value().compile(source));
  }

  kernel::MatrixFormat matrix_format(const kernel::Arithmetic& arithmetic, std::int64_t k,
                                     std::int64_t columns) const override {
    if (arithmetic.options.path == MatmulPath::library) {
      if (const auto format = cublas_format(arithmetic.dtypes, k, columns)) return *format;
    }
    return format_for(chip_, arithmetic, multiplier_for(arithmetic));
  }

  bool takes_prologue(kernel::ProductLoop parts, const kernel::Factor& factor) const override {
    return is_worth_a_prologue(problem_of(parts), factor);
  }

  bool takes_epilogue(kernel::ProductLoop parts) const override {
    if (parts.product.format.is_for_library) return suits_cublas(parts);
    // Two right factors lie side by side in shared memory.
    const kernel::Factor& last = parts.product.factors.back();
    if (last.is_plain && parts.matrix_of(last).is_row_major != is_k_major(parts, last.side))
      return false;
    return choose_tiling(problem_of(parts)).has_value();
  }

 private:
  Multiplier multiplier_for(const kernel::Arithmetic& arithmetic) const {
    return choose_multiplier(chip_, arithmetic, [&] {
      // Without a GPU to ask, a plan follows what is published.
      return compiler_ ? test_tensor_cores(index_, *compiler_)
                       : TensorCoreBits{chip_.architecture >= hopper, true};
    });
  }

  Multiplier multiplier_for(const kernel::Attention& attention) const {
    if (!is_half(attention.dtype)) return Multiplier::fma;
    return multiplier_for(
        kernel::Arithmetic{{{attention.dtype, attention.dtype}}, {}, attention.precision});
  }

  TilingProblem problem_of(kernel::ProductLoop parts) const {
    return {parts, chip_, multiplier_for(parts.product.arithmetic)};
  }

  std::unique_ptr<kernel::Schedule> schedule_product(kernel::Loop loop,
                                                     const kernel::Product& product) const {
    if (product.format.is_for_library) return schedule_cublas(std::move(loop), product, index_);
    const Tiling tiling = choose_tiling(problem_of({loop, product})).value();
    if (std::holds_alternative<Warpgroups>(tiling.roles))
      return schedule_wgmma(std::move(loop), product, chip_, tiling);
    return schedule_multistage(std::move(loop), product, chip_, multiplier_for(product.arithmetic),
                               tiling);
  }

  int index_;
  Chip chip_;
  std::optional<Compiler> compiler_;
};

/// An older chip to plan and compile for, so that a newer one can test those kernels.
std::optional<Chip> chip_asked_for() {
  const char* variable = std::getenv("FUSEWISE_GPU");
  const std::string_view name = variable != nullptr ? variable : "native";
  if (name == "native") return std::nullopt;
  for (const Chip& chip : {t4, a100, l40}) {
    if (name == fmt::format("sm_{}", chip.architecture)) return chip;
  }
  fail<ValueError>("FUSEWISE_GPU is '{}'. It must be sm_75, sm_80, sm_89 or native.", name);
}

/// Plans may use only the instructions that NVRTC knows, so for a real GPU this must open it.
CudaBackend open_backend(int index) {
  if (index >= device_count()) return {h100, index};
  Chip chip = open_gpu(index).chip;
  if (const std::optional<Chip> older = chip_asked_for();
      older && older->architecture < chip.architecture)
    chip = {older->architecture, chip.multiprocessors,
            std::min(older->shared_bytes, chip.shared_bytes)};
  const Compiler compiler(open_gpu(index).chip.architecture, chip.architecture);
  // PTX for Hopper runs on later chips only without the instructions that Hopper alone has, so
  // the plans of those keep their own architecture.
  if (compiler.architecture() < hopper) chip.architecture = compiler.architecture();
  return {chip, index, compiler};
}

}  // namespace

const kernel::Backend& backend(int index) {
  static std::mutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>;
  const std::scoped_lock lock(mutex);
  const auto found = backends.find(index);
  return found != backends.end() ? found->second
                                 : backends.emplace(index, open_backend(index)).first->second;
}

std::unique_ptr<const kernel::Backend> make_backend(const Chip& chip) {
  constexpr int no_gpu = -1;
  return std::make_unique<CudaBackend>(chip, no_gpu);
}

}  // namespace fusewise::gpu
