#include "cuda/backend.hpp"

#include <map>
#include <mutex>

#include "cuda/codegen/access.hpp"
#include "cuda/codegen/compiler.hpp"
#include "cuda/contract/matmul.hpp"
#include "cuda/map/sweep.hpp"
#include "cuda/map/tile.hpp"
#include "cuda/reduce/row_shape.hpp"
#include "cuda/reduce/rows.hpp"
#include "cuda/runtime/module.hpp"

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
                        Primitive::multiply_low_halves, Primitive::stored_constant};
    if (chip_.architecture >= ampere) {
      for (const Primitive primitive :
           {Primitive::to_bfloat16, Primitive::minimum, Primitive::maximum}) {
        natives.add(primitive);
      }
    }
    if (chip_.architecture >= hopper) natives.add(Primitive::to_saturated_e4m3);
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
  kernel::Sharing sharing() const override { return {.max_operands = 48, .of_taps = true}; }
  /// Shared memory holds three or four such rows, and their padding.
  std::int64_t max_summed_row_bytes() const override {
    return chip_.shared_bytes >= 160 << 10 ? 32 << 10 : 0;
  }
  bool takes_outer_reduced(const kernel::Loop& loop) const override { return suits_rows(loop); }

  std::unique_ptr<kernel::Schedule> schedule(kernel::Loop loop,
                                             const kernel::Nest& nest) const override {
    switch (nest.kind()) {
      case kernel::Region::Kind::map:
        return needs_tiles(loop) ? schedule_tiles(std::move(loop))
                                 : schedule_sweep(std::move(loop));
      case kernel::Region::Kind::reduce:
        return schedule_rows(std::move(loop), nest, chip_);
      case kernel::Region::Kind::contract:
        return schedule_product(std::move(loop), nest.product());
    }
    __builtin_unreachable();
  }

  std::shared_ptr<const kernel::Code> compile(const std::string& source) const override {
    const Gpu& gpu = open_gpu(index_);
    return std::make_shared<Module>(gpu, chip_, compiler_.value().compile(source));
  }

  kernel::MatrixFormat matrix_format(kernel::BySide<DType> dtypes, std::int64_t k,
                                     std::int64_t columns,
                                     const MatmulOptions& options) const override {
    return choose_matrix_format(chip_, dtypes, k, columns, options);
  }

  std::optional<kernel::ProductNeeds> needs_of(const kernel::Loop& loop,
                                               const kernel::Product& product) const override {
    if (choose_path(chip_, loop, product).tiling) return kernel::ProductNeeds{};
    if (suits_cublas(loop, product)) return kernel::ProductNeeds{cublas_workspace_bytes(loop)};
    return std::nullopt;
  }

 private:
  std::unique_ptr<kernel::Schedule> schedule_product(kernel::Loop loop,
                                                     const kernel::Product& product) const {
    const Path path = choose_path(chip_, loop, product);
    return path.tiling ? schedule_fused(std::move(loop), product, chip_, path)
                       : schedule_cublas(std::move(loop), product, index_, path);
  }

  int index_;
  Chip chip_;
  std::optional<Compiler> compiler_;
};

/// Plans may use only the instructions that NVRTC knows, so for a real GPU this must open it.
CudaBackend open_backend(int index) {
  if (index >= device_count()) return {h100, index};
  Chip chip = open_gpu(index).chip;
  const Compiler compiler(chip.architecture);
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
