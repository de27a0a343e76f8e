#pragma once

#include <fusewise/expr.hpp>
#include <optional>

namespace fusewise {

struct CumulativeOptions {
  /// As for `sum`.
  std::optional<DType> dtype = {};
  /// Starts the axis with the total of no elements, which makes it longer by one.
  bool include_initial = false;
};

// Each element of a scan is the total of those up to it along `axis`, which only a vector may leave
// out. Its bits do not depend on the elements after it, on the other rows or on the device.

FUSEWISE_API Expr cumulative_sum(const Expr& x, std::optional<std::int64_t> axis = {},
                                 const CumulativeOptions& options = {});
FUSEWISE_API Expr cumulative_prod(const Expr& x, std::optional<std::int64_t> axis = {},
                                  const CumulativeOptions& options = {});
/// These are NaN from the first NaN on.
FUSEWISE_API Expr cumulative_max(const Expr& x, std::optional<std::int64_t> axis = {});
FUSEWISE_API Expr cumulative_min(const Expr& x, std::optional<std::int64_t> axis = {});
FUSEWISE_API Expr cumulative_logsumexp(const Expr& x, std::optional<std::int64_t> axis = {});

}  // namespace fusewise
