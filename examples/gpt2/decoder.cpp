#include "decoder.hpp"

#include <stdexcept>
#include <string>

namespace gpt2 {
namespace {

using fw::Expr;

/// The parts of the state. The caches are each block's keys, then its values, and have the shape
/// (heads, tokens, head_width).
enum Part : std::uint8_t { tokens_part, position_part, logits_part, first_cache_part };

Expr normalize(const Expr& x, const Affine& layer) {
  return fw::layer_norm(x, layer.weight.shape(), layer.weight, layer.bias);
}

Expr linear(const Expr& x, const Affine& layer) { return fw::matmul(x, layer.weight) + layer.bias; }

/// Adds this token's key and value to the caches, and attends to the tokens so far.
Expr attend(const Expr& qkv, const Expr& position, Expr& keys, Expr& values) {
  const Expr heads = fw::reshape(qkv, {3, -1, head_width});
  const Expr query = heads(0, {}, fw::newaxis);
  keys = fw::put(keys, position, heads(1), 1);
  values = fw::put(values, position, heads(2), 1);
  return fw::reshape(fw::attention(query, keys, values, {.lengths = position + 1}), {1, -1});
}

/// The whole step, as a pure function from one state to the next.
std::vector<Expr> next_state(const Weights& weights, std::span<const Expr> state) {
  const Expr &tokens = state[tokens_part], &position = state[position_part];
  std::vector<Expr> next(state.begin(), state.end());

  Expr x = fw::expand_dims(fw::take(weights.token_embeddings, fw::take(tokens, position), 0) +
                           fw::take(weights.position_embeddings, position, 0));
  auto caches = next.begin() + first_cache_part;
  for (const Block& block : weights.blocks) {
    const Expr qkv = linear(normalize(x, block.attention_norm), block.attention_in);
    x = x + linear(attend(qkv, position, caches[0], caches[1]), block.attention_out);
    const Expr hidden = fw::gelu_tanh(linear(normalize(x, block.mlp_norm), block.mlp_in));
    x = x + linear(hidden, block.mlp_out);
    caches += 2;
  }
  const Expr logits =
      fw::matmul(normalize(x, weights.final_norm), fw::matrix_transpose(weights.token_embeddings));

  const Expr following = position + 1, given = fw::take(tokens, following);
  next[tokens_part] = fw::put(tokens, following, fw::where(given < 0, fw::argmax(logits), given));
  next[position_part] = following;
  next[logits_part] = logits;
  return next;
}

/// An index out of range would read zeros without a word, so the host checks what it can.
fw::Tensor checked_tokens(const Weights& weights, std::vector<std::int64_t> prompt,
                          std::int64_t count) {
  using std::to_string;
  if (prompt.empty() || count < 1) {
    throw std::invalid_argument("Give at least one token id, and ask for at least one more.");
  }
  for (const std::int64_t id : prompt) {
    if (id < 0 || id >= weights.vocabulary()) {
      throw std::invalid_argument("There is no token " + to_string(id) + ": ids run from 0 to " +
                                  to_string(weights.vocabulary() - 1) + ".");
    }
  }
  if (count > weights.context() - std::ssize(prompt)) {
    throw std::invalid_argument("The sequence is too long: " + to_string(prompt.size()) +
                                " given and " + to_string(count) + " new tokens, in a context of " +
                                to_string(weights.context()) + ".");
  }
  prompt.resize(prompt.size() + count, -1);
  return fw::from_vector(prompt, {}, weights.token_embeddings.device());
}

std::vector<fw::Tensor> first_state(const Weights& weights, const fw::Tensor& tokens) {
  const fw::FillOptions integers{fw::int64, tokens.device()}, floats{fw::float32, tokens.device()};
  std::vector<fw::Tensor> state{fw::eval(tokens), fw::eval(fw::zeros({}, integers)),
                                fw::eval(fw::zeros({1, weights.vocabulary()}, floats))};
  // Attention ignores what lies beyond its length, so the caches need no first value.
  const fw::Shape cache{weights.heads(), tokens.size(), head_width};
  for (std::size_t i = 0; i < 2 * weights.blocks.size(); ++i)
    state.push_back(fw::empty(cache, fw::float32, tokens.device()));
  return state;
}

}  // namespace

Decoder::Decoder(const Weights& weights, const std::vector<std::int64_t>& prompt,
                 std::int64_t count)
    : first_tokens_(checked_tokens(weights, prompt, count)),
      state_(first_state(weights, first_tokens_)),
      arguments_(state_.begin(), state_.end()),
      plan_(fw::prepare([&](std::span<const Expr> state) { return next_state(weights, state); },
                        arguments_, {.out = state_})) {}

void Decoder::step(fw::Stream stream) const {
  plan_.run(arguments_, {.out = state_, .stream = stream});
}

void Decoder::rewind() const {
  fw::eval(first_tokens_, {.out = tokens()});
  fw::set_tensor(state_[position_part], 0);
}

const fw::Tensor& Decoder::tokens() const { return state_[tokens_part]; }
const fw::Tensor& Decoder::logits() const { return state_[logits_part]; }

}  // namespace gpt2
