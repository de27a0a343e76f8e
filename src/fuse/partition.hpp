#pragma once

#include <forward_list>
#include <map>

#include "fuse/index_maps.hpp"
#include "graph/build.hpp"

namespace fusewise::fuse {

/// The axis of a group that its scans run along.
struct ScanAxis {
  std::size_t axis;
  bool is_reversed;

  friend bool operator==(const ScanAxis&, const ScanAxis&) = default;
};

/// A fusion group: the nodes that will share a kernel. Each runs before those of lower
/// levels, which may read what it stores. Outputs are written at level 0, as a rule.
struct Group {
  int level;
  Shape shape;
  /// Only nodes that follow the same product join, so that each product gets its own epilogue.
  Handle follows = none;
  /// Those of its rows, if it has any, in the order that they are reduced.
  Axes axes = {};
  /// Whether it has met a product, and the one whose epilogue it is, if any.
  bool has_met_product = false;
  Handle product = none;
  /// Such a group is a plain loop, and runs after the others of its level.
  bool scatters = false;
  /// Scatters run in the order of their turns, so that the last put of a chain wins.
  int turn = 0;
  /// If it stores partial sums, they are all along one axis, in runs of one length.
  std::optional<Node::PartialSums> sums = {};
  std::int64_t summed_row_bytes = 0;
  /// If it is an epilogue that reduces runs, the axis that they lie along.
  int run_axis = none;
  /// If it computes a factor, whose shape it has. It becomes part of the product's kernel.
  std::optional<Side> prologue_of = {};
  /// If it is a part of attention, it counts as the prologue of a left factor.
  std::optional<Part> attention_part = {};
  /// A group that scans has met a product, and has room for so many more scans.
  std::optional<ScanAxis> scan = {};
  int scans_left = 0;
  /// Whether its rows are mostly padding, which its kernel skips.
  bool is_ragged = false;
  /// Whether it computes the keys of a sort. It too becomes part of another group's kernel.
  bool feeds_sort = false;
  int cost = 0;
  int operands = 0;
  int scalars = 0;
  int reductions = 0;
  /// The group made before it in its level, or in its component if there are components.
  Handle next = none;

  bool has_rows() const { return !axes.empty(); }
  bool is_absorbed() const { return prologue_of || feeds_sort; }
  bool is_over_scores() const { return attention_part && kernel::is_over_scores(*attention_part); }
};

/// What a row of a group reads of a node.
enum class RowAccess : std::uint8_t {
  many_elements,
  one_element,
  /// The node has an element for each row, and each row reads its own.
  own_element,
};

/// A group's need for a node, through one index map.
struct Use {
  Handle group;
  Handle map;
  RowAccess access;
  /// If not `none`, the group loads the node from here, and any further results from the next ones.
  Handle temporary = none;
  /// For each input, the group's use of it. One that is a scalar argument, or stays in memory, has
  /// none.
  std::array<Handle, ops::max_operands> inputs = {none, none, none, none, none, none};
  /// Of a gather, a padded view or a bitcast, among the `sources`.
  Handle source = none;
  /// If the node is a check, whether an earlier kernel makes it.
  bool is_checked_already = false;
  /// If the node has several results, whether the group needs any but the first.
  bool reads_later_results = false;
};

/// Part of a buffer or of a temporary.
struct Place {
  bool is_temporary;
  std::size_t position;
  DType dtype;
  Layout layout;
};

struct Temporary {
  DType dtype;
  Shape shape;
  int written_at_level;
  int last_read_at_level;
  /// Its rows may be padded. Only a temporary that stands in for a vertex has them.
  Strides strides = {};
  /// The vertex that it holds, if it is a copy for a product or a gather.
  Handle source = none;

  std::int64_t bytes() const {
    std::int64_t count = element_count(shape);
    for (std::size_t axis = 0; axis < strides.size() && count > 0; ++axis)
      count = std::max(count, shape[axis] * strides[axis]);
    return byte_count({count}, dtype);
  }
};

/// Decides what fuses: which groups there are, which nodes each computes, and which nodes are
/// stored in between. It walks the graph once, from the roots down, and asks each node's `Rules`.
class Partition {
 public:
  struct Store {
    Handle vertex;
    Handle group;
    Place target;
    Handle use;
    std::size_t result;
    bool is_summed = false;
    /// If it holds a result for each run, its reducer.
    std::optional<ops::Reducer> run_reducer = {};
  };

  /// A `Node::Scatter` that updates its target in place, or a `Node::LastWriter`.
  struct Scatter {
    Handle vertex;
    Handle group;
    Place target;
    /// Uses.
    Handle indices;
    Handle values = none;
    /// The buffer that the target must remain part of.
    std::size_t buffer = 0;
    /// Whether it writes each index's position instead, and the largest stays.
    bool claims = false;
  };

  /// One product, or two that share a factor.
  struct Contraction {
    /// Input `side` of a product. It is read from a place, or computed by a use in a prologue.
    struct Input {
      Handle product;
      Side side;
      std::variant<Place, Handle> source;
    };

    Handle group;
    Product product;
    std::vector<Handle> vertices;
    std::vector<Input> inputs = {};
    std::vector<Place> scales = {};
  };

  struct AttentionPlan {
    /// It is read from a place, or computed by a group.
    struct Input {
      Part part;
      std::optional<Place> place = {};
      Handle group = none;
      /// Vertices and their uses. Only the score may have other than one.
      std::vector<std::pair<Handle, Handle>> operands = {};
    };

    Handle vertex;
    Handle group = none;
    std::vector<Input> parts = {};
  };

  struct SortPlan {
    Handle vertex;
    Handle epilogue;
    bool needs_values;
    Handle prologue;
    /// The prologue's uses of the sort's inputs.
    Handle keys = none;
    Handle values = none;
  };

  /// Of a second result, which its own vertex stands for, at `level` or sooner.
  struct SideWrite {
    Handle vertex;
    Place target;
    int level;
  };

  explicit Partition(const Dag& graph);

  /// Asks for a vertex to be written to `target` by a group of `level`.
  void request_write(Handle vertex, const Place& target, int level);
  /// Asks the kernel of a vertex to also store a second result.
  void request_side_write(Handle vertex, const SideWrite& write) {
    side_writes_[vertex].push_back(write);
  }
  std::span<const SideWrite> side_writes(Handle vertex) const;
  /// Has an epilogue of `level` that computes all of a vertex store it too, if there is one.
  bool add_store_to_epilogue(Handle vertex, const Place& target, int level);
  /// Has a group compute the vertex and store it there.
  void add_store(Handle vertex, Handle group, Handle map, Place target, std::size_t result = 0);
  /// A group like `wanted` that has room, or else a new one.
  Handle join_group(const Group& wanted, Handle vertex = none);
  /// A vertex with a reduction gets a group with that reduction's rows.
  Handle group_for(int level, const Shape& shape, Handle vertex);
  /// A group's use of a vertex, which is added if it is new.
  Handle find_use(Handle vertex, Handle group, Handle map);
  /// Records that `use` of a vertex reads its input `i` through `map`.
  void use_input(Handle vertex, Handle use, std::size_t i, Handle map);

  /// Adds a temporary for one of a vertex's results, which every use but `producer` then loads.
  Place add_temporary(Handle vertex, DType dtype, const Shape& shape, Handle producer = none);
  Strides temporary_strides(Handle vertex, const Shape& shape) const;
  /// Stores all of a vertex for its uses. `producer` is one that computes it anyway.
  void store(Handle vertex, Handle producer = none);
  /// Stores only what one use reads of a vertex, in the shape of its group.
  void store_part(Handle vertex, Handle use);
  /// Where a group of `level` can index a vertex: its tensor, or else a row-major copy.
  Place provide_memory(Handle vertex, int level);
  /// A copy of a vertex for a group of `level` to read. Those that need the same copy share it.
  Place provide_copy(Handle vertex, DType dtype, const Shape& padded, const Layout& layout,
                     int level);

  const Dag& dag;
  IndexMaps maps;
  std::vector<Group> groups;
  std::vector<Use> uses;
  /// For each vertex, the newest first.
  std::vector<std::forward_list<Handle>> uses_of;
  std::vector<Store> stores;
  std::vector<Temporary> temporaries;
  std::vector<Contraction> contractions;
  std::vector<AttentionPlan> attentions;
  std::vector<SortPlan> sorts;
  std::vector<Place> sources;
  std::vector<Scatter> scatters;

 private:
  struct Write {
    Place target;
    int level;
  };

  std::forward_list<Handle> load_from_copy(Handle vertex);
  std::pair<RowAccess, Handle> look_from_row(const Group& group, const Node& node, Handle map);

  /// For each vertex, until it has a group.
  std::vector<std::forward_list<Write>> writes_;
  std::map<Handle, std::vector<SideWrite>> side_writes_;
  std::vector<Handle> components_;
  /// The latest group of each level, and of each component.
  std::vector<Handle> last_in_level_;
  std::vector<Handle> last_in_component_;
};

void for_each_operand(auto& kernel, const auto& visit) {
  for (auto& operand : kernel.loop.operands) visit(operand);
  for (auto& indexed : kernel.indexed) visit(indexed.memory);
}

/// A temporary holds unrounded values, so that splitting changes no result.
inline DType temporary_dtype(const Node& node) {
  const bool is_exact = node.keeps_bits || (bit_width(node.dtype) >= 8 && is_rounded(node));
  return is_exact ? node.dtype : traits(node.dtype).compute;
}

}  // namespace fusewise::fuse
