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
  /// So many outputs may be tensors of the caller's at some run. The rest are always new.
  std::size_t callers_outputs = out.size();
};

/// The tensors and scalars that some expressions hold.
struct Leaves {
  explicit Leaves(std::pmr::memory_resource* memory)
      : inputs(memory), tensors(memory), scalars(memory) {}

  /// Where each input had its elements.
  std::pmr::vector<std::pair<const Input*, const Tensor*>> inputs;
  /// The distinct ones.
  std::pmr::vector<const TensorData*> tensors;
  std::pmr::vector<const Scalar*> scalars;
};

/// What a plan runs on. Positions of tensors, and of scalars, count the arguments first. To a GPU's
/// plan, a number in a CPU tensor is a scalar too.
struct Values {
  std::span<const Argument> arguments;
  const Leaves& leaves;

  /// After the leaves' scalars come their tensors. A tensor gives the bits that it holds now.
  Scalar scalar(std::size_t position) const;
  /// It is given null for each argument that is a scalar.
  void for_each_tensor(const auto& visit) const {
    for (const Argument& argument : arguments) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      visit(tensor != nullptr ? &tensor->internals() : nullptr);
    }
    for (const TensorData* data : leaves.tensors) visit(data);
  }
};

/// Sorted pairs of a scalar's position and that of an earlier one with the same value. Work on both
/// may then be done once.
using EqualScalars = std::vector<std::pair<std::size_t, std::size_t>>;

/// A plan that is not yet compiled.
struct Planned {
  fuse::Fused fused;
  std::vector<kernel::Buffer> buffers;
  std::size_t outputs;
  /// It is right only while these hold.
  EqualScalars relies_on = {};
  /// The positions of the scalars that the expressions hold. Any other may change between runs.
  std::pair<std::size_t, std::size_t> fixed_scalars = {};
};

/// Splits a call into its leaves, and a key for the rest: the structure of its graph, the layouts
/// of its tensors, and how they lie to each other. Calls with one key can share a plan.
class Capture {
 public:
  /// It fills in `found`. `backend` is by default that of the expressions' device.
  Capture(std::span<const Expr> exprs, const Call& made, Leaves& found,
          std::pmr::memory_resource* memory, const kernel::Backend* chosen = nullptr);

  /// Of the scalars that the expressions hold, each with the first that has its value.
  EqualScalars equal_scalars() const;
  /// Runs the passes and fuses their result, once. Only a miss in the plan cache needs it.
  Planned plan(const EqualScalars& equal);

  const Call& call;
  Device device;
  const kernel::Backend& backend;
  Key key;
  Leaves& leaves;

 private:
  void add_graph(std::pmr::memory_resource* memory);
  /// The graph with a parameter in place of each leaf, so that it holds no values.
  Graph take_abstract_graph(const EqualScalars& equal);
  /// Where a GPU's plan reads a CPU tensor, it takes a scalar instead.
  Graph with_host_numbers_as_scalars(Graph graph) const;

  // These are in layouts.cpp.
  void add_layouts(std::pmr::memory_resource* memory);
  void add_overlaps(std::span<const TensorData* const> tensors, std::pmr::memory_resource* memory);
  void find_neighbours(std::span<const TensorData* const> tensors, std::size_t first_buffer);

  Graph graph_;
  /// For each input, its place among the distinct tensors.
  std::pmr::vector<std::size_t> tensor_numbers_;
  std::pmr::vector<kernel::FixedDistance> neighbours_;
};

}  // namespace fusewise::exec
