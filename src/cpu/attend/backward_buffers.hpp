#pragma once

#include "cpu/attend/backward_blocking.hpp"

namespace fusewise::host {

/// A thread's memory for attention's backward pass. A right matrix has a row for each panel.
struct BackwardBuffers {
  /// What the keys have in common with the values.
  struct Side {
    /// The tile's queries or cotangents, as left matrices.
    Rows rows;
    Rows transposed_rows;
    /// The span's keys or values, as a right matrix for those rows.
    Rows columns;
    /// A strip's products of the two.
    Rows products;
    /// The right matrix for the transposed rows: the scores' gradients, or the weights.
    Rows factors;
    Rows rounded_factors;
  };

  BackwardBuffers(const kernel::Attention& attention, const BackwardBlocking& blocking);

  Side keys = {};
  Side values = {};
  /// As a right matrix for the scores' gradients.
  Rows packed_keys = {};
  Rows query_sums = {};
  Rows slopes = {};
  Rows allowed = {};
  /// A span's sums on their way to memory, or rows that have been made finite.
  Rows stage = {};
};

}  // namespace fusewise::host
