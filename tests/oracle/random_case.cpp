// Draws a case from the top down: each step is asked for a term of a given shape.

#include "oracle/random_case.hpp"

#include <algorithm>

#include "oracle/reductions.hpp"
#include "oracle/sorts.hpp"

namespace fusewise::oracle {
namespace {

/// Untouched elements before and after each output. It keeps the output's alignment.
constexpr std::int64_t guard = 128;

class Generator {
 public:
  Generator(const Family& family, std::uint64_t seed) : family_(family), dice_(seed) {
    for (std::int64_t left = dice_.between(1, 3); left > 0; --left) {
      palette_.push_back(!family.dtypes.empty() ? dice_.pick(family.dtypes)
                         : dice_.percent(40)
                             ? dice_.pick({float32, float32, float16, bfloat16, uint8})
                             : dice_.pick(all_dtypes()));
    }
  }

  Case draw() {
    const Shape shape = family_.shape(dice_);
    const bool has_outputs = dice_.percent(75 + family_.overlapping);
    std::vector<Shape> output_shapes;
    for (int left = dice_.pick({1, 1, 1, 2, 2, 3}); left > 0; --left) {
      if (family_.reduced > 0) {
        case_.results.push_back(reducing_result(shape));
        output_shapes.push_back(case_.results.back()->shape);
        continue;
      }
      output_shapes.push_back(output_shapes.empty() || dice_.percent(80) ? shape : narrowed(shape));
      const bool broadcasts = has_outputs && dice_.percent(family_.broadcast / 5);
      case_.results.push_back(
          term(broadcasts ? narrowed(output_shapes.back()) : output_shapes.back(), family_.depth));
    }
    for (std::size_t i = 0; has_outputs && i < output_shapes.size(); ++i) {
      add_output(output_dtype(case_.results[i]), output_shapes[i]);
    }
    fill_buffers();
    case_.order = dice_.percent(30) ? Order::keep : Order::row_major;
    case_.is_prepared = dice_.percent(25);
    case_.views_tensors = dice_.percent(50);
    return case_;
  }

 private:
  Term term(const Shape& shape, int depth) {
    if (dice_.percent(15)) {
      if (Term shared = earlier_term(shape)) return shared;
    }
    const bool can_rearrange = depth > 0 && count(shape) > 0 && count(shape) < 20000;
    if (family_.sorted > 0 && can_rearrange && !shape.empty() && dice_.percent(family_.sorted))
      return sorted(shape, depth - 1);
    if (can_rearrange && !shape.empty() && family_.windowed > 0 && dice_.percent(family_.windowed))
      return remember(filtered(shape, depth - 1));
    if (can_rearrange && dice_.percent(family_.viewed)) return remember(view(shape, depth - 1));
    if (can_rearrange && !shape.empty() && dice_.percent(family_.joined))
      return remember(join(shape, depth - 1));
    if (depth > 0 && family_.reduced > 0 && dice_.percent(family_.reduced)) {
      return remember(count(shape) < 3000 && dice_.percent(40) ? reduced_to(shape, depth - 1)
                                                               : broadcast_back(shape, depth - 1));
    }
    if (depth > 0 && !shape.empty() && family_.accumulated > 0 &&
        dice_.percent(family_.accumulated))
      return remember(accumulation(shape, depth - 1));
    if (depth == 0 || dice_.percent(12)) return remember(new_input(shape, dice_.pick(palette_)));
    return remember(dice_.percent(22) ? cast(term(shape, depth - 1)) : operation(shape, depth - 1));
  }

  Term remember(const Term& made) { return terms_.emplace_back(made); }

  /// A term that is already in the case, as it is or through a window, as in a stencil.
  Term earlier_term(const Shape& shape) {
    if (terms_.empty() || count(shape) == 0) return nullptr;
    Term found = dice_.pick(terms_);
    if (found->shape == shape) return found;
    if (family_.viewed == 0 || found->shape.size() != shape.size()) return nullptr;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t spare = found->shape[axis] - shape[axis];
      if (spare < 0) return nullptr;
      if (spare > 0) found = slice(found, axis, dice_.between(0, spare), shape[axis], 1);
    }
    return found;
  }

  Term new_input(const Shape& shape, DType dtype) {
    const Placement placement = random_placement(dice_, family_, dtype, shape);
    case_.inputs.push_back(
        {input("x" + std::to_string(case_.inputs.size()), placement), placement});
    return case_.inputs.back().term;
  }

  /// A scalar that fits `dtype`, on the host or on the device.
  Term new_scalar(DType dtype) {
    const Kind kind = kind_of(dtype);
    if (kind == Kind::floating && dice_.percent(20))
      return weak(new_input({}, dice_.pick({float32, float64})));
    Scalar value = dice_.percent(50);
    if (kind == Kind::complex && dice_.percent(50)) {
      const Number z = decode(dice_.element(complex128), complex128);
      value = std::complex(static_cast<double>(z.real), static_cast<double>(z.imag));
    } else if (kind != Kind::boolean && dice_.percent(kind == Kind::integer ? 10 : 75)) {
      value = static_cast<double>(decode(dice_.element(float64), float64).real);
    } else if (kind != Kind::boolean) {
      const DType range = kind == Kind::integer ? dtype : int32;
      const Real whole = decode(dice_.element(range), range).real;
      value = whole < 0 ? Scalar(static_cast<std::int64_t>(whole))
                        : Scalar(static_cast<std::uint64_t>(whole));
    }
    case_.scalars.push_back({scalar(value), value});
    return case_.scalars.back().term;
  }

  /// A shape that broadcasts to `shape`.
  Shape narrowed(Shape shape) {
    for (std::int64_t& extent : shape) extent = dice_.percent(50) ? 1 : extent;
    while (!shape.empty() && shape[0] == 1 && dice_.percent(70)) shape = without_axis(shape, 0);
    return shape;
  }

  Term operation(const Shape& shape, int depth) {
    const Term first = term(shape, depth);
    // Arithmetic lets every operand reach the result, so it is drawn more often than the rest.
    const Rule* rule = nullptr;
    do {
      rule = dice_.percent(35) ? &rules()[dice_.below(3)] : &dice_.pick(rules());
    } while (!rule->is_exact_on(first->dtype));

    const Operation& row = operation_named(rule->name);
    const bool selects = rule->result == Result::selected;
    std::vector<Term> operands = {first};
    while (operands.size() < row.arity - (selects ? 1 : 0)) {
      const Shape other = dice_.percent(family_.broadcast) ? narrowed(shape) : shape;
      // A parameter without axes is weak whatever it is, so only scalars stand there.
      const bool is_scalar = dice_.percent(25) || (row.default_parameter && other.empty());
      operands.push_back(is_scalar ? new_scalar(first->dtype) : term(other, depth));
    }
    if (!row.default_parameter && dice_.percent(30)) std::swap(operands.front(), operands.back());
    if (selects) operands.insert(operands.begin(), as(term(shape, depth), bool_));

    const std::optional<DType> common = common_dtype(*rule, operands);
    if (!common || !rule->is_exact_on(*common)) {
      for (Term& operand : std::span(operands).subspan(selects ? 1 : 0)) {
        if (!operand->is_weak || !row.default_parameter) operand = as(operand, first->dtype);
      }
    }
    return oracle::apply(*rule, operands);
  }

  /// `x` as a tensor of `dtype`, by whatever means the two dtypes allow.
  Term as(const Term& x, DType dtype) {
    if (x->is_weak) return new_input({}, dtype);
    if (x->dtype == dtype) return x;
    if (dtype == bool_ && kind_of(x->dtype) != Kind::complex) {
      return oracle::apply(rule_named("greater"), {x, new_scalar(x->dtype)});
    }
    const bool drops_a_part = kind_of(x->dtype) == Kind::complex && kind_of(dtype) != Kind::complex;
    return astype(drops_a_part ? astype(x, bool_) : x, dtype);
  }

  Term cast(const Term& x) {
    const DType dtype = dice_.percent(70) ? dice_.pick(palette_) : dice_.pick(all_dtypes());
    if (dtype != bool_ && x->dtype != bool_ && bit_width(dtype) == bit_width(x->dtype) &&
        dice_.percent(40)) {
      return bitcast(x, dtype);
    }
    if (kind_of(x->dtype) == Kind::complex && kind_of(dtype) != Kind::complex) return x;
    CastOptions options{.saturate = dice_.percent(25)};
    if (dice_.percent(40)) options.rounding = static_cast<Rounding>(dice_.below(5));
    return astype(x, dtype, options);
  }

  Term view(const Shape& shape, int depth) {
    const std::size_t rank = shape.size(), gap = dice_.below(rank + 1);
    if (rank == 0 || dice_.percent(12)) {
      const std::int64_t extent = dice_.between(1, 3);
      const Term source = term(with_axis(shape, gap, extent), depth);
      return extent == 1 ? squeeze(source, gap) : select(source, gap, dice_.between(0, extent - 1));
    }
    const std::size_t axis = dice_.below(rank);
    if (shape[axis] == 1 && dice_.percent(50))
      return expand_dims(term(without_axis(shape, axis), depth), axis);
    if (shape.back() < 20 && dice_.percent(15)) {
      const std::int64_t offset = dice_.between(-2, 2);
      Shape source = with_axis(shape, rank - 1, shape.back() + std::max<std::int64_t>(-offset, 0));
      source.back() += std::max<std::int64_t>(offset, 0) + dice_.between(0, 1);
      return diagonal(term(source, depth), offset);
    }
    if (rank > 1 && shape.back() < 20 && dice_.percent(15)) return windows(shape, 1, depth);
    switch (dice_.below(7)) {
      case 0:
        return flip(term(shape, depth), axis);
      case 1:
        return broadcast_to(term(narrowed(shape), depth), shape);
      case 2:
      case 3:
        return reshape(term(refactored(shape), depth), shape);
      case 4:
        return permuted(shape, depth);
      default:
        return sliced(shape, axis, depth);
    }
  }

  /// Its last `count` axes are those of the window.
  Term windows(const Shape& shape, int count, int depth) {
    if (count == 0) return dice_.percent(65) ? padded(shape, depth) : term(shape, depth);
    Shape source = without_axis(shape, shape.size() - 1);
    const std::size_t rank = shape.size() - count;
    const std::size_t axis = dice_.percent(50) ? rank - 1 : dice_.below(rank);
    const std::int64_t step = dice_.pick({1, 1, 1, 2, 2, 3, 5}),
                       dilation = dice_.pick({1, 1, 1, 2});
    source[axis] =
        (source[axis] - 1) * step + (shape.back() - 1) * dilation + dice_.between(1, step);
    return sliding_window(windows(source, count - 1, depth), axis, shape.back(), step, dilation);
  }

  /// A reduction of windows, as in pooling, or with weights as in a filter.
  Term filtered(const Shape& shape, int depth) {
    const int axis_count = dice_.pick({1, 2});
    Shape whole = shape;
    Axes axes;
    while (std::ssize(axes) < axis_count) {
      axes.push_back(std::ssize(whole));
      whole.push_back(count(whole) < 100 && dice_.percent(20) ? dice_.between(6, 80)
                                                              : dice_.between(1, 4));
    }
    Term taps = windows(whole, axis_count, depth);
    if (const Rule& times = rule_named("multiply");
        dice_.percent(50) && times.is_exact_on(common_dtype(times, {taps, taps}).value())) {
      taps = oracle::apply(times, {taps, new_input(narrowed(whole), taps->dtype)});
    }
    return reduction(taps, axes, false);
  }

  Term permuted(const Shape& shape, int depth) {
    const Axes axes = dice_.permutation(shape.size());
    Shape source = shape;
    for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = shape[i];
    return permute_dims(term(source, depth), axes);
  }

  Term sliced(const Shape& shape, std::size_t axis, int depth) {
    const std::int64_t step = dice_.pick({1, 1, 1, 2, 3, -1, -2}), margin = dice_.between(0, 3);
    const std::int64_t span = (shape[axis] - 1) * std::abs(step);
    Shape source = shape;
    source[axis] = margin + span + dice_.between(1, 3);
    return slice(term(source, depth), axis, step > 0 ? margin : margin + span, shape[axis], step);
  }

  /// Another shape of as many elements.
  Shape refactored(const Shape& shape) {
    Shape other = Shape::filled(static_cast<std::size_t>(dice_.between(1, 4)), 1);
    for (std::int64_t left = count(shape), prime = 2; left > 1; ++prime) {
      for (; left % prime == 0; left /= prime) other[dice_.below(other.size())] *= prime;
    }
    return other;
  }

  Term join(const Shape& shape, int depth) {
    const std::size_t axis = dice_.percent(40) ? shape.size() - 1 : dice_.below(shape.size());
    const std::int64_t extent = shape[axis];
    if (extent <= 4 && dice_.percent(60)) {
      return stack(parts(std::vector(extent, without_axis(shape, axis)), depth), axis);
    }
    if (dice_.percent(20)) {
      const std::int64_t shift = dice_.between(-2 * extent, 2 * extent);
      return roll(term(shape, depth), shift, axis);
    }
    if (dice_.percent(25)) return padded(shape, depth);
    std::vector<Shape> shapes;
    for (std::int64_t left = extent; left > 0; left -= shapes.back()[axis]) {
      shapes.push_back(shape);
      shapes.back()[axis] = shapes.size() == 3 ? left : dice_.between(0, left);
    }
    return concat(parts(shapes, depth), axis);
  }

  std::vector<Term> parts(const std::vector<Shape>& shapes, int depth) {
    std::vector<Term> made;
    DType common = bool_;
    for (const Shape& shape : shapes) {
      Term part = term(shape, depth);
      const bool promotes = std::ranges::all_of(
          made, [&](const Term& other) { return promote(other->dtype, part->dtype).has_value(); });
      if (!promotes) part = as(part, common);
      common = promote(common, part->dtype).value();
      made.push_back(part);
    }
    return made;
  }

  Term padded(Shape shape, int depth) {
    Dims before, after;
    for (std::int64_t& extent : shape) {
      for (Dims* side : {&before, &after}) {
        side->push_back(
            dice_.percent(50) ? 0 : dice_.between(0, std::min<std::int64_t>(extent - 1, 5)));
        extent -= side->back();
      }
    }
    if (dice_.percent(60)) {
      const PadMode mode = dice_.pick({PadMode::edge, PadMode::reflect, PadMode::wrap});
      return pad(term(shape, depth), before, after, mode);
    }
    const bool value = dice_.percent(50);
    return pad(term(shape, depth), before, after, value);
  }

  /// One result of a sort or a selection. Later terms may use the other.
  Term sorted(const Shape& shape, int depth) {
    const std::size_t axis = dice_.percent(50) ? shape.size() - 1 : dice_.below(shape.size());
    Shape source = shape;
    if (dice_.percent(40)) source[axis] += dice_.between(1, shape[axis] * 40'000 / count(shape));
    Term x = term(source, depth);
    if (kind_of(x->dtype) == Kind::complex) x = as(x, int8);
    const auto [values, indices] = sort(x, axis, dice_.percent(50), shape[axis]);
    remember(values), remember(indices);
    return dice_.percent(50) ? values : indices;
  }

  Term reducing_result(const Shape& shape) {
    if (dice_.percent(50)) return remember(broadcast_back(shape, family_.depth));
    const Term x = term(shape, family_.depth);
    const Axes axes = axes_to_reduce(shape.size());
    return remember(reduction(x, axes, dice_.percent(50)));
  }

  /// Mostly the same single axis throughout a case, so that its reductions share a kernel.
  Axes axes_to_reduce(std::size_t rank) {
    if (!usual_axis_) usual_axis_ = dice_.pick({0, 0, 0, 1, 1, 2});
    if (rank > 0 && dice_.percent(75)) return Axes::filled(1, rank - 1 - *usual_axis_ % rank);
    Axes axes;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (dice_.percent(70)) axes.push_back(static_cast<std::int64_t>(axis));
    }
    return axes;
  }

  Term reduction(const Term& x, const Axes& axes, bool keepdims) {
    Reduction drawn;
    do {
      const auto reducer = dice_.percent(30) ? Reducer::sum : static_cast<Reducer>(dice_.below(11));
      drawn = {reducer, axes, keepdims};
      if (reducer <= Reducer::prod && dice_.percent(15))
        drawn.dtype = dice_.pick({int8, uint16, int32, float16, float32, float64, complex64});
      if (reducer == Reducer::var || reducer == Reducer::stddev)
        drawn.correction = dice_.pick({0.0, 1.0, 2.5});
    } while (!drawn.is_exact_on(x));
    return reduce(x, drawn);
  }

  /// A reduction of a larger term.
  Term reduced_to(const Shape& shape, int depth) {
    const std::size_t axis = dice_.below(shape.size() + 1);
    const bool keepdims = axis < shape.size() && shape[axis] == 1;
    const std::int64_t extent = dice_.between(1, count(shape) < 50 ? 200 : 6);
    const Shape source = with_axis(keepdims ? without_axis(shape, axis) : shape, axis, extent);
    return reduction(term(source, depth), Axes::filled(1, axis), keepdims);
  }

  /// A term combined with a reduction of itself, or of another.
  Term broadcast_back(const Shape& shape, int depth) {
    const Term x = term(shape, depth), source = dice_.percent(75) ? x : term(shape, depth);
    Term total = remember(reduction(source, axes_to_reduce(shape.size()), true));
    if (!promote(x->dtype, total->dtype)) total = as(total, x->dtype);
    const Rule& rule = rule_named(dice_.pick({"add", "subtract", "multiply", "divide", "maximum"}));
    const DType common = common_dtype(rule, {x, total}).value();
    if (rule.is_exact_on(common)) return oracle::apply(rule, {x, total});
    return oracle::apply(rule_named(common == bool_ ? "logical_xor" : "add"), {x, total});
  }

  Term accumulation(const Shape& shape, int depth) {
    const Term x = term(shape, depth);
    const std::size_t axis = dice_.below(shape.size());
    const Reducer reducer = kind_of(x->dtype) == Kind::complex || dice_.percent(60)
                                ? Reducer::sum
                                : dice_.pick({Reducer::min, Reducer::max});
    if (count(shape) > 0 && count(shape) < 2000 && !x->is_weak && dice_.percent(30)) {
      Shape given = shape, chosen = shape;
      for (std::int64_t& extent : chosen) extent = dice_.percent(60) ? 1 : extent;
      given[axis] = chosen[axis] = dice_.between(1, count(shape) < 50 ? 600 : 20);
      const Term indices = new_input(chosen, dice_.pick({int4, int8}));
      return put_reducing(x, indices, as(term(given, 0), x->dtype), reducer, axis);
    }
    return scan(x, reducer == Reducer::sum && dice_.percent(20) ? Reducer::prod : reducer, axis);
  }

  DType output_dtype(const Term& result) {
    const DType other = dice_.pick(palette_);
    return kind_of(other) >= kind_of(result->dtype) && dice_.percent(60) ? other : result->dtype;
  }

  void add_output(DType dtype, const Shape& shape) {
    Placement placement = random_placement(dice_, family_, dtype, shape);
    Placement* previous = case_.outputs.empty() ? nullptr : &case_.outputs.back();
    const Placement& some_input = dice_.pick(case_.inputs).placement;
    const auto users = [&](const Placement& other) {
      return std::ranges::count(case_.outputs, other.buffer, &Placement::buffer);
    };

    if (previous && users(*previous) == 1 && previous->shape == shape &&
        kind_of(previous->dtype) >= kind_of(dtype) && dice_.percent(2 * family_.interleaved)) {
      for (std::int64_t& stride : previous->strides) stride *= 2;
      previous->offset *= 2;
      placement = *previous;
      ++placement.offset;
    } else if (users(some_input) == 0 && dice_.percent(family_.overlapping)) {
      const bool can_be_in_place =
          some_input.shape == shape && kind_of(some_input.dtype) >= kind_of(dtype);
      if (can_be_in_place && dice_.percent(70)) {
        placement = some_input;
        placement.offset += dice_.pick({0, 0, 0, 1, 16});
      }
      placement.buffer = some_input.buffer;
    } else {
      placement.offset += guard;
    }
    case_.outputs.push_back(placement);
  }

  void fill_buffers() {
    const auto grow = [](const Placement& placement, std::size_t margin) {
      placement.buffer->resize(std::max(placement.buffer->size(), placement.reach() + margin));
    };
    // Inputs end with their buffers, so that a sanitizer sees a read past the end.
    for (const Case::Input& input : case_.inputs) grow(input.placement, 0);
    for (const Placement& output : case_.outputs) grow(output, guard);
    for (const Placement& output : case_.outputs) dice_.fill(*output.buffer, uint8);
    // One NaN or huge value would hide the rest of a reduction.
    const int octaves = family_.reduced + family_.accumulated > 0 ? dice_.pick({0, 1, 1, 5, 5}) : 0;
    for (const auto& [term, placement] : case_.inputs) {
      octaves == 0 ? dice_.fill(*placement.buffer, placement.dtype)
                   : dice_.fill_finite(*placement.buffer, placement.dtype, octaves);
    }
  }

  const Family& family_;
  Dice dice_;
  std::vector<DType> palette_;
  std::vector<Term> terms_;
  /// Counted from the last.
  std::optional<std::size_t> usual_axis_;
  Case case_;
};

}  // namespace

Case random_case(const Family& family, std::uint64_t seed) {
  for (const char letter : family.name) seed = seed * 31 + static_cast<unsigned char>(letter);
  return Generator(family, seed).draw();
}

}  // namespace fusewise::oracle
