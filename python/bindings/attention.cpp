#include "bindings.hpp"

namespace fusewise::python {
namespace {

constexpr const char* signature =
    "def attention(q: fusewise._typing.Operand, k: fusewise._typing.Operand, "
    "v: fusewise._typing.Operand, causal: bool = False, "
    "scale: fusewise._typing.Operand | None = None, "
    "score: collections.abc.Callable[[Expr, Expr, Expr, Expr, Expr], fusewise._typing.Operand] "
    "| None = None, "
    "mask: collections.abc.Callable[[Expr, Expr, Expr, Expr], fusewise._typing.Operand] "
    "| fusewise._typing.Operand | None = None, "
    "lengths: fusewise._typing.Operand | collections.abc.Sequence[object] | None = None, "
    "return_lse: bool = False, *, dropout: fusewise._typing.Operand = 0, "
    "seed: fusewise._typing.Operand | None = None, sequence: fusewise._typing.Operand = 0) "
    "-> typing.Any";

Expr as_operand(const char* what, nb::handle object) {
  if (Converter<Expr>::accepts(object)) return load<Expr>(object);
  throw TypeError(std::string("attention: ") + what + " must be an expression or an array, not " +
                  nb::inst_name(object).c_str() + ".");
}

nb::object attend(const Expr& q, const Expr& k, const Expr& v, bool causal,
                  const std::optional<Expr>& scale, nb::handle score, nb::handle mask,
                  nb::handle lengths, bool return_lse, const Expr& dropout,
                  const std::optional<Expr>& seed, const Expr& sequence) {
  AttentionOptions options{
      .causal = causal, .scale = scale, .dropout = dropout, .seed = seed, .sequence = sequence};
  if (is_list_or_tuple(lengths)) {
    static constinit Imported from_list("fusewise._creation", "indices_from_list");
    options.lengths = load<Expr>(from_list(lengths, q.device(), nb::none()));
  } else if (!lengths.is_none()) {
    options.lengths = as_operand("lengths", lengths);
  }
  if (!score.is_none()) {
    if (PyCallable_Check(score.ptr()) == 0)
      throw TypeError("attention: score must be a function of (s, batch, head, query, key).");
    options.score = [&](const Expr& s, const ScorePosition& at) {
      return as_operand("the result of score", score(s, at.batch, at.head, at.query, at.key));
    };
  }
  if (PyCallable_Check(mask.ptr()) != 0) {
    options.mask = [&](const ScorePosition& at) {
      return as_operand("the result of mask", mask(at.batch, at.head, at.query, at.key));
    };
  } else if (!mask.is_none()) {
    options.mask = as_operand("a mask that is not a function", mask);
  }
  if (!return_lse) return nb::cast(attention(q, k, v, options));
  const auto [output, lse] = attention_and_lse(q, k, v, options);
  return nb::make_tuple(output, lse);
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.def(
      "attention", &attend, "q"_a, "k"_a, "v"_a, "causal"_a = false, "scale"_a = nb::none(),
      "score"_a = nb::none(), "mask"_a = nb::none(), "lengths"_a = nb::none(),
      "return_lse"_a = false, nb::kw_only(), "dropout"_a = 0, "seed"_a = nb::none(),
      "sequence"_a = 0, nb::sig(signature),
      "softmax(scale * q @ k.T) @ v for each head, without storing the scores.\n\n"
      "q has the shape (batches..., heads, queries, d), and k and v (batches..., kv_heads, keys, "
      "d). `score(s, batch, head, query, key)` is an element-wise formula of the scaled scores. "
      "`mask` is a bool array, or a formula `mask(batch, head, query, key)`, that is true where a "
      "query may attend to a key. `lengths` says how many keys each batch entry uses, and the last "
      "query has the position of the last of them. With `return_lse`, the logsumexp of each "
      "query's scores is a second result. `dropout` is the probability that a weight is dropped, "
      "and needs a `seed`. That and `sequence` are as in `random.dropout`.");
}

}  // namespace fusewise::python
