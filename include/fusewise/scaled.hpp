#pragma once

#include <fusewise/operations.hpp>
#include <optional>

namespace fusewise {

// cuDNN's scaled operations. Each is one kernel that updates `c` in place.
//
// A scale is a host scalar or a 0-d tensor. An operand whose scale is 0 counts as zeros even if it
// holds NaN, and with a host scale it is not read. `a` and `b` broadcast to the shape of `c`, and
// the three dtypes may differ. An integer `c` is rounded to nearest-even and saturated.

enum class BinaryTensorOp : std::uint8_t { add, mul, min, max };

enum class UnaryTensorOp : std::uint8_t {
  sqrt,
  /// 1 - x
  not_,
};

struct ScaledOptions {
  std::optional<Stream> stream = {};
  NanPolicy nan_policy = NanPolicy::propagate;
  /// float32 or float64. By default float64 if any operand is float64 or an integer of 32 bits or
  /// more.
  std::optional<DType> compute_dtype = {};
};

/// c = op(alpha·a, beta·b) + gamma·c
FUSEWISE_API void op_tensor(BinaryTensorOp op, const Expr& alpha, const Expr& a, const Expr& beta,
                            const Expr& b, const Expr& gamma, const Tensor& c,
                            const ScaledOptions& options = {});

/// c = op(alpha·a) + gamma·c
FUSEWISE_API void op_tensor(UnaryTensorOp op, const Expr& alpha, const Expr& a, const Expr& gamma,
                            const Tensor& c, const ScaledOptions& options = {});

/// c = alpha·a + gamma·c
FUSEWISE_API void add_tensor(const Expr& alpha, const Expr& a, const Expr& gamma, const Tensor& c,
                             const ScaledOptions& options = {});

/// c = alpha·a + gamma·c: `add_tensor` under the name that cuDNN gives it for changes of layout.
FUSEWISE_API void transform_tensor(const Expr& alpha, const Expr& a, const Expr& gamma,
                                   const Tensor& c, const ScaledOptions& options = {});

/// c = alpha·c
FUSEWISE_API void scale_tensor(const Tensor& c, const Expr& alpha,
                               const ScaledOptions& options = {});

/// c = value, rounded once.
FUSEWISE_API void set_tensor(const Tensor& c, const Expr& value, const ScaledOptions& options = {});

}  // namespace fusewise
