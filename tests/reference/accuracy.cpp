#include "reference/accuracy.hpp"

#include <algorithm>
#include <complex>
#include <map>
#include <sstream>
#include <stdexcept>

#include "reference/multiprecision.hpp"

namespace reference {
namespace {

namespace fw = fusewise;
using Complex = std::complex<long double>;

template <class Float>
double error_at(Formula formula, double x, double y, double result, Trial trial, double threshold) {
  constexpr double tiny = std::numeric_limits<Float>::min();
  const auto error = [&](Exact<long double> exact) {
    if (trial.precision == fw::Precision::fast) exact.scale = std::max(exact.scale, 1.0L);
    return static_cast<double>(ulps(static_cast<Float>(result), exact));
  };
  if (trial.method == Method::screened_mpfr) {
    const double estimate = error(evaluate<long double>(formula, x, y, tiny));
    if (estimate <= threshold) return estimate;
  }
  const Exact<Real> exact = evaluate<Real>(formula, x, y, tiny);
  return error({exact.value.rounded(), exact.scale.rounded()});
}

template <class T>
std::vector<T> results_of(const fw::Operation& operation, const std::vector<T>& x,
                          const std::vector<T>& y, Trial trial) {
  std::vector<fw::Expr> operands;
  for (std::size_t i = 0; i < operation.arity; ++i) {
    const fw::Tensor operand = fw::eval(astype(fw::from_vector(i == 0 ? x : y), trial.dtype));
    operands.emplace_back(operand.to(trial.device));
  }
  const fw::Tensor result = eval(fw::apply(operation, operands), {.precision = trial.precision});
  return result.to(fw::cpu()).to_vector<T>();
}

Complex complex_expm1(Complex z, Complex /*unused*/) {
  return std::abs(z.real()) < 1 ? 2.0L * std::exp(z / 2.0L) * std::sinh(z / 2.0L)
                                : std::exp(z) - 1.0L;
}

Complex complex_log1p(Complex z, Complex /*unused*/) {
  return std::abs(z) < 0.5 ? 2.0L * std::atanh(z / (2.0L + z)) : std::log(1.0L + z);
}

/// How much `pow` magnifies a rounding of its operands. Past 2^16 no bound is promised.
long double condition_of_pow(Complex z, Complex w) {
  const long double condition = 1 + std::abs(w) * (z == 0.0L ? 1 : 1 + std::abs(std::log(z)));
  return condition < 0x1p16 ? condition : HUGE_VALL;
}

const std::map<std::string_view, Complex (*)(Complex, Complex)> complex_formulas = {
    {"add", [](Complex a, Complex b) { return a + b; }},
    {"subtract", [](Complex a, Complex b) { return a - b; }},
    {"multiply", [](Complex a, Complex b) { return a * b; }},
    {"divide", [](Complex a, Complex b) { return a / b; }},
    {"reciprocal", [](Complex z, Complex) { return 1.0L / z; }},
    {"square", [](Complex z, Complex) { return z * z; }},
    {"negative", [](Complex z, Complex) { return -z; }},
    {"positive", [](Complex z, Complex) { return z; }},
    {"sign", [](Complex z, Complex) { return z / std::abs(z); }},
    {"conj", [](Complex z, Complex) { return std::conj(z); }},
    {"real", [](Complex z, Complex) { return Complex(z.real()); }},
    {"imag", [](Complex z, Complex) { return Complex(z.imag()); }},
    {"abs", [](Complex z, Complex) { return Complex(std::abs(z)); }},
    {"angle", [](Complex z, Complex) { return Complex(std::arg(z)); }},
    {"sqrt", [](Complex z, Complex) { return std::sqrt(z); }},
    {"exp", [](Complex z, Complex) { return std::exp(z); }},
    {"log", [](Complex z, Complex) { return std::log(z); }},
    {"sin", [](Complex z, Complex) { return std::sin(z); }},
    {"cos", [](Complex z, Complex) { return std::cos(z); }},
    {"tan", [](Complex z, Complex) { return std::tan(z); }},
    {"asin", [](Complex z, Complex) { return std::asin(z); }},
    {"acos", [](Complex z, Complex) { return std::acos(z); }},
    {"atan", [](Complex z, Complex) { return std::atan(z); }},
    {"sinh", [](Complex z, Complex) { return std::sinh(z); }},
    {"cosh", [](Complex z, Complex) { return std::cosh(z); }},
    {"tanh", [](Complex z, Complex) { return std::tanh(z); }},
    {"asinh", [](Complex z, Complex) { return std::asinh(z); }},
    {"acosh", [](Complex z, Complex) { return std::acosh(z); }},
    {"atanh", [](Complex z, Complex) { return std::atanh(z); }},
    {"log10", [](Complex z, Complex) { return std::log10(z); }},
    {"log2", [](Complex z, Complex) { return std::log(z) / std::log(2.0L); }},
    {"expm1", complex_expm1},
    {"log1p", complex_log1p},
    {"pow", [](Complex z, Complex w) { return w == 0.0L ? 1 : std::pow(z, w); }},
    {"round", [](Complex z, Complex) { return Complex(rintl(z.real()), rintl(z.imag())); }},
};

template <class Float>
double complex_error(std::complex<double> result, Complex exact) {
  const long double modulus = std::max(std::abs(exact), std::numeric_limits<long double>::min());
  // Past sqrt(2) times the largest float, a part has overflowed, and the other has no bound.
  if (!(modulus < 1.4L * std::numeric_limits<Float>::max())) return 0;
  // Above the largest float, `ulps` counts in the last binade's, which are half the modulus's.
  const double unit = modulus > std::numeric_limits<Float>::max() ? 2 : 1;
  return static_cast<double>(
      std::hypot(ulps<Float, long double>(result.real(), {exact.real(), modulus}),
                 ulps<Float, long double>(result.imag(), {exact.imag(), modulus})) /
      unit);
}

}  // namespace

const fw::Operation& operation_named(std::string_view name) {
  const auto found = std::ranges::find(fw::operations(), name, &fw::Operation::name);
  if (found != fw::operations().end()) return *found;
  throw std::invalid_argument("there is no operation named " + std::string(name));
}

std::optional<Formula> formula_of(const fw::Operation& operation) {
#define REFERENCE_NAME(name, ...) #name,
  constexpr auto names = std::to_array<std::string_view>({REFERENCE_FORMULAS(REFERENCE_NAME)});
  const auto* found = std::ranges::find(names, operation.name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Formula>(found - names.begin());
}

double bound_of(const fw::Operation& operation) { return std::max(operation.ulps, 0.5); }

std::optional<double> fast_bound_of(const fw::Operation& operation) {
  if (operation.name == "tanh") return 4096;
  for (const char* name :
       {"exp", "exp2", "log", "log2", "rsqrt", "sigmoid", "silu", "gelu", "gelu_tanh"}) {
    if (operation.name == name) return 128;
  }
  return std::nullopt;
}

std::string to_string(const Worst& worst) {
  std::ostringstream text;
  text << worst.ulps << " ulp at " << worst.x << ", " << worst.y << " (" << std::hexfloat << worst.x
       << ", " << worst.y << ")";
  return text.str();
}

Worst worst_error(const fw::Operation& operation, const Operands& operands, Trial trial) {
  const std::vector<double> results = results_of(operation, operands.x, operands.y, trial);
  const Formula formula = formula_of(operation).value();
  const auto measure = trial.dtype == fw::float32 ? error_at<float> : error_at<double>;
  Worst worst;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const double x = operands.x[i], y = operands.y[i];
    // The long double is good to a hundredth of an ulp, and to one ulp in the far tails of gelu.
    const double threshold = std::min(0.99 * worst.ulps, std::max(bound_of(operation) - 1, 0.99));
    worst.include({measure(formula, x, y, results[i], trial, threshold), x, y});
  }
  return worst;
}

bool has_complex_reference(const fw::Operation& operation) {
  return complex_formulas.contains(operation.name);
}

Worst worst_complex_error(const fw::Operation& operation, const Operands& parts, Trial trial) {
  std::vector<std::complex<double>> a;
  for (std::size_t i = 0; i < parts.x.size(); ++i) {
    if (std::isfinite(parts.x[i]) && std::isfinite(parts.y[i]))
      a.emplace_back(parts.x[i], parts.y[i]);
  }
  const std::vector<std::complex<double>> b(a.rbegin(), a.rend());
  const std::vector<std::complex<double>> results = results_of(operation, a, b, trial);
  const auto formula = complex_formulas.at(operation.name);
  const auto measure = trial.dtype == fw::complex64 ? complex_error<float> : complex_error<double>;
  Worst worst;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const long double condition = operation.name == "pow" ? condition_of_pow(a[i], b[i]) : 1;
    if (std::isinf(condition)) continue;
    const double error = measure(results[i], formula(a[i], b[i]));
    worst.include({static_cast<double>(error / condition), a[i].real(), a[i].imag()});
  }
  return worst;
}

}  // namespace reference
