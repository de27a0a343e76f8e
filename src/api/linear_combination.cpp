#include <fusewise/matmul.hpp>
#include <fusewise/operations.hpp>

#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

/// float32, unless the accumulator or the source is wider or something is complex.
DType compute_dtype(const Expr& accumulator, const Expr& source, const Expr& alpha,
                    const Expr& beta) {
  const auto is_wide = [](const Expr& x) {
    return !node_of(x).is_weak && bit_width(real_dtype(x.dtype())) == 64;
  };
  const DType real = is_wide(accumulator) || is_wide(source) ? float64 : float32;
  const bool has_complex = std::ranges::any_of(std::array{accumulator, source, alpha, beta},
                                               [](const Expr& x) { return is_complex(x.dtype()); });
  return has_complex ? result_type(real, complex64) : real;
}

bool is_host_zero(const Expr& scale) {
  const DefaultFloatMode mode;
  const Scalar* host = node_of(scale).as<Scalar>();
  return host != nullptr && host->as<std::complex<double>>() == 0.0;
}

Expr combine(std::string_view operation, const Expr& accumulator, const Expr& source,
             const Expr& alpha, const Expr& beta) {
  for (const Expr& operand : {source, alpha, beta}) {
    check_broadcasts_to(operation, operand.shape(), accumulator.shape());
  }
  const DType type = compute_dtype(accumulator, source, alpha, beta);
  const auto typed = [&](const Expr& x) {
    return x.dtype() == type && !node_of(x).is_weak ? x : astype(x, type);
  };
  // A number is converted as it is passed to the kernel.
  const auto as_scale = [&](const Expr& x) { return node_of(x).is_weak ? x : typed(x); };

  Expr addend = 0.0;
  if (!is_host_zero(beta)) {
    addend = as_scale(beta) * typed(source);
    if (node_of(beta).as<Scalar>() == nullptr) addend = where(typed(beta) == 0, 0, addend);
  }
  if (is_complex(type)) return as_scale(alpha) * typed(accumulator) + addend;
  return fma(as_scale(alpha), typed(accumulator), addend);
}

Expr convert(const Expr& x, const Expr& source, const LinearCombinationOptions& options) {
  return astype(x, options.dtype.value_or(source.dtype()), {options.rounding, true});
}

}  // namespace

Expr linear_combination(const Expr& accumulator, const Expr& source, const Expr& alpha,
                        const Expr& beta, const LinearCombinationOptions& options) {
  return convert(combine("linear_combination", accumulator, source, alpha, beta), source, options);
}

Expr linear_combination_relu(const Expr& accumulator, const Expr& source, const Expr& alpha,
                             const Expr& beta, const Expr& threshold,
                             const LinearCombinationOptions& options) {
  constexpr std::string_view operation = "linear_combination_relu";
  const Expr sum = combine(operation, accumulator, source, alpha, beta);
  if (is_complex(sum.dtype()) || is_complex(threshold.dtype())) {
    fail<TypeError>("{}: complex numbers have no order. Use linear_combination.", operation);
  }
  check_broadcasts_to(operation, threshold.shape(), sum.shape());
  const Expr floor = node_of(threshold).is_weak ? threshold : astype(threshold, sum.dtype());
  return convert(maximum(sum, floor), source, options);
}

}  // namespace fusewise
