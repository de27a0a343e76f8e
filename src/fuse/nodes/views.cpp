#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

/// A view computes nothing: it changes the map through which a group reads its source.
class ViewRules : public Rules {
  virtual Handle map_to_source(Partition& partition, Handle vertex, Handle map) const = 0;

  void expand(Partition& partition, Handle vertex, Handle use) const final {
    partition.use_input(vertex, use, 0, map_to_source(partition, vertex, partition.uses[use].map));
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const final {
    return builder.input_of(use, vertex, 0, builder.partition.dag.node(vertex).dtype);
  }
};

class AffineViewRules final : public ViewRules {
  /// A reshape beneath it then gets the target too, and need not be stored on its own. Nor need a
  /// side result.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Node &node = partition.dag.node(vertex), &source = node_of(node.inputs[0]);
    const std::optional<Layout> layout =
        (target.is_temporary && source.as<Node::Reshape>() != nullptr) ||
                is_side_result(partition.dag.node(beneath_conversions(
                    partition.dag.request.graph, partition.dag.input(vertex, 0))))
            ? layout_of_source(node, target.layout)
            : std::nullopt;
    if (!layout) return Rules::write(partition, vertex, target, level);
    partition.request_write(partition.dag.input(vertex, 0),
                            {target.is_temporary, target.position, target.dtype, *layout}, level);
  }

  bool fits(const Partition&, Handle, const Use&) const override { return true; }

  Handle map_to_source(Partition& partition, Handle vertex, Handle map) const override {
    const Node& node = partition.dag.node(vertex);
    return partition.maps.through(map, *node.as_view(), node.inputs[0].shape());
  }
};

class ReshapeRules final : public ViewRules {
  /// Reshaping the target instead works even where the source's strides would not allow it.
  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const std::optional<Layout> layout =
        layout_of_source(partition.dag.node(vertex), target.layout);
    if (!layout) return Rules::write(partition, vertex, target, level);
    partition.request_write(partition.dag.input(vertex, 0),
                            {target.is_temporary, target.position, target.dtype, *layout}, level);
  }

  bool fits(const Partition& partition, Handle /*vertex*/, const Use& use) const override {
    constexpr int max_reshapes = 4;
    return partition.maps.count_reshapes(use.map) < max_reshapes;
  }

  Handle map_to_source(Partition& partition, Handle vertex, Handle map) const override {
    const Node& node = partition.dag.node(vertex);
    return partition.maps.through_reshape(map, node.shape, node.inputs[0].shape(),
                                          partition.dag.input(vertex, 0));
  }
};

class WindowRules final : public ViewRules {
  /// Its input is better stored than it is, since the windows repeat the elements.
  bool fits(const Partition&, Handle, const Use&) const override { return true; }

  Handle map_to_source(Partition& partition, Handle vertex, Handle map) const override {
    const Node& node = partition.dag.node(vertex);
    return partition.maps.through_window(map, *node.as<Node::Window>(), node.inputs[0].shape());
  }
};

}  // namespace

const Rules& rules_for(const Node::Window& /*kind*/) { return instance<WindowRules>; }
const Rules& rules_for(const Node::AffineView& /*kind*/) { return instance<AffineViewRules>; }
const Rules& rules_for(const Node::Reshape& /*kind*/) { return instance<ReshapeRules>; }

}  // namespace fusewise::fuse
