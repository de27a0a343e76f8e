#include "fuse/stages.hpp"

#include <fusewise/operations.hpp>

#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

/// A buffer of a stage.
struct Memory {
  Buffer buffer;
  Stage::Home home;
};

struct Root {
  Handle vertex;
  Memory memory;
};

/// For each vertex, how it would lie in memory. That is in the order of what it is computed from,
/// so that its kernel has nothing to transpose, unless a reshape needs another order.
std::vector<Strides> choose_strides(const Request& request, const Placement& placement) {
  const Graph& graph = request.graph;
  std::vector<std::optional<Strides>> needed(placement.sites.size());
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    if (node.as<Node::Reshape>() != nullptr) {
      needed[graph.inputs(vertex)[0]] = row_major_strides(node.inputs[0].shape());
    } else if (needed[vertex]) {
      if (const std::optional<Layout> source =
              layout_of_source(node, {node.shape, *needed[vertex]}))
        needed[graph.inputs(vertex)[0]] = source->strides;
    }
  }

  std::vector<Strides> all;
  all.reserve(needed.size());
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    const std::span inputs = graph.inputs(vertex);
    // The latest may be a product's sums, which lie in rows.
    const auto rank_as_model = [&](Handle input) {
      const bool fits =
          graph.node(input).shape == node.shape && std::ranges::count(all[input], 0) == 0;
      return fits ? placement.sites[input].ready : -1;
    };
    Layout layout{node.shape, row_major_strides(node.shape)};
    if (const auto* tensor = node.as<Node::Parameter>(); tensor != nullptr && !node.is_weak) {
      layout = request.buffers[output_buffer(graph.roots().size()) + tensor->position].layout;
    } else if (const View* view = node.as_view()) {
      layout = view->of(Layout{node.inputs[0].shape(), all[inputs[0]]});
    } else if (needed[vertex]) {
      layout.strides = *needed[vertex];
    } else if (node.as<Node::Compute>() != nullptr) {
      if (const Handle model = std::ranges::max(inputs, {}, rank_as_model);
          rank_as_model(model) >= 0)
        layout.strides = dense_strides_like({node.shape, all[model]});
    }
    // A product is fastest with rows that start on 16-byte boundaries.
    if (const Placement::Site& site = placement.sites[vertex];
        site.is_factor && site.is_stored() && node.shape.size() > 1 && node.shape.back() > 1 &&
        layout.strides.back() == 1) {
      const int unit = std::max(128 / bit_width(temporary_dtype(node)), 1);
      layout.shape.back() = round_up(node.shape.back(), unit);
      layout.strides = dense_strides_like(layout);
    }
    all.push_back(layout.strides);
  }
  return all;
}

class Splitter {
 public:
  Splitter(const Request& request, Placement placement)
      : request_(request),
        graph_(request.graph),
        placement_(std::move(placement)),
        roots_(static_cast<std::size_t>(placement_.last_stage) + 1),
        visited_in_(placement_.sites.size(), -1),
        rebuilt_(placement_.sites.size()) {
    for (const Piece& piece : placement_.pieces) add_piece(piece);
    const std::vector<Strides> strides = choose_strides(request, placement_);
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
      if (placement_.sites[vertex].is_stored() && !stored_.contains(vertex))
        add_temporary(vertex, strides[vertex]);
    }
    for (int stage = 0; stage <= placement_.last_stage; ++stage) {
      if (!roots_[stage].empty()) stages.in_order.push_back(build(stage));
    }
  }

  Stages stages;

 private:
  /// Later stages read a value from its output, if that holds it exactly.
  void add_piece(const Piece& piece) {
    const std::size_t number = output_buffer(piece.output);
    const Buffer& whole = request_.buffers[number];
    Memory memory{{whole.dtype,
                   {piece.layout.shape, piece.layout.strides},
                   whole.address + piece.layout.offset * bit_width(whole.dtype)},
                  {number}};
    const Node& node = graph_.node(piece.vertex);
    const bool holds_value = piece.is_early_put || (piece.output >= request_.callers_outputs &&
                                                    whole.dtype == temporary_dtype(node) &&
                                                    piece.layout.shape == node.shape);
    if (placement_.sites[piece.vertex].is_stored() && holds_value &&
        !stored_.contains(piece.vertex)) {
      memory.home.temporary = append(stages.shared, {whole.dtype, {0}, 0, 0});
      stored_.emplace(piece.vertex, memory);
    }
    roots_[piece.stage].push_back({piece.vertex, memory});
  }

  void add_temporary(Handle vertex, const Strides& strides) {
    const Node& node = graph_.node(vertex);
    const DType dtype = temporary_dtype(node);
    const Memory memory{{dtype, {node.shape, strides}},
                        {.temporary = append(stages.shared, {dtype, node.shape, 0, 0, strides})}};
    stored_.emplace(vertex, memory);
    roots_[placement_.sites[vertex].stage].push_back({vertex, memory});
  }

  bool is_loaded(Handle vertex, int stage) const {
    const Placement::Site& site = placement_.sites[vertex];
    const Node& node = graph_.node(vertex);
    return (node.as<Node::Parameter>() != nullptr && !node.is_weak) ||
           (!site.is_repeated && site.stage != stage);
  }

  /// Those that a stage computes or loads, in order.
  std::vector<Handle> find_vertices(int stage) {
    std::vector<Handle> found;
    const auto visit = [&](Handle vertex) {
      if (std::exchange(visited_in_[vertex], stage) != stage) found.push_back(vertex);
    };
    for (const Root& root : roots_[stage]) visit(root.vertex);
    for (std::size_t next = 0; next < found.size(); ++next) {
      const Handle vertex = found[next];
      if (is_loaded(vertex, stage) || graph_.node(vertex).is_host_scalar()) continue;
      std::ranges::for_each(graph_.inputs(vertex), visit);
    }
    std::ranges::sort(found);
    return found;
  }

  Memory memory_of(Handle vertex) const {
    const auto* parameter = graph_.node(vertex).as<Node::Parameter>();
    if (parameter == nullptr) return stored_.at(vertex);
    const std::size_t number = output_buffer(graph_.roots().size()) + parameter->position;
    return {request_.buffers[number], {number}};
  }

  Stage build(int stage) {
    std::vector<Root>& roots = roots_[stage];
    const auto is_below = [](std::size_t count) {
      return [count](const Root& root) {
        return root.memory.home.buffer != scratch_buffer &&
               root.memory.home.buffer < output_buffer(count);
      };
    };
    const std::size_t callers = std::min(request_.callers_outputs, graph_.roots().size());
    std::ranges::stable_partition(roots, is_below(callers));
    std::vector<Memory> memories(1);
    for (const Root& root : roots) memories.push_back(root.memory);

    for (const Handle vertex : find_vertices(stage)) {
      const Node& node = graph_.node(vertex);
      if (is_loaded(vertex, stage)) {
        const Node::Parameter parameter{memories.size() - output_buffer(roots.size())};
        rebuilt_[vertex] =
            load(parameter, node, memories.emplace_back(memory_of(vertex)).buffer.dtype);
      } else if (node.inputs.empty() || node.is_host_scalar()) {
        rebuilt_[vertex] = graph_.expr(vertex);
      } else {
        std::vector<Expr> inputs;
        inputs.reserve(node.inputs.size());
        for (const Handle input : graph_.inputs(vertex)) inputs.push_back(rebuilt_[input].value());
        rebuilt_[vertex] = with_inputs(node, std::move(inputs));
      }
    }
    std::pmr::vector<Expr> exprs;
    for (const Root& root : roots) exprs.push_back(rebuilt_[root.vertex].value());
    Stage built{Graph(std::move(exprs)), {}, {}};
    for (const auto& [buffer, home] : memories) {
      built.buffers.push_back(buffer);
      built.homes.push_back(home);
    }
    built.given = std::ranges::count_if(roots, is_below(request_.given));
    built.callers_outputs = std::ranges::count_if(roots, is_below(callers));
    return built;
  }

  /// A tensor of `dtype` that holds the value of `node`.
  static Expr load(Node::Parameter parameter, const Node& node, DType dtype) {
    Expr tensor = make_node(parameter, dtype, node.shape, {},
                            {.keeps_bits = true,
                             .is_untyped = false,
                             .device = node.device.value_or(cpu()),
                             .is_movable = node.is_movable});
    if (dtype == node.dtype) return tensor;
    return is_half(node.dtype) ? promote_to(tensor, node.dtype) : astype(tensor, node.dtype);
  }

  const Request& request_;
  const Graph& graph_;
  const Placement placement_;
  /// For each stage.
  std::vector<std::vector<Root>> roots_;
  std::map<Handle, Memory> stored_;
  /// For each vertex, the latest stage that has it, and its form there.
  std::vector<int> visited_in_;
  std::vector<std::optional<Expr>> rebuilt_;
};

}  // namespace

Stages split_into_stages(const Request& request, std::span<const Piece> early_puts) {
  Placement placement(request, early_puts);
  if (placement.may_fail_after_writing()) return Splitter(request, {request, {}}).stages;
  return Splitter(request, std::move(placement)).stages;
}

}  // namespace fusewise::fuse
