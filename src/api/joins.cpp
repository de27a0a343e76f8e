#include <algorithm>
#include <fusewise/joins.hpp>
#include <fusewise/views.hpp>

#include "core/fail.hpp"
#include "graph/build.hpp"
#include "graph/promotion.hpp"

namespace fusewise {
namespace {

DType joined_dtype(std::string_view operation, const std::vector<Expr>& parts) {
  if (parts.empty()) fail<ValueError>("{}: needs at least one part.", operation);
  const DType first = parts[0].dtype();
  const bool all_alike = std::ranges::all_of(parts, [&](auto& x) { return x.dtype() == first; });
  return all_alike ? first : promote(operation, parts);
}

/// The parts in one dtype. Either all of them keep their inputs' bits, or none does.
std::vector<Expr> make_alike(std::string_view operation, std::vector<Expr> parts, DType dtype) {
  const auto is_copy = [&](const Expr& x) { return node_of(x).keeps_bits && x.dtype() == dtype; };
  if (std::ranges::all_of(parts, is_copy)) return parts;
  for (Expr& part : parts) {
    if (node_of(part).is_weak) {
      part = adopt_scalar(operation, part, dtype);
    } else if (part.dtype() != dtype || is_copy(part)) {
      part = is_half(dtype) ? promote_to(part, dtype) : astype(part, dtype);
    }
  }
  return parts;
}

Expr join(std::string_view operation, const std::vector<Expr>& parts, std::size_t axis) {
  Shape expected = parts[0].shape();
  for (const Expr& part : parts) {
    if (part.ndim() == expected.size()) expected[axis] = part.shape()[axis];
    if (part.shape() != expected) {
      fail<ValueError>("{}: shapes {} and {} differ outside axis {}.", operation,
                       to_string(parts[0].shape()), to_string(part.shape()), axis);
    }
  }
  return concat_node(parts, axis);
}

View padding_view(const Shape& shape, std::span<const PadWidths::Pair> widths) {
  if (widths.size() != 1 && widths.size() != shape.size()) {
    fail<ValueError>("pad: shape {} needs one pair of widths or {} pairs, not {}.",
                     to_string(shape), shape.size(), widths.size());
  }
  View view{shape};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    for (const std::int64_t width : {before, after}) {
      if (width < 0) fail<ValueError>("pad: the width {} is negative. Use slice to crop.", width);
      view.shape[axis] += std::min(width, max_size + 1);
    }
    view.follow(axis, axis, -before);
  }
  check_shape("pad", view.shape);
  return view;
}

Expr roll_axis(const Expr& x, std::int64_t shift, std::size_t axis) {
  const std::int64_t extent = x.shape()[axis];
  if (extent == 0) return x;
  const std::int64_t cut = (extent - shift % extent) % extent;
  return join("roll",
              {view_node(x, View::range(x.shape(), axis, cut, extent - cut)),
               view_node(x, View::range(x.shape(), axis, 0, cut))},
              axis);
}

}  // namespace

Expr concat(const std::vector<Expr>& parts, std::int64_t axis) {
  const DType dtype = joined_dtype("concat", parts);
  return join("concat", make_alike("concat", parts, dtype),
              normalize_axis("concat", axis, parts[0].ndim()));
}

Expr stack(const std::vector<Expr>& parts, std::int64_t axis) {
  std::vector<Expr> slabs = make_alike("stack", parts, joined_dtype("stack", parts));
  const std::size_t inserted = normalize_axis("stack", axis, parts[0].ndim() + 1);
  for (Expr& slab : slabs) {
    if (slab.shape() != parts[0].shape()) {
      fail<ValueError>("stack: the parts must have one shape, not {} and {}.",
                       to_string(parts[0].shape()), to_string(slab.shape()));
    }
    slab = expand_dims(slab, axis);
  }
  return concat_node(slabs, inserted);
}

Expr pad(const Expr& x, const PadWidths& widths, const PadOptions& options) {
  const View view = padding_view(x.shape(), widths.pairs);
  if (options.mode != PadMode::constant) {
    if (options.value) fail<ValueError>("pad: only the constant mode takes a value.");
    for (std::size_t axis = 0; axis < x.ndim(); ++axis) {
      if (x.shape()[axis] != 0 || view.shape[axis] == 0) continue;
      fail<ValueError>(
          "pad: axis {} of shape {} is empty, so only the constant mode can extend it.", axis,
          to_string(x.shape()));
    }
    return padded_node({x}, view, options.mode);
  }
  const Expr value = options.value.value_or(false);
  if (value.ndim() != 0) {
    fail<ValueError>("pad: the value must be a scalar, not of shape {}.", to_string(value.shape()));
  }
  return padded_node(make_alike("pad", {x, weak(value)}, x.dtype()), view, PadMode::constant);
}

Expr roll(const Expr& x, const Dims& shifts, const Axes& axes) {
  if (shifts.size() != 1 && (axes.empty() || shifts.size() != axes.size())) {
    fail<ValueError>("roll: give one shift, or one for each of the axes {}; not {}.",
                     to_string(axes), to_string(shifts));
  }
  if (axes.empty()) return reshape(roll_axis(reshape(x, {x.size()}), shifts[0], 0), x.shape());
  Expr result = x;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result = roll_axis(result, shifts[shifts.size() == 1 ? 0 : i],
                       normalize_axis("roll", axes[i], x.ndim()));
  }
  return result;
}

}  // namespace fusewise
