#pragma once

#include <vector>

#include "graph/input.hpp"

namespace fusewise {

/// What a remembered value was computed from. It is watched as the formula's inputs would have
/// been.
struct Origin {
  struct Source {
    Source(const Tensor& tensor, Tensor of_elements)
        : input(tensor), fingerprint(std::move(of_elements)) {}

    Input input;
    /// A hash of the elements, which shows the writes that nothing else does.
    Tensor fingerprint;
  };

  /// The most recently read come first.
  std::vector<std::shared_ptr<const Source>> sources;
  /// See `History`.
  std::uint8_t rounds = 0;
};

}  // namespace fusewise
