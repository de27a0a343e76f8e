#include "api/remembering.hpp"

#include <fusewise/detail/variable.hpp>
#include <fusewise/error.hpp>
#include <fusewise/gradients.hpp>
#include <unordered_map>

#include "api/eval.hpp"
#include "api/lineage.hpp"
#include "api/origins.hpp"
#include "core/arena.hpp"
#include "graph/backward.hpp"
#include "graph/graph.hpp"

namespace fusewise {
namespace {

/// After so many reads, or rounds, a value is likely to be computed again.
constexpr int min_repeats = 3;
/// Of tensors that only an expression keeps alive.
constexpr std::int64_t max_held_bytes = 32 << 20;
/// The same for other libraries' arrays, whose owners may be keeping them anyway.
constexpr std::int64_t max_held_foreign_bytes = 256 << 20;

/// Each later read walks a formula that is kept, though it computes none of it.
constexpr int max_kept_depth = 256;

void pass_to_formula(Backward& step) { step.pass(1, step.compact_cotangent()); }

constexpr Node::Composite::Definition kept_formula{"remembered", first_input, pass_to_formula};

/// A value that was merely read again and again keeps its formula, for gradients to pass through.
Expr with_formula(const Expr& value, const Expr& formula) {
  if (kind_of(value.dtype()) < Kind::floating || node_of(value).is_weak) return value;
  return make_node(Node::Composite{&kept_formula}, value.dtype(), value.shape(),
                   {stop_gradient(value), formula}, node_of(value).flags());
}

/// Of the memory that it keeps alive, as far as that is known.
std::int64_t bytes_of(const Tensor& tensor) {
  const BitRange range = tensor.internals().footprint().range();
  const auto allocated = static_cast<std::int64_t>(tensor.internals().storage->memory().bytes);
  return std::max((range.end - range.begin) / 8, allocated);
}

/// What the choice depends on, from one walk over an expression.
struct Survey {
  explicit Survey(const Graph& graph) {
    is_traced = graph.has_any(kinds_of<Node::Parameter>);
    for (Handle vertex = graph.size(); vertex-- > 0;) {
      const Node& node = graph.node(vertex);
      if (const Input* input = node.as_input()) add(input->tensor());
      if (node.as<Node::Matmul>() || node.as_attention()) {
        const DType factor = node.inputs[0].dtype();
        depends_on_precision |= kind_of(factor) == Kind::floating && bit_width(factor) < 32;
      }
    }
  }

  void add(const Tensor& tensor) {
    tensors.push_back(&tensor);
    largest_size = std::max(largest_size, tensor.size());
    bytes = std::min(bytes + bytes_of(tensor), max_size);
    is_tracked = is_tracked && tensor.internals().storage->is_tracked();
  }

  /// The bytes of each storage that no tensor outside the expression refers to.
  std::unordered_map<const Storage*, std::int64_t> held_bytes() const {
    std::unordered_map<const TensorData*, std::int64_t> handles;
    std::unordered_map<const Storage*, std::int64_t> views, held;
    for (const Tensor* tensor : tensors) {
      const std::shared_ptr<Storage>& storage = tensor->internals().storage;
      if (++handles[&tensor->internals()] == tensor->use_count() &&
          ++views[storage.get()] == storage.use_count()) {
        held[storage.get()] = bytes_of(*tensor);
      }
    }
    return held;
  }

  /// The latest come first.
  std::vector<const Tensor*> tensors;
  std::int64_t largest_size = 0;
  std::int64_t bytes = 0;
  bool is_tracked = true;
  bool is_traced = false;
  /// A later `eval` could ask for `Precision::portable`.
  bool depends_on_precision = false;
};

/// As when each step of a loop adds a new tensor to a total.
bool holds_too_much(const Expr& x, const Survey& survey) {
  constexpr std::int64_t min_saving = 4;
  const auto is_much = [&](std::int64_t bytes, std::int64_t limit) {
    return bytes > limit && bytes / min_saving / std::max(bit_width(x.dtype()) / 8, 1) > x.size();
  };
  if (!is_much(survey.bytes, max_held_bytes)) return false;
  std::int64_t all = 0, tracked = 0;
  for (const auto& [storage, bytes] : survey.held_bytes()) {
    all += bytes;
    tracked += storage->is_tracked() ? bytes : 0;
  }
  return is_much(tracked, max_held_bytes) || is_much(all, max_held_foreign_bytes);
}

bool is_worth_remembering(const Expr& x, const Survey& survey, bool is_recomputed) {
  const Node& node = node_of(x);
  // A broadcast or a fill may be lazy because it is too large to store. A long chain is not that.
  constexpr std::int64_t small_size = 1 << 22;
  constexpr int long_depth = 64;
  if (survey.is_traced ||
      (x.size() > std::max(survey.largest_size, small_size) && node.history.depth < long_depth)) {
    return false;
  }
  if (is_from_loop(x)) return true;
  if (formula_of(x).internals() != x.internals()) return false;
  if (survey.depends_on_precision) return false;
  // Other values would lose something: a choice of device or dtype, or reading memory afresh.
  const bool keeps_choice = node.device && (!node.is_movable || x.size() == 1);
  const bool loses_nothing = keeps_choice && !node.is_untyped && survey.is_tracked;
  return (is_recomputed && loses_nothing) || node.history.depth >= max_lazy_depth ||
         holds_too_much(x, survey);
}

/// Absent if it does not fit in memory, since the program may need only a part of it.
std::optional<Expr> remembered(const Expr& x, const Survey& survey) try {
  const Node& node = node_of(x);
  const bool is_unrounded = is_half(node.dtype) && !node.keeps_bits;
  const Expr stored = is_unrounded ? astype(x, float32) : x;
  const Tensor value = evaluate({&stored, 1}, {}, {.trusts_origins = true})[0];
  if (node.is_weak && !node.device && node.dtype != uint64) return Expr(value.item());

  // Nothing can write to a tracked tensor that goes with `x`.
  const auto held = survey.held_bytes();
  std::vector<Tensor> read;
  for (const Tensor* tensor : survey.tensors) {
    const Storage* storage = tensor->internals().storage.get();
    if (storage->origin || !storage->is_tracked() || !held.contains(storage))
      read.push_back(*tensor);
  }
  value.internals().storage->origin = origin_of(read, node.history.rounds);
  note_replacement(value, x);
  if (node.is_weak) return weak(value);
  return is_unrounded ? promote_to(value, node.dtype) : Expr(value);
} catch (const MemoryError&) {
  return std::nullopt;
}

/// Whether something else refers to a step of a small expression, and so may compute it again.
bool has_shared_step(const Expr& x) {
  const std::vector<Expr>& inputs = node_of(x).inputs;
  return !inputs.empty() &&
         (x.internals().use_count() > 1 || std::ranges::any_of(inputs, has_shared_step));
}

std::uint8_t incremented(std::uint8_t count) { return count == UINT8_MAX ? count : count + 1; }

}  // namespace

Expr formula_of(const Expr& x) {
  const auto* composite = node_of(x).as<Node::Composite>();
  return composite != nullptr && composite->definition == &kept_formula ? node_of(x).inputs[1] : x;
}

Expr reviewed(const Expr& x) {
  // In a trace or a graph capture, an evaluation would be part of what is being recorded.
  const Device device = x.device().value_or(cpu());
  if (TraceScope::current() != nullptr || runtime_of(device).is_capturing(current_stream(device)))
    return x;
  History& history = node_of(x).history;
  const bool is_recomputed = history.is_recomputed;
  history.is_recomputed.set(false);
  Arena<2048> arena;
  const Graph graph({&x, &x + 1, &arena});
  const Survey survey(graph);
  if (is_worth_remembering(x, survey, is_recomputed)) {
    const bool keeps_formula =
        !is_from_loop(x) && history.depth < max_kept_depth && !holds_too_much(x, survey);
    if (std::optional<Expr> value = remembered(x, survey))
      return keeps_formula ? with_formula(*value, x) : *value;
  }
  // Other expressions on the same steps need not walk them again.
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    if (!node.inputs.empty()) node.history.reviewed_depth.raise_to(history.depth);
  }
  return x;
}

void detail::note_read(const Expr& x) {
  if (node_of(x).tree_size < UINT8_MAX && !has_shared_step(x)) return;
  Arena<2048> arena;
  const Graph graph({&x, &x + 1, &arena});
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (graph.node(vertex).inputs.empty()) continue;
    History& history = graph.node(vertex).history;
    if (history.reads == 0) history.rounds.set(incremented(history.rounds));
    history.reads.set(incremented(history.reads));
    history.is_recomputed.set(history.reads >= min_repeats || history.rounds >= min_repeats);
  }
}

bool detail::is_traced(const Expr& x) {
  Arena<2048> arena;
  return Graph({&x, &x + 1, &arena}).has_any(kinds_of<Node::Parameter>);
}

}  // namespace fusewise
