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

/// What a plan runs on. Positions of tensors, and of scalars, count the arguments first.
struct Values {
  std::span<const Argument> arguments;
  const Leaves& leaves;

  const Scalar& scalar(std::size_t position) const {
    return position < arguments.size() ? std::get<Scalar>(arguments[position])
                                       : *leaves.scalars[position - arguments.size()];
  }
  /// It is given null for each argument that is a scalar.
  void for_each_tensor(const auto& visit) const {
    for (const Argument& argument : arguments) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      visit(tensor != nullptr ? &tensor->internals() : nullptr);
    }
    for (const TensorData* data : leaves.tensors) visit(data);
  }
};

/// Splits a call into its leaves, and a key for the rest: the structure of its graph, the layouts
/// of its tensors, and how they lie to each other. Calls with one key can share a plan.
class Capture {
 public:
  /// It fills in `found`. `backend` is by default that of the expressions' device.
  Capture(std::span<const Expr> exprs, const Call& made, Leaves& found,
          std::pmr::memory_resource* memory, const kernel::Backend* chosen = nullptr);

  /// Runs the passes and fuses their result, once. Only a miss in the plan cache needs it.
  std::pair<fuse::Fused, std::vector<kernel::Buffer>> plan();

  const Call& call;
  Device device;
  const kernel::Backend& backend;
  Key key;
  Leaves& leaves;

 private:
  void add_graph(std::pmr::memory_resource* memory);
  /// The graph with a parameter in place of each leaf, so that it holds no values.
  Graph take_abstract_graph();

  // These are in layouts.cpp.
  void add_layouts(std::pmr::memory_resource* memory);
  void add_overlaps(std::span<const TensorData* const> tensors, std::pmr::memory_resource* memory);
  void find_neighbours(std::span<const TensorData* const> tensors, std::size_t first_buffer);

  Graph graph_;
  /// Of each tensor and scalar, in the order of the vertices: equal ones have one number.
  std::pmr::vector<std::size_t> numbers_;
  std::pmr::vector<kernel::FixedDistance> neighbours_;
};

}  // namespace fusewise::exec
