// Where a graph reads the tensors and expressions that a user differentiates by.

#pragma once

#include "api/lineage.hpp"
#include "autodiff/backpropagate.hpp"
#include "graph/view_chain.hpp"

namespace fusewise::autodiff {

/// A node that holds elements of an input.
struct Site {
  Expr node;
  /// If it is a tensor, the copies that lead from it to the input.
  std::vector<Copy> copies = {};
};

struct InputSites {
  /// Takes the cotangent of each site.
  std::optional<Expr> add_up(std::span<const std::optional<Cotangent>> cotangents) const;

  /// The input is `view` of `base`, and its gradient is that view of the gradient by `base`.
  Expr base;
  ViewChain view;
  std::vector<Site> sites = {};
};

/// Throws if an input has no site, or if its gradient would lack a part.
std::vector<InputSites> find_sites(std::string_view operation, std::span<const Expr> outputs,
                                   std::span<const Expr> inputs);

/// "float32 of shape (2, 3)".
std::string describe(const Expr& x);

}  // namespace fusewise::autodiff
