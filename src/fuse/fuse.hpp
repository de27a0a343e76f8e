#pragma once

#include "graph/graph.hpp"
#include "kernel/backend.hpp"
#include "kernel/hazards.hpp"

namespace fusewise::fuse {

struct Request {
  /// As the passes leave it. A tensor parameter's position counts among the input buffers.
  const Graph& graph;
  /// The scratch, an output for each root, and the inputs.
  std::span<const kernel::Buffer> buffers;
  /// The first so many outputs are the caller's, and may overlap inputs.
  std::size_t given;
  /// Sorted by buffer. Kernels may reach these together, as they do the colours of a pixel.
  std::span<const kernel::FixedDistance> neighbours;
  const kernel::Backend& backend;
  Precision precision = Precision::reproducible;
  /// So many outputs may be the caller's at some run. Indices are checked before those are written,
  /// if the back end can. The rest are always new, so they can be written early and read again.
  std::size_t callers_outputs = 0;
  /// Whether to compute host scalars in the kernels, rather than pass them in.
  bool computes_scalars = false;
};

struct Fused {
  kernel::Sequence sequence;
  kernel::Hazards hazards;
  /// The scalars that the kernels need the host to compute.
  std::pmr::vector<Expr> computed;
};

/// Makes kernels of a graph, such that its inputs act as if read before any output is written.
/// Fails only if a `Node::ReduceRuns` cannot be part of its product's kernel.
std::optional<Fused> fuse(const Request& request);

}  // namespace fusewise::fuse
