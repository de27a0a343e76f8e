// Makes one kernel of attention's epilogue and its parts.

#include "fuse/rules.hpp"
#include "kernel/batches.hpp"
#include "ops/indexing.hpp"

namespace fusewise::fuse {
namespace {

using Plan = Partition::AttentionPlan;

class AttentionBuilder {
 public:
  AttentionBuilder(Builder& builder, const Plan& plan)
      : builder_(builder),
        plan_(plan),
        request_(builder.partition.dag.request),
        node_(builder.partition.dag.node(plan.vertex)),
        kernel_(builder.sequence.kernels[plan.group]),
        operands_(kernel_.loop.operands),
        attention_(kernel_.attention.emplace(
            Attention{node_.dtype, request_.precision, node_.as_attention()->is_causal,
                      static_cast<int>(node_.inputs[0].shape().back()),
                      static_cast<int>(node_.shape.back())})),
        head_axis_(node_.shape.size() - 3),
        key_shape_(node_.inputs[1].shape()),
        group_(node_.shape[head_axis_] / key_shape_[head_axis_]) {}

  void build() {
    const bool is_backward = node_.as<Node::AttentionBackward>() != nullptr;
    if (!is_backward && !align_epilogue()) return;
    for (const auto& [vertex, target, level] : builder_.partition.side_writes(plan_.vertex)) {
      // Outputs are written last, so that no kernel finds its input overwritten.
      if (!target.is_temporary && kernel_.level > 0) builder_.must_store(vertex);
      if (!is_backward) add_lse_store(vertex, target);
    }
    for (const Part part : gradient_parts) add_gradient_stores(part);
    for (const Plan::Input& input : plan_.parts) {
      if (!add_part(input)) return;
    }
    // A failed check must leave the caller's tensors as they were.
    if (kernel_.level == 0 && request_.callers_outputs > 0 &&
        request_.backend.raises_faults_at_once() && has_checked_part_) {
      return builder_.must_store(plan_.vertex);
    }
    Shape& extents = kernel_.loop.extents = key_shape_;
    extents.pop_back(), extents.pop_back();
    for (const std::int64_t extent :
         {group_, node_.shape[head_axis_ + 1], key_shape_[head_axis_ + 1],
          std::max(key_shape_.back(), node_.shape.back())}) {
      extents.push_back(extent);
    }
    merge_batches(kernel_.loop, AttentionLoop::inner_axes);
  }

 private:
  /// The strides in the loop, from those along (batches..., heads, rows, columns). The epilogue has
  /// the axes of the queries.
  Strides in_loop(const Strides& own, Part part) const {
    Strides strides(std::span(own.begin(), head_axis_));
    const std::int64_t head = own[head_axis_], row = own[head_axis_ + 1];
    const std::int64_t column = own[head_axis_ + 2];
    const Strides inner = part == Part::key || part == Part::value
                              ? Strides{head, 0, 0, row, column}
                          : is_over_scores(part) ? Strides{head * group_, head, row, column, 0}
                                                 : Strides{head * group_, head, row, 0, column};
    for (const std::int64_t stride : inner) strides.push_back(stride);
    return strides;
  }

  bool align_epilogue() {
    const Layout& sums = builder_.sums.at(plan_.vertex).second;
    if (!builder_.is_located(plan_.group, sums)) return false;
    if (!align_with_product(kernel_.loop, sums, node_.shape, 1)) {
      builder_.must_store(plan_.vertex);
      return false;
    }
    for (Operand& operand : operands_) operand.strides = in_loop(operand.strides, Part::query);
    attention_.epilogue_operands = operands_.size();
    return true;
  }

  /// A place with a number for each query stands still along the features.
  Operand operand_at(Role role, const Place& place) const {
    Operand operand = builder_.operand_of(role, place, role == Role::load ? plan_.vertex : none);
    if (operand.strides.size() < node_.shape.size()) operand.strides.push_back(0);
    return operand;
  }

  /// The target has the axes of `like`.
  void add_store(Attention::Result result, const Place& target, Part like) {
    Operand store = operand_at(Role::store, target);
    store.strides = in_loop(store.strides, like);
    const TermId value = builder_.add_term(
        plan_.group, {Formula::Kind::product, attention_.compute_dtype(), 0, result});
    builder_.add_term(plan_.group, {Formula::Kind::store,
                                    target.dtype,
                                    1,
                                    builder_.add_operands(plan_.group, store, target.dtype),
                                    {value}});
  }

  void add_lse_store(Handle vertex, const Place& target) {
    constexpr std::array results{Attention::lse, Attention::reference, Attention::weights};
    const auto term = builder_.partition.dag.node(vertex).as<Node::AttentionLse>()->term;
    add_store(results[static_cast<std::size_t>(term)], target, Part::query);
    ++attention_.lse_stores;
  }

  void add_gradient_stores(Part part) {
    for (const auto& [vertex, target, level] : builder_.partition.side_writes(plan_.vertex)) {
      const auto* gradient = builder_.partition.dag.node(vertex).as<Node::AttentionGradient>();
      if (gradient == nullptr || gradient_parts[gradient->input] != part) continue;
      add_store(part <= Part::key ? Attention::scaled_gradient : Attention::gradient, target, part);
      ++attention_.gradient_stores[gradient->input], ++attention_.epilogue_operands;
    }
  }

  /// Returns the terms of its results, in the part's own group.
  std::vector<TermId> add_score_steps(const Plan::Input& input) {
    const ScoreFormula& formula = *node_.as_attention()->score;
    std::vector<TermId> terms(1 + formula.operand_count);
    terms[0] = builder_.add_term(
        input.group, {Formula::Kind::product, attention_.compute_dtype(), 0, Attention::score});
    const auto term_of = [&](std::size_t number, DType dtype) {
      if (number == 0 || number > formula.operand_count) return terms[number];
      const auto [vertex, use] = input.operands[number - 1];
      return builder_.term_of(input.group, use, vertex, dtype);
    };
    for (const auto& [compute, dtype, arity, numbers] : formula.steps) {
      std::vector<TermId> inputs;
      for (const std::size_t number : std::span(numbers).first(arity))
        inputs.push_back(term_of(number, compute.operand_dtypes[inputs.size()]));
      terms.push_back(builder_.add_compute(input.group, compute, dtype, inputs));
      builder_.sequence.kernels[input.group].loop.cost += compute.definition->cost;
    }
    std::vector<TermId> results;
    results.reserve(formula.results.size());
    for (const std::size_t number : formula.results)
      results.push_back(term_of(number, attention_.compute_dtype()));
    return results;
  }

  bool add_part(const Plan::Input& input) {
    Attention::Source source{operands_.size(), 1, 0, input.place.has_value(), 0};
    if (input.place) {
      Operand load = operand_at(Role::load, *input.place);
      clear_idle_strides(load, input.place->layout.shape);
      source.term = builder_.add_term(
          plan_.group, {Formula::Kind::load, input.place->dtype, 0,
                        builder_.add_operands(plan_.group, load, input.place->dtype)});
    } else {
      const std::vector<TermId> results =
          input.part == Part::score
              ? add_score_steps(input)
              : std::vector{builder_.term_of(input.group, input.operands[0].second,
                                             input.operands[0].first,
                                             attention_.dtype_of(input.part))};
      const TermId term = results[0];
      const Kernel& own = builder_.sequence.kernels[input.group];
      if (!builder_.is_located(input.group, {own.loop.extents, {}})) return false;
      has_checked_part_ = has_checked_part_ || own.fault_term;
      source.operand_count = own.loop.operands.size();
      source.cost = own.loop.cost;
      source.is_gather = own.formula.terms[term].compute.definition == &ops::fetch_definition &&
                         own.formula.terms[term].dtype == attention_.dtype_of(input.part);
      const TermId first_term = builder_.absorb(plan_.group, input.group);
      source.term = first_term + term;
      if (results.size() > 1) attention_.slope_term = first_term + results[1];
      // The loop is longer than a length or a scale, which must stand still there.
      for (Operand& operand : std::span(operands_).subspan(source.first_operand))
        clear_idle_strides(operand, own.loop.extents);
    }
    for (Operand& operand : std::span(operands_).subspan(source.first_operand))
      move_into_loop(operand, input.part);
    attention_.sources[static_cast<std::size_t>(input.part)] = source;
    return true;
  }

  /// Its repeats are those of a left factor so far.
  void move_into_loop(Operand& operand, Part part) const {
    operand.strides = in_loop(operand.strides, part);
    if (part == Part::coverage) {
      operand.row_repeat = granule_queries;
      operand.column_repeat = granule_keys;
    } else if (is_over_scores(part)) {
      operand.column_repeat = static_cast<std::int16_t>(std::exchange(operand.repeat, 1));
    } else if (part == Part::key || part == Part::value) {
      std::swap(operand.row_repeat, operand.column_repeat);
    }
  }

  Builder& builder_;
  const Plan& plan_;
  const Request& request_;
  const Node& node_;
  Kernel& kernel_;
  std::vector<Operand>& operands_;
  Attention& attention_;
  std::size_t head_axis_;
  const Shape& key_shape_;
  std::int64_t group_;
  bool has_checked_part_ = false;
};

}  // namespace

void build_attention(Builder& builder, const Plan& plan) {
  AttentionBuilder(builder, plan).build();
}

}  // namespace fusewise::fuse
