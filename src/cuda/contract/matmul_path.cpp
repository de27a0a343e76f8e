#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "cuda/contract/matmul.hpp"

namespace fusewise::gpu {
namespace {

using kernel::ProductLoop;
using kernel::Side;

constexpr int tma_alignment = 16;

bool has_fused_kernel(DType dtype) { return traits(dtype).bits <= 16; }

void check_fused_path(const Chip& chip, DType dtype) {
  if (chip.architecture != hopper) {
    fail<ValueError>("matmul: the fused path needs a Hopper GPU, not compute capability {}.{}.",
                     chip.architecture / 10, chip.architecture % 10);
  }
  if (!has_fused_kernel(dtype)) {
    fail<TypeError>(
        "matmul: the fused path takes float16, bfloat16, int8 and the 8-bit floats, not {}.",
        to_string(dtype));
  }
}

bool suits_tma(ProductLoop parts, Side side) {
  const kernel::Operand& operand = parts.operand(side);
  const auto is_aligned = [](std::int64_t bits) { return bits % (8 * tma_alignment) == 0; };
  return is_aligned(operand.address) && is_aligned(parts.matrix_of(side).pitch * operand.bits) &&
         std::all_of(operand.strides.begin(), operand.strides.begin() + parts.row_axis(),
                     [&](std::int64_t stride) { return is_aligned(stride * operand.bits); });
}

}  // namespace

kernel::MatrixFormat choose_matrix_format(const Chip& chip, kernel::BySide<DType> dtypes,
                                          std::int64_t k, std::int64_t columns,
                                          const MatmulOptions& options) {
  const DType dtype = dtypes.front();
  const bool is_forced = options.path == MatmulPath::fused;
  if (is_forced) check_fused_path(chip, dtype);
  if (traits(dtype).bits > 8) return {dtypes, is_forced ? tma_alignment : 1};

  // Tensor cores transpose only 16-bit elements.
  const bool may_fuse = chip.architecture == hopper && options.path != MatmulPath::library;
  const bool library_has_it = dtype == int8 && k % 4 == 0 && columns % 4 == 0;
  if (may_fuse || library_has_it) return {dtypes, tma_alignment, true};
  // These hold every value and every sum exactly, or as well as float32 does.
  const DType wide = dtype == int8 ? float64 : float16;
  return {{{wide, wide}}};
}

Path choose_path(const Chip& chip, const kernel::Loop& loop, const kernel::Product& product) {
  const ProductLoop parts{loop};
  const DType dtype = product.format.dtypes.front();
  if (product.options.path == MatmulPath::library) return {{}, "as asked"};
  if (chip.architecture != hopper) return {{}, "as the fused kernel needs Hopper"};
  if (!has_fused_kernel(dtype)) return {{}, "as the fused kernel takes only 8 and 16 bits"};
  if (!suits_tma(parts, Side::left) || !suits_tma(parts, Side::right)) {
    return {{}, "as an operand's rows are not aligned to 16 bytes"};
  }

  const auto best_tiling = [&] { return choose_tiling(parts, product, chip.multiprocessors); };
  if (product.options.path == MatmulPath::fused) return {best_tiling(), "as asked"};
  if (traits(dtype).bits == 8) return {best_tiling(), "as always for 8 bits"};
  constexpr std::string_view faster = "as it is faster for this shape and epilogue";
  if (suits_cublas(loop, product)) return {{}, faster};
  if (std::min(parts.rows(), parts.columns()) < box_lines) return {{}, "as it has narrower tiles"};
  const Tiling tiling = best_tiling();
  if (tiling.microseconds > library_microseconds(parts, chip.multiprocessors)) return {{}, faster};
  return {tiling, "as it is faster than cuBLASLt and a second pass"};
}

}  // namespace fusewise::gpu
