#include <map>
#include <mutex>

#include "cuda/compiler.hpp"
#include "cuda/cuda.hpp"
#include "cuda/matmul.hpp"
#include "cuda/skeleton.hpp"

namespace fusewise::gpu {
namespace {

using ir::Primitive;

class CudaBackend final : public plan::Backend {
 public:
  // `explain` may ask about a GPU that is not there.
  explicit CudaBackend(int index) : index_(index) {
    if (index >= device_count()) return;
    chip_ = open_gpu(index).chip;
    // PTX for Hopper runs on later chips only without the instructions that Hopper alone has, so
    // the plans of those keep their own architecture.
    const int compiled = compiler_.emplace(chip_.architecture).architecture();
    if (compiled < hopper) chip_.architecture = compiled;
  }

  ir::Natives natives(Precision precision) const override {
    ir::Natives natives{Primitive::from_float16, Primitive::to_float16, Primitive::reciprocal,
                        Primitive::moderate_sqrt, Primitive::multiply_low_halves};
    if (chip_.architecture >= ampere) {
      for (const Primitive primitive :
           {Primitive::to_bfloat16, Primitive::minimum, Primitive::maximum}) {
        natives.add(primitive);
      }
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

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop) const override {
    return needs_tiles(loop) ? schedule_tiles(std::move(loop)) : schedule_sweep(std::move(loop));
  }

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop,
                                           const plan::Passes& passes) const override {
    return schedule_rows(std::move(loop), passes, chip_);
  }

  std::shared_ptr<const plan::Code> compile(const std::string& source) const override {
    const Gpu& gpu = open_gpu(index_);
    return std::make_shared<Module>(gpu, chip_, compiler_.value().compile(source));
  }

  plan::FactorFormat factor_format(plan::BySide<DType> dtypes, std::int64_t depth,
                                   std::int64_t columns,
                                   const MatmulOptions& options) const override {
    return choose_factor_format(chip_, dtypes, depth, columns, options);
  }

  std::optional<plan::ProductNeeds> needs_of(const plan::Loop& loop,
                                             const plan::Product& product) const override {
    if (choose_path(chip_, loop, product).tiling) return plan::ProductNeeds{};
    if (suits_cublas(loop, product)) return plan::ProductNeeds{cublas_workspace_bytes(loop)};
    return std::nullopt;
  }

  std::unique_ptr<plan::Schedule> schedule(plan::Loop loop,
                                           const plan::Product& product) const override {
    const Path path = choose_path(chip_, loop, product);
    return path.tiling ? schedule_fused(std::move(loop), product, chip_, path)
                       : schedule_cublas(std::move(loop), product, index_, path);
  }

 private:
  int index_;
  Chip chip_;
  std::optional<Compiler> compiler_;
};

}  // namespace

const plan::Backend& backend(int index) {
  static std::mutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>;
  const std::scoped_lock lock(mutex);
  return backends.try_emplace(index, index).first->second;
}

}  // namespace fusewise::gpu
