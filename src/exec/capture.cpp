#include "exec/capture.hpp"

#include <map>

#include "core/scalar_bits.hpp"
#include "core/small_map.hpp"
#include "exec/outputs.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::exec {

void Leaves::set(std::span<const Argument> arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&arguments[i]);
    tensors[i] = tensor != nullptr ? &tensor->internals() : nullptr;
    scalars[i] = std::get_if<Scalar>(&arguments[i]);
  }
}

Capture::Capture(std::span<const Expr> exprs, const Call& made, std::pmr::memory_resource* memory,
                 const kernel::Backend* chosen)
    : call(made),
      device(common_device(exprs, made)),
      backend(chosen != nullptr ? *chosen : kernel::backend_of(device)),
      key(memory),
      leaves(memory),
      inputs(memory),
      graph_(converted_for_outputs(exprs, made, memory)),
      parameters_(memory),
      neighbours_(memory) {
  key.add(device.type, device.index, call.order, call.precision, call.arguments.size(),
          call.out.size(), exprs.size(), graph_.size());
  add_graph(memory);
  add_layouts(memory);
}

void Capture::add_graph(std::pmr::memory_resource* memory) {
  inputs.reserve(static_cast<std::size_t>(graph_.size()));
  parameters_.reserve(static_cast<std::size_t>(graph_.size()));
  leaves.tensors.reserve(call.arguments.size() + graph_.size());
  leaves.scalars.reserve(call.arguments.size() + graph_.size());
  leaves.tensors.resize(call.arguments.size());
  leaves.scalars.resize(call.arguments.size());
  leaves.set(call.arguments);
  SmallMap tensor_positions(memory), scalar_positions(memory);
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    const Node& node = graph_.node(vertex);
    if (const Input* input = node.as_input()) {
      // It is asked once, since another thread's write may redirect an input at any time.
      const TensorData& data =
          inputs.emplace_back(input, &input->tensor(call.trace)).second->internals();
      Handle& position = tensor_positions[&data];
      if (position == none) position = append(leaves.tensors, &data);
      parameters_.push_back({static_cast<std::size_t>(position)});
      key.add(static_cast<std::uint8_t>(node.kind.index()), position);
    } else if (const Scalar* scalar = node.as<Scalar>()) {
      // Only which scalars are equal is in the key, for common subexpressions to rely on.
      const Handle position = append(leaves.scalars, scalar);
      Handle& first = scalar_positions[scalar_bits(*scalar)];
      if (first == none) first = position;
      parameters_.push_back(
          {static_cast<std::size_t>(position), 0, static_cast<std::size_t>(first)});
      key.add(static_cast<std::uint8_t>(node.kind.index()), node.dtype, first);
    } else {
      if (const auto* parameter = node.as<Node::Parameter>()) check_trace(*parameter, call.trace);
      add_attributes(node, key);
      key.add(static_cast<Handle>(node.inputs.size()));
      for (const Handle operand : graph_.inputs(vertex)) key.add(operand);
    }
  }
  for (const Handle root : graph_.roots()) key.add(root);
}

Graph Capture::take_abstract_graph() {
  // Two tensors with the same elements, such as `w.T` written twice, are one value.
  std::map<std::string, std::size_t> first_with_elements;
  auto next = parameters_.begin();
  return rewrite::apply_rule(std::move(graph_), [&](const Expr& expr) -> std::optional<Expr> {
    const Node& node = node_of(expr);
    if (node.as_input() == nullptr && node.as<Scalar>() == nullptr) return {};
    Node::Parameter parameter = *next++;
    if (!node.is_weak) {
      const TensorData& data = *leaves.tensors[parameter.position];
      Key elements;
      elements.add(data.address(), data.dtype);
      elements.add_dims(data.layout.shape);
      elements.add_dims(data.layout.strides);
      parameter.equal_to =
          first_with_elements.emplace(elements.bytes(), parameter.position).first->second;
    }
    return make_node(parameter, node.dtype, node.shape, {}, node.flags());
  });
}

std::pair<fuse::Fused, std::vector<kernel::Buffer>> Capture::plan() {
  const Graph graph = rewrite::run_passes(take_abstract_graph());
  std::vector<kernel::Buffer> buffers(kernel::output_buffer(graph.roots().size()));
  for (const TensorData* data : leaves.tensors)
    buffers.push_back(data != nullptr ? buffer_of(*data) : kernel::Buffer());
  assign_outputs(graph, call, buffers);
  fuse::Fused fused = fuse::fuse({graph, buffers, call.out.size(), neighbours_, backend});
  return {std::move(fused), std::move(buffers)};
}

}  // namespace fusewise::exec
