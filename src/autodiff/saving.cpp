// What the forward pass saves. Costs count bytes of memory traffic.

#include "autodiff/saving.hpp"

#include <cmath>

#include "core/min_cut.hpp"
#include "ops/casts.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::autodiff {
namespace {

constexpr double never = INFINITY;
/// The primitives that take as long as moving a byte.
constexpr double primitives_per_byte = 32;
/// A new tensor is written, held and read. An input or an output is only read.
constexpr double cost_of_new_byte = 3;
/// For each element of a product, a sort or the like, which needs a kernel and memory of its own.
constexpr double cost_of_kernel = 64;
/// A large value is never saved if it has this many times the elements of all inputs and outputs.
constexpr double max_growth = 2, min_large_size = 1 << 20;

constexpr std::uint32_t views = kinds_of<Node::AffineView, Node::MaskedView, Node::Window,
                                         Node::Reshape, Node::Bitcast, Node::Result>;
constexpr std::uint32_t element_wise = views | kinds_of<Node::Compute>;
constexpr std::uint32_t free_kinds =
    views | kinds_of<Scalar, Node::Index, Node::Concat, Node::Gather, Node::AttentionLse>;

double size_of(const Expr& x) { return static_cast<double>(x.size()); }

class Costs {
 public:
  explicit Costs(const JointGraph& joint) : joint_(joint), graph_(joint.graph) {
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
      const Node& node = graph_.node(vertex);
      // The planner never holds such a product whole, and nor must we.
      const double size = size_of(graph_.expr(vertex));
      if (joint.facts[vertex].is_forward && rewrite::is_huge_product(node) &&
          size > max_growth * joint.output_size)
        max_size_ = std::min(max_size_, size - 1);
    }
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) origins_.push_back(origin_of(vertex));
  }

  double of_computing(Handle vertex) const {
    const Node& node = graph_.node(vertex);
    const double size = size_of(graph_.expr(vertex));
    if (node.as<Node::Parameter>() != nullptr) return node.is_weak ? 0 : never;
    if (is_among(free_kinds, node)) return 0;
    if (const auto* compute = node.as<Node::Compute>())
      return node.is_host_scalar() ? 0 : size * compute->definition->cost / primitives_per_byte;
    if (node.as<Node::Reduce>() != nullptr) return size_of(node.inputs[0]);
    return cost_of_kernel * std::max(size, size_of(node.inputs[0]));
  }

  double of_saving(Handle vertex) const {
    const Node& node = graph_.node(vertex);
    const JointGraph::Facts& facts = joint_.facts[vertex];
    if (node.is_weak || node.is_untyped || !node.device) return never;
    const double size = size_of(graph_.expr(vertex));
    const double bytes = size * (facts.is_exact ? bit_width(node.dtype) : 32) / 8;
    if (facts.holder) return 1 + bytes;
    // A formula of numbers on the CPU may be no result of a GPU's plan.
    if (node.is_movable || !may_save(vertex) || size > max_size_) return never;
    return 1 + cost_of_new_byte * bytes;
  }

 private:
  struct Origin {
    /// It follows from the totals of reductions and from scalars alone.
    bool is_statistic = false;
    /// It is a function of each element's position, as random numbers and causal masks are.
    bool is_of_positions = false;
  };

  Origin origin_of(Handle vertex) const {
    const Node& node = graph_.node(vertex);
    if (node.as<Node::Reduce>() != nullptr) return {.is_statistic = true};
    if (!is_among(element_wise, node))
      return {.is_of_positions = node.as<Node::Index>() != nullptr};
    Origin own;
    bool reads_elements = false, reads_tensor = false;
    for (const Handle input : graph_.inputs(vertex)) {
      const Origin& its = origins_[input];
      own = {own.is_statistic || its.is_statistic, own.is_of_positions || its.is_of_positions};
      reads_elements |= !its.is_statistic && graph_.expr(input).ndim() > 0;
      reads_tensor |= !its.is_of_positions && graph_.expr(input).ndim() > 0;
    }
    if (reads_elements) own = {.is_of_positions = own.is_of_positions};
    // A draw stays a mask when it is compared with a tensor of probabilities.
    if (reads_tensor && node.dtype != bool_) own.is_of_positions = false;
    return own;
  }

  /// Second derivatives pass through a saved value, and must need nothing that first ones do not.
  bool may_save(Handle vertex) const {
    const Node& node = graph_.node(vertex);
    const JointGraph::Facts& facts = joint_.facts[vertex];
    const bool has_several_results = node.as<Node::Sort>() != nullptr ||
                                     (node.as<Node::Reduce>() != nullptr && node.inputs.size() > 1);
    if (has_several_results || origins_[vertex].is_of_positions || bit_width(node.dtype) < 8)
      return false;
    if (facts.is_internal()) return facts.is_forward && origins_[vertex].is_statistic;
    if (facts.is_forward || kind_of(node.dtype) < Kind::floating) return true;
    const bool is_byproduct =
        node.applies(ops::astype_definition) || node.as<Node::AttentionLse>() != nullptr;
    return is_byproduct && joint_.facts[graph_.inputs(vertex)[0]].is_written_forward;
  }

  const JointGraph& joint_;
  const Graph& graph_;
  double max_size_ =
      std::max(max_growth * (joint_.input_size + joint_.output_size), min_large_size);
  std::vector<Origin> origins_;
};

}  // namespace

// Each value has two vertices. The backward pass computes it if the first is on the sink's side,
// and has it if the second is. So the edge into the first is the cost of computing it, and the edge
// between them that of saving it.
std::vector<Handle> cheapest_cut(const JointGraph& joint) {
  const Graph& graph = joint.graph;
  const auto computed = [](Handle vertex) { return 2 * static_cast<std::size_t>(vertex); };
  const auto available = [&](Handle vertex) { return computed(vertex) + 1; };
  const std::size_t source = computed(graph.size()), sink = source + 1;
  const Costs costs(joint);

  FlowNetwork network(sink + 1);
  const auto require = [&](Handle vertex) {
    if (!joint.facts[vertex].has_cotangent) network.add_edge(available(vertex), sink, never);
  };
  std::ranges::for_each(joint.gradients, require);
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (!joint.facts[vertex].is_needed) continue;
    if (joint.facts[vertex].has_cotangent) {
      std::ranges::for_each(graph.inputs(vertex), require);
      continue;
    }
    network.add_edge(source, computed(vertex), costs.of_computing(vertex));
    network.add_edge(computed(vertex), available(vertex), costs.of_saving(vertex));
    // A logsumexp comes from the attention's kernel, and not from its output.
    const bool is_byproduct = graph.node(vertex).as<Node::AttentionLse>() != nullptr;
    for (const Handle input : graph.inputs(vertex))
      network.add_edge(is_byproduct ? computed(input) : available(input), computed(vertex), never);
  }

  const std::vector<bool> is_forward = network.min_cut(source, sink);
  std::vector<Handle> cut;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (is_forward[computed(vertex)] && !is_forward[available(vertex)]) cut.push_back(vertex);
  }
  return cut;
}

}  // namespace fusewise::autodiff
