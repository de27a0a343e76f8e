#include "oracle/rules.hpp"

#include <cmath>

namespace fusewise::oracle {
namespace {

template <class T, class Function>
Real call_as(const Function& function, const Operands& x) {
  const auto a = static_cast<T>(x[0].real), b = static_cast<T>(x[1].real);
  if constexpr (std::invocable<Function, T>) {
    return static_cast<Real>(function(a));
  } else if constexpr (std::invocable<Function, T, T>) {
    return static_cast<Real>(function(a, b));
  } else {
    return static_cast<Real>(function(a, b, static_cast<T>(x[2].real)));
  }
}

/// For a result that needs no rounding or wrapping.
template <class Function>
auto exactly(Function function) {
  return [=](const Operands& x, DType /*type*/) { return Number{call_as<Real>(function, x)}; };
}

/// In the host's own float or double, or in integers that then wrap. Complex parts go separately.
template <class OnFloats, class OnIntegers>
auto natively(OnFloats on_floats, OnIntegers on_integers) {
  return [=](const Operands& x, DType type) -> Number {
    if (kind_of(type) <= Kind::integer) {
      const auto result =
          on_integers(static_cast<Integer>(x[0].real), static_cast<Integer>(x[1].real),
                      static_cast<Integer>(x[2].real), type);
      return {static_cast<Real>(wrapped(static_cast<Integer>(result), type))};
    }
    const auto call =
        part_of(type) == float32 ? call_as<float, OnFloats> : call_as<double, OnFloats>;
    if (kind_of(type) == Kind::floating) return {call(on_floats, x)};
    return {call(on_floats, x), call(on_floats, {{{x[0].imag}, {x[1].imag}, {x[2].imag}}})};
  };
}

// The two halves of a `natively`.
#define FLOATS(...) []<class T>(__VA_ARGS__) -> T
#define INTEGERS(formula)                                                                \
  []([[maybe_unused]] Integer a, [[maybe_unused]] Integer b, [[maybe_unused]] Integer c, \
     [[maybe_unused]] DType type) { return formula; }

/// Wraps, where a signed product of two uint64 would overflow.
Integer times(Integer a, Integer b) {
  return static_cast<Integer>(static_cast<Bits>(a) * static_cast<Bits>(b));
}

/// For an operation whose rule takes no floats.
template <class OnIntegers>
auto on_integers(OnIntegers function) {
  return natively(FLOATS(T a) { return a; }, function);
}

Integer floored_quotient(Integer a, Integer b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Integer power(Integer base, Integer exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  return times(power(times(base, base), exponent / 2), exponent % 2 == 1 ? base : 1);
}

/// A count that is negative or too large shifts everything out.
int shift_count(Integer count) { return count < 0 || count > 64 ? 64 : static_cast<int>(count); }

bool is_negative(Real x) { return std::signbit(x) && !std::isnan(x); }

bool precedes(Real a, Real b) { return a < b || (a == b && std::signbit(a)); }
Real lesser(Real a, Real b) { return std::isnan(a) || precedes(a, b) ? a : b; }
Real greater_of(Real a, Real b) { return std::isnan(a) || precedes(b, a) ? a : b; }
Real clipped(Real x, Real low, Real high) { return lesser(greater_of(x, low), high); }

auto ignoring_nan(Real (*choose)(Real, Real)) {
  return exactly([=](Real a, Real b) {
    return std::isnan(a) ? b : std::isnan(b) ? a : choose(a, b);
  });
}

auto equality(bool is_equal) {
  return [=](const Operands& x, DType /*type*/) {
    return Number{(x[0].real == x[1].real && x[0].imag == x[1].imag) == is_equal ? 1.0L : 0.0L};
  };
}

}  // namespace

// clang-format off
const std::vector<Rule>& rules() {
  using enum Result;
  static const std::vector<Rule> table = {
    {"add", same, natively(FLOATS(T a, T b) { return a + b; }, INTEGERS(a + b)), true},
    {"subtract", same, natively(FLOATS(T a, T b) { return a - b; }, INTEGERS(a - b)), true},
    {"multiply", same, natively(FLOATS(T a, T b) { return a * b; }, INTEGERS(times(a, b)))},
    {"divide", floating, natively(FLOATS(T a, T b) { return a / b; }, INTEGERS(0))},
    {"fma", same, natively(FLOATS(T a, T b, T c) { return std::fma(a, b, c); },
                           INTEGERS(static_cast<std::uint64_t>(times(a, b)) + c))},
    {"sqrt", floating, natively(FLOATS(T a) { return std::sqrt(a); }, INTEGERS(0))},
    {"square", same, natively(FLOATS(T a) { return a * a; }, INTEGERS(times(a, a)))},
    {"negative", same, natively(FLOATS(T a) { return -a; }, INTEGERS(-a)), true},
    {"abs", same, natively(FLOATS(T a) { return std::abs(a); }, INTEGERS(a < 0 ? -a : a))},
    {"sign", same, exactly([](Real a) { return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a; })},
    {"positive", same, [](const Operands& x, DType) { return x[0]; }, true},
    {"reciprocal", floating, natively(FLOATS(T a) { return 1 / a; }, INTEGERS(0))},
    {"fmod", same, natively(FLOATS(T a, T b) { return std::fmod(a, b); },
                            INTEGERS(b == 0 ? 0 : a % b))},
    {"floor_divide", same, on_integers(INTEGERS(floored_quotient(a, b))), false, false},
    {"remainder", same, on_integers(INTEGERS(b == 0 ? 0 : a - b * floored_quotient(a, b))), false, false},
    {"pow", same, on_integers(INTEGERS(power(a, b))), false, false},

    {"logical_and", boolean, exactly([](Real a, Real b) { return a != 0 && b != 0; })},
    {"logical_or", boolean, exactly([](Real a, Real b) { return a != 0 || b != 0; })},
    {"logical_xor", boolean, exactly([](Real a, Real b) { return (a != 0) != (b != 0); })},
    {"logical_not", boolean, exactly([](Real a) { return a == 0; })},
    {"bitwise_and", same, on_integers(INTEGERS(a & b))},
    {"bitwise_or", same, on_integers(INTEGERS(a | b))},
    {"bitwise_xor", same, on_integers(INTEGERS(a ^ b))},
    {"bitwise_invert", same, on_integers(INTEGERS(type == bool_ ? 1 - a : ~a))},
    {"bitwise_left_shift", same, on_integers(INTEGERS(static_cast<Bits>(a) << shift_count(b)))},
    {"bitwise_right_shift", same, on_integers(INTEGERS(a >> shift_count(b)))},

    {"isnan", boolean, exactly([](Real a) { return std::isnan(a); })},
    {"isinf", boolean, exactly([](Real a) { return std::isinf(a); })},
    {"isfinite", boolean, exactly([](Real a) { return std::isfinite(a); })},
    {"signbit", boolean, exactly(is_negative)},
    {"copysign", floating, exactly([](Real a, Real b) { return is_negative(b) ? -std::abs(a) : std::abs(a); })},
    {"conj", same, [](const Operands& x, DType) { return Number{x[0].real, -x[0].imag}; }, true},

    {"floor", same, exactly([](Real a) { return std::floor(a); })},
    {"ceil", same, exactly([](Real a) { return std::ceil(a); })},
    {"trunc", same, exactly([](Real a) { return std::trunc(a); })},
    {"round", same, exactly([](Real a) { return std::rint(a); })},
    {"round_away", same, exactly([](Real a) { return std::round(a); })},

    {"equal", boolean, equality(true), true},
    {"not_equal", boolean, equality(false), true},
    {"less", boolean, exactly([](Real a, Real b) { return a < b; })},
    {"less_equal", boolean, exactly([](Real a, Real b) { return a <= b; })},
    {"greater", boolean, exactly([](Real a, Real b) { return a > b; })},
    {"greater_equal", boolean, exactly([](Real a, Real b) { return a >= b; })},
    {"minimum", same, exactly(lesser)},
    {"maximum", same, exactly(greater_of)},
    {"fmin", same, ignoring_nan(lesser)},
    {"fmax", same, ignoring_nan(greater_of)},
    {"clip", same, exactly(clipped)},
    {"where", selected, [](const Operands& x, DType) { return x[0].real != 0 ? x[1] : x[2]; }, true},

    {"relu", same, exactly([](Real a) { return greater_of(a, 0); })},
    {"relu6", same, exactly([](Real a) { return clipped(a, 0, 6); })},
    {"relu_grad", same, exactly([](Real a, Real b) { return a > 0 ? b : 0; })},
    {"leaky_relu", floating, natively(FLOATS(T a, T slope) {
       return a > 0 ? a : std::isinf(a) && slope == 0 ? -slope : a * slope;
     }, INTEGERS(0))},
  };
  return table;
}
// clang-format on

const Rule& rule_named(std::string_view name) {
  return *std::ranges::find(rules(), name, &Rule::name);
}

}  // namespace fusewise::oracle
