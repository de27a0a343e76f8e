#pragma once

// The order in which attention works through one query's keys. docs/attention.md states it for
// users. It depends only on the dtype and the head sizes, and a masked key changes no step of it.
// So a schedule may skip such keys, group the queries as it likes, and give each chunk to a thread.
//
// All arithmetic is in the compute dtype, and `weight` is that of ops/attention.hpp.
//
// 1. A score s is a sum of products over the head size, as `matmul` chains them in one chunk. It is
//    multiplied by `SoftmaxScale::factor`, goes through any score program, and is -inf if masked.
// 2. The keys are cut into chunks, and those into blocks, both from key 0 on. A chunk starts with
//    its reference m at the lowest finite float, and with all its sums at +0.
// 3. Let x be the greatest score of a block that is not NaN. If (x - m) * rate > `max_log2_weight`,
//    every sum is multiplied by weight((m - x) * rate), and m becomes x.
// 4. A key's weight is weight((s - m) * rate). For 16-bit dtypes it is instead
//    weight(fma(s, rate, -(m * rate))), wherever |m * rate| <= `max_folded_reference`.
// 5. Key j adds its weight to partial sum j % `weight_sums`. Its weight, rounded to the dtype, and
//    its values are terms of the output's sums, which are chained as `matmul` would.
// 6. At the chunk's end its partial sums are added pairwise. The totals start as a chunk does, and
//    take the chunks in order. With M the greater of their reference and the chunk's,
//    total = fma(sum, weight((m - M) * rate), total * weight((m_total - M) * rate)).
//
// The backward pass starts from three numbers for each query, which autodiff/attention.cpp derives
// from the totals and the cotangents.
//
// 1. s is as above, and t is the same sum over a query's cotangent and a key's values.
// 2. p = weight(fma(s - shift, rate, -offset)), and g = p * (t - delta). With a score program, p is
//    first multiplied by its slope for g. Both are rounded to the dtype, and are 0 if masked.
//    The gradient of a score is g without the slope.
// 3. A query's gradient sums g times the keys. A key's sums g times the queries, and a value's p
//    times the cotangents, through each head of a part of the group. Each is one chain, whose steps
//    count from key 0 or from a head's query 0. The first two are then multiplied by the scale.
//
// With dropout, each query and each key has a random odd word. A weight is kept if the product of
// its two words, modulo 2^32, is above a threshold, which `kept_share` of all odd words are. That
// is one multiplication for each weight, however a tile lies in the registers. A dropped weight
// still joins its partial sum in step 5, and is then 0. The output's sums are divided by the total
// of the weights times `kept_share`. In the backward pass, t is 0 for a dropped weight, and so is
// the p that a value's gradient sums. The offset and the delta there include `kept_share`.
//
// Unless it is portable, a 16-bit dtype lets each device use its own `weight`, and its own way of
// chaining products, so long as that too ignores masked keys.

#include <fusewise/dtype.hpp>
#include <numbers>

#include "core/dtype_traits.hpp"

namespace fusewise::kernel {

inline constexpr int max_head_size = 256;

/// `head_size` is the greater of the two. A block of keys or values fills at most 32 KiB.
constexpr int keys_in_block(DType dtype, int head_size) {
  const bool is_wide = head_size > max_head_size / 2;
  if (dtype == float64) return is_wide ? 8 : 32;
  return (dtype == float32 ? 64 : 128) / (is_wide ? 2 : 1);
}

/// A chunk is the work that cannot be shared, so short ones suit a single query. But adding one to
/// the totals stalls the tensor cores, the more so for large heads.
constexpr int keys_in_chunk(DType dtype, int head_size) {
  return traits(dtype).bits > 16 ? 256 : head_size > 64 ? 2048 : 1024;
}

/// One thread sums a key's gradient through all its group, so a few long key heads would leave most
/// of a GPU idle. A group is then cut into so many equal parts, whose gradients are added
/// afterwards.
constexpr std::int64_t parts_of_group(std::int64_t key_heads, std::int64_t group,
                                      std::int64_t queries, std::int64_t keys) {
  constexpr std::int64_t enough_keys = 20480, least_queries = 8192;
  std::int64_t parts = 1;
  for (std::int64_t more = 2;
       key_heads * parts * keys < enough_keys && group / more * queries >= least_queries; ++more) {
    if (group % more == 0) parts = more;
  }
  return parts;
}

/// A reference that lags so far behind the greatest score seldom moves, and float16 still holds
/// every weight.
inline constexpr int max_log2_weight = 8;
/// Up to here, rounding `m * rate` costs far less than rounding a weight does.
inline constexpr int max_folded_reference = 1024;
inline constexpr int weight_sums = 8;

/// A moderate positive scale keeps the order of the scores, so it can wait until their weights are
/// taken, where it costs nothing.
template <class T>
struct SoftmaxScale {
  static constexpr double least_moderate = 0x1p-20, greatest_moderate = 0x1p20;

  explicit SoftmaxScale(T scale)
      : unit(scale >= least_moderate && scale <= greatest_moderate ? scale : 1),
        factor(unit == scale ? 1 : scale) {}

  /// Turns the reference into a scaled score.
  T unit;
  T factor;
  T rate = unit * std::numbers::log2e_v<T>;
};

}  // namespace fusewise::kernel
