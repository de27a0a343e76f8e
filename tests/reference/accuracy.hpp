#pragma once

// Measures the error of the catalogue's operations, for the tests and for `./dev accuracy`.

#include <cstdint>
#include <fusewise/fusewise.hpp>
#include <optional>
#include <string>
#include <vector>

#include "reference/formulas.hpp"

namespace reference {

const fusewise::Operation& operation_named(std::string_view name);
std::optional<Formula> formula_of(const fusewise::Operation& operation);

/// The operation's bound, with half an ulp for one that is correctly rounded.
double bound_of(const fusewise::Operation& operation);
inline constexpr double complex_bound = 4;

/// The bound under `Precision::fast`, in ulps of the result or of 1, whichever is larger. Absent
/// if the operation stays as it is.
std::optional<double> fast_bound_of(const fusewise::Operation& operation);

struct Operands {
  std::vector<double> x;
  std::vector<double> y;
};

/// Every pair of zeros, infinities, NaN, extremes and other edges of float32 or float64.
Operands special_operands(fusewise::DType dtype);
/// Values of float32 or float64 from every exponent, from ordinary ranges and near hard points.
Operands random_operands(fusewise::DType dtype, std::size_t count, std::uint64_t seed);
/// The special operands, then random ones up to `count`.
Operands hard_operands(fusewise::DType dtype, std::size_t count);

struct Worst {
  double ulps = 0;
  double x = 0;
  double y = 0;

  void include(const Worst& other) {
    if (other.ulps > ulps) *this = other;
  }
};

std::string to_string(const Worst& worst);

enum class Method : std::uint8_t {
  mpfr,
  /// MPFR where the C library's long double finds the error near the worst so far or the bound.
  screened_mpfr,
};

struct Trial {
  fusewise::DType dtype = fusewise::float32;
  fusewise::Device device = fusewise::cpu();
  Method method = Method::mpfr;
  fusewise::Precision precision = fusewise::Precision::reproducible;
};

Worst worst_error(const fusewise::Operation& operation, const Operands& operands, Trial trial);

/// Whether `worst_complex_error` has a reference for the operation.
bool has_complex_reference(const fusewise::Operation& operation);

/// In ulps of the result's modulus, against the C library's long double, over finite operands.
/// The operands are `x + iy`, and the same in reverse order. The error of `pow` is divided by its
/// condition number.
Worst worst_complex_error(const fusewise::Operation& operation, const Operands& parts, Trial trial);

}  // namespace reference
