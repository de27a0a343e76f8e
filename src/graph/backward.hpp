#pragma once

#include "graph/build.hpp"

namespace fusewise {

/// One node's step of backpropagation. Its rule takes the cotangent, which is the gradient by the
/// node's result, and passes each input its part.
class Backward {
 public:
  /// A part of an input's cotangent.
  struct Part {
    std::size_t input;
    Expr value;
    bool is_masked;
    /// Every line along each of these axes has an element that is not masked.
    AxisSet spared = {};
  };

  /// `is_masked` says that a `where` or the like may have put zeros in the cotangent.
  Backward(const Expr& result, Expr cotangent, bool is_masked, std::vector<bool> is_wanted)
      : result_(result),
        cotangent_(std::move(cotangent)),
        is_masked_(is_masked),
        is_wanted_(std::move(is_wanted)) {}

  const Expr& result() const { return result_; }
  const Node& node() const { return node_of(result_); }
  const Node::Composite& composite() const { return *node().as<Node::Composite>(); }
  const Expr& input(std::size_t i) const { return node().inputs[i]; }
  /// It has the result's shape, and either its dtype or the one that it is computed in.
  Expr cotangent() const;
  /// The same, but with an extent of 1 along the axes where it is known to repeat.
  const Expr& compact_cotangent() const { return cotangent_; }
  bool is_masked() const { return is_masked_; }
  bool wants(std::size_t input) const { return is_wanted_[input]; }

  /// `value` may have any inexact dtype. It is summed along the axes where the input broadcasts to
  /// it, and repeats along those where it broadcasts to the input.
  void pass(std::size_t input, const Expr& value) { add({input, value, is_masked_}); }
  /// For a value that is zero where the input had no effect.
  void pass_masked(std::size_t input, const Expr& value, AxisSet its_spared = {}) {
    add({input, value, true, its_spared});
  }
  /// For a rule in which each element of the cotangent reaches all those along `axes`.
  void pass_mixed(std::size_t input, AxisSet axes, const Expr& value) {
    add({input, value, is_masked_ && (spared & axes).none()});
  }

  /// `product` is `factor` times a derivative, which may be NaN where a mask has made `factor` 0.
  Expr guarded(const Expr& factor, const Expr& product) const;
  /// The same for a product that mixes the cotangent along `axes`.
  Expr guarded_rows(const Axes& axes, const Expr& product) const;

  std::span<const Part> parts() const { return parts_; }

  /// Of attention's logsumexp, which shares the step of its attention.
  std::optional<Expr> lse_cotangent;
  /// Of the cotangent. See `Part`.
  AxisSet spared;

 private:
  void add(Part part) {
    if (wants(part.input)) parts_.push_back(std::move(part));
  }

  Expr result_;
  Expr cotangent_;
  bool is_masked_;
  std::vector<bool> is_wanted_;
  std::vector<Part> parts_;
};

/// `product`, but 0 where `factor` is.
Expr unless_zero(const Expr& factor, const Expr& product);

/// Whether `x` is one of the elements that gave `extreme`, their maximum or minimum.
Expr is_extreme(const Expr& x, const Expr& extreme);

inline void has_no_gradient(Backward& /*step*/) {}

inline bool stops_gradients(const Node& node) {
  const auto* composite = node.as<Node::Composite>();
  return kind_of(node.dtype) < Kind::floating ||
         (composite != nullptr && &composite->definition->differentiate == &has_no_gradient);
}

/// The formula of a composite that only changes how gradients flow.
inline Expr first_input(std::span<const Expr> inputs, const Node::Composite& /*composite*/) {
  return inputs[0];
}

}  // namespace fusewise
