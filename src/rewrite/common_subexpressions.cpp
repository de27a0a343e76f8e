#include <unordered_map>

#include "core/arena.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {

// Value numbering: nodes with equal attributes and equally numbered inputs get one number.
Graph merge_common_subexpressions(Graph graph) {
  Arena<4096> arena;
  std::pmr::unordered_map<std::pmr::string, Expr> first_with_key(&arena);
  // A free node stays, so it stands beside the first of its number.
  std::pmr::unordered_map<const Node*, const Node*> first_of_free(&arena);
  const auto is_free = [&](const Node& node) {
    const bool is_view = node.as_view() != nullptr || node.as<Node::Reshape>() != nullptr;
    // Sharing one would save nothing, but would tie unrelated kernels together. Scalars that happen
    // to be equal must also stay separate arguments, or their values would change the kernel.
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
    const auto [first, is_new] =
        first_with_key.try_emplace(std::pmr::string(key.bytes(), &arena), expr);
    if (!is_free(node)) return is_new ? std::nullopt : std::optional(first->second);
    first_of_free.emplace(&node, &node_of(first->second));
    return {};
  });
}

}  // namespace fusewise::rewrite
