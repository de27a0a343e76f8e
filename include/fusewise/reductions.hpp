#pragma once

#include <concepts>
#include <fusewise/expr.hpp>
#include <optional>

namespace fusewise {

/// The axes that a reduction runs over: `-1`, `{0, 2}`, an `Axes`, or by default all.
struct ReducedAxes {
  ReducedAxes() = default;
  // With an initializer_list, g++ 12 would take a misplaced `{.keepdims = true}` for axis 1.
  template <std::integral... Axis>
    requires(!std::same_as<Axis, bool> && ...)
  ReducedAxes(Axis... axis) : axes(Axes{static_cast<std::int64_t>(axis)...}) {}
  ReducedAxes(const Axes& some) : axes(some) {}

  std::optional<Axes> axes;
};

struct ReduceOptions {
  /// Leaves each reduced axis with an extent of 1, so that the result broadcasts back.
  bool keepdims = false;
};

struct SumOptions {
  /// What the elements are converted to first, and the result's dtype. By default that of a float
  /// or complex `x`, uint64 for an unsigned one, and int64 for the rest.
  std::optional<DType> dtype = {};
  bool keepdims = false;
};

struct VarianceOptions {
  /// The divisor is the count less this: 1 gives the sample variance.
  double correction = 0;
  bool keepdims = false;
};

// A reduction is an expression. It fuses with what it reads, and with the element-wise work on its
// result. Floats are summed pairwise, in an order that depends on the reduced extents alone.

FUSEWISE_API Expr sum(const Expr& x, const ReducedAxes& axis = {}, const SumOptions& options = {});
FUSEWISE_API Expr prod(const Expr& x, const ReducedAxes& axis = {}, const SumOptions& options = {});
FUSEWISE_API Expr mean(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
FUSEWISE_API Expr var(const Expr& x, const ReducedAxes& axis = {}, VarianceOptions options = {});
/// Python's `std`.
FUSEWISE_API Expr stddev(const Expr& x, const ReducedAxes& axis = {}, VarianceOptions options = {});

/// These propagate NaN, and refuse an empty axis.
FUSEWISE_API Expr min(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
FUSEWISE_API Expr max(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
/// The int64 position of the first NaN, or else of the first extreme. Over several axes it counts
/// through them in row-major order.
FUSEWISE_API Expr argmin(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
FUSEWISE_API Expr argmax(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});

FUSEWISE_API Expr any(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
FUSEWISE_API Expr all(const Expr& x, const ReducedAxes& axis = {}, ReduceOptions options = {});
/// As int64. NaN counts.
FUSEWISE_API Expr count_nonzero(const Expr& x, const ReducedAxes& axis = {},
                                ReduceOptions options = {});

// These are ordinary expressions over the above.

FUSEWISE_API Expr softmax(const Expr& x, std::int64_t axis = -1);
FUSEWISE_API Expr log_softmax(const Expr& x, std::int64_t axis = -1);
FUSEWISE_API Expr logsumexp(const Expr& x, const ReducedAxes& axis = {},
                            ReduceOptions options = {});

/// Normalizes over the last axes of `x`, which have `normalized_shape`, as `weight` and `bias` do.
FUSEWISE_API Expr layer_norm(const Expr& x, const Shape& normalized_shape,
                             const std::optional<Expr>& weight = {},
                             const std::optional<Expr>& bias = {}, const Expr& eps = 1e-5);
/// By default `eps` is the machine epsilon of float32, or of float64 for that dtype.
FUSEWISE_API Expr rms_norm(const Expr& x, const Shape& normalized_shape,
                           const std::optional<Expr>& weight = {},
                           const std::optional<Expr>& eps = {});

}  // namespace fusewise
