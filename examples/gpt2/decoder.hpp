#pragma once

#include <vector>

#include "weights.hpp"

namespace gpt2 {

/// Greedy decoding with a KV cache. The state stays on the device and a step rewrites it in place,
/// so every step is the same launches with the same arguments.
class Decoder {
 public:
  /// Compiles the step that adds `count` tokens to `prompt`, on the device of the weights.
  Decoder(const Weights& weights, const std::vector<std::int64_t>& prompt, std::int64_t count);

  /// Reads one token, and chooses the likeliest next one unless the prompt gives it.
  void step(fw::Stream stream = {}) const;
  /// How many steps fill `tokens()`.
  std::int64_t steps() const { return tokens().size() - 1; }
  /// Goes back to the first token of the prompt.
  void rewind() const;

  /// The prompt, the tokens chosen so far, and -1 for each that is still to come.
  const fw::Tensor& tokens() const;
  /// The latest step's scores for the next token, of shape (1, vocabulary).
  const fw::Tensor& logits() const;

 private:
  fw::Tensor first_tokens_;
  std::vector<fw::Tensor> state_;
  std::vector<fw::Argument> arguments_;
  fw::Plan plan_;
};

}  // namespace gpt2
