#include "cuda/contract/multiplier.hpp"

#include <map>

namespace fusewise::gpu {

Multiplier choose_multiplier(const Chip& chip, const kernel::Arithmetic& arithmetic,
                             const std::function<TensorCoreBits()>& test) {
  const bool has_mma = chip.architecture >= ampere;
  const DType dtype = arithmetic.dtype();
  if (arithmetic.needs_tensor_core_bits()) {
    // Only wgmma has the arithmetic of 8-bit floats, even on Hopper.
    const bool may_agree = bit_width(dtype) == 8 ? chip.architecture == hopper : has_mma;
    return may_agree && test().of_halves ? Multiplier::tensor_cores : Multiplier::replay;
  }
  bool uses_tensor_cores = has_mma && (dtype != float32 || arithmetic.options.tf32);
  if (dtype == float64) uses_tensor_cores = chip.has_fast_doubles() && has_mma && test().of_doubles;
  return uses_tensor_cores ? Multiplier::tensor_cores : Multiplier::fma;
}

kernel::MatrixFormat format_for(const Chip& chip, const kernel::Arithmetic& arithmetic,
                                Multiplier multiplier) {
  constexpr int tma_alignment = 16;
  const DType dtype = arithmetic.dtype(), wide = arithmetic.accumulator();
  if (multiplier != Multiplier::tensor_cores || dtype == float64) return {{{wide, wide}}};
  if (bit_width(dtype) == 8 && dtype != int8 && chip.architecture != hopper)
    return {{{float16, float16}}, tma_alignment};
  // Tensor cores transpose only 16-bit elements.
  return {arithmetic.dtypes, tma_alignment, bit_width(dtype) != 16};
}

std::string_view ptx_name(DType dtype) {
  static const std::map<DType, std::string_view> names{
      {float16, "f16"}, {bfloat16, "bf16"}, {float8_e4m3fn, "e4m3"}, {float8_e5m2, "e5m2"},
      {int8, "s8"},     {float32, "tf32"},  {float64, "f64"}};
  return names.at(dtype);
}

void print_replay_constants(CudaText& text, kernel::BySide<DType> dtypes, Multiplier multiplier) {
  const kernel::TensorCoreStep step = kernel::tensor_core_step(dtypes.front());
  const bool replays = multiplier == Multiplier::replay;
  const auto least_exponent = [&](DType dtype) {
    return replays ? 1 - traits(dtype).format.bias() : 0;
  };
  text.add(R"(constexpr bool replays = {};
constexpr int step_products = {}, aligned_bits = {}, kept_bits = {}, least_exponent = {};
constexpr int least_left_exponent = {}, least_right_exponent = {};
)",
           replays, step.products, step.aligned_bits, step.kept_bits,
           kernel::TensorCoreStep::least_exponent, least_exponent(dtypes.front()),
           least_exponent(dtypes.back()));
}

}  // namespace fusewise::gpu
