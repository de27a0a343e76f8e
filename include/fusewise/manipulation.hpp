#pragma once

#include <fusewise/expr.hpp>
#include <optional>
#include <vector>

namespace fusewise {

// Functions that are written over views and joins, and fuse as those do. `T` is `Tensor` or `Expr`.

/// Moves axis `source[i]` to `destination[i]`. The others keep their order.
template <class T>
FUSEWISE_API T moveaxis(const T& x, const Axes& source, const Axes& destination);

/// The slices of `x` along an axis, which they lack.
template <class T>
FUSEWISE_API std::vector<T> unstack(const T& x, std::int64_t axis = 0);

/// The shape that all broadcast to.
FUSEWISE_API Shape broadcast_shapes(const std::vector<Shape>& shapes);
FUSEWISE_API std::vector<Expr> broadcast_arrays(const std::vector<Expr>& arrays);

enum class GridIndexing : std::uint8_t {
  /// The first two axes are swapped, so that the first vector runs along a row.
  xy,
  ij,
};

/// Each vector, repeated along an axis for each of the others.
FUSEWISE_API std::vector<Expr> meshgrid(const std::vector<Expr>& vectors,
                                        GridIndexing indexing = GridIndexing::xy);

/// Repeats all of `x` along each axis. The shorter of its shape and `repetitions` gets leading 1s.
FUSEWISE_API Expr tile(const Expr& x, const Dims& repetitions);

/// Repeats each slice along `axis`. Without an axis, `x` is flattened.
FUSEWISE_API Expr repeat(const Expr& x, std::int64_t repeats,
                         std::optional<std::int64_t> axis = {});

/// The same with a count for each slice. The shape then depends on the data, so it evaluates at
/// once, and throws inside a traced function.
FUSEWISE_API Expr repeat(const Expr& x, const Expr& repeats, std::optional<std::int64_t> axis = {});

struct DiffOptions {
  /// How many times to take differences.
  std::int64_t n = 1;
  /// Joined to the ends of `x` first. A scalar stands for one slice.
  std::optional<Expr> prepend = {};
  std::optional<Expr> append = {};
};

/// Each slice along `axis` minus the one before it. For bool, whether they differ.
FUSEWISE_API Expr diff(const Expr& x, std::int64_t axis = -1, const DiffOptions& options = {});

}  // namespace fusewise
