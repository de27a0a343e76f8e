#pragma once

#include <functional>
#include <fusewise/expr.hpp>
#include <optional>
#include <variant>

namespace fusewise {

/// Where each score lies. These are int32 expressions that broadcast to the scores' shape,
/// (batches..., heads, queries, keys).
struct ScorePosition {
  /// Counted through all the batch axes, in row-major order.
  Expr batch;
  Expr head;
  /// The last query has the position of the last key in use.
  Expr query;
  Expr key;
};

/// An element-wise formula of the scaled scores `s`, which are float32, or float64 for that dtype.
using ScoreFunction = std::function<Expr(const Expr& s, const ScorePosition& at)>;
/// A bool formula that is true where a query may attend to a key.
using MaskFunction = std::function<Expr(const ScorePosition& at)>;

struct AttentionOptions {
  /// Masks the keys that follow a query's position.
  bool causal = false;
  /// A 0-d value. By default, one over the square root of the head size.
  std::optional<Expr> scale = {};
  ScoreFunction score = {};
  /// A function, or bools that broadcast to the scores' shape.
  std::variant<std::monostate, MaskFunction, Expr> mask = {};
  /// How many keys are in use, as integers that broadcast to the batch axes.
  std::optional<Expr> lengths = {};
  /// A 0-d value: the probability that a weight is dropped, after the softmax. The others are
  /// divided by `1 - dropout`.
  Expr dropout = 0;
  /// These choose the dropped weights, and are as in `random::dropout`. Dropout needs a seed.
  std::optional<Expr> seed = {};
  Expr sequence = 0;
};

/// `softmax(scale * q @ k.T) @ v` for each head, without storing the scores.
///
/// `q` has the shape (batches..., heads, queries, d), and `k` and `v` (batches..., kv_heads, keys,
/// d), where `v` may have a head size of its own. Head h reads key head h / (heads / kv_heads). A
/// masked key has no effect, and a query with no key gives zeros. A query's bits do not depend on
/// the other queries, on the other batch entries, or on the keys that it does not attend to.
FUSEWISE_API Expr attention(const Expr& q, const Expr& k, const Expr& v,
                            const AttentionOptions& options = {});

struct AttentionAndLse {
  Expr output;
  /// The `logsumexp` of each query's scores, in their dtype, or -inf if it has no key.
  Expr lse;
};

/// Python's `attention(..., return_lse=True)`.
FUSEWISE_API AttentionAndLse attention_and_lse(const Expr& q, const Expr& k, const Expr& v,
                                               const AttentionOptions& options = {});

}  // namespace fusewise
