#pragma once

#include "plan/draft.hpp"

namespace fusewise::kernel {

/// A quick test of whether a draft stays right when its arguments and outputs move. It may say no
/// where the answer is yes; planning again then decides exactly.
class Hazards {
 public:
  Hazards(const Request& request, const Draft& draft);

  bool are_absent(std::span<const Argument> arguments, std::span<const Tensor> outputs) const;

 private:
  /// An input that is read while outputs are being written.
  struct Read {
    /// Absent for a captured tensor, which never moves.
    std::optional<std::size_t> argument;
    /// From the argument's address, as the hull is.
    BitAddress first_element;
    int element_bits;
    Shape shape;
    Strides strides;
    Hull hull;
    bool precedes_scatters;
    /// The outputs that may have the argument's address: the update is then in place.
    std::vector<std::size_t> twins = {};
  };

  struct Output {
    /// From its address.
    Hull hull;
    bool has_stores = false;
  };

  void add_accesses(const Draft& draft, const KernelDraft& kernel);

  std::vector<Read> reads_;
  std::vector<Output> outputs_;
  /// Each with the distance from its input to its output.
  std::vector<std::pair<Alias, BitAddress>> aliases_;
};

}  // namespace fusewise::kernel
