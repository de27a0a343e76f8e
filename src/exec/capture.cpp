#include "exec/capture.hpp"

#include <cstring>
#include <fusewise/operations.hpp>
#include <map>

#include "core/numbering.hpp"
#include "core/scalar_bits.hpp"
#include "exec/outputs.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::exec {
namespace {

/// Pairs up the parameters beneath `scalars` that have one value number.
EqualScalars pairs_among(std::pmr::vector<Expr> scalars) {
  if (scalars.empty()) return {};
  const Graph graph(std::move(scalars));
  std::map<std::size_t, std::size_t> numbers, first_with_number;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (const auto* its = graph.node(vertex).as<Node::Parameter>())
      numbers[its->position] = its->value_number;
  }
  EqualScalars equal;
  for (const auto& [position, number] : numbers) {
    const auto [first, is_new] = first_with_number.try_emplace(number, position);
    if (!is_new) equal.emplace_back(position, first->second);
  }
  return equal;
}

/// The bits of its first element. A complex one has too many, and gives its value.
Scalar read_bits(const TensorData& data) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): addresses count bits.
  const auto* const address = reinterpret_cast<const void*>(data.address() / 8);
  if (is_complex(data.dtype)) return read_scalar(address, data.dtype);
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, ceil_divide(bit_width(data.dtype), 8));
  return bits >> data.address() % 8;
}

/// The element that `read_bits` gives as the scalar at `position`.
Expr from_bits(std::size_t position, DType dtype) {
  const Expr scalar = make_node(Node::Parameter{position}, is_complex(dtype) ? complex128 : uint64,
                                {}, {}, {.is_weak = true, .is_untyped = false});
  if (is_complex(dtype) || kind_of(dtype) <= Kind::integer) return astype(scalar, dtype);
  return bitcast(astype(scalar, integer_dtype(bit_width(dtype), false)), dtype);
}

}  // namespace

Scalar Values::scalar(std::size_t position) const {
  if (position < arguments.size()) {
    const auto* tensor = std::get_if<Tensor>(&arguments[position]);
    return tensor != nullptr ? read_bits(tensor->internals())
                             : std::get<Scalar>(arguments[position]);
  }
  position -= arguments.size();
  return position < leaves.scalars.size()
             ? *leaves.scalars[position]
             : read_bits(*leaves.tensors[position - leaves.scalars.size()]);
}

Capture::Capture(std::span<const Expr> exprs, const Call& made, Leaves& found,
                 std::pmr::memory_resource* memory, const kernel::Backend* chosen)
    : call(made),
      device(common_device(exprs, made)),
      backend(chosen != nullptr ? *chosen : kernel::backend_of(device)),
      key(memory),
      leaves(found),
      graph_(converted_for_outputs(exprs, made, memory)),
      tensor_numbers_(memory),
      neighbours_(memory) {
  key.add(device.type, device.index, call.order, call.precision, call.may_have_out,
          call.arguments.size(), call.out.size(), exprs.size(), graph_.size());
  add_graph(memory);
  add_layouts(memory);
}

void Capture::add_graph(std::pmr::memory_resource* memory) {
  constexpr std::size_t typical = 8;
  leaves.inputs.reserve(typical);
  leaves.tensors.reserve(typical);
  leaves.scalars.reserve(typical);
  tensor_numbers_.reserve(typical);
  Numbering tensor_number(memory);
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    const Node& node = graph_.node(vertex);
    const auto kind = static_cast<std::uint8_t>(node.kind.index());
    if (const Input* input = node.as_input()) {
      // It is asked once, since another thread's write may redirect an input at any time.
      const TensorData& data =
          leaves.inputs.emplace_back(input, &input->tensor(call.trace)).second->internals();
      const std::size_t number = tensor_numbers_.emplace_back(tensor_number(&data));
      if (number == leaves.tensors.size()) leaves.tensors.push_back(&data);
      key.add(kind, static_cast<Handle>(number));
    } else if (const Scalar* scalar = node.as<Scalar>()) {
      leaves.scalars.push_back(scalar);
      key.add(kind, node.dtype);
    } else {
      if (const auto* parameter = node.as<Node::Parameter>()) check_trace(*parameter, call.trace);
      add_attributes(node, key);
      key.add(static_cast<Handle>(node.inputs.size()));
      for (const Handle operand : graph_.inputs(vertex)) key.add(operand);
    }
  }
  for (const Handle root : graph_.roots()) key.add(root);
}

EqualScalars Capture::equal_scalars() const {
  EqualScalars equal;
  std::map<Numbering::Bits, std::size_t> first_with_bits;
  for (std::size_t position = call.arguments.size(); const Scalar* scalar : leaves.scalars) {
    const auto [first, is_new] = first_with_bits.try_emplace(scalar_bits(*scalar), position);
    if (!is_new) equal.emplace_back(position, first->second);
    ++position;
  }
  return equal;
}

Graph Capture::take_abstract_graph(const EqualScalars& equal) {
  const auto parameter = [](const Node& leaf, const Node::Parameter& kind) {
    return make_node(kind, leaf.dtype, leaf.shape, {}, leaf.flags());
  };
  // Two tensors with the same elements, such as `w.T` written twice, get one parameter.
  std::pmr::map<std::pmr::string, Expr> parameter_with_elements(tensor_numbers_.get_allocator());
  Key elements(tensor_numbers_.get_allocator().resource());
  auto tensor = tensor_numbers_.begin();
  std::size_t scalars = call.arguments.size();
  auto pair = equal.begin();
  return rewrite::apply_rule(
      std::move(graph_), kinds_of<Node::TensorInput, Scalar>, [&](const Expr& expr) {
        const Node& leaf = node_of(expr);
        if (leaf.is_weak) {
          const std::size_t position = scalars++;
          const bool is_paired = pair != equal.end() && pair->first == position;
          return parameter(leaf, {position, 0, is_paired ? (pair++)->second : position});
        }
        const std::size_t number = *tensor++;
        const TensorData& data = *leaves.tensors[number];
        elements.clear();
        elements.add(data.address(), data.dtype);
        elements.add_dims(data.layout.shape);
        elements.add_dims(data.layout.strides);
        return parameter_with_elements
            .emplace(elements.bytes(), parameter(leaf, {call.arguments.size() + number}))
            .first->second;
      });
}

Graph Capture::with_host_numbers_as_scalars(Graph graph) const {
  if (device == cpu()) return graph;
  const auto as_scalar = [&](const Expr& expr) -> std::optional<Expr> {
    if (expr.device() != cpu()) return {};
    std::size_t position = node_of(expr).as<Node::Parameter>()->position;
    if (position >= call.arguments.size()) position += leaves.scalars.size();
    return view_node(from_bits(position, expr.dtype()), {expr.shape()});
  };
  return rewrite::apply_rule(std::move(graph), kinds_of<Node::Parameter>, as_scalar);
}

Planned Capture::plan(const EqualScalars& equal) {
  std::pmr::vector<Expr> compared;
  std::vector<kernel::Buffer> buffers;
  const std::size_t first_input = kernel::output_buffer(graph_.roots().size());
  buffers.reserve(first_input + call.arguments.size() + leaves.tensors.size());
  buffers.resize(first_input);
  Values{call.arguments, leaves}.for_each_tensor([&](const TensorData* data) {
    buffers.push_back(data != nullptr ? buffer_of(*data) : kernel::Buffer());
  });
  const auto has_contiguous_rows = [&](std::size_t position) {
    return buffers[first_input + position].layout.strides.back() == 1;
  };
  const auto has_windows = [&](std::size_t position) {
    // The positions of scalars may lie past those of the tensors.
    return first_input + position < buffers.size() &&
           has_overlapping_windows(buffers[first_input + position].layout);
  };
  const Graph graph = rewrite::run_passes(
      with_host_numbers_as_scalars(take_abstract_graph(equal)), compared,
      {backend.max_summed_row_bytes(), std::cref(has_contiguous_rows), std::cref(has_windows),
       backend.max_loads_of_taps(), backend.sorts_can_sum(), backend.min_summed_size()});
  assign_outputs(graph, call, buffers);
  const auto fuse = [&](const Graph& version) {
    return fuse::fuse({version, buffers, call.out.size(), neighbours_, backend, call.precision,
                       call.may_have_out});
  };
  const std::optional<Graph> reducing = rewrite::reduce_in_epilogues(graph);
  std::optional<fuse::Fused> fused = reducing ? fuse(*reducing) : std::nullopt;
  if (!fused) fused = fuse(graph);
  return {std::move(fused).value(),
          std::move(buffers),
          graph.roots().size(),
          pairs_among(std::move(compared)),
          {call.arguments.size(), call.arguments.size() + leaves.scalars.size()}};
}

}  // namespace fusewise::exec
