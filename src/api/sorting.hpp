#pragma once

#include <fusewise/sorting.hpp>

namespace fusewise {

struct SortedPairs {
  Expr keys;
  Expr values;
};

/// The narrowest of whole bytes that has so many bits.
DType unsigned_dtype(int bits);

/// A stable sort of integer `keys` by their low `key_bits` bits, which are all that the sorted keys
/// keep. Each takes along its element of `values`, which broadcast to the keys and have at most 64
/// bits. Without those, it takes its position, as int64.
SortedPairs sort_by_key(std::string_view operation, const Expr& keys, int key_bits,
                        const std::optional<Expr>& values, std::size_t axis);

struct SumsByKey {
  Expr sums;
  /// False only if a sum has no values.
  Expr exist;
};

/// For each number below `extent`, the sum of the values with that key, in the order of `sum`. The
/// keys are from 0 to `extent`, and the values are real and broadcast to them. This needs a back
/// end whose sorts can sum.
SumsByKey sum_by_key(const Expr& keys, const Expr& values, std::size_t axis, std::int64_t extent);

}  // namespace fusewise
