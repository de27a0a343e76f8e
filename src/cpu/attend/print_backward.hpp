// The step of attention's backward pass that lies between its products.
#pragma once

#include "cpu/attend/backward_blocking.hpp"
#include "cpu/attend/dropout.hpp"

namespace fusewise::host {

/// The arguments of `differentiate`, which takes a strip of rows from their scores to the weights
/// and the scores' gradients. `differentiate_partly` gives zeros where `allowed` has a 0.
struct BackwardCall {
  /// These have the pitch of a left matrix. The gradients are packed in the place of the scores.
  /// If the scores' own gradients are wanted, they take the place of the slopes.
  std::uintptr_t scores = 0;
  std::uintptr_t slopes = 0;
  /// The cotangents times the values.
  std::uintptr_t products = 0;
  /// A byte for each key of the span.
  std::uintptr_t allowed = 0;
  /// For each of `kernel::statistic_parts`, a word for each row.
  std::array<Rows, 3> statistics = {};
  /// Right matrices, at the strip's first row. If they are rounded, they are plain rows instead.
  std::uintptr_t weights = 0;
  std::uintptr_t gradients = 0;
  std::int64_t rows = 0;
  /// A multiple of a panel's columns.
  std::int64_t keys = 0;
  /// Of `SoftmaxScale`. A double holds either dtype's exactly.
  double factor = 0;
  double rate = 0;
  DropoutCall dropout = {};
};

void print_backward(LlvmText& text, const kernel::Attention& attention,
                    const BackwardBlocking& blocking);

}  // namespace fusewise::host
