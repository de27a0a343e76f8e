#include <unordered_map>

#include "core/arena.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

// Value numbering: nodes with equal attributes and equal inputs are equal, and the first stands for
// them all.
Graph merge_common_subexpressions(Graph graph, std::pmr::vector<Expr>& compared) {
  Arena<4096> arena;
  std::pmr::unordered_map<std::pmr::string, Expr> first_with_key(&arena);
  // Host scalars, indices and views of those cost nothing, and sharing them would only tie
  // unrelated kernels together. So each stays, and this has the first node that it equals.
  std::pmr::unordered_map<const Node*, const Node*> first_of_free(&arena);
  const auto is_free = [&](const Node& node) {
    const bool is_view = node.as_view() != nullptr || node.as<Node::Reshape>() != nullptr;
    return node.is_host_scalar() || node.as<Node::Index>() != nullptr ||
           (is_view && first_of_free.contains(&node_of(node.inputs[0])));
  };
  Key key(&arena);
  return apply_rule(std::move(graph), all_kinds, [&](const Expr& expr) -> std::optional<Expr> {
    const Node& node = node_of(expr);
    key.clear();
    add_attributes(node, key);
    for (const Expr& input : node.inputs) {
      const auto found = first_of_free.find(&node_of(input));
      key.add(found != first_of_free.end() ? found->second : &node_of(input));
    }
    const auto [entry, is_new] =
        first_with_key.try_emplace(std::pmr::string(key.bytes(), &arena), expr);
    const Node& first = node_of(entry->second);
    if (is_free(node)) first_of_free.emplace(&node, &first);
    if (is_new || is_free(node)) return {};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (&node_of(node.inputs[i]) != &node_of(first.inputs[i]))
        compared.insert(compared.end(), {first.inputs[i], node.inputs[i]});
    }
    return entry->second;
  });
}

}  // namespace fusewise::rewrite
