#pragma once

// Attention as back ends see it: a loop over (batches..., key heads, group, queries, keys,
// features). A group is the query heads that share a key head. The features are the longer of the
// two head sizes.
//
// Its first operands are the epilogue's, which stand still along the keys. Then come the stores of
// the logsumexp, which also do along the features, and then the operands of each part. Each is one
// port. online_softmax.hpp gives the order of the arithmetic.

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
  /// In the compute dtype. Its operands stand still.
  scale,
  /// The int32 count of a batch entry's keys that are in use.
  length,
  /// A bool for each query and key.
  mask,
  /// The `Coverage` of the mask's granule that holds a query and a key, as an int32. It exists if
  /// the mask does.
  coverage,
  /// It first loads a sum of products from the result port. Both are in the compute dtype.
  score,
};
inline constexpr std::array all_parts{Part::query,  Part::key,  Part::value,    Part::scale,
                                      Part::length, Part::mask, Part::coverage, Part::score};

/// Whether it has the axes of the queries and the keys.
constexpr bool is_over_scores(Part part) { return part >= Part::mask; }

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
  // follows the operands': the total of weighted values, the total of weights, and the totals'
  // reference times `SoftmaxScale::unit`. The weight program maps the result port to itself.
  static constexpr std::size_t epilogue_program = 0, lse_program = 1, weight_program = 2;
  static constexpr std::size_t program_of(Part part) { return 3 + static_cast<std::size_t>(part); }
  static constexpr std::size_t sum_port = 0, weights_port = 1, reference_port = 2, own_ports = 3;

  /// The `position` of a term of `Formula::Kind::product`.
  enum Result : std::uint8_t { output, lse, score };

  DType dtype;
  Precision precision;
  bool is_causal;
  int head_size;
  int value_size;
  std::size_t epilogue_operands = 0;
  std::size_t lse_stores = 0;
  std::array<std::optional<Source>, all_parts.size()> sources = {};

  bool has(Part part) const { return sources[static_cast<std::size_t>(part)].has_value(); }
  const Source& source(Part part) const { return sources[static_cast<std::size_t>(part)].value(); }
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
};

}  // namespace fusewise::kernel
