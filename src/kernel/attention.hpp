#pragma once

// Attention as back ends see it: a loop over (batches..., key heads, group, queries, keys,
// features). A group is the query heads that share a key head. The features are the longer of the
// two head sizes.
//
// Its first operands are the epilogue's, which stand still along the keys. Then come the stores of
// the logsumexp, which also do along the features, and then the operands of each part. Each is one
// port. online_softmax.hpp gives the order of the arithmetic.
//
// A backward pass has the same loop. In place of an epilogue it has the stores of the gradients of
// the queries, the keys, the values and the scores, of which any may be absent. That of the scores
// is undefined where a key is masked. If a key can be masked, the queries, the keys and the
// cotangents count as finite: NaN as 0, and an infinity as the greatest float.

#include <array>
#include <fusewise/eval.hpp>
#include <span>

#include "core/key.hpp"
#include "kernel/loop.hpp"
#include "kernel/online_softmax.hpp"

namespace fusewise::kernel {

/// A formula that the kernel computes where it needs an element of it. Each has a program, which
/// stores its bits to the result port. One may gather and check indices, and so must be told which
/// positions are in bounds: the score of a masked key is not, nor is anything of an unused key.
enum class Part : std::uint8_t {
  /// These three are in the attention's dtype. Their operands may repeat along any axis they have.
  query,
  key,
  value,
  /// Only a backward pass has these four. They and the three above are then plain loads. The
  /// cotangent is like the output, and the others have a number in the compute dtype for each
  /// query.
  cotangent,
  shift,
  offset,
  delta,
  /// In the compute dtype. Its operands stand still.
  scale,
  /// The int32 count of a batch entry's keys that are in use.
  length,
  /// Dropout has these four, which online_softmax.hpp explains. The first two are like the scale,
  /// but the threshold is a uint32. The words are plain loads of a uint32 for each query, and for
  /// each key. Those of the keys are contiguous, and fill their last granule.
  kept_share,
  threshold,
  query_word,
  key_word,
  /// A bool for each query and key.
  mask,
  /// The `Coverage` of the mask's granule that holds a query and a key, as an int32. It exists if
  /// the mask does.
  coverage,
  /// It first loads a sum of products from the result port. Both are in the compute dtype. In a
  /// backward pass it also stores its slope, to `Attention::slope_port`.
  score,
};
inline constexpr std::array all_parts{
    Part::query,    Part::key,        Part::value,     Part::cotangent,
    Part::shift,    Part::offset,     Part::delta,     Part::scale,
    Part::length,   Part::kept_share, Part::threshold, Part::query_word,
    Part::key_word, Part::mask,       Part::coverage,  Part::score};
inline constexpr std::array factor_parts{Part::query, Part::key, Part::value};
inline constexpr std::array gradient_parts{Part::query, Part::key, Part::value, Part::score};
inline constexpr std::array statistic_parts{Part::shift, Part::offset, Part::delta};

/// Among `gradient_parts`.
constexpr std::size_t gradient_number(Part part) {
  return part == Part::score ? factor_parts.size() : static_cast<std::size_t>(part);
}

constexpr bool is_matrix(Part part) { return part <= Part::cotangent; }
constexpr bool is_statistic(Part part) { return part >= Part::shift && part <= Part::delta; }

/// Whether it has the axes of the queries and the keys.
constexpr bool is_over_scores(Part part) { return part >= Part::key_word; }

/// What a mask allows of a granule. `some` may stand for either of the others.
enum class Coverage : std::uint8_t { nothing, some, everything };
inline constexpr int granule_queries = 64, granule_keys = 128;

struct Attention {
  struct Source {
    std::size_t first_operand;
    std::size_t operand_count;
    /// Among the formula's terms.
    std::uint16_t term;
    /// Whether it is only a load in its own dtype, and `has_aligned_rows`.
    bool is_plain;
    /// Of an element, in the units of `ops::Definition::cost`.
    int cost;
    /// Whether its last step is a gather, in its own dtype.
    bool is_gather = false;
  };

  // The programs. Each but the parts' reads these ports, counted from the result port, which
  // follows the operands': the total of weighted values, the total of weights, the totals'
  // reference times `SoftmaxScale::unit`, and that reference itself. The weight program maps the
  // result port to itself. A gradient's program reads its sum, and the scale.
  static constexpr std::size_t epilogue_program = 0, lse_program = 1, weight_program = 2;
  static constexpr std::size_t program_of(Part part) { return 3 + static_cast<std::size_t>(part); }
  static constexpr std::size_t gradient_program(Part part) {
    return 3 + all_parts.size() + gradient_number(part);
  }
  static constexpr std::size_t program_count = 3 + all_parts.size() + gradient_parts.size();
  static constexpr std::size_t sum_port = 0, weights_port = 1, scaled_reference_port = 2;
  static constexpr std::size_t reference_port = 3, own_ports = 4;
  static constexpr std::size_t scale_port = 1, slope_port = 2;

  /// The `position` of a term of `Formula::Kind::product`.
  enum Result : std::uint8_t { output, lse, reference, weights, score, gradient, scaled_gradient };

  DType dtype;
  Precision precision;
  bool is_causal;
  int head_size;
  int value_size;
  std::size_t epilogue_operands = 0;
  std::size_t lse_stores = 0;
  std::array<std::optional<Source>, all_parts.size()> sources = {};
  /// For each of `gradient_parts`. They are counted among the epilogue's operands.
  std::array<std::size_t, gradient_parts.size()> gradient_stores = {};
  std::optional<std::uint16_t> slope_term = {};

  bool has(Part part) const { return sources[static_cast<std::size_t>(part)].has_value(); }
  const Source& source(Part part) const { return sources[static_cast<std::size_t>(part)].value(); }
  bool is_backward() const { return has(Part::cotangent); }
  bool has_dropout() const { return has(Part::threshold); }
  bool has_gradient(Part part) const { return stores_of(part) > 0; }
  /// The scores' gradient is stored on the way to that of the queries.
  bool sums_queries() const { return has_gradient(Part::query) || has_gradient(Part::score); }
  std::size_t stores_of(Part part) const { return gradient_stores[gradient_number(part)]; }
  std::size_t first_store_of(Part part) const;
  /// The features of a matrix.
  int size_of(Part part) const {
    return part == Part::value || part == Part::cotangent ? value_size : head_size;
  }
  /// Whether a query can be denied a key.
  bool may_mask() const { return is_causal || has(Part::length) || has(Part::mask); }
  DType compute_dtype() const { return traits(dtype).compute; }
  DType dtype_of(Part part) const;

  int block_keys() const { return keys_in_block(dtype, std::max(head_size, value_size)); }
  int chunk_keys() const { return keys_in_chunk(dtype, std::max(head_size, value_size)); }
  /// The extent that an operand has of the loop's last axis.
  int features_of(std::size_t operand) const;

  void add_to(Key& key) const;
};

/// Whether the rows of matrices at `address` are contiguous and start at multiples of 16 bytes, as
/// TMA needs.
bool has_aligned_rows(const Layout& layout, BitAddress address, int bits);

/// Names the parts of an attention's loop. It has at least one batch axis, and the longest is last.
struct AttentionLoop {
  static constexpr std::size_t inner_axes = 5;

  const Loop& loop;
  const Attention& attention;

  std::size_t batch_axis() const { return loop.rank() - 6; }
  std::size_t key_head_axis() const { return loop.rank() - 5; }
  std::size_t group_axis() const { return loop.rank() - 4; }
  std::size_t query_axis() const { return loop.rank() - 3; }
  std::size_t key_axis() const { return loop.rank() - 2; }
  std::size_t feature_axis() const { return loop.rank() - 1; }

  std::int64_t batches() const { return loop.extents[batch_axis()]; }
  std::int64_t key_heads() const { return loop.extents[key_head_axis()]; }
  std::int64_t group() const { return loop.extents[group_axis()]; }
  std::int64_t queries() const { return loop.extents[query_axis()]; }
  std::int64_t keys() const { return loop.extents[key_axis()]; }
  std::int64_t chunks() const { return ceil_divide(keys(), attention.chunk_keys()); }

  std::span<const Operand> epilogue() const {
    return std::span(loop.operands).first(attention.epilogue_operands);
  }
  std::span<const Operand> operands_of(Part part) const;
  std::span<const Operand> stores_of(Part part) const {
    return epilogue().subspan(attention.first_store_of(part), attention.stores_of(part));
  }
};

}  // namespace fusewise::kernel
