// The gradients of the nodes that only move elements.

#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "api/indexing.hpp"
#include "api/patches.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/rules.hpp"
#include "ops/checks.hpp"

namespace fusewise::autodiff {
namespace {

/// With zeros on either side along one axis.
Expr padded(const Expr& x, std::size_t axis, std::int64_t before, std::int64_t after) {
  std::vector<PadWidths::Pair> widths(x.ndim());
  widths[axis] = {before, after};
  return pad(x, widths);
}

/// With zeros at the end of an axis, or without its last elements.
Expr resized(const Expr& x, std::size_t axis, std::int64_t extent) {
  const std::int64_t lacking = extent - x.shape()[axis];
  return lacking > 0 ? padded(x, axis, 0, lacking)
                     : view_node(x, View::range(x.shape(), axis, 0, extent));
}

/// Joins the last axis to the back of `axis`.
Expr join_last(const Expr& x, std::size_t axis) {
  const std::size_t last = x.ndim() - 1;
  Axes order = axis_list((1U << last) - 1);
  order.push_back(static_cast<std::int64_t>(last));
  std::rotate(order.begin() + axis + 1, order.end() - 1, order.end());
  Shape shape = with_extent(x.shape(), axis, x.shape()[axis] * x.shape().back());
  shape.pop_back();
  return reshape(permute_dims(x, order), shape);
}

/// `pad` along one axis in a mode that repeats elements, from nodes that have gradients.
Expr extended(const Expr& x, std::size_t axis, std::int64_t before, std::int64_t after,
              PadMode mode) {
  const std::int64_t extent = x.shape()[axis];
  const auto range = [&](std::int64_t start, std::int64_t count, std::int64_t step) {
    return view_node(x, View::range(x.shape(), axis, start, count, step));
  };
  const auto joined = [&](const Expr& first, const Expr& last) {
    return concat_node(std::array{first, x, last}, axis);
  };
  if (mode == PadMode::edge) return joined(range(0, before, 0), range(extent - 1, after, 0));
  if (std::max(before, after) >= extent) {
    const Expr indices = pad(arange(extent), {{before, after}}, {.mode = mode});
    return take(x, indices, static_cast<std::int64_t>(axis), {TakeMode::fill});
  }
  return mode == PadMode::reflect ? joined(range(before, before, -1), range(extent - 2, after, -1))
                                  : joined(range(extent - before, before, 1), range(0, after, 1));
}

}  // namespace

Expr join_axes(const Expr& x, AxisSet moved, std::size_t axis) {
  Axes order;
  Shape shape = x.shape();
  for (std::size_t own = 0; own < x.ndim(); ++own) {
    if (own == axis) {
      for (const std::int64_t other : axis_list(moved)) order.push_back(other);
    }
    if (moved[own]) {
      shape[axis] *= std::exchange(shape[own], 1);
    } else {
      order.push_back(static_cast<std::int64_t>(own));
    }
  }
  return moved.any() ? reshape(permute_dims(x, order), shape) : x;
}

void differentiate(Backward& step, const Node::Reshape& /*reshape*/) {
  step.pass(0, reshape(step.cotangent(), step.input(0).shape()));
}

void differentiate(Backward& step, const Node::Concat& concat) {
  std::int64_t start = 0;
  for (std::size_t i = 0; i < step.node().inputs.size(); ++i) {
    const std::int64_t end = start + step.input(i).shape()[concat.axis];
    if (step.wants(i))
      step.pass(i, slice(step.cotangent(), static_cast<std::int64_t>(concat.axis), {start, end}));
    start = end;
  }
}

void differentiate(Backward& step, const Node::MaskedView& padding) {
  const Expr &x = step.input(0), &g = step.cotangent();
  Box inside{{}, x.shape()};
  for (std::size_t axis = 0; axis < x.ndim(); ++axis)
    inside.corner.push_back(-padding.view->sources[axis].start);
  if (padding.mode == PadMode::constant) {
    if (x.size() > 0) step.pass(0, view_node(g, inside.view()));
    if (step.wants(1)) {
      const Expr is_border = padded_node({zeros(x.shape(), {bool_}), ones({}, {bool_})},
                                         *padding.view, PadMode::constant);
      step.pass(1, where(is_border, g, 0));
    }
    return;
  }
  differentiate_as(step, [&](std::span<const Expr> inputs) {
    Expr result = inputs[0];
    for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
      const std::int64_t after = g.shape()[axis] - inside.end(axis);
      result = extended(result, axis, inside.corner[axis], after, padding.mode);
    }
    return result;
  });
}

// Element p gets tap k of the window that starts at p - dilation * k. That is a sum over windows
// again, so nothing is scattered.
void differentiate(Backward& step, const Node::Window& window) {
  const auto [axis, size, stride, dilation] = window;
  const Expr& g = step.cotangent();
  const std::size_t taps = g.ndim() - 1;
  const std::int64_t extent = step.input(0).shape()[axis], reach = (size - 1) * dilation;
  if (dilation == 1 && (stride >= size || g.shape()[axis] == 1)) {
    const Expr spaced = resized(g, taps, g.shape()[axis] == 1 ? size : stride);
    const Expr whole = resized(join_last(spaced, axis), axis, extent);
    return g.size() == whole.size() ? step.pass(0, whole) : step.pass_masked(0, whole);
  }
  const Expr starts =
      stride == 1 ? g : join_last(resized(expand_dims(g, -1), taps + 1, stride), axis);
  const Expr windows = window_node(
      padded(resized(starts, axis, extent - reach), axis, reach, reach), {axis, size, 1, dilation});
  View matching = View::identity(with_extent(g.shape(), axis, extent));
  matching.follow(taps + 1, taps, size - 1, -1);
  const Expr total = sum(view_node(windows, matching), -1);
  stride == 1 ? step.pass(0, total) : step.pass_masked(0, total);
}

void differentiate(Backward& step, const Node::Gather& gather) {
  const Expr &indices = step.input(0), &source = step.input(1);
  const std::size_t axis = gather.axis;
  const std::int64_t extent = source.shape()[axis];
  // Where the source repeats, its elements get more indices, or the same ones again.
  AxisSet joined, summed;
  for (std::size_t other = 0; other < source.ndim(); ++other) {
    if (other == axis || source.shape()[other] == step.result().shape()[other]) continue;
    (indices.shape()[other] > 1 ? joined : summed).set(other);
  }
  const Expr places = join_axes(indices, joined, axis);
  Expr values = join_axes(step.cotangent(), joined, axis);
  if (summed.any()) values = sum(values, axis_list(summed), {.keepdims = true});

  const bool reads_each_line =
      !step.is_masked() && node_of(indices).applies(ops::check_index_definition);
  const AxisSet spared = AxisSet().set(axis, reads_each_line);

  if (places.shape()[axis] == 1) {
    const Expr positions =
        index_node(with_extent(Shape::filled(source.ndim(), 1), axis, extent), {});
    // Narrow integers are quicker to compare.
    const DType dtype = extent <= INT32_MAX ? int32 : int64;
    const Expr chosen = astype(from_start(places, extent), dtype, {.saturate = true});
    return step.pass_masked(1, where(astype(positions, dtype) == chosen, values, 0), spared);
  }
  values = as_computed(values);
  step.pass_masked(1,
                   put_along_axis(zeros(source.shape(), {values.dtype()}), places, values,
                                  static_cast<std::int64_t>(axis), {PutMode::drop, PutReduce::add}),
                   spared);
}

}  // namespace fusewise::autodiff
