#pragma once

#include "kernel/product.hpp"
#include "ops/checks.hpp"
#include "plan/dag.hpp"
#include "plan/viewpoints.hpp"

namespace fusewise::kernel {

/// Decides what fuses: which kernels there are, which nodes each computes, and which nodes are
/// stored in between. It walks the graph once, from the roots down.
class Partition {
 public:
  /// A future kernel. Those of level 0 write the outputs; the others write temporaries for lower
  /// levels, and run before them.
  struct Group {
    int level;
    Shape shape;
    /// Of its level, or of its family if there are families.
    Handle next;
    /// Only nodes that follow the same product join, so that each product gets its own epilogue.
    const Node* follows = nullptr;
    /// That of its rows, if it is a row program.
    std::optional<std::size_t> axis = {};
    int folds = 0;
    /// Whether it has met a product, and the one whose epilogue it is, if any.
    bool has_met_product = false;
    Handle product = none;
    int cost = 0;
    int operands = 0;
    int scalars = 0;
    /// Such a group is a plain loop, and runs after the others of its level.
    bool scatters = false;
    /// Scatters run in the order of their turns, so that the last put of a chain wins.
    int turn = 0;
  };

  /// What a row of a row program sees of a node.
  enum class Sight : std::uint8_t {
    many_elements,
    one_element,
    /// The node has an element for each row, and each row sees its own.
    own_element,
  };

  /// A group's need for a node, seen from one viewpoint.
  struct Use {
    Handle group;
    Handle viewpoint;
    Handle next;
    Sight sight;
    /// If not `none`, the group loads the node from here.
    Handle temporary = none;
    /// The second of a gather is among the `sources`.
    std::array<Handle, ops::max_operands> inputs = {};
    /// If the node is a check, whether an earlier kernel makes it.
    bool is_checked_already = false;
  };

  /// Part of an output or of a temporary.
  struct Target {
    bool is_temporary;
    std::size_t position;
    DType dtype;
    Layout layout;
  };

  struct Store {
    Handle group;
    Target target;
    /// What to store: a use, or else a scalar argument.
    Handle use;
    const NodePtr* scalar = nullptr;
  };

  struct Temporary {
    DType dtype;
    Shape shape;
    int written_at_level;
    int last_read_at_level;
    /// The vertex that it holds, if that is a `Source`.
    Handle source = none;
    /// Dense. Only a temporary that stands in for a vertex has them.
    Strides strides = {};
  };

  /// A `Node::Scatter` that updates its target in place, or a `Node::Winners`.
  struct Scatter {
    Handle vertex;
    Handle group;
    Target target;
    /// Uses.
    Handle indices;
    Handle values = none;
    /// What the target must remain a view of.
    Handle leaf = none;
  };

  /// What a product or a gather reads: a leaf in place, or else a temporary.
  struct Source {
    Handle leaf;
    Handle temporary;
    Layout layout;
  };

  struct Product {
    Handle vertex;
    Handle group;
    MatrixFormat format;
    BySide<Source> factors;
  };

  /// The nodes marked in `must_store` become temporaries.
  Partition(const Request& request, const Dag& dag, const std::pmr::vector<bool>& must_store,
            std::pmr::memory_resource& arena);

  Viewpoints viewpoints;
  std::pmr::vector<Group> groups;
  std::pmr::vector<Use> uses;
  /// For each vertex, the head of its list of uses.
  std::pmr::vector<Handle> first_use;
  std::pmr::vector<Store> stores;
  std::pmr::vector<Temporary> temporaries;
  std::pmr::vector<Product> products;
  std::pmr::vector<Source> sources;
  std::pmr::vector<Scatter> scatters;

 private:
  /// A node's duty to fill a target, until it has a group.
  struct Write {
    Target target;
    int level;
    Handle next;
  };

  void request_write(Handle vertex, const NodePtr& node, const Target& target, int level);
  void carry_out(Handle vertex, const Write& write);
  void write_parts(Handle vertex, const Target& target, int level);
  Handle group_for(int level, const Shape& shape, Handle vertex);
  Handle join_group(const Group& wanted, Handle vertex);
  std::pair<Sight, Handle> look_from_row(const Group& group, const Node& node, Handle viewpoint);
  Handle find_use(Handle vertex, Handle group, Handle seen_from);
  void add_store(Handle vertex, Handle group, Handle viewpoint, Target target);

  bool has_room(const Use& use, const Node& node) const;
  bool can_compute(const Use& use, const Node& node) const;
  bool is_worth_storing(Handle vertex) const;
  Handle find_producer(Handle vertex) const;
  Target redirect_uses(Handle vertex, Handle producer, DType dtype, const Shape& shape);
  Strides temporary_strides(Handle vertex, const Shape& shape) const;
  void store_for_uses(Handle vertex, bool is_forced);
  void expand(Handle vertex, Handle use);

  // These are in partition_memory.cpp: they place the nodes that reach memory by themselves.
  void place_product(Handle vertex, bool must_store);
  Source provide_factor(Handle product, Side side, const MatrixFormat& format, int level);
  Source provide_copy(Handle reader, std::size_t input, DType dtype, const Shape& padded,
                      const Layout& layout, int level);
  void expand_gather(Handle vertex, Handle use);
  bool scatter_in_place(Handle vertex, const Target& target);
  void write_winners(Handle vertex, const Target& target, int level);
  void check_before_writing(Handle vertex);
  Handle join_scattering_group(int level, const Shape& shape, int turn);
  Scatter& add_scatter(Handle vertex, const Target& target, int level, const Shape& shape,
                       int turn);

  const Request& request_;
  const Dag& dag_;
  std::pmr::vector<Write> writes_;
  std::pmr::vector<Handle> first_write_;
  std::pmr::vector<Handle> first_in_level_;
  std::pmr::vector<Handle> families_;
  std::pmr::vector<Handle> first_in_family_;
};

inline bool is_check(const Node& node) {
  const auto* compute = node.as<Node::Compute>();
  return compute != nullptr && ops::is_check(compute->definition);
}

/// A temporary holds unrounded values, so that splitting changes no result.
inline DType temporary_dtype(const Node& node) {
  return node.keeps_bits ? node.dtype : traits(node.dtype).compute;
}

}  // namespace fusewise::kernel
