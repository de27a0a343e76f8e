#pragma once

// Checks of values. Those of host scalars cost a kernel nothing; the others are part of it.

#include <functional>
#include <fusewise/expr.hpp>
#include <span>
#include <vector>

namespace fusewise {

/// A function that throws if the values of some host scalars are bad.
struct ScalarCheck {
  std::vector<Expr> scalars;
  std::function<void(std::span<const Scalar>)> check;
};

/// Makes the check now, or before each run if a scalar is traced. Returns false, and does nothing,
/// unless all are host scalars.
bool check_scalars(ScalarCheck check);

/// `indices`, which are int64, with an `IndexError` for one that is out of range.
Expr checked_indices(const Expr& indices, std::int64_t extent, bool may_be_negative = true);
/// Attention's `lengths`, which are int64, with an `IndexError` for one that is not 0 to `keys`.
Expr checked_lengths(const Expr& lengths, std::int64_t keys);
/// A distribution's parameter, with a `ValueError` where it is not valid.
Expr checked_parameter(const Expr& parameter, const Expr& is_valid);

}  // namespace fusewise
