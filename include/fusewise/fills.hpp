#pragma once

#include <fusewise/views.hpp>
#include <optional>
#include <vector>

namespace fusewise {

// A fill is an expression of each element's index. It has no memory, fuses with what follows, and
// goes into any view through `eval(fill, {.out = view})`. Values are computed in int64, float64 or
// complex128 and rounded once. A scalar may be a number or a 0-d tensor.

struct FillOptions {
  /// By default that of the scalars: bool, int64, float32, complex64 or a 0-d tensor's own.
  std::optional<DType> dtype = {};
  /// By default that of the tensors or the output that the fill meets, or else the CPU.
  std::optional<Device> device = {};
};

FUSEWISE_API Expr full(const Shape& shape, const Expr& value, const FillOptions& options = {});
/// float32 by default.
FUSEWISE_API Expr zeros(const Shape& shape, const FillOptions& options = {});
FUSEWISE_API Expr ones(const Shape& shape, const FillOptions& options = {});

/// With the shape of `x`, and by default its dtype and device. They do not read `x`.
FUSEWISE_API Expr full_like(const Expr& x, const Expr& value, const FillOptions& options = {});
FUSEWISE_API Expr zeros_like(const Expr& x, const FillOptions& options = {});
FUSEWISE_API Expr ones_like(const Expr& x, const FillOptions& options = {});

/// `start + i * step`, for as long as that is short of `stop`.
FUSEWISE_API Expr arange(Scalar start, Scalar stop, Scalar step = 1,
                         const FillOptions& options = {});
inline Expr arange(Scalar stop, const FillOptions& options = {}) {
  return arange(0, stop, 1, options);
}

struct LinspaceOptions {
  /// float32 by default.
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  /// Whether the last value is `stop`, exactly.
  bool endpoint = true;
};

/// `num` evenly spaced values.
FUSEWISE_API Expr linspace(const Expr& start, const Expr& stop, std::int64_t num,
                           const LinspaceOptions& options = {});

/// Each element's position along `axis`, int64 by default.
FUSEWISE_API Expr coordinate(const Shape& shape, std::int64_t axis,
                             const FillOptions& options = {});

/// `start + i * steps[0] + j * steps[1] + ...` at index (i, j, ...).
FUSEWISE_API Expr linear_fill(const Shape& shape, const Expr& start, const std::vector<Expr>& steps,
                              const FillOptions& options = {});

/// The order in which `sequential` counts elements.
enum class Fastest : std::uint8_t {
  /// Row-major.
  last_index,
  /// CUTLASS's order: a 2×3 matrix has the rows 0, 2, 4 and 1, 3, 5.
  first_index,
};

/// `start + n * step` for the element that is counted `n`th.
FUSEWISE_API Expr sequential(const Shape& shape, const Expr& start = 0, const Expr& step = 1,
                             Fastest fastest = Fastest::last_index,
                             const FillOptions& options = {});

// In any number of axes, the main diagonal is where all of an element's indices are equal.

/// 1 on the main diagonal and 0 elsewhere, float32 by default.
FUSEWISE_API Expr identity(const Shape& shape, const FillOptions& options = {});

/// A matrix with 1 on the diagonal that is `k` above the main one. By default it is square.
FUSEWISE_API Expr eye(std::int64_t rows, std::optional<std::int64_t> columns = {},
                      std::int64_t k = 0, const FillOptions& options = {});

FUSEWISE_API Expr diagonal_fill(const Shape& shape, const Expr& on_diagonal, const Expr& elsewhere,
                                const FillOptions& options = {});

/// `x` with a scalar in place of its main diagonal, or in place of all else.
FUSEWISE_API Expr with_diagonal(const Expr& x, const Expr& value);
FUSEWISE_API Expr with_off_diagonal(const Expr& x, const Expr& value);

/// The main diagonal as a vector. Evaluate it to copy it out, or into it to change nothing else.
template <class T>
FUSEWISE_API T main_diagonal(const T& x);

/// `x` with zeros above, or below, the diagonal of its last two axes that is `k` above the main
/// one.
FUSEWISE_API Expr tril(const Expr& x, std::int64_t k = 0);
FUSEWISE_API Expr triu(const Expr& x, std::int64_t k = 0);

}  // namespace fusewise
