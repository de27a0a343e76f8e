#include "oracle/reductions.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fusewise::oracle {
namespace {

using Numbers = std::vector<Number>;
using Combine = std::function<Number(Number, Number)>;

constexpr std::array names = {"sum", "prod",   "mean",   "var", "stddev", "min",
                              "max", "argmin", "argmax", "any", "all"};
constexpr double undefined = std::numeric_limits<double>::quiet_NaN();

Combine operation(std::string_view name, DType type) {
  return
      [&rule = rule_named(name), type](Number a, Number b) { return rule.compute({a, b}, type); };
}

Combine product(DType type) {
  if (kind_of(type) != Kind::complex) return operation("multiply", type);
  return [times = operation("multiply", part_of(type)), plus = operation("add", part_of(type))](
             Number a, Number b) {
    const auto is_one = [](Number z) {
      return z.real == 1 && z.imag == 0 && !std::signbit(z.imag);
    };
    if (is_one(a) || is_one(b)) return is_one(a) ? b : a;
    return Number{plus(times({a.real}, {b.real}), times({-a.imag}, {b.imag})).real,
                  plus(times({a.real}, {b.imag}), times({a.imag}, {b.real})).real};
  };
}

/// The first half is the greatest power of two that leaves a second.
Number pairwise(const Number* first, std::int64_t length, std::int64_t stride,
                const Combine& combine) {
  if (length == 1) return *first;
  std::int64_t half = 1;
  while (2 * half < length) half *= 2;
  return combine(pairwise(first, half, stride, combine),
                 pairwise(first + half * stride, length - half, stride, combine));
}

/// Combines a row-major box of numbers, along its longest axis first.
Number fold(const Numbers& numbers, Shape box, const Combine& combine) {
  if (numbers.size() == 1) return numbers[0];
  std::size_t axis = box.size() - 1;
  while (box[axis] != std::ranges::max(box)) --axis;
  const std::int64_t length = std::exchange(box[axis], 1);
  std::int64_t stride = 1;
  for (std::size_t later = axis; later < box.size(); ++later) stride *= box[later];
  Numbers totals;
  for (std::int64_t i = 0; i < count(box); ++i) {
    totals.push_back(
        pairwise(&numbers[i / stride * stride * length + i % stride], length, stride, combine));
  }
  return fold(totals, box, combine);
}

/// The sum of the squared deviations from the mean of one part of the numbers, each of which is
/// first multiplied by `scale`.
double scatter(const Numbers& numbers, Real Number::* part, const Shape& box, bool takes_median,
               Real scale) {
  std::int64_t middle = 0;
  for (const std::int64_t extent : box) middle = middle * extent + (extent - 1) / 2;
  std::array samples{numbers.front().*part, numbers[middle].*part, numbers.back().*part};
  if (takes_median) std::ranges::sort(samples);
  const Real origin = samples[takes_median ? 1 : 0] * scale;

  Numbers deviations, squares;
  for (const Number& x : numbers) {
    const Real own = x.*part * scale;
    // Only 64-bit integers have more digits than a double, and their difference is exact.
    const bool is_double = static_cast<double>(own) == own && static_cast<double>(origin) == origin;
    const double deviation = is_double ? static_cast<double>(own) - static_cast<double>(origin)
                                       : static_cast<double>(own - origin);
    deviations.push_back({deviation});
    squares.push_back({deviation * deviation});
  }
  const auto first = static_cast<double>(fold(deviations, box, operation("add", float64)).real);
  const auto second = static_cast<double>(fold(squares, box, operation("add", float64)).real);
  return std::max(second - first * (first / static_cast<double>(numbers.size())), 0.0);
}

Number spread(const Reduction& reduction, const Numbers& numbers, const Shape& box, DType type) {
  const double divisor = static_cast<double>(numbers.size()) - reduction.correction;
  if (numbers.empty() || divisor <= 0) return {undefined};
  Real range = 0;
  for (const auto& [real, imag] : numbers) {
    if (!std::isfinite(real) || !std::isfinite(imag)) return {undefined};
    range = std::max({range, std::abs(real - numbers[0].real), std::abs(imag - numbers[0].imag)});
  }
  // Scaling by a power of two changes no digit, and keeps the squares in range.
  const Real scale = range == 0 ? 1 : std::ldexp(1.0L, -std::ilogb(range));
  const bool is_wide = part_of(type) == float64;
  const double variance = (scatter(numbers, &Number::real, box, is_wide, scale) +
                           scatter(numbers, &Number::imag, box, is_wide, scale)) /
                          divisor;
  const Real result =
      reduction.reducer == Reducer::var ? variance / scale / scale : std::sqrt(variance) / scale;
  return convert(convert({result}, float64, float64), float64, part_of(type));
}

Number mean_of_integers(const Numbers& numbers, DType type) {
  Integer sum = 0;
  for (const Number& x : numbers) sum += static_cast<Integer>(x.real);
  return convert({static_cast<double>(sum) / static_cast<double>(numbers.size())}, float64, type);
}

Number position_of_extreme(const Numbers& numbers, Real sign) {
  auto found = std::ranges::find_if(numbers, [](Number x) { return std::isnan(x.real); });
  if (found == numbers.end())
    found = std::ranges::max_element(numbers, {}, [=](Number x) { return sign * x.real; });
  return {static_cast<Real>(found - numbers.begin())};
}

/// `numbers` are values of `type`, which is a dtype to compute in.
Number result_of(const Reduction& reduction, const Numbers& numbers, const Shape& box, DType type) {
  const auto total = [&] {
    return numbers.empty() ? Number{0} : fold(numbers, box, operation("add", type));
  };
  switch (reduction.reducer) {
    case Reducer::sum:
      return total();
    case Reducer::prod:
      return numbers.empty() ? Number{1} : fold(numbers, box, product(type));
    case Reducer::mean:
      return operation("divide", type)(total(), {static_cast<Real>(numbers.size())});
    case Reducer::min:
      return fold(numbers, box, operation("minimum", type));
    case Reducer::max:
      return fold(numbers, box, operation("maximum", type));
    case Reducer::argmin:
      return position_of_extreme(numbers, -1);
    case Reducer::argmax:
      return position_of_extreme(numbers, 1);
    case Reducer::any:
      return {std::ranges::count(numbers, 1, &Number::real) > 0 ? 1.0L : 0.0L};
    case Reducer::all:
      return {std::ranges::count(numbers, 0, &Number::real) > 0 ? 0.0L : 1.0L};
    default:
      return spread(reduction, numbers, box, type);
  }
}

/// What the elements are converted to first.
DType element_dtype(const Reduction& reduction, DType input) {
  input = read_as(input);
  if (reduction.reducer >= Reducer::any) return bool_;
  if (reduction.reducer >= Reducer::min) return input;
  if (reduction.reducer >= Reducer::mean) return floating(input);
  if (reduction.dtype) return *reduction.dtype;
  if (kind_of(input) >= Kind::floating) return input;
  return input != bool_ && least(input) == 0 ? uint64 : int64;
}

DType result_dtype(Reducer reducer, DType elements) {
  if (reducer == Reducer::argmin || reducer == Reducer::argmax) return int64;
  return reducer == Reducer::var || reducer == Reducer::stddev ? part_of(elements) : elements;
}

Expr call_library(const Expr& x, const Reduction& reduction) {
  const auto& [reducer, axes, keepdims, dtype, correction] = reduction;
  switch (reducer) {
    case Reducer::sum:
    case Reducer::prod:
      return (reducer == Reducer::sum ? sum : prod)(x, axes, {dtype, keepdims});
    case Reducer::var:
    case Reducer::stddev:
      return (reducer == Reducer::var ? var : stddev)(x, axes, {correction, keepdims});
    case Reducer::min:
    case Reducer::max:
      return (reducer == Reducer::min ? min : max)(x, axes, {keepdims});
    case Reducer::argmin:
    case Reducer::argmax:
      return (reducer == Reducer::argmin ? argmin : argmax)(x, axes, {keepdims});
    case Reducer::any:
    case Reducer::all:
      return (reducer == Reducer::any ? any : all)(x, axes, {keepdims});
    default:
      return mean(x, axes, {keepdims});
  }
}

Shape reduced_extents(const Shape& shape, const Axes& axes) {
  Shape box;
  for (const std::int64_t axis : axes) box.push_back(shape[axis]);
  return box;
}

/// The elements of `x` that make the result at `index`, as `dtype`, in row-major order.
Numbers gather(const Term& x, const Reduction& reduction, Dims index, DType dtype) {
  for (const std::int64_t axis : reduction.axes) {
    if (!reduction.keepdims) index = with_axis(index, axis, 0);
  }
  const Shape box = reduced_extents(x->shape, reduction.axes);
  Numbers numbers;
  numbers.reserve(count(box));
  for_each_index(box, [&](const Dims& inner) {
    for (std::size_t i = 0; i < inner.size(); ++i) index[reduction.axes[i]] = inner[i];
    Element element = x->at(index);
    if (dtype == bool_) element.number = convert(element.number, x->dtype, x->dtype);
    numbers.push_back(number_as(x, element, dtype == x->dtype ? computed_as(dtype) : dtype));
  });
  return numbers;
}

Combine combine_of(Reducer reducer, DType type) {
  if (reducer == Reducer::prod) return product(type);
  return operation(reducer == Reducer::sum   ? "add"
                   : reducer == Reducer::min ? "minimum"
                                             : "maximum",
                   type);
}

/// Each element is combined with the runs that the binary digits of its position give.
Numbers running_totals(const Numbers& row, const Combine& combine) {
  Numbers before(row.size()), totals(row.size());
  for (std::int64_t i = 0; i < std::ssize(row); ++i) {
    if (const std::int64_t run = i & -i; run != 0) {
      before[i] = pairwise(&row[i - run], run, 1, combine);
      if (run < i) before[i] = combine(before[i - run], before[i]);
    }
    totals[i] = i == 0 ? row[0] : combine(before[i], row[i]);
  }
  return totals;
}

Expr call_scan(const Expr& x, Reducer reducer, std::int64_t axis) {
  if (reducer == Reducer::min) return cumulative_min(x, axis);
  if (reducer == Reducer::max) return cumulative_max(x, axis);
  return reducer == Reducer::sum ? cumulative_sum(x, axis) : cumulative_prod(x, axis);
}

}  // namespace

Term scan(const Term& x, Reducer reducer, std::size_t axis) {
  const auto along = static_cast<std::int64_t>(axis);
  const Reduction rows{reducer, Axes::filled(1, along), true};
  const DType dtype = element_dtype(rows, x->dtype);
  const bool untyped = is_untyped(dtype, {x});
  const auto known =
      std::make_shared<std::map<std::pair<std::vector<std::int64_t>, DType>, Numbers>>();
  const auto compute = [=](const Dims& index, DType type) {
    const Dims others = without_axis(index, axis);
    Numbers& row = (*known)[{{others.begin(), others.end()}, type}];
    if (row.empty())
      row = running_totals(gather(x, rows, index, type), combine_of(reducer, computed_as(type)));
    return row[index[axis]];
  };
  return std::make_shared<const TermData>(TermData{
      .text = call_text(std::string("cumulative_") + names.at(static_cast<std::size_t>(reducer)),
                        {x}, axis),
      .dtype = dtype,
      .shape = x->shape,
      .at =
          [=](const Dims& index) {
            return Element{.number = compute(index, dtype),
                           .precise = untyped ? compute(index, widened(dtype)) : Number{}};
          },
      .operands = {x},
      .build = [=](const auto& built) { return call_scan(as_expr(built[0]), reducer, along); },
      .is_untyped = untyped});
}

Term put_reducing(const Term& x, const Term& indices, const Term& values, Reducer reducer,
                  std::size_t axis) {
  const DType dtype = x->dtype, type = computed_as(read_as(dtype));
  const Combine combine =
      dtype == bool_ ? operation(reducer == Reducer::min ? "logical_and" : "logical_or", type)
                     : combine_of(reducer, type);
  const auto at = [=](const Dims& index) {
    Numbers own;
    for (Dims from = with_axis(without_axis(index, axis), axis, 0);
         from[axis] < indices->shape[axis]; ++from[axis]) {
      const Real place = indices->at(unbroadcast(from, indices->shape)).number.real;
      if (place == index[axis] || place == index[axis] - x->shape[axis])
        own.push_back(convert(decode(stored_bits(values, from, dtype), dtype), dtype, type));
    }
    Bits bits = stored_bits(x, index, dtype);
    if (!own.empty()) {
      const Number total = combine(number_as(x, x->at(index), type),
                                   pairwise(own.data(), std::ssize(own), 1, combine));
      bits = encode(convert(total, type, dtype), dtype);
    }
    return Element{decode(bits, dtype), bits};
  };
  const PutOptions options{PutMode::drop, reducer == Reducer::sum   ? PutReduce::add
                                          : reducer == Reducer::min ? PutReduce::min
                                                                    : PutReduce::max};
  const auto build = [=](const auto& built) {
    return put_along_axis(as_expr(built[0]), as_expr(built[1]), as_expr(built[2]),
                          static_cast<std::int64_t>(axis), options);
  };
  return std::make_shared<const TermData>(
      TermData{call_text("put_along_axis", {x, indices, values}, axis,
                         names.at(static_cast<std::size_t>(reducer))),
               dtype,
               x->shape,
               at,
               {x, indices, values},
               build,
               true});
}

bool Reduction::is_exact_on(const Term& x) const {
  const bool compares = reducer >= Reducer::min && reducer <= Reducer::argmax;
  if (compares && count(reduced_extents(x->shape, axes)) == 0) return false;
  // Complex division is not exact.
  return kind_of(x->dtype) != Kind::complex ||
         (!compares && reducer != Reducer::mean && (!dtype || kind_of(*dtype) == Kind::complex));
}

Term reduce(const Term& x, const Reduction& reduction) {
  Shape shape = x->shape;
  for (std::size_t i = reduction.axes.size(); i-- > 0;) {
    shape[reduction.axes[i]] = 1;
    if (!reduction.keepdims) shape = without_axis(shape, reduction.axes[i]);
  }
  const Shape box = reduced_extents(x->shape, reduction.axes);
  const DType elements = element_dtype(reduction, x->dtype);
  const DType dtype = result_dtype(reduction.reducer, elements);
  const bool untyped = !reduction.dtype && is_untyped(dtype, {x});
  const bool is_moment = reduction.reducer >= Reducer::mean && reduction.reducer <= Reducer::stddev;
  const auto compute = [=](const Dims& index, DType type) {
    if (!is_moment || kind_of(x->dtype) >= Kind::floating)
      return result_of(reduction, gather(x, reduction, index, type), box, computed_as(type));
    const Numbers integers = gather(x, reduction, index, x->dtype);
    return reduction.reducer == Reducer::mean ? mean_of_integers(integers, type)
                                              : spread(reduction, integers, box, type);
  };
  const auto known = std::make_shared<std::vector<std::optional<Element>>>(count(shape));
  const auto at = [=](const Dims& index) {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      position = position * shape[axis] + index[axis];
    std::optional<Element>& result = known->at(position);
    if (!result) {
      result = {.number = compute(index, elements),
                .precise = untyped ? compute(index, widened(elements)) : Number{}};
    }
    return *result;
  };

  std::string options = to_string(reduction.axes);
  if (reduction.keepdims) options += ", keepdims";
  if (reduction.dtype) options += ", " + std::string(to_string(*reduction.dtype));
  if (reduction.correction != 0) options += ", " + to_string(Scalar(reduction.correction));
  return std::make_shared<const TermData>(
      TermData{call_text(names.at(static_cast<std::size_t>(reduction.reducer)), {x}, options),
               dtype,
               shape,
               at,
               {x},
               [=](const auto& built) { return call_library(as_expr(built[0]), reduction); },
               false,
               false,
               untyped});
}

}  // namespace fusewise::oracle
