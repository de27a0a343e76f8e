#pragma once

#include <fusewise/expr.hpp>
#include <fusewise/subscript.hpp>
#include <optional>

namespace fusewise {

// `T` is `Tensor` or `Expr`. A view of a tensor shares its memory, and a view of an expression is
// another expression. No concept says so, because compilers disagree on how to mangle one.

/// Slices one axis: `slice(x, -1, {0, 8, 2})` is `x[..., 0:8:2]`.
template <class T>
FUSEWISE_API T slice(const T& x, std::int64_t axis, Slice range);

/// Takes one index of an axis and drops the axis: `select(x, 1, 5)` is `x[:, 5]`.
template <class T>
FUSEWISE_API T select(const T& x, std::int64_t axis, std::int64_t index);

template <class T>
FUSEWISE_API T flip(const T& x, const Axes& axes);

/// Axis `i` of the result is axis `axes[i]` of `x`.
template <class T>
FUSEWISE_API T permute_dims(const T& x, const Axes& axes);

/// Swaps the last two axes.
template <class T>
FUSEWISE_API T matrix_transpose(const T& x);

template <class T>
FUSEWISE_API T broadcast_to(const T& x, const Shape& shape);

/// One extent may be -1. A tensor whose strides cannot express the new shape is copied.
template <class T>
FUSEWISE_API T reshape(const T& x, const Shape& shape);

/// Drops axes of extent 1.
template <class T>
FUSEWISE_API T squeeze(const T& x, const Axes& axes);

/// Inserts an axis of extent 1.
template <class T>
FUSEWISE_API T expand_dims(const T& x, std::int64_t axis = 0);

/// Replaces two axes with a last one that runs along their diagonal, `offset` above the main one.
template <class T>
FUSEWISE_API T diagonal(const T& x, std::int64_t offset = 0, std::int64_t axis1 = -2,
                        std::int64_t axis2 = -1);

/// `step` and `dilation` hold one number, or one for each axis of the window.
struct WindowOptions {
  /// The axes that the window slides along. By default, all.
  std::optional<Axes> axis = {};
  /// From one window to the next.
  Dims step = {1};
  /// From one element of a window to the next.
  Dims dilation = {1};
};

/// Each window that fits in `x`, with the window's own axes last. A tensor's view is read-only.
template <class T>
FUSEWISE_API T sliding_window(const T& x, const Shape& window_shape,
                              const WindowOptions& options = {});

}  // namespace fusewise
