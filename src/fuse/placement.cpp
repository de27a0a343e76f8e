#include "fuse/placement.hpp"

#include <numeric>

#include "fuse/rules.hpp"
#include "ops/checks.hpp"
#include "ops/random.hpp"

namespace fusewise::fuse {
namespace {

constexpr Handle several = -2;
/// Simple operations that take less time than moving an element, and than a kernel of their own.
constexpr int max_repeated_cost = 32, max_epilogue_cost = 96;
constexpr int too_costly = 1 << 16;

constexpr int stages_per_product = 3;
bool is_product_stage(int stage) { return stage % stages_per_product == stages_per_product - 1; }

int stored_bits(const Node& node) { return bit_width(temporary_dtype(node)); }

/// Whether only the kernel of its input can give it.
bool is_tied_to_input(const Node& node) { return node.as<Node::Result>() || is_side_result(node); }

/// Whether storing it could never be better than storing its inputs.
bool is_never_stored(const Node& node) {
  const bool widens =
      is_conversion(node) && stored_bits(node) > stored_bits(node_of(node.inputs[0]));
  return node.inputs.empty() || is_view(node) || widens || node.is_weak || node.is_host_scalar() ||
         element_count(node.shape) == 0 || node.as<Node::Window>() || node.as<Node::Bitcast>() ||
         node.as<Node::LastWriter>();
}

}  // namespace

Placement::Placement(const Request& request, std::span<const Piece> early_puts)
    : sites(static_cast<std::size_t>(request.graph.size())),
      request_(request),
      graph_(request.graph),
      repeats_(sites.size()),
      latest_(sites.size(), none),
      readers_(sites.size(), none) {
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    const Node& node = graph_.node(vertex);
    for (const Handle input : graph_.inputs(vertex)) {
      latest_[vertex] = std::max(latest_[vertex], latest_[input]);
      if (!is_side_result(node))
        readers_[input] = readers_[input] == none || readers_[input] == vertex ? vertex : several;
    }
    if (is_product(node)) latest_[vertex] = vertex;
    for (const Handle input : graph_.inputs(vertex)) {
      const Handle source = beneath_views(graph_, input);
      constexpr std::int64_t min_repeats = 4;
      sites[source].is_broadcast |=
          graph_.expr(source).size() <= element_count(node.shape) / min_repeats &&
          !is_product(node);
    }
    for (const Handle factor : graph_.inputs(vertex).first(count_factors(node)))
      sites[beneath_views(graph_, factor)].is_factor = true;
  }
  find_pieces(early_puts);
  if (!early_puts.empty() && request.backend.raises_faults_at_once()) {
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
      const auto* compute = graph_.node(vertex).as<Node::Compute>();
      sites[vertex].is_early_check = compute != nullptr && ops::is_check(compute->definition);
    }
  }
  find_score_formulas();
  number_products();
  // What an epilogue can take depends on the costs, which are at first taken with nothing stored.
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    find_ready(vertex);
    find_repeat(vertex);
  }
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    const Node& node = graph_.node(vertex);
    if (is_product(node) || is_side_result(node)) end_epilogue(vertex);
    find_repeat(vertex);
  }
  choose_stages();
}

bool Placement::may_fail_after_writing() const {
  return std::ranges::any_of(sites, [](const Site& site) {
    return site.is_early_check && (site.is_repeated || site.stage > 0);
  });
}

/// Views and concats of products are written by the kernels of their inputs.
void Placement::find_pieces(std::span<const Piece> early_puts) {
  std::vector<bool> is_early(graph_.roots().size());
  for (const Piece& put : early_puts) {
    is_early[put.output] = sites[put.vertex].is_piece = sites[put.vertex].is_early_put = true;
    pieces.emplace_back(put).is_early_put = true;
  }
  std::vector<Piece> pending;
  for (std::size_t output = graph_.roots().size(); output-- > 0;) {
    if (is_early[output]) continue;
    pending.push_back(
        {graph_.roots()[output], output, request_.buffers[output_buffer(output)].layout});
  }
  while (!pending.empty()) {
    Piece piece = pending.back();
    pending.pop_back();
    const Node& node = graph_.node(piece.vertex);
    const std::span inputs = graph_.inputs(piece.vertex);
    const bool may_descend = latest_[piece.vertex] != none && piece.layout.shape == node.shape;
    if (const auto* concat = node.as<Node::Concat>();
        concat != nullptr && may_descend && readers_[piece.vertex] == none) {
      for (const Handle part : inputs) {
        piece.layout.shape = graph_.node(part).shape;
        pending.push_back({part, piece.output, piece.layout});
        piece.layout.offset +=
            piece.layout.shape[concat->axis] * piece.layout.strides[concat->axis];
      }
    } else if (const auto source =
                   may_descend ? layout_of_source(node, piece.layout) : std::nullopt) {
      pending.push_back({inputs[0], piece.output, *source});
    } else {
      sites[piece.vertex].is_piece = true;
      pieces.push_back(piece);
    }
  }
}

/// Storing one would take many times the memory of attention's operands, and would check indices
/// that the mask hides.
void Placement::find_score_formulas() {
  // For each vertex, the fewest scores of a head that any attention has which reads it.
  std::vector<std::int64_t> scores(sites.size(), max_size);
  for (Handle vertex = graph_.size(); vertex-- > 0;) {
    const Node& node = graph_.node(vertex);
    const bool is_formula = node.as<Node::Compute>() || node.as<Node::Gather>() || is_view(node);
    sites[vertex].is_over_scores = is_formula && element_count(node.shape) >= scores[vertex];
    if (!sites[vertex].is_over_scores && node.as_attention() == nullptr) continue;
    const std::int64_t count = node.as_attention() != nullptr
                                   ? node.shape.end()[-2] * node.inputs[1].shape().end()[-2]
                                   : scores[vertex];
    const std::span inputs = graph_.inputs(vertex);
    for (const Handle input :
         node.as<Node::Gather>() ? inputs.first(1) : inputs.subspan(count_factors(node))) {
      const Shape& shape = graph_.node(input).shape;
      const bool has_keys = node.as_attention() == nullptr ||
                            (!shape.empty() && shape.back() == node.inputs[1].shape().end()[-2]);
      if (has_keys) scores[input] = std::min(scores[input], count);
    }
  }
}

/// The caller's outputs may overlap inputs, so only the last stage writes them, but for early puts.
/// It also takes the products that they come from, unless another product needs those.
void Placement::number_products() {
  std::vector<bool> feeds_product(sites.size()), feeds_caller(sites.size());
  for (const Piece& piece : pieces)
    feeds_caller[piece.vertex] = is_last(piece) || feeds_caller[piece.vertex];
  for (Handle vertex = graph_.size(); vertex-- > 0;) {
    const bool is_own = is_product(graph_.node(vertex));
    if (is_own) last_stage += stages_per_product;
    for (const Handle input : graph_.inputs(vertex)) {
      if (feeds_product[vertex] || is_own) feeds_product[input] = true;
      if (feeds_caller[vertex]) feeds_caller[input] = true;
    }
  }
  for (int stage = stages_per_product - 1, vertex = 0; vertex < graph_.size(); ++vertex) {
    if (!is_product(graph_.node(vertex))) continue;
    sites[vertex].ready = feeds_caller[vertex] && !feeds_product[vertex] ? last_stage : stage;
    stage += stages_per_product;
  }
  joined_.resize(static_cast<std::size_t>(last_stage) + 1);
  std::iota(joined_.begin(), joined_.end(), 0);
}

void Placement::find_ready(Handle vertex) {
  const Node& node = graph_.node(vertex);
  const std::span inputs = graph_.inputs(vertex);
  Site& site = sites[vertex];
  if (is_product(node)) {
    site.suits_epilogue = site.is_pinned = true;
    return;
  }
  for (const Handle input : inputs) site.ready = std::max(site.ready, sites[input].ready);
  site.suits_epilogue = site.is_last_store = is_side_result(node);
  const bool reads_runs =
      std::ranges::any_of(inputs, [&](Handle input) { return sites[input].is_of_runs; });
  site.is_of_runs = node.as<Node::ReduceRuns>() || (reads_runs && !node.as<Node::Reduce>());
  site.is_pinned = site.is_last_store || (reads_runs && node.as<Node::Reduce>()) ||
                   site.is_early_put || (site.is_early_check && !site.is_over_scores);
  const auto follows_tensors = [&](Handle input) { return sites[input].follows_tensors; };
  site.follows_tensors = site.is_early_put ||
                         (!node.as<Node::Reduce>() && std::ranges::all_of(inputs, follows_tensors));
  if (site.is_early_put && is_product_stage(site.ready)) ++site.ready;
  if (site.ready % stages_per_product == 0) put_off_column_sum(vertex);
  if (!is_product_stage(site.ready) || site.is_pinned) return;

  const std::int64_t size = element_count(node.shape);
  const auto allows = [&](Handle input) {
    const Site& other = sites[input];
    if (other.ready == 0)
      return graph_.expr(input).size() < size || repeats_[input].costs_at_most(max_epilogue_cost);
    return other.ready < site.ready ||
           (other.suits_epilogue && !other.is_last_store && graph_.expr(input).size() == size);
  };
  const auto is_own_store = [&](Handle input) {
    return sites[input].is_last_store && sites[input].ready == site.ready;
  };
  site.is_last_store = (is_conversion(node) || is_view(node) || node.as<Node::Concat>()) &&
                       std::ranges::all_of(inputs, is_own_store);
  site.suits_epilogue = site.is_last_store || ((node.as<Node::Compute>() || is_view(node)) &&
                                               std::ranges::all_of(inputs, allows));
  if (node.as<Node::Barrier>() != nullptr)
    site.suits_epilogue = site.is_last_store = sites[inputs[0]].suits_epilogue;
  if (site.suits_epilogue) return join_twins(vertex);
  // A product that reduces runs shares a stage with the rest of the reduction.
  if (node.as<Node::ReduceRuns>() != nullptr) joined_[site.ready] = site.ready + 1;
  ++site.ready;
}

/// The columns of a factor are summed once that is stored, so that its own kernel can keep to rows.
void Placement::put_off_column_sum(Handle vertex) {
  const Node& node = graph_.node(vertex);
  const auto* reduce = node.as<Node::Reduce>();
  if (reduce == nullptr || reduce->axes[node.shape.size() - 1]) return;
  Handle summed = graph_.inputs(vertex)[0];
  while (is_never_stored(graph_.node(summed)) && graph_.inputs(summed).size() == 1)
    summed = graph_.inputs(summed)[0];
  if (!sites[summed].is_factor || sites[summed].is_repeated) return;
  sites[summed].is_pinned = true;
  ++sites[vertex].ready;
}

/// Two products with a common factor can be one kernel, if their epilogues meet.
void Placement::join_twins(Handle vertex) {
  const int stage = sites[vertex].ready;
  for (const Handle input : graph_.inputs(vertex)) {
    if (sites[input].ready != stage - stages_per_product || !sites[input].suits_epilogue) continue;
    const Handle own = latest_[vertex], other = latest_[input];
    if (!graph_.node(own).as<Node::Matmul>() || !graph_.node(other).as<Node::Matmul>()) continue;
    const auto shares = [&](std::size_t side) {
      return graph_.inputs(own)[side] == graph_.inputs(other)[side];
    };
    if (shares(0) || shares(1))
      std::fill_n(&joined_[sites[input].ready], stages_per_product, stage);
  }
}

/// It goes on to the last of the narrowest values that all of the product passes through.
void Placement::end_epilogue(Handle product) {
  Handle end = product;
  for (Handle vertex = product; !sites[vertex].is_piece && !sites[vertex].is_factor;) {
    vertex = readers_[vertex];
    if (vertex < 0 || !sites[vertex].suits_epilogue || sites[vertex].ready != sites[product].ready)
      break;
    const Node& node = graph_.node(vertex);
    if (!is_never_stored(node) && stored_bits(node) <= stored_bits(graph_.node(end))) end = vertex;
  }
  sites[end].is_pinned = true;
}

void Placement::find_repeat(Handle vertex) {
  const Node& node = graph_.node(vertex);
  const std::span inputs = graph_.inputs(vertex);
  const std::int64_t size = element_count(node.shape);
  Site& site = sites[vertex];
  Repeat own;
  if (const auto* compute = node.as<Node::Compute>()) {
    own.cost = compute->definition->cost;
    own.is_random = node.applies(ops::random_word_definition);
  } else if (node.as<Node::Parameter>() != nullptr && !node.is_weak) {
    own.loaded_bits = bit_width(node.dtype);
  } else if (!is_never_stored(node) && !node.as<Node::Scatter>()) {
    own.cost = too_costly;
  }
  // Unless a put is done in place, it is its last input.
  for (const Handle input : node.as<Node::Scatter>() != nullptr ? inputs.last(1) : inputs) {
    const Site& other = sites[input];
    const Repeat& beneath = repeats_[input];
    const Node& source = graph_.node(input);
    const bool is_kept =
        !other.is_repeated && (other.is_pinned || other.is_factor || other.is_piece);
    if (other.is_repeated && !source.is_host_scalar())
      own.depth = std::max(own.depth, beneath.depth + 1);
    own.reduced = std::max(own.reduced, is_kept ? 0 : beneath.reduced);
    if (node.as<Node::Reduce>() != nullptr)
      own.reduced = std::max(own.reduced, element_count(source.shape));
    if (element_count(source.shape) < size || source.is_host_scalar()) continue;
    own.cost = std::min(own.cost + (is_kept ? 0 : beneath.cost), too_costly);
    own.loaded_bits = std::min(
        own.loaded_bits + (is_kept ? stored_bits(source) : beneath.loaded_bits), too_costly);
    own.is_random = own.is_random || (beneath.is_random && other.ready == 0);
    own.loads_result = own.loads_result || is_kept || beneath.loads_result;
  }
  repeats_[vertex] = own;

  // A long chain would be computed by ever more stages.
  constexpr int max_depth = 64;
  const bool is_cheap = own.costs_at_most(max_repeated_cost) &&
                        own.loaded_bits <= stored_bits(node) && !site.is_broadcast;
  const bool is_kept_anyway =
      (site.is_factor || site.is_piece) && (own.loads_result || own.reduced >= size);
  const bool may_repeat = own.depth < max_depth && !site.is_pinned && !is_kept_anyway;
  site.is_repeated = is_never_stored(node) ? !is_product(node) && !is_tied_to_input(node)
                                           : may_repeat && (is_cheap || site.is_over_scores);
  if (node.as<Node::Scatter>() != nullptr && own.depth < max_depth) repeat_put(vertex, vertex);
  if (site.is_early_put) site.is_repeated = false;
}

/// The formula of a put must not be stored whole, since few of its elements are new.
void Placement::repeat_put(Handle put, Handle step) {
  const Node& node = graph_.node(step);
  const bool is_operand = step <= std::ranges::max(graph_.inputs(put).first(3));
  if (is_operand ||
      !(step == put || node.as<Node::Compute>() || node.as<Node::Gather>() || is_view(node)))
    return;
  sites[step].is_repeated = true;
  for (const Handle input : graph_.inputs(step)) repeat_put(put, input);
}

void Placement::choose_stages() {
  for (int stage = last_stage; stage-- > 0;) joined_[stage] = joined_[joined_[stage]];
  const auto need = [&](Handle vertex, int first, int last) {
    Site& site = sites[vertex];
    site.first_need = std::min(site.first_need, first);
    site.last_need = std::max(site.last_need, last);
  };
  for (Piece& piece : pieces) {
    Site& site = sites[piece.vertex];
    piece.stage = is_last(piece) ? last_stage : joined(site.ready);
    if (is_last(piece) || site.is_repeated) {
      need(piece.vertex, piece.stage, piece.stage);
    } else if (site.suits_epilogue) {
      site.is_pinned = true;
    }
  }

  for (Handle vertex = graph_.size(); vertex-- > 0;) {
    Site& site = sites[vertex];
    if (site.last_need < 0 && !site.is_piece) continue;
    const bool is_early = graph_.node(vertex).as<Node::ReduceRuns>() || site.is_pinned ||
                          site.last_need < 0 ||
                          (site.is_factor && site.ready > 0 && !site.follows_tensors);
    site.stage = is_early && !site.is_repeated ? joined(site.ready) : site.first_need;
    // What is stored anyway is so before its product's stage, which then only loads it.
    const bool is_stored_anyway =
        site.is_piece || site.is_stored() ||
        (site.is_factor && repeats_[vertex].reduced >= graph_.expr(vertex).size());
    if (is_stored_anyway && !site.is_repeated && is_product_stage(site.stage)) {
      const int product = site.stage;
      while (joined(site.stage) == product && joined(site.ready) < product) --site.stage;
    }
    const int last = site.is_repeated ? site.last_need : site.stage;
    for (const Handle input : graph_.inputs(vertex))
      need(input, site.stage, is_tied_to_input(graph_.node(vertex)) ? 0 : last);
  }
  for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
    if (is_tied_to_input(graph_.node(vertex)))
      sites[vertex].stage = sites[graph_.inputs(vertex)[0]].stage;
  }
  for (Piece& piece : pieces) {
    if (const Site& site = sites[piece.vertex]; !is_last(piece) && !site.is_repeated)
      piece.stage = site.stage;
  }
}

}  // namespace fusewise::fuse
