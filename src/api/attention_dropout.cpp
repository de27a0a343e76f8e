// docs/attention.md says which weights are dropped.

#include "api/attention_dropout.hpp"

#include <fusewise/indexing.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>

#include "api/factors.hpp"
#include "api/random_stream.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"
#include "kernel/attention.hpp"

namespace fusewise {
namespace {

/// Where the word of each query is in the stream. `row` counts through all the heads' queries.
Expr index_of_query(const Expr& row, const Shape& scores, const Expr& first_query) {
  const std::int64_t heads = scores[scores.size() - 3], queries = scores[scores.size() - 2];
  const Expr head = floor_divide(row, queries);
  Expr first = first_query;
  if (first.ndim() > 0) {
    const Expr of_batches = broadcast_to(first, followed_by(without_last(scores, 3), {1, 1, 1}));
    first = take(reshape(of_batches, {-1}), floor_divide(head, heads), 0, {.mode = TakeMode::fill});
  }
  return (astype(head + 1, int64) << 32) + ((astype(row % queries, int64) + first) & UINT32_MAX);
}

}  // namespace

std::vector<Expr> dropout_inputs(const AttentionOptions& options, const Shape& scores,
                                 const Expr& first_query, DType compute) {
  if (options.dropout.ndim() != 0) {
    fail<ValueError>("attention: dropout must be 0-d, not of shape {}.",
                     to_string(options.dropout.shape()));
  }
  const random::Stream stream("attention", options.seed.value_or(0), options.sequence);
  const Expr p = stream.probability("dropout", options.dropout);
  if (const Scalar* number = node_of(options.dropout).as<Scalar>();
      number != nullptr && exact_value(*number) == 0) {
    return {};
  }
  if (!options.seed)
    fail<TypeError>("attention: dropout needs a seed, since there is no global state.");
  if (element_count(scores) == 0) return {};

  // One kernel draws the words of the keys and then those of the queries.
  const Shape rows = without_last(scores, 1);
  Shape columns = Shape::filled(scores.size(), 1);
  const std::int64_t keys = columns.back() = round_up(scores.back(), kernel::granule_keys);
  const Expr place = index_node({keys + element_count(rows)}, {});
  const Expr row = astype(maximum(place - keys, 0), uint32);
  const Expr words = barrier_node(
      stream.word_at(where(place < keys, place, index_of_query(row, scores, first_query))) | 1);
  const auto part = [&](std::int64_t first, const Shape& shape) {
    return reshape(view_node(words, View::range(words.shape(), 0, first, element_count(shape))),
                   shape);
  };
  return {astype(where(p == 1, 1, 1 - p), compute),
          astype(2 * round(p * 0x1p31), uint32, {.saturate = true}), part(keys, rows),
          part(0, columns)};
}

}  // namespace fusewise
