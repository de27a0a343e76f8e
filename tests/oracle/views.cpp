// Views and joins, as maps from the result's index to an operand's.

#include <algorithm>

#include "oracle/terms.hpp"

namespace fusewise::oracle {
namespace {

/// `call` makes the library's view of a tensor or of an expression.
template <class Call>
Term view(const Term& x, const std::string& text, const Shape& shape,
          const std::function<Dims(Dims)>& source_index, Call call) {
  return std::make_shared<const TermData>(TermData{
      text,
      x->dtype,
      shape,
      [=](const Dims& index) { return x->at(source_index(index)); },
      {x},
      [=](const std::vector<Built>& built) {
        return std::visit([&](const auto& source) { return Built(call(source)); }, built[0]);
      },
      x->keeps_bits,
      false,
      x->is_untyped});
}

using Locate = std::function<std::pair<std::size_t, Dims>(Dims)>;

/// `locate` gives the part that holds an element, and its index there.
Term join(const std::vector<Term>& parts, const std::string& text, const Shape& shape,
          const Locate& locate, const std::function<Expr(const std::vector<Expr>&)>& call) {
  DType dtype = parts[0]->dtype;
  for (const Term& part : parts) {
    if (part->dtype != dtype) dtype = promote(dtype, part->dtype).value();
  }
  const bool keeps_bits = std::ranges::all_of(
      parts, [&](const Term& part) { return part->keeps_bits && part->dtype == dtype; });
  const auto at = [=](const Dims& index) {
    const auto [part, inner] = locate(index);
    const Element element = parts[part]->at(inner);
    return Element{number_as(parts[part], element, computed_as(dtype)), element.bits,
                   number_as(parts[part], element, widened(dtype))};
  };
  const auto build = [=](const std::vector<Built>& built) {
    std::vector<Expr> exprs;
    std::ranges::transform(built, std::back_inserter(exprs), as_expr);
    return call(exprs);
  };
  return std::make_shared<const TermData>(
      TermData{text, dtype, shape, at, parts, build, keeps_bits, false, is_untyped(dtype, parts)});
}

Dims replaced(Dims dims, std::size_t axis, std::int64_t value) {
  dims[axis] = value;
  return dims;
}

struct Padding {
  Padding(const Shape& source, const Dims& before, const Dims& after) : shape(source) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] += before[axis] + after[axis];
      widths.emplace_back(before[axis], after[axis]);
    }
  }

  Shape shape;
  std::vector<PadWidths::Pair> widths;
};

/// One bounce or one lap at a time.
std::int64_t brought_inside(std::int64_t index, std::int64_t extent, PadMode mode) {
  if (mode == PadMode::edge || extent == 1) return std::clamp<std::int64_t>(index, 0, extent - 1);
  while (index < 0 || index >= extent) {
    if (mode == PadMode::wrap) {
      index += index < 0 ? extent : -extent;
    } else {
      index = index < 0 ? -index : 2 * (extent - 1) - index;
    }
  }
  return index;
}

}  // namespace

Dims with_axis(const Dims& dims, std::size_t axis, std::int64_t value) {
  Dims result = dims;
  result.push_back(value);
  std::rotate(result.begin() + axis, result.end() - 1, result.end());
  return result;
}

Dims without_axis(const Dims& dims, std::size_t axis) {
  Dims result = dims;
  std::rotate(result.begin() + axis, result.begin() + axis + 1, result.end());
  result.pop_back();
  return result;
}

Dims unbroadcast(const Dims& index, const Shape& shape) {
  Dims result = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    result[axis] = shape[axis] == 1 ? 0 : index[axis + index.size() - shape.size()];
  }
  return result;
}

Term slice(const Term& x, std::size_t axis, std::int64_t start, std::int64_t length,
           std::int64_t step) {
  const std::int64_t stop = start + (length - 1) * step + (step > 0 ? 1 : -1);
  const Slice range{start, stop < 0 ? std::nullopt : std::optional(stop), step};
  return view(
      x, call_text("slice", {x}, axis, Dims{start, stop, step}), replaced(x->shape, axis, length),
      [=](const Dims& index) { return replaced(index, axis, start + index[axis] * step); },
      [=](const auto& source) { return fusewise::slice(source, axis, range); });
}

Term select(const Term& x, std::size_t axis, std::int64_t position) {
  return view(
      x, call_text("select", {x}, axis, position), without_axis(x->shape, axis),
      [=](const Dims& index) { return with_axis(index, axis, position); },
      [=](const auto& source) { return fusewise::select(source, axis, position); });
}

Term flip(const Term& x, std::size_t axis) {
  return view(
      x, call_text("flip", {x}, axis), x->shape,
      [=](const Dims& index) { return replaced(index, axis, x->shape[axis] - 1 - index[axis]); },
      [=](const auto& source) { return fusewise::flip(source, Axes::filled(1, axis)); });
}

Term permute_dims(const Term& x, const Axes& axes) {
  Shape shape;
  for (const std::int64_t axis : axes) shape.push_back(x->shape[axis]);
  const auto source_index = [=](const Dims& index) {
    Dims source = index;
    for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = index[i];
    return source;
  };
  return view(x, call_text("permute_dims", {x}, axes), shape, source_index,
              [=](const auto& source) { return fusewise::permute_dims(source, axes); });
}

Term broadcast_to(const Term& x, const Shape& shape) {
  return view(
      x, call_text("broadcast_to", {x}, shape), shape,
      [=](const Dims& index) { return unbroadcast(index, x->shape); },
      [=](const auto& source) { return fusewise::broadcast_to(source, shape); });
}

Term reshape(const Term& x, const Shape& shape) {
  const auto source_index = [=](const Dims& index) {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      position = position * shape[axis] + index[axis];
    Dims source = x->shape;
    for (std::size_t axis = source.size(); axis-- > 0; position /= x->shape[axis]) {
      source[axis] = position % x->shape[axis];
    }
    return source;
  };
  return view(x, call_text("reshape", {x}, shape), shape, source_index,
              [=](const auto& source) { return fusewise::reshape(source, shape); });
}

Term expand_dims(const Term& x, std::size_t axis) {
  return view(
      x, call_text("expand_dims", {x}, axis), with_axis(x->shape, axis, 1),
      [=](const Dims& index) { return without_axis(index, axis); },
      [=](const auto& source) { return fusewise::expand_dims(source, axis); });
}

Term squeeze(const Term& x, std::size_t axis) {
  return view(
      x, call_text("squeeze", {x}, axis), without_axis(x->shape, axis),
      [=](const Dims& index) { return with_axis(index, axis, 0); },
      [=](const auto& source) { return fusewise::squeeze(source, Axes::filled(1, axis)); });
}

Term diagonal(const Term& x, std::int64_t offset) {
  const std::int64_t first_row = std::max<std::int64_t>(-offset, 0),
                     first_column = first_row + offset;
  const std::size_t last = x->shape.size() - 2;
  const std::int64_t length = std::min(x->shape[last] - first_row, x->shape.back() - first_column);
  const auto source_index = [=](const Dims& index) {
    return with_axis(replaced(index, last, index[last] + first_column), last,
                     index[last] + first_row);
  };
  return view(x, call_text("diagonal", {x}, offset),
              replaced(without_axis(x->shape, last), last, length), source_index,
              [=](const auto& source) { return fusewise::diagonal(source, offset); });
}

Term sliding_window(const Term& x, std::size_t axis, std::int64_t size, std::int64_t step,
                    std::int64_t dilation) {
  std::int64_t count = 0;
  while (count * step + (size - 1) * dilation < x->shape[axis]) ++count;
  const std::size_t last = x->shape.size();
  const auto source_index = [=](const Dims& index) {
    return replaced(without_axis(index, last), axis, index[axis] * step + index[last] * dilation);
  };
  const WindowOptions options{Axes::filled(1, axis), {step}, {dilation}};
  return view(
      x, call_text("sliding_window", {x}, axis, size, step, dilation),
      with_axis(replaced(x->shape, axis, count), last, size), source_index,
      [=](const auto& source) { return fusewise::sliding_window(source, {size}, options); });
}

Term concat(const std::vector<Term>& parts, std::size_t axis) {
  Shape shape = replaced(parts[0]->shape, axis, 0);
  for (const Term& part : parts) shape[axis] += part->shape[axis];
  const auto locate = [=](Dims index) {
    std::size_t part = 0;
    while (index[axis] >= parts[part]->shape[axis]) index[axis] -= parts[part++]->shape[axis];
    return std::pair(part, index);
  };
  return join(parts, call_text("concat", parts, axis), shape, locate,
              [=](const auto& exprs) { return fusewise::concat(exprs, axis); });
}

Term stack(const std::vector<Term>& parts, std::size_t axis) {
  return join(
      parts, call_text("stack", parts, axis), with_axis(parts[0]->shape, axis, std::ssize(parts)),
      [=](const Dims& index) { return std::pair(index[axis], without_axis(index, axis)); },
      [=](const auto& exprs) { return fusewise::stack(exprs, axis); });
}

Term roll(const Term& x, std::int64_t shift, std::size_t axis) {
  const auto locate = [=, extent = x->shape[axis]](const Dims& index) {
    return std::pair(0, replaced(index, axis, ((index[axis] - shift) % extent + extent) % extent));
  };
  return join({x}, call_text("roll", {x}, shift, axis), x->shape, locate, [=](const auto& exprs) {
    return fusewise::roll(exprs[0], {shift}, Axes::filled(1, axis));
  });
}

Term pad(const Term& x, const Dims& before, const Dims& after, PadMode mode) {
  const auto [shape, widths] = Padding(x->shape, before, after);
  const auto locate = [=](Dims index) {
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      index[axis] = brought_inside(index[axis] - before[axis], x->shape[axis], mode);
    return std::pair(0, index);
  };
  return join({x}, call_text("pad", {x}, before, after, static_cast<int>(mode)), shape, locate,
              [mode, pairs = widths](const auto& exprs) {
                return fusewise::pad(exprs[0], pairs, {.mode = mode});
              });
}

Term pad(const Term& x, const Dims& before, const Dims& after, bool value) {
  const Padding padding(x->shape, before, after);
  const Number border = convert({value ? 1.0L : 0.0L}, bool_, x->dtype);
  const auto at = [=](Dims index) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      index[axis] -= before[axis];
      if (index[axis] < 0 || index[axis] >= x->shape[axis]) return Element{border, 0, border};
    }
    return x->at(index);
  };
  return std::make_shared<const TermData>(TermData{
      call_text("pad", {x}, before, after, value),
      x->dtype,
      padding.shape,
      at,
      {x},
      [=](const auto& built) { return fusewise::pad(as_expr(built[0]), padding.widths, value); },
      false,
      false,
      x->is_untyped});
}

}  // namespace fusewise::oracle
