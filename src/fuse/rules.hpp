#pragma once

#include "fuse/builder.hpp"

namespace fusewise::fuse {

/// How one kind of node fuses; each has a file in nodes/. The defaults suit a node that is computed
/// from the same position of each input.
class Rules {
 public:
  virtual Facts analyze(const Dag& dag, Handle vertex) const;
  /// The dtypes of the temporaries that would hold it.
  virtual std::vector<DType> result_dtypes(const Node& node) const {
    return {temporary_dtype(node)};
  }

  /// Gets it written to `target`.
  virtual void write(Partition& partition, Handle vertex, const Place& target, int level) const;
  /// Whether the group of a use can compute it.
  virtual bool fits(const Partition& partition, Handle vertex, const Use& use) const;
  /// Decides whether to store it, now that all its uses are known.
  virtual void place(Partition& partition, Handle vertex) const;
  /// Makes the group of a use compute it, which adds uses of its inputs.
  virtual void expand(Partition& partition, Handle vertex, Handle use) const;

  /// Adds the terms that compute it for a use, and returns that of its first result.
  virtual TermId build(Builder& builder, Handle vertex, const Use& use) const = 0;

 protected:
  ~Rules() = default;

  /// Whether it has to be stored, whatever that costs.
  bool needs_storing(const Partition& partition, Handle vertex) const;
};

/// For a node that writes itself to a temporary in pieces, and that no kernel computes.
class PiecewiseRules : public Rules {
 public:
  void place(Partition& partition, Handle vertex) const final;
  TermId build(Builder&, Handle, const Use&) const final { std::terminate(); }

 protected:
  ~PiecewiseRules() = default;
};

template <class Kind>
constexpr Kind instance{};

const Rules& rules_for(const Node::Parameter&);
const Rules& rules_for(const Node::Index&);
const Rules& rules_for(const Node::Compute&);
const Rules& rules_for(const Node::AffineView&);
const Rules& rules_for(const Node::MaskedView&);
const Rules& rules_for(const Node::Window&);
const Rules& rules_for(const Node::Reshape&);
const Rules& rules_for(const Node::Bitcast&);
const Rules& rules_for(const Node::Barrier&);
const Rules& rules_for(const Node::Concat&);
const Rules& rules_for(const Node::Matmul&);
const Rules& rules_for(const Node::Attention&);
const Rules& rules_for(const Node::AttentionLse&);
const Rules& rules_for(const Node::AttentionBackward&);
const Rules& rules_for(const Node::AttentionGradient&);
const Rules& rules_for(const Node::Reduce&);
const Rules& rules_for(const Node::PartialSums&);
const Rules& rules_for(const Node::ReduceRuns&);
const Rules& rules_for(const Node::Scan&);
const Rules& rules_for(const Node::Sort&);
const Rules& rules_for(const Node::Result&);
const Rules& rules_for(const Node::Gather&);
const Rules& rules_for(const Node::Scatter&);
const Rules& rules_for(const Node::LastWriter&);

const Rules& rules_of(const Node& node);

inline bool has_one_use(const Partition& partition, Handle vertex) {
  return std::next(partition.uses_of[vertex].begin()) == partition.uses_of[vertex].end();
}

inline Group scattering_group(int level, const Shape& shape, int turn = 0) {
  return {.level = level, .shape = shape, .has_met_product = true, .scatters = true, .turn = turn};
}

/// With its last two axes swapped.
Layout transposed(Layout layout);
/// Turns the axes of a product's input into (batches..., rows or columns, K).
inline Layout k_last(const Layout& layout, Side side) {
  return side == Side::left ? layout : transposed(layout);
}

// These finish a kernel once its other terms are built.
void build_scatter(Builder& builder, const Partition::Scatter& scatter);
void build_contraction(Builder& builder, const Partition::Contraction& contraction);
void build_attention(Builder& builder, const Partition::AttentionPlan& plan);
void build_sort(Builder& builder, const Partition::SortPlan& plan);

}  // namespace fusewise::fuse
