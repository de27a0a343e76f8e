#pragma once

#include "fuse/fuse.hpp"

namespace fusewise::fuse {

using namespace kernel;

/// What lies beneath a vertex.
struct Facts {
  /// The work for one element if nothing beneath it were shared or stored. It saturates.
  int cost = 0;
  /// The last matmul at or beneath it, whose epilogue it can be, and the longest chain of them.
  Handle product = none;
  int chain = 0;
  /// The reduction at or beneath it whose kernel it can be part of.
  Handle reduction = none;
};

/// What a reduction runs over.
struct Rows {
  const Shape& shape;
  std::size_t axis;
};

/// Elements that can be read where they are.
struct Stored {
  std::size_t buffer;
  /// From the buffer's base.
  Layout layout;
};

/// A request's graph, with the facts that fusion needs.
class Dag {
 public:
  explicit Dag(const Request& planned);

  Handle size() const { return request.graph.size(); }
  const Node& node(Handle vertex) const { return request.graph.node(vertex); }
  Handle input(Handle vertex, std::size_t i) const { return request.graph.inputs(vertex)[i]; }
  const Facts& facts(Handle vertex) const { return facts_[vertex]; }

  /// Whether it is a scalar that kernels are given.
  bool is_scalar_argument(Handle vertex) const {
    return node(vertex).is_host_scalar() &&
           (!request.computes_scalars || node(vertex).inputs.empty());
  }
  Rows rows(Handle reduction) const;
  /// The elements of a vertex that is only views of a tensor.
  std::optional<Stored> find_stored(Handle vertex, int views_left = 8) const;
  BitAddress address_of(const Stored& stored) const;

  /// The facts of a vertex that costs `cost`, and is computed from `inputs` in the same kernel.
  Facts facts_over(Handle vertex, std::span<const Handle> inputs, int cost) const;

  const Request& request;

 private:
  std::vector<Facts> facts_;
};

/// Labels each vertex with its connected component, in a request over many tensors; otherwise it is
/// empty. If each component keeps to its own kernels, those come out alike and share launches.
std::vector<Handle> find_components(const Dag& dag);

}  // namespace fusewise::fuse
