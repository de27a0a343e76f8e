#pragma once

#include "graph/graph.hpp"

namespace fusewise::autodiff {

/// A function with its gradients. Their only leaves are scalars, indices and these parameters.
struct Joint {
  std::span<const Expr> parameters;
  std::span<const Expr> outputs;
  std::span<const Expr> cotangents;
  std::span<const Expr> gradients;
};

/// Both passes as one graph, in which composites are expanded and equal nodes are one.
class JointGraph {
 public:
  explicit JointGraph(const Joint& joint);

  struct Facts {
    /// The forward pass computes it.
    bool is_forward = false;
    /// It does so outside any composite.
    bool is_written_forward = false;
    /// The gradients are computed from it.
    bool is_needed = false;
    bool has_cotangent = false;
    /// Its stored form has all the bits that later operations see.
    bool is_exact = false;
    /// Its position among the parameters followed by the outputs, if one of those holds it.
    std::optional<std::size_t> holder = {};
    /// As it was before the expansion. Absent if only an expansion has it.
    std::optional<Expr> written = {};

    /// Whether it is a step inside a composite, which a gradient may have written out again.
    bool is_internal() const { return !written || (is_forward && !is_written_forward); }
  };

  Graph graph;
  std::vector<Facts> facts;
  std::vector<Handle> gradients;
  /// The elements of all the parameters, and of all the outputs.
  double input_size = 0;
  double output_size = 0;

 private:
  JointGraph(const Joint& joint, const Graph& written);
};

/// A value that the forward pass leaves for the backward pass.
struct Saved {
  Expr value;
  std::optional<std::size_t> holder;
  /// The dtype that holds it exactly.
  DType dtype;
  /// It is a step inside a composite. Second derivatives compute it again.
  bool is_internal;
};

/// Whatever `gradients` need beside the cotangents can be computed from these.
std::vector<Saved> choose_saved(const Joint& joint);

/// `exprs`, with each of `new_values` in place of whatever equals the same one of `old_values`.
std::vector<Expr> substitute(std::span<const Expr> exprs, std::span<const Expr> old_values,
                             std::span<const Expr> new_values, bool expands_composites);

/// The parameters that `exprs` read.
std::vector<Expr> parameters_of(std::span<const Expr> exprs);

}  // namespace fusewise::autodiff
