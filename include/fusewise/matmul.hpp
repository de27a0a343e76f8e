#pragma once

#include <fusewise/expr.hpp>
#include <optional>

namespace fusewise {

/// What multiplies the matrices on a GPU. The CPU always calls BLAS.
enum class MatmulPath : std::uint8_t {
  automatic,
  /// Our tensor-core kernel, with the epilogue in it. It takes float16, bfloat16, int8 and the
  /// 8-bit floats on Hopper; anything else is an error.
  fused,
  /// cuBLASLt, then one pass for the epilogue.
  library,
};

struct MatmulOptions {
  MatmulPath path = MatmulPath::automatic;
  /// Cuts K into this many parts, up to 256, whose unrounded sums are added in order. cuBLASLt may
  /// split K further, and a long K of int8 is always split.
  std::optional<int> split_k = {};
  /// Lets a GPU round float32 and complex64 operands to 10 bits of fraction.
  bool tf32 = false;
};

/// The matrix product, with NumPy's rules for vectors and batches. The element-wise expression
/// around it is its epilogue, and sees the sums unrounded. int8 gives int32, and the 8-bit floats
/// give float32.
FUSEWISE_API Expr matmul(const Expr& a, const Expr& b, const MatmulOptions& options = {});

struct LinearCombinationOptions {
  /// By default, the source's.
  std::optional<DType> dtype = {};
  Rounding rounding = Rounding::nearest_even;
};

/// fma(alpha, accumulator, beta·source), converted once, with saturation. The accumulator is a
/// `matmul` or any tensor. A scale is a number, or a tensor that broadcasts. Where beta is 0 the
/// source counts as zeros, even if it holds NaN.
FUSEWISE_API Expr linear_combination(const Expr& accumulator, const Expr& source, const Expr& alpha,
                                     const Expr& beta,
                                     const LinearCombinationOptions& options = {});

/// The same, raised to `threshold` before it is converted.
FUSEWISE_API Expr linear_combination_relu(const Expr& accumulator, const Expr& source,
                                          const Expr& alpha, const Expr& beta,
                                          const Expr& threshold = 0,
                                          const LinearCombinationOptions& options = {});

}  // namespace fusewise
