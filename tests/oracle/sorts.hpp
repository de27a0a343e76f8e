#pragma once

// The order of a sort, by comparing the numbers themselves.

#include "oracle/terms.hpp"

namespace fusewise::oracle {

/// The positions of `numbers` in their stable order.
std::vector<std::int64_t> sorted_positions(const std::vector<Real>& numbers, bool is_descending);

struct SortedTerms {
  Term values;
  Term indices;
};

/// `sort` and `argsort`, or `top_k` if `count` is less than the extent of the axis.
SortedTerms sort(const Term& x, std::size_t axis, bool is_descending, std::int64_t count);

}  // namespace fusewise::oracle
