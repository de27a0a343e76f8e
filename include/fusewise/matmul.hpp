#pragma once

#include <fusewise/expr.hpp>
#include <optional>

namespace fusewise {

enum class MatmulPath : std::uint8_t {
  /// Our own kernels. An operand that is a formula is computed in them where that is faster.
  automatic,
  /// The same bits, but such an operand is computed in the kernel even where storing it is faster.
  fused,
  /// On a GPU, cuBLASLt and then one pass for the epilogue. Its bits depend on the shapes.
  library,
};

struct MatmulOptions {
  MatmulPath path = MatmulPath::automatic;
  /// Cuts K into this many parts, up to 256, whose unrounded sums are added in order.
  std::optional<int> split_k = {};
  /// Lets a GPU round float32 and complex64 operands to 10 bits of fraction.
  bool tf32 = false;
};

/// The matrix product, with NumPy's rules for vectors and batches. The element-wise expression
/// around it is its epilogue, and sees the sums unrounded. int8 gives int32, and the 8-bit floats
/// give float32. An element's bits depend only on its own row of `a` and column of `b`.
FUSEWISE_API Expr matmul(const Expr& a, const Expr& b, const MatmulOptions& options = {});

/// Sums the products over `a_axes[i]` and `b_axes[i]`. The result has the other axes of `a`, then
/// those of `b`, and the dtype that the two promote to.
FUSEWISE_API Expr tensordot(const Expr& a, const Expr& b, const Axes& a_axes, const Axes& b_axes);
/// The same over the last `count` axes of `a` and the first of `b`.
FUSEWISE_API Expr tensordot(const Expr& a, const Expr& b, std::int64_t count = 2);

/// The sum of `conj(a) * b` along an axis of each. Their other axes broadcast.
FUSEWISE_API Expr vecdot(const Expr& a, const Expr& b, std::int64_t axis = -1);

/// The float32 product of 8-bit floats, or of int8, in which the sum of each 128 terms is
/// multiplied by a scale from each side. The scales have their matrix's shape, but with one element
/// for each 128 along K, and optionally along its rows or columns too.
FUSEWISE_API Expr scaled_matmul(const Expr& a, const Expr& b, const Expr& a_scales,
                                const Expr& b_scales);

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
