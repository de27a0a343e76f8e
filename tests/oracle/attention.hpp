#pragma once

// Attention in the documented order of arithmetic, one query and one key at a time.

#include <fusewise/fusewise.hpp>

namespace fusewise::oracle {

/// One head, as CPU matrices.
struct AttentionCase {
  Tensor q;
  Tensor k;
  Tensor v;
  double scale;
  /// Of shape (queries, keys), as is the bias.
  Tensor mask;
  /// Stands for the score function `s + bias`.
  std::optional<Tensor> bias = {};
};

/// The unrounded output, and the logsumexp. For 16-bit floats they are those of
/// `Precision::portable`.
std::pair<Tensor, Tensor> attend_in_order(const AttentionCase& head);

/// The unrounded gradients of q, k and v, for a case whose queries all have keys.
std::vector<Tensor> differentiate_in_order(const AttentionCase& head, const Tensor& cotangent);

}  // namespace fusewise::oracle
