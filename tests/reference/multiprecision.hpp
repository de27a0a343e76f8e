#pragma once

#include <mpfr.h>

#include <compare>

namespace reference {

/// An MPFR number with the operators and functions that the formulas use.
class Real {
 public:
  static constexpr mpfr_prec_t precision = 128;

  Real(double x = 0) {
    mpfr_init2(number_, precision);
    mpfr_set_d(number_, x, MPFR_RNDN);
  }
  Real(const Real& other) : Real() { mpfr_set(number_, other.number_, MPFR_RNDN); }
  Real& operator=(Real other) {
    mpfr_swap(number_, other.number_);
    return *this;
  }
  ~Real() { mpfr_clear(number_); }

  long double rounded() const { return mpfr_get_ld(number_, MPFR_RNDN); }

  friend bool operator==(const Real& a, const Real& b) {
    return mpfr_equal_p(a.number_, b.number_) != 0;
  }
  friend std::partial_ordering operator<=>(const Real& a, const Real& b) {
    if (mpfr_unordered_p(a.number_, b.number_) != 0) return std::partial_ordering::unordered;
    return mpfr_cmp(a.number_, b.number_) <=> 0;
  }

  friend Real lgamma(const Real& x) {
    Real result;
    int sign = 0;
    mpfr_lgamma(result.number_, &sign, x.number_, MPFR_RNDN);
    return result;
  }

#define REFERENCE_UNARY_AS(name, function) \
  friend Real name(const Real& x) { return call(mpfr_##function, x); }
#define REFERENCE_BINARY_AS(name, function) \
  friend Real name(const Real& a, const Real& b) { return call(mpfr_##function, a, b); }
#define REFERENCE_UNARY(name) REFERENCE_UNARY_AS(name, name)
#define REFERENCE_BINARY(name) REFERENCE_BINARY_AS(name, name)

  // clang-format off
  REFERENCE_BINARY_AS(operator+, add) REFERENCE_BINARY_AS(operator-, sub) REFERENCE_UNARY_AS(operator-, neg)
  REFERENCE_BINARY_AS(operator*, mul) REFERENCE_BINARY_AS(operator/, div)
  REFERENCE_UNARY_AS(floor, rint_floor) REFERENCE_UNARY_AS(ceil, rint_ceil)
  REFERENCE_UNARY_AS(trunc, rint_trunc) REFERENCE_UNARY_AS(round, rint_round) REFERENCE_UNARY(rint)
  REFERENCE_UNARY(abs) REFERENCE_UNARY(sqrt) REFERENCE_UNARY(cbrt) REFERENCE_UNARY(erf) REFERENCE_UNARY(erfc)
  REFERENCE_UNARY(exp) REFERENCE_UNARY(exp2) REFERENCE_UNARY(expm1)
  REFERENCE_UNARY(log) REFERENCE_UNARY(log2) REFERENCE_UNARY(log10) REFERENCE_UNARY(log1p)
  REFERENCE_UNARY(sin) REFERENCE_UNARY(cos) REFERENCE_UNARY(tan)
  REFERENCE_UNARY(asin) REFERENCE_UNARY(acos) REFERENCE_UNARY(atan)
  REFERENCE_UNARY(sinh) REFERENCE_UNARY(cosh) REFERENCE_UNARY(tanh)
  REFERENCE_UNARY(asinh) REFERENCE_UNARY(acosh) REFERENCE_UNARY(atanh)
  REFERENCE_BINARY(pow) REFERENCE_BINARY(hypot) REFERENCE_BINARY(atan2) REFERENCE_BINARY(fmod)
  REFERENCE_UNARY(digamma) REFERENCE_BINARY(copysign)
     // clang-format on

     private : template <class Function, class... Operands>
               static Real call(Function function, const Operands&... operands) {
    Real result;
    function(result.number_, operands.number_..., MPFR_RNDN);
    return result;
  }

  mpfr_t number_;
};

}  // namespace reference
