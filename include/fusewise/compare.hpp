#pragma once

#include <fusewise/expr.hpp>
#include <iosfwd>
#include <optional>
#include <string>

namespace fusewise {

/// Two elements are close if they are equal, or are finite and `|actual - expected|` is at most
/// `atol + rtol * |expected|`.
struct CompareOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  /// Whether a NaN is close to a NaN.
  bool equal_nan = false;
  std::optional<Stream> stream = {};
};

/// The greatest error of one kind, and the first element that has it. Unequal elements that are not
/// both finite have infinite errors.
struct WorstError {
  double error = 0;
  Dims index;
};

struct Comparison {
  std::int64_t size = 0;
  /// The elements that are unequal, and those among them that are not close.
  std::int64_t different = 0;
  std::int64_t not_close = 0;
  WorstError absolute;
  WorstError relative;
  /// In units in the last place of the dtype of `actual`, at the expected value.
  WorstError ulps;

  /// What `allclose` would say.
  explicit operator bool() const { return not_close == 0; }
};

// The operands broadcast. Both functions compute on the operands' device, and wait for it.

FUSEWISE_API bool allclose(const Expr& actual, const Expr& expected,
                           const CompareOptions& options = {});
FUSEWISE_API Comparison compare(const Expr& actual, const Expr& expected,
                                const CompareOptions& options = {});

FUSEWISE_API std::string to_string(const Comparison& comparison);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Comparison& comparison);

}  // namespace fusewise
