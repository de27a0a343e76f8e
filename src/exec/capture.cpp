#include "exec/capture.hpp"

#include <map>

#include "core/numbering.hpp"
#include "core/scalar_bits.hpp"
#include "exec/outputs.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::exec {

Capture::Capture(std::span<const Expr> exprs, const Call& made, Leaves& found,
                 std::pmr::memory_resource* memory, const kernel::Backend* chosen)
    : call(made),
      device(common_device(exprs, made)),
      backend(chosen != nullptr ? *chosen : kernel::backend_of(device)),
      key(memory),
      leaves(found),
      graph_(converted_for_outputs(exprs, made, memory)),
      numbers_(memory),
      neighbours_(memory) {
  key.add(device.type, device.index, call.order, call.precision, call.arguments.size(),
          call.out.size(), exprs.size(), graph_.size());
  add_graph(memory);
  add_layouts(memory);
}

void Capture::add_graph(std::pmr::memory_resource* memory) {
  constexpr std::size_t typical = 8;
  leaves.inputs.reserve(typical);
  leaves.tensors.reserve(typical);
  leaves.scalars.reserve(typical);
  numbers_.reserve(2 * typical);
  Numbering tensor_number(memory), scalar_number(memory);
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    const Node& node = graph_.node(vertex);
    const auto kind = static_cast<std::uint8_t>(node.kind.index());
    if (const Input* input = node.as_input()) {
      // It is asked once, since another thread's write may redirect an input at any time.
      const TensorData& data =
          leaves.inputs.emplace_back(input, &input->tensor(call.trace)).second->internals();
      const std::size_t number = numbers_.emplace_back(tensor_number(&data));
      if (number == leaves.tensors.size()) leaves.tensors.push_back(&data);
      key.add(kind, static_cast<Handle>(number));
    } else if (const Scalar* scalar = node.as<Scalar>()) {
      // Only which scalars are equal is in the key, for common subexpressions to rely on.
      leaves.scalars.push_back(scalar);
      key.add(kind, node.dtype,
              static_cast<Handle>(numbers_.emplace_back(scalar_number(scalar_bits(*scalar)))));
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
  const std::size_t first = call.arguments.size();
  std::size_t scalars = 0;
  auto number = numbers_.begin();
  return rewrite::apply_rule(
      std::move(graph_), kinds_of<Node::TensorInput, Scalar>, [&](const Expr& expr) {
        const Node& node = node_of(expr);
        Node::Parameter parameter{first + *number++};
        if (node.is_weak) {
          parameter.position = first + scalars++;
        } else {
          const TensorData& data = *leaves.tensors[parameter.position - first];
          Key elements;
          elements.add(data.address(), data.dtype);
          elements.add_dims(data.layout.shape);
          elements.add_dims(data.layout.strides);
          parameter.value_number =
              first_with_elements.emplace(elements.bytes(), parameter.position).first->second;
        }
        return make_node(parameter, node.dtype, node.shape, {}, node.flags());
      });
}

std::pair<fuse::Fused, std::vector<kernel::Buffer>> Capture::plan() {
  const Graph graph = rewrite::run_passes(take_abstract_graph());
  std::vector<kernel::Buffer> buffers(kernel::output_buffer(graph.roots().size()));
  Values{call.arguments, leaves}.for_each_tensor([&](const TensorData* data) {
    buffers.push_back(data != nullptr ? buffer_of(*data) : kernel::Buffer());
  });
  assign_outputs(graph, call, buffers);
  fuse::Fused fused = fuse::fuse({graph, buffers, call.out.size(), neighbours_, backend});
  return {std::move(fused), std::move(buffers)};
}

}  // namespace fusewise::exec
