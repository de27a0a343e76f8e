// Where attention's inputs come from, and which kernel gets its results.

#include "fuse/rules.hpp"
#include "graph/view_chain.hpp"

namespace fusewise::fuse {
namespace {

using Plan = Partition::AttentionPlan;

/// Its rows are padded to 16 bytes.
Place provide_padded_copy(Partition& partition, Handle vertex, int level) {
  const Node& node = partition.dag.node(vertex);
  Shape padded = node.shape;
  padded.back() = round_up(padded.back(), 128 / bit_width(node.dtype));
  return partition.provide_copy(vertex, node.dtype, padded, {node.shape, row_major_strides(padded)},
                                level);
}

/// Queries, keys and values are often views of one product, whose kernel then stores all three.
Place provide_copy(Partition& partition, Handle vertex, int level) {
  const Dag& dag = partition.dag;
  const Handle source = beneath_views(dag.request.graph, vertex);
  const Shape& shape = dag.node(source).shape;
  const DType dtype = dag.node(vertex).dtype;
  const int bits = bit_width(dtype);
  const Layout dense{shape, row_major_strides(shape)};
  const std::optional<Layout> seen = ViewChain(dag.request.graph.expr(vertex)).of(dense);
  const bool is_worth_it = dag.facts(source).product != none ||
                           element_count(shape) <= dag.request.graph.expr(vertex).size();
  if (!is_worth_it || !seen || !has_aligned_rows(*seen, seen->offset * bits, bits))
    return provide_padded_copy(partition, vertex, level);
  Place place = partition.provide_copy(source, dtype, shape, dense, level);
  place.layout = *seen;
  return place;
}

/// Dropout's words are contiguous parts of one array, unless they have been stored apart.
Place provide_words(Partition& partition, Handle vertex, int level) {
  const Dag& dag = partition.dag;
  const Shape& shape = dag.node(vertex).shape;
  Place place = partition.provide_memory(beneath_views(dag.request.graph, vertex), level);
  const std::optional<Layout> seen = ViewChain(dag.request.graph.expr(vertex)).of(place.layout);
  if (!seen || (shape.back() > 1 && seen->strides.back() != 1))
    return provide_padded_copy(partition, vertex, level);
  place.layout = *seen;
  return place;
}

/// What follows a product or a reduction is better stored by the kernel of that, unless it only
/// takes a few elements from there, as a cache with a new row does.
bool suits_prologue(const Dag& dag, Handle vertex) {
  constexpr int max_cost = 256;
  const Facts& facts = dag.facts(vertex);
  const std::int64_t size = dag.request.graph.expr(vertex).size();
  return facts.reduction == none && facts.cost <= max_cost &&
         (facts.product == none || dag.request.graph.expr(facts.product).size() < size / 4);
}

class Planner {
 public:
  Planner(Partition& partition, Plan& plan)
      : partition_(partition),
        dag_(partition.dag),
        plan_(plan),
        node_(dag_.node(plan.vertex)),
        level_(partition.groups[plan.group].level) {}

  void add_inputs() {
    const Node::Attention& attention = *node_.as_attention();
    for (const Part part : factor_parts) add_matrices(part);
    if (is_backward()) {
      add_matrices(Part::cotangent);
      for (const Part part : statistic_parts) {
        const Handle vertex = dag_.input(plan_.vertex, next_input_++);
        plan_.parts.push_back({.part = part, .place = partition_.provide_memory(vertex, level_)});
      }
    }

    Shape scores = node_.shape;
    const std::size_t rank = scores.size();
    scores.back() = node_.inputs[1].shape()[rank - 2];
    Shape lengths = scores, granules = scores;
    std::fill_n(lengths.end() - 3, 3, 1);
    granules[rank - 2] = ceil_divide(scores[rank - 2], granule_queries);
    granules.back() = ceil_divide(scores.back(), granule_keys);

    add_formula(Part::scale, Shape::filled(rank, 1));
    if (attention.has_lengths) add_formula(Part::length, lengths);
    if (attention.has_dropout) {
      for (const Part part : {Part::kept_share, Part::threshold})
        add_formula(part, Shape::filled(rank, 1));
      for (const Part part : {Part::query_word, Part::key_word}) {
        const Handle vertex = dag_.input(plan_.vertex, next_input_++);
        plan_.parts.push_back({.part = part, .place = provide_words(partition_, vertex, level_)});
      }
    }
    if (attention.has_mask) {
      add_formula(Part::mask, scores);
      add_formula(Part::coverage, granules);
    }
    if (!attention.score->results.empty())
      add_formula(Part::score, scores, attention.score->operand_count);
  }

 private:
  bool is_backward() const { return node_.as<Node::AttentionBackward>() != nullptr; }

  /// Each tile of queries computes a formula of keys or values again. But only that way is a cache
  /// read no further than it is in use.
  bool prefers_prologues() const {
    constexpr std::int64_t max_rows = 256;
    const std::size_t heads = node_.shape.size() - 3;
    const std::int64_t rows =
        node_.shape[heads] / node_.inputs[1].shape()[heads] * node_.shape[heads + 1];
    return rows <= max_rows || node_.as<Node::Attention>()->has_lengths;
  }

  void add_matrices(Part part) {
    const Handle vertex = dag_.input(plan_.vertex, next_input_);
    const std::optional<Stored> stored = dag_.find_stored(vertex);
    std::optional<Place> place;
    if (stored &&
        has_aligned_rows(stored->layout, dag_.address_of(*stored), bit_width(stored->dtype))) {
      place = {false, stored->buffer, stored->dtype, stored->layout};
    } else if (!is_backward() && prefers_prologues() && suits_prologue(dag_, vertex)) {
      return add_formula(part, dag_.node(vertex).shape);
    } else {
      place = provide_copy(partition_, vertex, level_);
    }
    plan_.parts.push_back({.part = part, .place = place});
    ++next_input_;
  }

  void add_formula(Part part, const Shape& shape, std::size_t input_count = 1) {
    const Handle group = append(partition_.groups, {.level = level_,
                                                    .shape = shape,
                                                    .has_met_product = true,
                                                    .prologue_of = Side::left,
                                                    .attention_part = part});
    Plan::Input input{.part = part, .group = group};
    for (; input_count > 0; --input_count) {
      const Handle vertex = dag_.input(plan_.vertex, next_input_++);
      const Handle map = partition_.maps.through_broadcast(none, shape, dag_.node(vertex).shape);
      input.operands.push_back({vertex, partition_.find_use(vertex, group, map)});
    }
    plan_.parts.push_back(std::move(input));
  }

  Partition& partition_;
  const Dag& dag_;
  Plan& plan_;
  const Node& node_;
  int level_;
  std::size_t next_input_ = 0;
};

/// The lowest level that suits all the side writes of a vertex.
int level_of_side_writes(const Partition& partition, Handle vertex) {
  int level = 0;
  for (const Partition::SideWrite& write : partition.side_writes(vertex))
    level = std::max(level, write.level);
  return level;
}

/// For a plan that has its group.
void finish(Partition& partition, Plan plan) {
  for (const Partition::SideWrite& write : partition.side_writes(plan.vertex)) {
    if (!write.target.is_temporary) continue;
    int& written = partition.temporaries[write.target.position].written_at_level;
    written = std::max(written, partition.groups[plan.group].level);
  }
  Planner(partition, plan).add_inputs();
  partition.attentions.push_back(std::move(plan));
}

class AttentionRules final : public Rules {
  /// It has an epilogue as a product does.
  Facts analyze(const Dag& dag, Handle vertex) const override {
    return rules_for(Node::Matmul{}).analyze(dag, vertex);
  }

  /// Its only use becomes its epilogue. Otherwise it gets a kernel that only stores its results.
  void place(Partition& partition, Handle vertex) const override {
    const Node& node = partition.dag.node(vertex);
    Plan plan{.vertex = vertex};
    const int level = level_of_side_writes(partition, vertex);

    const bool is_used = !partition.uses_of[vertex].empty();
    if (is_used && has_one_use(partition, vertex)) {
      const Handle user = partition.uses[partition.uses_of[vertex].front()].group;
      Group& group = partition.groups[user];
      if (!std::exchange(group.has_met_product, true) && !group.has_rows() &&
          group.run_axis == none && group.level >= level &&
          !partition.dag.obstacles[vertex].must_store) {
        plan.group = user;
      }
    }
    if (plan.group == none) {
      const Place target = partition.add_temporary(vertex, temporary_dtype(node), node.shape);
      int& written = partition.temporaries.back().written_at_level;
      written = std::max(written, level);
      if (!is_used) partition.temporaries.back().last_read_at_level = written;
      plan.group = append(partition.groups,
                          {.level = written, .shape = node.shape, .has_met_product = true});
      partition.add_store(vertex, plan.group, none, target);
    }
    finish(partition, std::move(plan));
  }

  void expand(Partition& partition, Handle /*vertex*/, Handle use) const override {
    ++partition.groups[partition.uses[use].group].operands;
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    const Node& node = builder.partition.dag.node(vertex);
    return builder.add_sums(use, vertex, traits(node.dtype).compute, Attention::output);
  }
};

/// Its kernel has only side writes.
class AttentionBackwardRules final : public Rules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  void place(Partition& partition, Handle vertex) const override {
    const Dag& dag = partition.dag;
    const int level =
        std::max(level_of_side_writes(partition, vertex), dag.obstacles[vertex].must_store ? 1 : 0);
    const Handle group =
        append(partition.groups,
               {.level = level, .shape = dag.node(vertex).shape, .has_met_product = true});
    finish(partition, {vertex, group});
  }

  TermId build(Builder&, Handle, const Use&) const override { std::terminate(); }
};

/// A logsumexp or a gradient is a store of its input's kernel.
class SideResultRules final : public PiecewiseRules {
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  void write(Partition& partition, Handle vertex, const Place& target, int level) const override {
    const Dag& dag = partition.dag;
    const Node& node = dag.node(vertex);
    if (target.layout.shape != node.shape || (node.keeps_bits && target.dtype != node.dtype) ||
        (!target.is_temporary && dag.obstacles[vertex].must_store)) {
      return Rules::write(partition, vertex, target, level);
    }
    partition.request_side_write(dag.input(vertex, 0), {vertex, target, level});
  }
};

}  // namespace

const Rules& rules_for(const Node::Attention& /*kind*/) { return instance<AttentionRules>; }
const Rules& rules_for(const Node::AttentionLse& /*kind*/) { return instance<SideResultRules>; }
const Rules& rules_for(const Node::AttentionBackward& /*kind*/) {
  return instance<AttentionBackwardRules>;
}
const Rules& rules_for(const Node::AttentionGradient& /*kind*/) {
  return instance<SideResultRules>;
}

}  // namespace fusewise::fuse
