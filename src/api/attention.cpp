#include "kernel/attention.hpp"

#include <cmath>
#include <fusewise/attention.hpp>
#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "api/attention_dropout.hpp"
#include "api/checks.hpp"
#include "api/factors.hpp"
#include "api/mask_coverage.hpp"
#include "api/score_function.hpp"
#include "core/fail.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

/// Positions and their differences then fit in an int32.
constexpr std::int64_t max_extent = std::int64_t{1} << 30;
/// The kernel's loop has two more axes than q.
constexpr std::size_t max_operand_rank = max_rank - 2;

/// Of an operand with at least the three axes (heads, rows, features).
struct Extents {
  explicit Extents(const Expr& x)
      : batch(without_last(x.shape(), std::min<std::size_t>(x.ndim(), 3))),
        heads(x.ndim() > 2 ? x.shape()[x.ndim() - 3] : 1),
        rows(x.shape()[x.ndim() - 2]),
        features(x.shape().back()) {}

  Shape batch;
  std::int64_t heads;
  std::int64_t rows;
  std::int64_t features;
};

/// Returns the shape of the scores.
Shape check_shapes(const Expr& q, const Expr& k, const Expr& v) {
  const auto refuse = [&](const std::string& why) {
    fail<ValueError>("attention: {}. The shapes of q, k and v are {}, {} and {}.", why,
                     to_string(q.shape()), to_string(k.shape()), to_string(v.shape()));
  };
  for (const auto& [name, x] : {std::pair('q', q), {'k', k}, {'v', v}}) {
    if (x.ndim() < 2 || x.ndim() > max_operand_rank) {
      refuse(fmt::format("{} needs from 2 to {} axes: (batches..., heads, length, head size)", name,
                         max_operand_rank));
    }
    if (x.shape().back() > kernel::max_head_size)
      refuse(
          fmt::format("the head size of {} is past the limit of {}", name, kernel::max_head_size));
  }
  const Extents query(q), key(k), value(v);
  if (query.features == 0) refuse("q has a head size of 0");
  if (key.features != query.features) refuse("k must have the head size of q");
  if (value.rows != key.rows) refuse("v must have as many keys as k");
  if (value.heads != key.heads) refuse("v must have as many heads as k");
  if (key.heads == 0 ? query.heads != 0 : query.heads % key.heads != 0)
    refuse("the heads of q must be a multiple of those of k");

  const Shape batch = broadcast_shapes(
      "attention: the batch axes of v",
      broadcast_shapes("attention: the batch axes of q and k", query.batch, key.batch),
      value.batch);
  const Shape scores = followed_by(batch, {query.heads, query.rows, key.rows});
  check_shape("attention", followed_by(scores, {kernel::max_head_size}));
  if (std::max(key.rows, element_count(without_last(scores, 1))) > max_extent)
    refuse("the limit is 2^30 keys, and as many queries in all the heads together");
  return scores;
}

DType common_dtype(const Expr& q, const Expr& k, const Expr& v) {
  const DType dtype = result_type(result_type(q.dtype(), k.dtype()), v.dtype());
  if (kind_of(dtype) != Kind::floating || bit_width(dtype) < 16) {
    fail<TypeError>(
        "attention: q, k and v are {}, {} and {}, but must promote to float16, bfloat16, float32 "
        "or "
        "float64. Convert with astype.",
        to_string(q.dtype()), to_string(k.dtype()), to_string(v.dtype()));
  }
  return dtype;
}

Expr as_scale(const Expr& scale, DType dtype) {
  if (scale.ndim() != 0) {
    fail<ValueError>("attention: scale must be 0-d, not of shape {}. For others, pass a score.",
                     to_string(scale.shape()));
  }
  if (is_complex(scale.dtype())) fail<TypeError>("attention: scale must be real.");
  return astype(scale, dtype);
}

/// As int64, with the rank of the scores.
Expr as_lengths(const Expr& lengths, const Shape& scores) {
  if (kind_of(lengths.dtype()) != Kind::integer)
    fail<TypeError>("attention: lengths must be integers, not {}.", to_string(lengths.dtype()));
  const Expr wide = astype(lengths, int64, {.saturate = true});
  if (lengths.size() == 1) return reshape(wide, {});
  if (scores.size() == 3) {
    fail<ValueError>(
        "attention: lengths has one integer for each batch entry, but q has no batch axis: its "
        "last "
        "three are the heads, the length and the head size. Add an axis for the heads.");
  }
  check_broadcasts_to("attention: lengths has one integer for each batch entry", lengths.shape(),
                      without_last(scores, 3));
  return reshape(wide, followed_by(lengths.shape(), {1, 1, 1}));
}

ScorePosition positions_in(const Shape& scores, const Expr& first_query) {
  const std::size_t rank = scores.size();
  const auto along = [&](std::size_t first, std::size_t end) {
    Shape shape = Shape::filled(rank, 1);
    std::copy(scores.begin() + first, scores.begin() + end, shape.begin() + first);
    return astype(index_node(shape, {}), int32);
  };
  return {along(0, rank - 3), along(rank - 3, rank - 2),
          along(rank - 2, rank - 1) + astype(first_query, int32), along(rank - 1, rank)};
}

Expr as_mask(const AttentionOptions& options, const Shape& scores, const ScorePosition& at) {
  const auto* function = std::get_if<MaskFunction>(&options.mask);
  const std::string_view what = function != nullptr ? "the result of mask" : "mask";
  Expr mask = function != nullptr ? (*function)(at) : std::get<Expr>(options.mask);
  if (mask.dtype() != bool_) {
    fail<TypeError>("attention: {} must be bool, not {}. To add a bias, pass a score.", what,
                    to_string(mask.dtype()));
  }
  check_fits_scores(what, mask, scores);
  return mask;
}

/// With an axis for the heads, whether or not the operands have one.
Expr attention_node(const Expr& q, const Expr& k, const Expr& v, const AttentionOptions& options) {
  const Shape scores = check_shapes(q, k, v), batch = without_last(scores, 3);
  const DType dtype = common_dtype(q, k, v), compute = traits(dtype).compute;
  std::vector<Expr> inputs;
  for (const Expr& x : {q, k, v}) {
    const Extents own(x);
    inputs.push_back(
        broadcast_to(as_factor(x, dtype), followed_by(batch, {own.heads, own.rows, own.features})));
  }
  const Expr scale = as_scale(options.scale.value_or(1 / std::sqrt(q.shape().back())), compute);
  inputs.push_back(options.score ? astype(1, compute) : scale);

  const std::int64_t queries = scores[scores.size() - 2], keys = scores.back();
  Expr first_query = keys - queries;
  if (options.lengths) {
    const Expr lengths = as_lengths(*options.lengths, scores);
    inputs.push_back(astype(clip(checked_lengths(lengths, keys), 0, keys), int32));
    first_query = clip(lengths, 0, keys) - queries;
  }

  const std::vector<Expr> dropout = dropout_inputs(options, scores, first_query, compute);
  inputs.insert(inputs.end(), dropout.begin(), dropout.end());

  const auto* function = std::get_if<MaskFunction>(&options.mask);
  const bool has_mask =
      function != nullptr ? bool(*function) : std::holds_alternative<Expr>(options.mask);
  TracedScore score;
  if (has_mask || options.score) {
    const ScorePosition at = positions_in(scores, first_query);
    if (has_mask) {
      const Expr mask = as_mask(options, scores, at);
      inputs.push_back(mask);
      inputs.push_back(element_count(scores) > 0 ? coverage_of(mask, scores, at, first_query)
                                                 : mask);
    }
    if (options.score) score = trace_score(options.score, scale, scores, compute, at);
    inputs.insert(inputs.end(), score.operands.begin(), score.operands.end());
  }
  return make_node(Node::Attention{&score.formula, options.causal, options.lengths.has_value(),
                                   has_mask, !dropout.empty()},
                   dtype, followed_by(without_last(scores, 1), {v.shape().back()}),
                   std::move(inputs), {.is_untyped = false});
}

bool has_no_scores(const Expr& node) {
  return node_of(node).inputs[0].size() == 0 || node_of(node).inputs[1].size() == 0;
}

Expr output_of(const Expr& node) {
  return node.size() == 0 || has_no_scores(node) ? zeros_like(node) : node;
}

Expr lse_of(const Expr& node) {
  const Expr lse = make_node(Node::AttentionLse{}, traits(node.dtype()).compute,
                             without_last(node.shape(), 1), {node}, {.is_untyped = false});
  return has_no_scores(node) ? full_like(lse, -INFINITY) : lse;
}

Expr with_heads_of(const Expr& q, const Expr& k, const Expr& v, const Expr& result) {
  return std::max({q.ndim(), k.ndim(), v.ndim()}) == 2 ? squeeze(result, {0}) : result;
}

}  // namespace

Expr attention(const Expr& q, const Expr& k, const Expr& v, const AttentionOptions& options) {
  return with_heads_of(q, k, v, output_of(attention_node(q, k, v, options)));
}

AttentionAndLse attention_and_lse(const Expr& q, const Expr& k, const Expr& v,
                                  const AttentionOptions& options) {
  const Expr node = attention_node(q, k, v, options);
  // A kernel needs values to work on.
  const Expr lse = lse_of(v.shape().back() > 0 ? node : attention_node(q, k, k, options));
  return {with_heads_of(q, k, v, output_of(node)), with_heads_of(q, k, v, lse)};
}

}  // namespace fusewise
