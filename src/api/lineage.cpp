#include "api/lineage.hpp"

#include <fusewise/eval.hpp>

#include "core/arena.hpp"
#include "core/fork_safe_mutex.hpp"
#include "graph/graph.hpp"

namespace fusewise {

struct Lineage {
  /// The nodes and storages that the value came from. None can be asked for once it has died.
  std::vector<std::weak_ptr<const void>> ancestors = {};
  /// If too many were alive to list, it may have come from anything.
  bool is_complete = true;
  std::weak_ptr<const Node> formula = {};
  /// Their sources count as ancestors too, once the value is more than a copy.
  std::vector<Copy> copies = {};
};

namespace {

constexpr std::size_t max_ancestors = 256, max_copies = 8;

std::shared_ptr<const Lineage> lineage_of(const Tensor& tensor) {
  const std::scoped_lock lock(fork_safe_mutex<Lineage>());
  return tensor.internals().storage->lineage;
}

void inherit(Lineage& lineage, const Tensor& parent) {
  const std::shared_ptr<const Lineage> older = lineage_of(parent);
  if (!older) return;
  lineage.is_complete = lineage.is_complete && older->is_complete;
  std::ranges::copy_if(older->ancestors, std::back_inserter(lineage.ancestors),
                       [](const auto& ancestor) { return !ancestor.expired(); });
  for (const Copy& copy : older->copies) lineage.ancestors.emplace_back(copy.source_storage);
}

void set_lineage(const Tensor& tensor, Lineage lineage) {
  auto shared = std::make_shared<const Lineage>(std::move(lineage));
  const std::scoped_lock lock(fork_safe_mutex<Lineage>());
  tensor.internals().storage->lineage.swap(shared);
}

/// Lists what gradients would reach beneath `formula`, and something else still refers to.
void add_ancestors(Lineage& lineage, const Expr& formula) {
  Arena<2048> arena;
  const Graph graph({&formula, &formula + 1, &arena});
  const auto size = static_cast<std::size_t>(graph.size());
  std::pmr::vector<std::int64_t> uses(size, &arena);
  std::pmr::vector<bool> is_reached(size, false, &arena);
  is_reached.back() = true;
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    const bool flows =
        is_reached[vertex] && kind_of(node.dtype) >= Kind::floating && !node.history.ends_lineage;
    for (const Handle input : graph.inputs(vertex)) {
      ++uses[input];
      is_reached[input] = is_reached[input] || flows;
    }
    if (!flows || node.as<Scalar>() != nullptr) continue;
    if (const Input* input = node.as_input()) {
      lineage.ancestors.emplace_back(input->original().internals().storage);
      inherit(lineage, input->original());
    } else if (graph.expr(vertex).internals().use_count() > uses[vertex]) {
      lineage.ancestors.emplace_back(graph.expr(vertex).internals());
    }
  }
}

void record(const Tensor& target, const Expr& formula, Lineage lineage) {
  if (kind_of(target.dtype()) < Kind::floating) return;
  inherit(lineage, target);
  add_ancestors(lineage, formula);
  auto& ancestors = lineage.ancestors;
  const std::owner_less<> is_before;
  std::ranges::sort(ancestors, is_before);
  const auto is_same = [&](const auto& a, const auto& b) { return !is_before(a, b); };
  ancestors.erase(std::unique(ancestors.begin(), ancestors.end(), is_same), ancestors.end());
  if (!lineage.is_complete || ancestors.size() > max_ancestors)
    lineage = {{}, false, lineage.formula};
  set_lineage(target, std::move(lineage));
}

}  // namespace

Tensor copy_of(const Tensor& source, std::optional<Stream> stream) {
  Tensor result = eval(source, {.stream = stream});
  if (kind_of(source.dtype()) < Kind::floating) return result;
  const std::shared_ptr<const Lineage> older = lineage_of(source);
  Lineage lineage;
  if (const std::size_t depth = copies_behind(source).size(); depth > 0 && depth < max_copies) {
    lineage = *older;
  } else {
    inherit(lineage, source);
  }
  lineage.copies.insert(lineage.copies.begin(),
                        {Placement(result), Placement(source), source.internals().storage});
  set_lineage(result, std::move(lineage));
  result.internals().storage->is_copy = true;
  return result;
}

std::vector<Copy> copies_behind(const Tensor& tensor) {
  return tensor.internals().storage->is_copy ? lineage_of(tensor)->copies : std::vector<Copy>();
}

void note_assignment(const Tensor& target, const Expr& formula) { record(target, formula, {}); }

void note_replacement(const Tensor& value, const Expr& formula) {
  record(value, formula, {{}, true, formula.internals()});
}

std::optional<Expr> replaced_formula(const Tensor& value) {
  const std::shared_ptr<const Lineage> lineage = lineage_of(value);
  std::shared_ptr<const Node> node = lineage ? lineage->formula.lock() : nullptr;
  return node ? std::optional(Expr(std::move(node))) : std::nullopt;
}

const void* identity_of(const Expr& x) {
  if (const Input* input = node_of(x).as_input())
    return input->original().internals().storage.get();
  return &node_of(x);
}

bool may_come_from(const Tensor& value, const std::unordered_set<const void*>& identities) {
  const std::shared_ptr<const Lineage> lineage = lineage_of(value);
  if (!lineage) return false;
  const auto is_source = [&](const Copy& copy) {
    return identities.contains(copy.source_storage.lock().get());
  };
  if (!value.internals().storage->is_copy && std::ranges::any_of(lineage->copies, is_source))
    return true;
  const void* const own = value.internals().storage.get();
  if (!lineage->is_complete) return identities.size() > identities.count(own);
  return std::ranges::any_of(lineage->ancestors, [&](const std::weak_ptr<const void>& ancestor) {
    const void* const identity = ancestor.lock().get();
    return identity != own && identities.contains(identity);
  });
}

}  // namespace fusewise
