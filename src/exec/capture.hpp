#pragma once

#include <fusewise/prepare.hpp>

#include "fuse/fuse.hpp"

namespace fusewise::exec {

/// All that a plan depends on, beside its expressions.
struct Call {
  /// For errors.
  std::string_view operation;
  /// For the first expressions. The rest get new tensors.
  std::span<const Tensor> out;
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
  /// The values of the parameters, and the call of `prepare` that they belong to; 0 for none.
  std::span<const Argument> arguments = {};
  std::uint64_t trace = 0;
};

/// What a plan runs on: the arguments, and then what the expressions hold. Both lists have a place
/// for each argument, which is null in one of them.
struct Leaves {
  explicit Leaves(std::pmr::memory_resource* memory) : tensors(memory), scalars(memory) {}
  void set(std::span<const Argument> arguments);

  std::pmr::vector<const TensorData*> tensors;
  std::pmr::vector<const Scalar*> scalars;
};

/// Splits a call into its leaves, and a key for the rest: the structure of its graph, the layouts
/// of its tensors, and how they lie to each other. Calls with one key can share a plan.
class Capture {
 public:
  /// `backend` is by default that of the expressions' device.
  Capture(std::span<const Expr> exprs, const Call& made, std::pmr::memory_resource* memory,
          const kernel::Backend* backend = nullptr);

  /// Runs the passes and fuses their result, once. Only a miss in the plan cache needs it.
  std::pair<fuse::Fused, std::vector<kernel::Buffer>> plan();

  const Call& call;
  Device device;
  const kernel::Backend& backend;
  Key key;
  Leaves leaves;
  /// Where each input of the expressions has its elements.
  std::pmr::vector<std::pair<const Input*, const Tensor*>> inputs;

 private:
  void add_graph(std::pmr::memory_resource* memory);
  /// The graph with a parameter in place of each leaf, so that it holds no values.
  Graph take_abstract_graph();

  // These are in layouts.cpp.
  void add_layouts(std::pmr::memory_resource* memory);
  void find_neighbours(std::span<const TensorData* const> tensors, std::size_t first_buffer);

  Graph graph_;
  /// For each tensor and scalar of the graph, in the order of its vertices.
  std::pmr::vector<Node::Parameter> parameters_;
  std::pmr::vector<kernel::FixedDistance> neighbours_;
};

}  // namespace fusewise::exec
