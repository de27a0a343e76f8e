// allclose and compare, as expressions that the operands' device evaluates.

#include <cmath>
#include <fusewise/compare.hpp>
#include <fusewise/eval.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <limits>
#include <ostream>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "graph/node.hpp"
#include "graph/promotion.hpp"

namespace fusewise {
namespace {

/// The shape that the operands broadcast to.
Shape check(std::string_view operation, const Expr& actual, const Expr& expected,
            const CompareOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    fail<ValueError>("{}: rtol is {} and atol is {}, but neither may be negative or NaN.",
                     operation, options.rtol, options.atol);
  }
  if (!node_of(actual).is_movable && !can_run_on(expected, *actual.device())) {
    fail<ValueError>("{}: one operand is on {} and another on {}. Move one with to().", operation,
                     to_string(*actual.device()), to_string(*expected.device()));
  }
  return broadcast_shapes(operation, actual.shape(), expected.shape());
}

/// `x` as a tensor would hold it. A scalar takes the dtype of the floats that it meets.
Expr as_stored(const Expr& x, const Expr& other) {
  const bool adopts = node_of(x).is_weak && kind_of(other.dtype()) >= Kind::floating;
  return astype(x, adopts ? promote("compare", std::array{x, other}) : x.dtype());
}

/// A value of any dtype, exactly: `high + low`. Only 64-bit integers need a low part.
struct Exact {
  explicit Exact(const Expr& x) : high(astype(x, is_complex(x.dtype()) ? complex128 : float64)) {
    if (x.dtype() != int64 && x.dtype() != uint64) return;
    high = astype(x, float64, {.rounding = Rounding::toward_zero});
    low = astype(x - astype(high, x.dtype()), float64);
  }

  Expr high;
  Expr low = 0.0;
};

/// How each element of `actual` stands to the one expected.
class Differences {
 public:
  Differences(const Expr& actual, const Expr& expected, const CompareOptions& options)
      : Differences(as_stored(actual, expected).dtype(), Exact(as_stored(actual, expected)),
                    Exact(as_stored(expected, actual)), options) {}

  Expr is_different() const { return !is_equal_; }
  Expr is_close() const { return is_equal_ | is_within_tolerance_; }

  Expr absolute() const { return as_error(distance_); }
  Expr relative() const { return as_error(distance_ / magnitude_); }
  Expr ulps() const {
    if (kind_of(dtype_) < Kind::floating) return absolute();
    const FloatFormat& format = traits(dtype_).format;
    const Expr binade =
        bitcast(bitcast(magnitude_, uint64) & traits(float64).format.overflow(), float64);
    const Expr spacing = maximum(binade, std::ldexp(1.0, 1 - format.bias())) *
                         std::ldexp(1.0, -format.fraction_bits);
    return as_error(distance_ / spacing);
  }

 private:
  Differences(DType dtype, const Exact& a, const Exact& b, const CompareOptions& options)
      : dtype_(dtype),
        distance_(abs((a.high - b.high) + (a.low - b.low))),
        magnitude_(abs(b.high)),
        is_equal_(((a.high == b.high) & (a.low == b.low)) |
                  (isnan(a.high) & isnan(b.high) & options.equal_nan)),
        is_within_tolerance_(isfinite(a.high) & isfinite(b.high) &
                             (distance_ <= options.atol + options.rtol * magnitude_)) {}

  /// An operand that is not finite makes `ratio` infinite or NaN.
  Expr as_error(const Expr& ratio) const {
    return where(is_equal_, 0, fmin(ratio, std::numeric_limits<double>::infinity()));
  }

  DType dtype_;
  Expr distance_;
  Expr magnitude_;
  Expr is_equal_;
  Expr is_within_tolerance_;
};

Dims unravel(std::int64_t position, const Shape& shape) {
  Dims index = shape;
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

}  // namespace

bool allclose(const Expr& actual, const Expr& expected, const CompareOptions& options) {
  if (element_count(check("allclose", actual, expected, options)) == 0) return true;
  const Expr verdict = all(Differences(actual, expected, options).is_close());
  return eval(verdict, {.stream = options.stream}).item({}, options.stream).as<bool>();
}

Comparison compare(const Expr& actual, const Expr& expected, const CompareOptions& options) {
  const Shape shape = check("compare", actual, expected, options);
  if (element_count(shape) == 0) return {};
  const Differences differences(actual, expected, options);
  std::vector<Expr> questions{sum(differences.is_different()), sum(!differences.is_close())};
  for (const Expr& errors : {differences.absolute(), differences.relative(), differences.ulps()}) {
    questions.insert(questions.end(), {max(errors), argmax(errors)});
  }

  const std::vector<Tensor> answers = eval(questions, {.stream = options.stream});
  const auto answer = [&](std::size_t i) { return answers[i].item({}, options.stream); };
  const auto worst = [&](std::size_t i) {
    return WorstError{answer(i).as<double>(), unravel(answer(i + 1).as<std::int64_t>(), shape)};
  };
  return {.size = element_count(shape),
          .different = answer(0).as<std::int64_t>(),
          .not_close = answer(1).as<std::int64_t>(),
          .absolute = worst(2),
          .relative = worst(4),
          .ulps = worst(6)};
}

std::string to_string(const Comparison& comparison) {
  std::string text = fmt::format("Of {} elements: {} different, {} not close.", comparison.size,
                                 comparison.different, comparison.not_close);
  if (comparison.different == 0) return text;
  for (const auto& [kind, worst] : {std::pair{"absolute", comparison.absolute},
                                    {"relative", comparison.relative},
                                    {"ulp", comparison.ulps}}) {
    text +=
        fmt::format("\nWorst {} error: {:.3g} at {}", kind, worst.error, to_string(worst.index));
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Comparison& comparison) {
  return stream << to_string(comparison);
}

}  // namespace fusewise
