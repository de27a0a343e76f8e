// What each kind of node holds: as bytes for keys, and as text for people.

#include <fmt/ranges.h>

#include <bit>

#include "core/scalar_bits.hpp"
#include "graph/graph.hpp"

namespace fusewise {
namespace {

template <class T>
concept HasAxis = OneOf<T, Node::Concat, Node::Gather, Node::Scatter>;

std::string to_string(AxisSet set) { return "axes " + fusewise::to_string(axis_list(set)); }

/// The index into the source, in terms of the view's own: "[i1, 1 + 2*i0]".
std::string to_string(const View& view, std::size_t rank) {
  std::vector<std::string> indices;
  for (const auto [start, step, axis] : std::span(view.sources).first(rank)) {
    const std::string term = fmt::format("{}i{}", step == 1 ? "" : fmt::format("{}*", step), axis);
    indices.push_back(step == 0    ? std::to_string(start)
                      : start == 0 ? term
                                   : fmt::format("{} + {}", start, term));
  }
  return fmt::format("[{}]", fmt::join(indices, ", "));
}

struct Label {
  std::string_view name;
  std::string attributes = {};
};

Label label_of(const Node& node) {
  const auto indices = [&](const View& view) { return to_string(view, node.inputs[0].ndim()); };
  const auto along = [](std::size_t axis) { return fmt::format("axis {}", axis); };
  return std::visit(
      Overloaded{
          [](const Node::TensorInput&) { return Label{"tensor"}; },
          [](const Scalar& scalar) { return Label{"scalar", fusewise::to_string(scalar)}; },
          [&](const Node::Parameter& its) {
            return Label{node.is_weak ? "scalar" : "tensor", fmt::format("#{}", its.position)};
          },
          [](const Node::Index&) { return Label{"index"}; },
          [](const Node::Compute& its) { return Label{its.definition->name}; },
          [&](const Node::AffineView& its) { return Label{"view", indices(*its.view)}; },
          [&](const Node::MaskedView& its) {
            constexpr std::array modes{"", "edge ", "reflect ", "wrap "};
            return Label{"pad", modes[static_cast<std::size_t>(its.mode)] + indices(*its.view)};
          },
          [&](const Node::Window& its) {
            return Label{"window", fmt::format("{}, step {}, dilation {}", along(its.axis),
                                               its.step, its.dilation)};
          },
          [](const Node::Reshape&) { return Label{"reshape"}; },
          [](const Node::Bitcast&) { return Label{"bitcast"}; },
          [](const Node::Barrier&) { return Label{"barrier"}; },
          [&](const Node::Concat& its) { return Label{"concat", along(its.axis)}; },
          [](const Node::Matmul&) { return Label{"matmul"}; },
          [](const Node::Attention& its) {
            return Label{"attention", its.is_causal ? "causal" : ""};
          },
          [](const Node::AttentionLse& its) {
            constexpr std::array terms{"", "reference", "weights"};
            return Label{"attention_lse", terms[static_cast<std::size_t>(its.term)]};
          },
          [](const Node::AttentionBackward& its) {
            return Label{"attention_backward", its.attention.is_causal ? "causal" : ""};
          },
          [](const Node::AttentionGradient& its) {
            return Label{"attention_gradient", fmt::format("of {}", "qkvs"[its.input])};
          },
          [](const Node::Reduce& its) {
            return Label{ops::to_string(its.reducer), to_string(its.axes)};
          },
          [&](const Node::PartialSums& its) {
            return Label{"partial_sums", fmt::format("of {} along {}", its.run, along(its.axis))};
          },
          [&](const Node::ReduceRuns& its) {
            return Label{ops::to_string(its.reducer), "of runs along " + along(its.axis)};
          },
          [&](const Node::Scan& its) {
            return Label{"scan",
                         fmt::format("{} {}", ops::to_string(its.reducer), along(its.axis))};
          },
          [&](const Node::Sort& its) {
            return Label{its.summed ? "sum_by_key" : "sort", along(its.axis)};
          },
          [](const Node::Result& its) { return Label{"result", std::to_string(its.position)}; },
          [&](const Node::Gather& its) { return Label{"take", along(its.axis)}; },
          [&](const Node::Scatter& its) { return Label{"scatter", along(its.axis)}; },
          [&](const Node::LastWriter& its) {
            return Label{its.is_sparse ? "sparse_last_writer" : "last_writer", along(its.axis)};
          },
          [](const Node::Composite& its) {
            return Label{its.definition->name, to_string(its.axes)};
          }},
      node.kind);
}

}  // namespace

std::string_view name_of(const Node& node) { return label_of(node).name; }

// Structured bindings make a new field fail to compile until it is added here.
void add_attributes(const Node& node, Key& key) {
  key.add(static_cast<std::uint8_t>(node.kind.index()), node.dtype, node.is_weak, node.keeps_bits,
          node.is_untyped, static_cast<std::uint8_t>(node.device.has_value()));
  // The commonest kind takes its shape from its inputs.
  if (node.as<Node::Compute>() == nullptr) key.add_dims(node.shape);
  const auto add_view = [&](const View& view) {
    const std::size_t rank = node.inputs[0].ndim();
    key.add(rank);
    for (const View::Source& source : std::span(view.sources).first(rank)) key.add(source);
  };
  std::visit(
      Overloaded{[&](const Node::TensorInput& its) { key.add(&its.input->tensor().internals()); },
                 [&](const Scalar& scalar) { key.add(scalar_bits(scalar)); },
                 [&](const Node::Parameter& its) {
                   const auto [position, trace, value_number] = its;
                   key.add(value_number);
                 },
                 [&](const Node::Index& its) {
                   const auto [block] = its;
                   key.add(block);
                 },
                 [&](const Node::Compute& its) {
                   const auto& [definition, options, operand_dtypes] = its;
                   key.add(definition, options, operand_dtypes);
                 },
                 [&](const Node::AffineView& its) {
                   const auto [view] = its;
                   add_view(*view);
                 },
                 [&](const Node::MaskedView& its) {
                   const auto [view, mode] = its;
                   add_view(*view);
                   key.add(mode);
                 },
                 [&](const Node::Window& its) {
                   const auto [axis, size, step, dilation] = its;
                   key.add(axis, size, step, dilation);
                 },
                 [](const OneOf<Node::Reshape, Node::Bitcast, Node::Barrier> auto&) {},
                 [&](const HasAxis auto& its) {
                   const auto [axis] = its;
                   key.add(axis);
                 },
                 [&](const Node::Matmul& its) {
                   const auto [path, split_k, tf32] = its.options;
                   key.add(path, split_k.value_or(0), tf32);
                 },
                 [&](const Node::AttentionLse& its) {
                   const auto [term] = its;
                   key.add(term);
                 },
                 [&](const Node::AttentionGradient& its) {
                   const auto [input] = its;
                   key.add(input);
                 },
                 [&](const OneOf<Node::Attention, Node::AttentionBackward> auto&) {
                   const auto [score, is_causal, has_lengths, has_mask, has_dropout] =
                       *node.as_attention();
                   key.add(is_causal, has_lengths, has_mask, has_dropout, score->steps.size());
                   for (const std::uint16_t result : score->results) key.add(result);
                   for (const auto& [compute, dtype, arity, inputs] : score->steps)
                     key.add(compute.definition, compute.options, compute.operand_dtypes, dtype,
                             inputs);
                 },
                 [&](const Node::Reduce& its) {
                   const auto [reducer, axes] = its;
                   key.add(reducer, axes.to_ulong());
                 },
                 [&](const Node::LastWriter& its) {
                   const auto [axis, is_sparse] = its;
                   key.add(axis, is_sparse);
                 },
                 [&](const Node::PartialSums& its) {
                   const auto [axis, run] = its;
                   key.add(axis, run);
                 },
                 [&](const OneOf<Node::ReduceRuns, Node::Scan> auto& its) {
                   const auto [reducer, axis] = its;
                   key.add(reducer, axis);
                 },
                 [&](const Node::Sort& its) {
                   const auto [axis, key_bits, order, summed] = its;
                   key.add(axis, key_bits, order.options(), summed.value_or(bool_));
                 },
                 [&](const Node::Result& its) {
                   const auto [position] = its;
                   key.add(position);
                 },
                 [&](const Node::Composite& its) {
                   const auto [definition, axes, parameter] = its;
                   key.add(definition, axes.to_ulong(), std::bit_cast<std::uint64_t>(parameter));
                 }},
      node.kind);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    const auto [name, attributes] = label_of(node);
    text += fmt::format("%{} = {}", vertex, name);
    if (!node.inputs.empty()) text += fmt::format("(%{})", fmt::join(graph.inputs(vertex), ", %"));
    text += fmt::format("{}{}: {}[{}]\n", attributes.empty() ? "" : " ", attributes,
                        to_string(node.dtype), fmt::join(node.shape, ", "));
  }
  return text + fmt::format("return %{}\n", fmt::join(graph.roots(), ", %"));
}

}  // namespace fusewise
