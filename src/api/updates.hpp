#pragma once

#include "api/trace.hpp"

namespace fusewise {

/// The assignments that a traced function makes to its arguments. They are outputs of its plan, so
/// they take effect together and after all its reads.
class Updates {
 public:
  /// Takes the assignments out of a finished trace, and returns their values.
  std::vector<Expr> take_from(Trace& trace);
  /// The function reads `tensor` beside its arguments.
  void note_captured(const Tensor& tensor) {
    if (!updates_.empty()) captured_.push_back(tensor);
  }

  std::size_t size() const { return updates_.size(); }
  std::vector<std::size_t> arguments() const;

  struct Targets {
    /// The positions of the updates that are made. An output over the same elements supersedes one.
    std::vector<std::size_t> made;
    std::vector<Tensor> tensors;
  };
  /// Throws if the function would have seen one of its updates under another name.
  Targets find_targets(std::span<const Argument> arguments, std::span<const Tensor> out) const;

 private:
  struct Update {
    std::size_t argument;
    ViewChain view;
    std::int64_t time;
  };

  void check_aliases(std::span<const Argument> arguments, std::span<const Tensor> targets) const;

  std::vector<Update> updates_;
  /// For each argument, by the trace's clock.
  std::vector<std::int64_t> last_reads_;
  std::vector<Tensor> captured_;
};

}  // namespace fusewise
