#pragma once

#include <concepts>
#include <fusewise/expr.hpp>
#include <optional>
#include <vector>

namespace fusewise {

/// A view of a tensor shares its memory. A view of an expression is another expression.
template <class T>
concept Viewable = std::same_as<T, Tensor> || std::same_as<T, Expr>;

/// Python's `start:stop:step`.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};

/// Slices one axis: `slice(x, -1, {0, 8, 2})` is `x[..., 0:8:2]`.
template <Viewable T>
FUSEWISE_API T slice(const T& x, std::int64_t axis, Slice range);

/// Takes one index of an axis and drops the axis: `select(x, 1, 5)` is `x[:, 5]`.
template <Viewable T>
FUSEWISE_API T select(const T& x, std::int64_t axis, std::int64_t index);

template <Viewable T>
FUSEWISE_API T flip(const T& x, const Axes& axes);

/// Axis `i` of the result is axis `axes[i]` of `x`.
template <Viewable T>
FUSEWISE_API T permute_dims(const T& x, const Axes& axes);

/// Swaps the last two axes.
template <Viewable T>
FUSEWISE_API T matrix_transpose(const T& x);

template <Viewable T>
FUSEWISE_API T broadcast_to(const T& x, const Shape& shape);

/// One extent may be -1. A tensor whose strides cannot express the new shape is copied.
template <Viewable T>
FUSEWISE_API T reshape(const T& x, const Shape& shape);

/// Drops axes of extent 1.
template <Viewable T>
FUSEWISE_API T squeeze(const T& x, const Axes& axes);

/// Inserts an axis of extent 1.
template <Viewable T>
FUSEWISE_API T expand_dims(const T& x, std::int64_t axis = 0);

/// Replaces two axes with a last one that runs along their diagonal, `offset` above the main one.
template <Viewable T>
FUSEWISE_API T diagonal(const T& x, std::int64_t offset = 0, std::int64_t axis1 = -2,
                        std::int64_t axis2 = -1);

}  // namespace fusewise
