#include <algorithm>
#include <cmath>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>

#include "api/checks.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"
#include "graph/promotion.hpp"
#include "ops/casts.hpp"

namespace fusewise {
namespace {

/// One call: it checks the shape and the scalars, and settles the dtype.
class Fill {
 public:
  Fill(std::string_view operation, const Shape& shape, const std::vector<Expr>& scalars,
       const FillOptions& options)
      : operation_(operation), shape_(shape), device_(options.device) {
    check_shape(operation, shape);
    for (const Expr& scalar : scalars) {
      if (scalar.ndim() != 0) {
        fail<ValueError>("{}: takes numbers or 0-d tensors, not one of shape {}.", operation,
                         to_string(scalar.shape()));
      }
      if (device_ && !can_run_on(scalar, *device_)) {
        fail<ValueError>("{}: the device is {}, but a value is on {}. Move it with to().",
                         operation, to_string(*device_), to_string(*scalar.device()));
      }
      kind_ = std::max(kind_, kind_of(scalar.dtype()));
    }
    const bool are_numbers =
        std::ranges::all_of(scalars, [](const Expr& x) { return node_of(x).is_weak; });
    if (options.dtype) {
      dtype_ = *options.dtype;
    } else {
      dtype_ = scalars.size() == 1 ? scalars[0].dtype() : promote(operation_, scalars);
      if (are_numbers) dtype_ = fill_dtype(dtype_);
      is_untyped_ = are_numbers && widen(dtype_) != dtype_;
    }
    if (kind_ == Kind::complex && !is_complex(dtype_)) {
      fail<TypeError>("{}: {} cannot hold a complex value.", operation, to_string(dtype_));
    }
  }

  DType dtype() const { return dtype_; }

  /// In the type to compute in. Integers stay exact, and wrap.
  Expr wide(const Expr& x) const {
    if (kind_ == Kind::complex) return astype(x, complex128);
    return astype(x,
                  kind_ == Kind::floating || kind_of(dtype_) >= Kind::floating ? float64 : int64);
  }

  Expr index() const { return index_node(shape_, device_); }

  /// The positions along an axis, in a shape that broadcasts to the fill's.
  Expr positions(std::size_t axis) const {
    Shape line = Shape::filled(shape_.size(), 1);
    line[axis] = shape_[axis];
    return index_node(line, device_);
  }

  Expr is_on_diagonal() const {
    Expr all_equal = true;
    for (std::size_t axis = 1; axis < shape_.size(); ++axis)
      all_equal = where(positions(axis) == positions(0), all_equal, false);
    return all_equal;
  }

  /// `scalar` as the dtype holds it.
  Expr value(const Expr& scalar) const {
    if (kind_of(dtype_) == Kind::integer && node_of(scalar).is_weak) {
      check_scalars(
          {{scalar}, [operation = operation_, dtype = dtype_](std::span<const Scalar> values) {
             check_fits(operation, values[0], dtype);
           }});
    }
    const bool is_default = widen(dtype_) != dtype_ && node_of(scalar).is_weak;
    return is_default ? adopt_scalar(operation_, scalar, dtype_) : astype(scalar, dtype_);
  }

  Expr finish(const Expr& values, CastOptions options = {}) const {
    const Node::Compute cast{&ops::astype_definition,
                             ops::astype_options(options),
                             {traits(source_dtype(values, dtype_)).compute}};
    return broadcast_to(compute_node(cast, dtype_, {values},
                                     {.is_untyped = is_untyped_,
                                      .device = device_,
                                      .is_movable = shape_.empty() && device_ == cpu()}),
                        shape_);
  }

 private:
  std::string_view operation_;
  Shape shape_;
  std::optional<Device> device_;
  /// The highest among the scalars.
  Kind kind_ = Kind::boolean;
  DType dtype_ = float32;
  /// Whether the dtype is float32 or complex64 only by default.
  bool is_untyped_ = false;
};

FillOptions like(const Expr& x, const FillOptions& options = {}) {
  return {options.dtype.value_or(x.dtype()), options.device ? options.device : x.device()};
}

/// A zero of the dtype of `x`.
Expr zero_for(const Expr& x) { return adopt_scalar("zeros", false, x.dtype()); }

Expr constant_fill(std::string_view operation, const Shape& shape, const Expr& value,
                   const FillOptions& options) {
  const Fill fill(operation, shape, {value}, options);
  return fill.finish(fill.value(value));
}

/// A `where` that keeps a storage dtype, and any other value, as it is.
Expr choose(const Expr& condition, const Expr& a, const Expr& b) {
  const Expr chosen = where(condition, a, b);
  return chosen.dtype() == a.dtype() ? chosen : astype(chosen, a.dtype());
}

Expr two_valued_fill(std::string_view operation, const Shape& shape, const Expr& on_diagonal,
                     const Expr& elsewhere, const FillOptions& options) {
  const Fill fill(operation, shape, {on_diagonal, elsewhere}, options);
  return fill.finish(where(fill.is_on_diagonal(), fill.value(on_diagonal), fill.value(elsewhere)));
}

/// The column minus the row, of the last two axes.
Expr diagonal_offsets(std::string_view operation, const Expr& x) {
  if (x.ndim() < 2)
    fail<ValueError>("{}: shape {} has fewer than 2 axes.", operation, to_string(x.shape()));
  return index_node({x.shape().back()}, x.device()) -
         index_node({x.shape()[x.ndim() - 2], 1}, x.device());
}

std::int64_t count_steps(const Scalar& start, const Scalar& stop, const Scalar& step) {
  const DefaultFloatMode mode;
  const auto kind = [](const Scalar& x) { return kind_of(dtype_of_scalar(x)); };
  const Kind highest = std::max({kind(start), kind(stop), kind(step)});
  if (highest == Kind::complex)
    fail<TypeError>("arange: takes real numbers. For complex ones, use sequential.");
  const double estimate = std::ceil((stop.as<double>() - start.as<double>()) / step.as<double>());
  if (step.as<double>() == 0 || !std::isfinite(estimate) ||
      estimate > static_cast<double>(max_size)) {
    fail<ValueError>("arange: steps of {} from {} do not reach {} within 2^59 elements.",
                     to_string(step), to_string(start), to_string(stop));
  }
  if (highest == Kind::floating) return static_cast<std::int64_t>(std::max(estimate, 0.0));

  const auto exact = [](const Scalar& x) {
    return dtype_of_scalar(x) == uint64 ? __int128{x.as<std::uint64_t>()}
                                        : __int128{x.as<std::int64_t>()};
  };
  const __int128 past_last = exact(stop) + exact(step) - (exact(step) > 0 ? 1 : -1);
  return static_cast<std::int64_t>(std::max<__int128>((past_last - exact(start)) / exact(step), 0));
}

Axes reversed_axes(std::size_t rank) {
  Axes axes;
  while (axes.size() < rank) axes.push_back(-1 - std::ssize(axes));
  return axes;
}

}  // namespace

Expr full(const Shape& shape, const Expr& value, const FillOptions& options) {
  return constant_fill("full", shape, value, options);
}

Expr zeros(const Shape& shape, const FillOptions& options) {
  return constant_fill("zeros", shape, 0.0, options);
}

Expr ones(const Shape& shape, const FillOptions& options) {
  return constant_fill("ones", shape, 1.0, options);
}

Expr full_like(const Expr& x, const Expr& value, const FillOptions& options) {
  FillOptions chosen = like(x, options);
  // Like `x`, it then has no dtype of its own.
  if (node_of(x).is_untyped && !options.dtype && node_of(value).is_weak &&
      value.dtype() == widen(x.dtype())) {
    chosen.dtype.reset();
  }
  return constant_fill("full_like", x.shape(), value, chosen);
}

Expr zeros_like(const Expr& x, const FillOptions& options) { return full_like(x, 0.0, options); }
Expr ones_like(const Expr& x, const FillOptions& options) { return full_like(x, 1.0, options); }

Expr arange(Scalar start, Scalar stop, Scalar step, const FillOptions& options) {
  const Fill fill("arange", {count_steps(start, stop, step)}, {start, stop, step}, options);
  return fill.finish(fill.wide(start) + fill.wide(fill.index()) * fill.wide(step));
}

Expr linspace(const Expr& start, const Expr& stop, std::int64_t num,
              const LinspaceOptions& options) {
  const Fill fill("linspace", {num}, {start, stop, 0.0}, {options.dtype, options.device});
  const std::int64_t intervals = options.endpoint ? num - 1 : num;
  const Expr first = fill.wide(start), last = fill.wide(stop);
  // As NumPy does, so that integers are evenly spaced across zero.
  const bool floors = kind_of(fill.dtype()) == Kind::integer;
  const CastOptions cast{.rounding = floors ? Rounding::down : Rounding::nearest_even};
  if (intervals <= 0) return fill.finish(first, cast);
  const Expr values = first + fill.wide(fill.index()) * ((last - first) / intervals);
  return fill.finish(where(fill.index() == intervals, last, values), cast);
}

Expr coordinate(const Shape& shape, std::int64_t axis, const FillOptions& options) {
  const Fill fill("coordinate", shape, {}, {options.dtype.value_or(int64), options.device});
  return fill.finish(fill.positions(normalize_axis("coordinate", axis, shape.size())));
}

Expr linear_fill(const Shape& shape, const Expr& start, const std::vector<Expr>& steps,
                 const FillOptions& options) {
  if (steps.size() != shape.size()) {
    fail<ValueError>("linear_fill: shape {} needs {} steps, not {}.", to_string(shape),
                     shape.size(), steps.size());
  }
  std::vector<Expr> scalars = steps;
  scalars.push_back(start);
  const Fill fill("linear_fill", shape, scalars, options);
  Expr sum = fill.wide(start);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    sum = sum + fill.wide(fill.positions(axis)) * fill.wide(steps[axis]);
  return fill.finish(sum);
}

Expr sequential(const Shape& shape, const Expr& start, const Expr& step, Fastest fastest,
                const FillOptions& options) {
  Shape counted = shape;
  if (fastest == Fastest::first_index) std::ranges::reverse(counted);
  const Fill fill("sequential", counted, {start, step}, options);
  const Expr values = fill.finish(fill.wide(start) + fill.wide(fill.index()) * fill.wide(step));
  return fastest == Fastest::first_index ? permute_dims(values, reversed_axes(shape.size()))
                                         : values;
}

Expr identity(const Shape& shape, const FillOptions& options) {
  return two_valued_fill("identity", shape, 1.0, 0.0, options);
}

Expr eye(std::int64_t rows, std::optional<std::int64_t> columns, std::int64_t k,
         const FillOptions& options) {
  const Fill fill("eye", {rows, columns.value_or(rows)}, {1.0}, options);
  return fill.finish(fill.positions(1) - fill.positions(0) == k);
}

Expr diagonal_fill(const Shape& shape, const Expr& on_diagonal, const Expr& elsewhere,
                   const FillOptions& options) {
  return two_valued_fill("diagonal_fill", shape, on_diagonal, elsewhere, options);
}

Expr with_diagonal(const Expr& x, const Expr& value) {
  const Fill fill("with_diagonal", x.shape(), {value}, like(x));
  return choose(fill.is_on_diagonal(), fill.value(value), x);
}

Expr with_off_diagonal(const Expr& x, const Expr& value) {
  const Fill fill("with_off_diagonal", x.shape(), {value}, like(x));
  return choose(fill.is_on_diagonal(), x, fill.value(value));
}

template <class T>
T main_diagonal(const T& x) {
  if (x.ndim() == 0) return expand_dims(x);
  return x.ndim() == 1 ? x : main_diagonal(diagonal(x));
}

template Tensor main_diagonal(const Tensor&);
template Expr main_diagonal(const Expr&);

Expr tril(const Expr& x, std::int64_t k) {
  return choose(diagonal_offsets("tril", x) <= k, x, zero_for(x));
}
Expr triu(const Expr& x, std::int64_t k) {
  return choose(diagonal_offsets("triu", x) >= k, x, zero_for(x));
}

}  // namespace fusewise
