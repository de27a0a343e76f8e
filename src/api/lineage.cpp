#include "api/lineage.hpp"

#include <fusewise/eval.hpp>

#include "core/arena.hpp"
#include "core/fork_safe_mutex.hpp"
#include "graph/backward.hpp"
#include "graph/graph.hpp"

namespace fusewise {

namespace {

constexpr std::size_t max_ancestors = 256, max_copies = 8;

/// Nodes and storages. None can be asked for once it has died.
class Ancestors {
 public:
  void add(std::weak_ptr<const void> ancestor) {
    if (is_complete_ && !ancestor.expired()) all_.push_back(std::move(ancestor));
  }

  void add(const Ancestors& others) {
    is_complete_ = is_complete_ && others.is_complete_;
    for (const auto& ancestor : others.all_) add(ancestor);
    if (all_.size() > 4 * max_ancestors) sort();
  }

  void sort() {
    std::ranges::sort(all_, std::owner_less<>());
    const auto is_same = [](const auto& a, const auto& b) { return !a.owner_before(b); };
    all_.erase(std::unique(all_.begin(), all_.end(), is_same), all_.end());
    is_complete_ = is_complete_ && all_.size() <= max_ancestors;
    if (!is_complete_) all_ = {};
  }

  /// Both are sorted.
  bool may_meet(const Ancestors& others) const {
    return !is_complete_ || std::ranges::any_of(others.all_, [&](const auto& other) {
      return std::ranges::binary_search(all_, other, std::owner_less<>());
    });
  }

  bool may_have(const std::unordered_set<const void*>& identities, const void* own) const {
    if (!is_complete_) return !identities.contains(own);
    return std::ranges::any_of(all_, [&](const auto& ancestor) {
      const void* const identity = ancestor.lock().get();
      return identity != own && identities.contains(identity);
    });
  }

 private:
  std::vector<std::weak_ptr<const void>> all_;
  /// If too many were alive to list, any may be among them.
  bool is_complete_ = true;
};

/// How a value reaches an ancestor. It may do so both ways.
enum Path : std::uint8_t { direct = 1, through_gradient = 2 };

}  // namespace

struct Lineage {
  Ancestors& along(Path path) { return path == Path::direct ? direct : through_gradients; }

  Ancestors direct = {};
  Ancestors through_gradients = {};
  std::weak_ptr<const Node> formula = {};
  /// Their sources count as ancestors too, once the value is more than a copy.
  std::vector<Copy> copies = {};
};

namespace {

std::shared_ptr<const Lineage> lineage_of(const TensorData& tensor) {
  const std::scoped_lock lock(fork_safe_mutex<Lineage>());
  return tensor.storage->lineage;
}

void inherit(Lineage& lineage, const TensorData& parent, Path path = Path::direct) {
  const std::shared_ptr<const Lineage> older = lineage_of(parent);
  if (!older) return;
  lineage.along(path).add(older->direct);
  lineage.through_gradients.add(older->through_gradients);
  for (const Copy& copy : older->copies) lineage.along(path).add(copy.source_storage);
}

void add_parent(Lineage& lineage, const TensorData& tensor, Path path) {
  lineage.along(path).add(tensor.storage);
  inherit(lineage, tensor, path);
}

void set_lineage(std::span<const Tensor> tensors, Lineage lineage) {
  lineage.direct.sort();
  lineage.through_gradients.sort();
  // A value plus a formula of its own gradient is an optimiser's step, and starts afresh.
  if (lineage.through_gradients.may_meet(lineage.direct)) lineage.through_gradients = {};
  const auto shared = std::make_shared<const Lineage>(std::move(lineage));
  const std::scoped_lock lock(fork_safe_mutex<Lineage>());
  for (const Tensor& tensor : tensors) tensor.internals().storage->lineage = shared;
}

/// Lists what gradients would reach beneath `formulas`, and something else still refers to.
void add_ancestors(Lineage& lineage, std::span<const Expr> formulas) {
  Arena<2048> arena;
  const Graph graph({formulas.begin(), formulas.end(), &arena});
  const auto size = static_cast<std::size_t>(graph.size());
  std::pmr::vector<std::int64_t> uses(size, &arena);
  std::pmr::vector<std::uint8_t> paths(size, &arena);
  for (const Handle root : graph.roots()) paths[root] = Path::direct;
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    const std::uint8_t own = stops_gradients(node) ? 0 : paths[vertex];
    for (const Handle input : graph.inputs(vertex)) {
      ++uses[input];
      paths[input] |=
          own != 0 && node.history.is_gradient ? std::uint8_t{Path::through_gradient} : own;
    }
    for (const Path path : {Path::direct, Path::through_gradient}) {
      if ((own & path) == 0 || node.as<Scalar>() != nullptr) continue;
      if (const Input* input = node.as_input()) {
        add_parent(lineage, input->original().internals(), path);
      } else if (graph.expr(vertex).internals().use_count() > uses[vertex]) {
        lineage.along(path).add(graph.expr(vertex).internals());
      }
    }
  }
}

bool is_inexact(const Tensor& tensor) { return kind_of(tensor.dtype()) >= Kind::floating; }

void record(const Tensor& target, std::span<const Expr> formulas, Lineage lineage) {
  if (!is_inexact(target)) return;
  inherit(lineage, target.internals());
  add_ancestors(lineage, formulas);
  set_lineage({&target, 1}, std::move(lineage));
}

}  // namespace

Tensor copy_of(const Tensor& source, std::optional<Stream> stream) {
  Tensor result = eval(source, {.stream = stream});
  if (!is_inexact(source)) return result;
  const std::shared_ptr<const Lineage> older = lineage_of(source.internals());
  Lineage lineage;
  if (const std::size_t depth = copies_behind(source).size(); depth > 0 && depth < max_copies) {
    lineage = *older;
  } else {
    inherit(lineage, source.internals());
  }
  lineage.copies.insert(lineage.copies.begin(),
                        {Placement(result), Placement(source), source.internals().storage});
  set_lineage({&result, 1}, std::move(lineage));
  result.internals().storage->is_copy = true;
  return result;
}

std::vector<Copy> copies_behind(const Tensor& tensor) {
  return tensor.internals().storage->is_copy ? lineage_of(tensor.internals())->copies
                                             : std::vector<Copy>();
}

void detail::note_sources(const Tensor& value, std::span<const Expr> formulas) {
  record(value, formulas, {});
}

void note_replacement(const Tensor& value, const Expr& formula) {
  record(value, {&formula, 1}, {.formula = formula.internals()});
}

void note_run(std::span<const Tensor> results, std::span<const Argument> arguments,
              std::span<const TensorData* const> captured) {
  Lineage lineage;
  for (const Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument))
      add_parent(lineage, tensor->internals(), Path::direct);
  }
  for (const TensorData* data : captured) add_parent(lineage, *data, Path::direct);
  set_lineage(results, std::move(lineage));
}

std::optional<Expr> replaced_formula(const Tensor& value) {
  const std::shared_ptr<const Lineage> lineage = lineage_of(value.internals());
  std::shared_ptr<const Node> node = lineage ? lineage->formula.lock() : nullptr;
  return node ? std::optional(Expr(std::move(node))) : std::nullopt;
}

const void* identity_of(const Expr& x) {
  if (const Input* input = node_of(x).as_input())
    return input->original().internals().storage.get();
  return &node_of(x);
}

bool may_come_from(const Tensor& value, const std::unordered_set<const void*>& identities) {
  const std::shared_ptr<const Lineage> lineage = lineage_of(value.internals());
  if (!lineage) return false;
  const auto is_source = [&](const Copy& copy) {
    return identities.contains(copy.source_storage.lock().get());
  };
  if (!value.internals().storage->is_copy && std::ranges::any_of(lineage->copies, is_source))
    return true;
  const void* const own = value.internals().storage.get();
  return lineage->direct.may_have(identities, own) ||
         lineage->through_gradients.may_have(identities, own);
}

}  // namespace fusewise
