#pragma once

#include "fuse/fuse.hpp"
#include "graph/patterns.hpp"

namespace fusewise::fuse {

using namespace kernel;

/// What lies beneath a vertex.
struct Facts {
  /// The work for one element if nothing beneath it were shared or stored. It saturates.
  int cost = 0;
  /// The last product or scan at or beneath it, whose epilogue it can be, and the longest chain of
  /// them.
  Handle product = none;
  int chain = 0;
  /// The reduction at or beneath it whose kernel it can be part of.
  Handle reduction = none;
  /// The elements of the largest tensor or total that it is computed from, or 0 if it is one.
  std::int64_t largest_source = 0;
};

/// What a reduction runs over.
struct Rows {
  const Shape& shape;
  /// In the order that they are reduced.
  Axes axes;
  /// The reduction of the first axis. Those of the others follow it in a chain.
  Handle first_step;
};

/// What an earlier partition showed about a vertex.
struct Obstacle {
  bool must_store = false;
  /// If not `none`, its temporary is to be contiguous along this axis.
  std::int8_t inner_axis = none;
  /// The lowest level that may write it.
  int level = 0;
  /// Of a product, a bit for each input that gets no prologue.
  std::uint8_t copied_inputs = 0;
};

/// Elements that can be read where they are.
struct Stored {
  std::size_t buffer;
  DType dtype;
  /// From the buffer's base.
  Layout layout;
};

/// A request's graph, with the facts that fusion needs.
class Dag {
 public:
  Dag(const Request& planned, std::span<const Obstacle> found);

  Handle size() const { return request.graph.size(); }
  const Node& node(Handle vertex) const { return request.graph.node(vertex); }
  Handle input(Handle vertex, std::size_t i) const { return request.graph.inputs(vertex)[i]; }
  const Facts& facts(Handle vertex) const { return facts_[vertex]; }
  /// Whether it has a window, or a tensor that is a view of windows.
  bool has_windows() const { return has_windows_; }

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
  /// For each vertex.
  std::span<const Obstacle> obstacles;

 private:
  std::vector<Facts> facts_;
  bool has_windows_;
};

/// The buffer that kernels may reach another from.
inline std::size_t anchor_of(const Request& request, std::size_t buffer) {
  const auto found =
      std::ranges::lower_bound(request.neighbours, buffer, {}, &FixedDistance::buffer);
  return found != request.neighbours.end() && found->buffer == buffer ? found->other : buffer;
}

/// The layout of the same bits as elements of `to`, if they are contiguous along the last axis, and
/// aligned when the layout's base is at `base`.
std::optional<Layout> bitcast_layout(Layout layout, DType from, DType to, BitAddress base);

/// Labels each vertex with its connected component, in a request over many tensors; otherwise it is
/// empty. If each component keeps to its own kernels, those come out alike and share launches.
std::vector<Handle> find_components(const Dag& dag);

}  // namespace fusewise::fuse
