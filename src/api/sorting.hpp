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

}  // namespace fusewise
