#pragma once

#include <fusewise/expr.hpp>
#include <optional>

namespace fusewise {

// These take any dtype but the complex ones, and share one order. -0 equals +0, and all NaNs are
// equal and above every number. Equal elements stay in the order that they were in, also in a
// descending sort. Elements keep their bits. Positions are int64.

struct SortOptions {
  bool descending = false;
};

FUSEWISE_API Expr sort(const Expr& x, std::int64_t axis = -1, SortOptions options = {});
/// The positions along `axis` that the sorted elements come from. Evaluated together with the
/// `sort` of the same operand, it shares that one's work.
FUSEWISE_API Expr argsort(const Expr& x, std::int64_t axis = -1, SortOptions options = {});

struct TopKOptions {
  bool largest = true;
};

struct TopK {
  Expr values;
  Expr indices;
};

/// The first `k` results of `sort` and `argsort`, which descend if `largest`.
FUSEWISE_API TopK top_k(const Expr& x, std::int64_t k, std::int64_t axis = -1,
                        TopKOptions options = {});

/// Where a value goes among the elements that equal it.
enum class SearchSide : std::uint8_t { left, right };

struct SearchOptions {
  SearchSide side = SearchSide::left;
  /// The `argsort` of a sequence that is not sorted itself.
  std::optional<Expr> sorter = {};
  std::int64_t axis = -1;
};

/// For each of `values`, the position at which inserting it would keep `sorted` ascending. If
/// `sorted` has several axes, `values` has as many, and the two broadcast outside `axis`.
FUSEWISE_API Expr searchsorted(const Expr& sorted, const Expr& values,
                               const SearchOptions& options = {});

}  // namespace fusewise
