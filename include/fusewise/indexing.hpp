#pragma once

#include <fusewise/expr.hpp>
#include <optional>
#include <vector>

namespace fusewise {

// Indices are integers, and a negative one counts from the end. One that is out of range touches no
// memory. By default it is an `IndexError`: from the call that makes the expression if the index
// is a number, from `eval` on the CPU, and on a GPU from the next call once the kernel has run.

enum class TakeMode : std::uint8_t {
  raise,
  /// An index that is out of range reads zero bits.
  fill,
};

enum class PutMode : std::uint8_t {
  raise,
  /// An index that is out of range is skipped.
  drop,
};

enum class PutReduce : std::uint8_t { add, max, min };

struct TakeOptions {
  TakeMode mode = TakeMode::raise;
};

struct PutOptions {
  PutMode mode = PutMode::raise;
  /// Combines all the values for a place with what is there, in the order of `sum`.
  std::optional<PutReduce> reduce = {};
};

struct BincountOptions {
  /// One for each index, to be summed in place of ones.
  std::optional<Expr> weights = {};
  /// By default the greatest index plus 1, which is evaluated at once.
  std::optional<std::int64_t> length = {};
  /// The least that the length may be, as in NumPy.
  std::int64_t minlength = 0;
};

/// The slices of `x` at `indices`, whose axes replace `axis`. Without an axis, `x` is flattened.
FUSEWISE_API Expr take(const Expr& x, const Expr& indices, std::optional<std::int64_t> axis = {},
                       TakeOptions options = {});
/// `indices` has the rank of `x`, and the two broadcast outside `axis`.
FUSEWISE_API Expr take_along_axis(const Expr& x, const Expr& indices, std::int64_t axis = -1,
                                  TakeOptions options = {});

/// `x` with `values` in the places that `take` would read. Of equal indices the last wins.
/// Evaluated with `x` as its output, it writes only those places.
FUSEWISE_API Expr put(const Expr& x, const Expr& indices, const Expr& values,
                      std::optional<std::int64_t> axis = {}, PutOptions options = {});
/// The same for `take_along_axis`. Outside `axis`, `indices` broadcasts to `x`.
FUSEWISE_API Expr put_along_axis(const Expr& x, const Expr& indices, const Expr& values,
                                 std::int64_t axis = -1, PutOptions options = {});

/// How often each number from 0 on occurs in a vector, as int64.
FUSEWISE_API Expr bincount(const Expr& indices, const BincountOptions& options = {});

/// NumPy's `x[:, i, j]`, with `axis` slices before the indices. Each integer index takes one axis,
/// and a mask of bool as many as it has. They broadcast together, and their shape replaces those
/// axes. A mask stands for its `nonzero`, so it is evaluated at once.
FUSEWISE_API Expr take_at(const Expr& x, const std::vector<Expr>& indices, std::int64_t axis = 0);
/// `x` with `values` in the places that `take_at` would read. With one mask, and values that do not
/// vary along it, this is a `where` and evaluates nothing.
FUSEWISE_API Expr put_at(const Expr& x, const std::vector<Expr>& indices, const Expr& values,
                         std::int64_t axis = 0);

/// For each axis, the int64 indices of the nonzero elements, in row-major order. Their number
/// depends on the data, so it evaluates at once, and throws inside a traced function.
FUSEWISE_API std::vector<Tensor> nonzero(const Expr& x);

}  // namespace fusewise
