// Where a product's inputs come from, and which kernel gets its sums.

#include "core/fail.hpp"
#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

using Contraction = Partition::Contraction;

constexpr std::size_t position_of(Side side) { return static_cast<std::size_t>(side); }

Arithmetic arithmetic_of(const Node& node, Precision precision) {
  const Arithmetic arithmetic{{{node.inputs[0].dtype(), node.inputs[1].dtype()}},
                              node.as<Node::Matmul>()->options,
                              precision,
                              node.inputs.size() > sides.size()};
  const MatmulOptions& options = arithmetic.options;
  if (precision == Precision::portable && (options.tf32 || options.path == MatmulPath::library)) {
    fail<ValueError>("matmul: {} gives other bits on each device, so it cannot be portable.",
                     options.tf32 ? "tf32" : "the library path");
  }
  return arithmetic;
}

Place provide_copy(Partition& partition, Handle vertex, Side side, const MatrixFormat& format,
                   int level) {
  const Shape& shape = partition.dag.node(vertex).shape;
  const DType dtype = format.dtypes[side];
  // A copy in the same order is the cheapest.
  const Strides order = partition.temporary_strides(vertex, shape);
  bool is_row_major = std::abs(order.back()) <= std::abs(order[order.size() - 2]);
  // A vector is one line, since each line is padded.
  if (shape.back() == 1) is_row_major = false;
  if (shape[shape.size() - 2] == 1) is_row_major = true;
  if (format.is_k_major) is_row_major = side == Side::left;

  // Its lines start on 16-byte boundaries, which every back end is fastest with.
  Layout lines = is_row_major ? Layout{shape, shape} : transposed({shape, shape});
  Shape padded = lines.shape;
  padded.back() = round_up(padded.back(), std::max(128 / traits(dtype).bits, 1));
  lines.strides = row_major_strides(padded);
  return partition.provide_copy(vertex, dtype, padded, is_row_major ? lines : transposed(lines),
                                level);
}

/// What follows a product or a reduction is better stored by the kernel of that.
bool suits_prologue(const Dag& dag, Handle vertex) {
  constexpr int max_cost = 128;
  const Facts& facts = dag.facts(vertex);
  return facts.product == none && facts.reduction == none && facts.cost <= max_cost;
}

/// It is read in place if it has the format. Otherwise it gets a prologue, or failing that a copy.
void add_input(Partition& partition, Contraction& contraction, Handle product, Side side) {
  const Dag& dag = partition.dag;
  const MatrixFormat& format = contraction.product.format;
  const Handle vertex = dag.input(product, position_of(side));
  const int level = partition.groups[contraction.group].level;
  const std::optional<Stored> stored = dag.find_stored(vertex);
  std::variant<Place, Handle> source;
  if (stored && stored->dtype == format.dtypes[side] &&
      has_format(k_last(stored->layout, side), dag.address_of(*stored), bit_width(stored->dtype),
                 format)) {
    source = Place{false, stored->buffer, stored->dtype, stored->layout};
  } else if (!format.is_for_library && suits_prologue(dag, vertex) &&
             (dag.obstacles[product].copied_inputs >> position_of(side) & 1) == 0) {
    const Handle group = append(partition.groups, {.level = level,
                                                   .shape = dag.node(vertex).shape,
                                                   .has_met_product = true,
                                                   .prologue_of = side});
    source = partition.find_use(vertex, group, none);
  } else {
    source = provide_copy(partition, vertex, side, format, level);
  }
  contraction.inputs.push_back({product, side, source});
}

Place provide_scales(Partition& partition, Handle vertex, int level) {
  if (const std::optional<Stored> stored = partition.dag.find_stored(vertex))
    return {false, stored->buffer, stored->dtype, stored->layout};
  const Shape& shape = partition.dag.node(vertex).shape;
  return partition.provide_copy(vertex, float32, shape, {shape, row_major_strides(shape)}, level);
}

/// The side on which a product differs from the one that a group has, if it shares the other.
std::optional<Side> find_own_side(const Partition& partition, const Group& group, Handle vertex) {
  const Dag& dag = partition.dag;
  const Contraction& contraction = partition.contractions[group.product];
  const Handle first = contraction.vertices.front();
  const auto key_of = [&](Handle product) {
    Key key;
    add_attributes(dag.node(product), key);
    for (const Expr& input : dag.node(product).inputs) key.add(input.dtype());
    return std::string(key.bytes());
  };
  if (contraction.vertices.size() > 1 || group.run_axis != none || !contraction.scales.empty() ||
      contraction.product.format.is_for_library || key_of(first) != key_of(vertex)) {
    return std::nullopt;
  }
  for (const Side side : sides) {
    if (dag.input(first, position_of(side)) == dag.input(vertex, position_of(side)))
      return opposite(side);
  }
  return std::nullopt;
}

class MatmulRules final : public Rules {
  Facts analyze(const Dag& dag, Handle vertex) const override {
    constexpr int enough_not_to_repeat = 64;
    return {enough_not_to_repeat, vertex, Rules::analyze(dag, vertex).chain + 1};
  }

  /// Its only use becomes its epilogue. Otherwise it gets a kernel that only stores the sums.
  void place(Partition& partition, Handle vertex) const override {
    const Dag& dag = partition.dag;
    const Node& node = dag.node(vertex);
    const Arithmetic arithmetic = arithmetic_of(node, dag.request.precision);
    std::vector<Group>& groups = partition.groups;
    Handle group = partition.uses[partition.uses_of[vertex].front()].group;
    // A group that was refused one product tries no other, which bounds the attempts.
    const bool is_only_use = has_one_use(partition, vertex);
    const bool is_first = is_only_use && !std::exchange(groups[group].has_met_product, true);
    const bool may_fuse =
        is_only_use && !dag.obstacles[vertex].must_store && !groups[group].has_rows();
    if (may_fuse && groups[group].product != none) {
      if (const std::optional<Side> side = find_own_side(partition, groups[group], vertex)) {
        Contraction& contraction = partition.contractions[groups[group].product];
        contraction.vertices.push_back(vertex);
        return add_input(partition, contraction, vertex, *side);
      }
    }
    if (!may_fuse || !is_first) {
      const Place target = partition.add_temporary(vertex, arithmetic.sums(), node.shape);
      group = append(groups, {.level = partition.temporaries.back().written_at_level,
                              .shape = node.shape,
                              .has_met_product = true});
      partition.add_store(vertex, group, none, target);
    }

    const MatrixFormat format = dag.request.backend.matrix_format(
        arithmetic, node.inputs[0].shape().back(), node.shape.back());
    groups[group].product = append(partition.contractions, {group, {arithmetic, format}, {vertex}});
    Contraction& contraction = partition.contractions.back();
    for (const Side side : sides) add_input(partition, contraction, vertex, side);
    for (const Handle scales : dag.request.graph.inputs(vertex).subspan(sides.size()))
      contraction.scales.push_back(provide_scales(partition, scales, groups[group].level));
  }

  /// The sums remain an operand of the epilogue.
  void expand(Partition& partition, Handle /*vertex*/, Handle use) const override {
    ++partition.groups[partition.uses[use].group].operands;
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Partition& partition = builder.partition;
    const Contraction& contraction = partition.contractions[partition.groups[use.group].product];
    return builder.add_sums(use, vertex, contraction.product.arithmetic.sums(),
                            vertex == contraction.vertices.front() ? 0 : 1);
  }
};

/// It is a store of its product's epilogue, for each value of the reducer's tuple.
class ReduceRunsRules final : public Rules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  std::vector<DType> result_dtypes(const Node& node) const override {
    return rules_for(Node::Reduce{}).result_dtypes(node);
  }

  void place(Partition& partition, Handle vertex) const override {
    const Dag& dag = partition.dag;
    const Node& node = dag.node(vertex);
    const auto [reducer, axis] = *node.as<Node::ReduceRuns>();
    // With the runs outermost, the results of a tile's rows are neighbours.
    Layout order{node.shape, row_major_strides(node.shape)};
    order.strides[axis] = max_size;
    const Layout each_element{node.inputs[0].shape(), dense_strides_like(order)};

    Handle group = none;
    for (std::size_t i = 0; const DType dtype : result_dtypes(node)) {
      Place target = partition.add_temporary(vertex, dtype, node.shape);
      partition.temporaries.back().strides = each_element.strides;
      target.layout = each_element;
      if (group == none) {
        group = partition.join_group({.level = partition.temporaries.back().written_at_level,
                                      .shape = each_element.shape,
                                      .follows = dag.facts(dag.input(vertex, 0)).product,
                                      .run_axis = static_cast<int>(axis)});
      }
      partition.add_store(dag.input(vertex, i), group, none, target, i);
      partition.stores.back().run_reducer = reducer;
      ++i;
    }
  }

  TermId build(Builder&, Handle, const Use&) const override { std::terminate(); }
};

}  // namespace

const Rules& rules_for(const Node::Matmul& /*kind*/) { return instance<MatmulRules>; }
const Rules& rules_for(const Node::ReduceRuns& /*kind*/) { return instance<ReduceRunsRules>; }

}  // namespace fusewise::fuse
