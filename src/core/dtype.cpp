#include <algorithm>
#include <ostream>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

DType promote_integers(DType a, DType b) {
  if (traits(a).is_signed == traits(b).is_signed) return std::max(a, b);
  const auto [with_sign, without_sign] = std::minmax(a, b);
  if (without_sign == uint64) {
    fail<TypeError>("no integer dtype holds both {} and uint64. Convert one with astype.",
                    to_string(with_sign));
  }
  return std::max(with_sign, integer_dtype(2 * traits(without_sign).bits, true));
}

}  // namespace

std::span<const DType> all_dtypes() {
  static constexpr auto dtypes = [] {
    std::array<DType, dtype_table.size()> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
    return all;
  }();
  return dtypes;
}

std::string_view to_string(DType dtype) { return traits(dtype).name; }
int bit_width(DType dtype) { return traits(dtype).bits; }
Kind kind_of(DType dtype) { return traits(dtype).kind; }

DType result_type(DType a, DType b) {
  const auto [low, high] = std::minmax({read_dtype(a), read_dtype(b)});
  if (low == high) return low;
  if (low == float16 && high == bfloat16) return float32;
  if (low == float64 && high == complex64) return complex128;
  if (kind_of(low) == Kind::integer && kind_of(high) == Kind::integer) {
    return promote_integers(low, high);
  }
  return high;
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace fusewise
