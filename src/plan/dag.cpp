#include "plan/dag.hpp"

#include <unordered_map>

namespace fusewise::kernel {
namespace {

bool is_argument(const Node& node, const Request& request) {
  return node.is_host_scalar() && (!request.computes_scalars || node.inputs.empty());
}

/// The vertices of nodes that may be met again. Most graphs have too few to be worth hashing.
class SeenNodes {
 public:
  explicit SeenNodes(std::pmr::memory_resource& arena) : rest_(&arena) {}

  Handle find(const void* key) const {
    for (std::size_t i = 0; i < count_; ++i) {
      if (first_[i].first == key) return first_[i].second;
    }
    const auto found = rest_.find(key);
    return found != rest_.end() ? found->second : none;
  }

  void add(const void* key, Handle vertex) {
    if (count_ < first_.size()) {
      first_[count_++] = {key, vertex};
    } else {
      rest_.emplace(key, vertex);
    }
  }

 private:
  std::array<std::pair<const void*, Handle>, 8> first_;
  std::size_t count_ = 0;
  std::pmr::unordered_map<const void*, Handle> rest_;
};

}  // namespace

Dag::Dag(const Request& request, std::pmr::memory_resource& arena)
    : vertices_(&arena), edges_(&arena) {
  struct Visit {
    const NodePtr* node;
    std::size_t edge;
    /// Set once its inputs are on the stack.
    std::size_t first_edge = 0;
  };
  constexpr std::size_t typical = 16;
  vertices_.reserve(typical);
  edges_.reserve(2 * typical);
  std::pmr::vector<Visit> stack(&arena);
  stack.reserve(typical);
  SeenNodes seen(arena);

  edges_.resize(request.roots.size(), none);
  for (std::size_t i = request.roots.size(); i-- > 0;) {
    if (element_count(request.destinations[i].layout.shape) == 0) continue;
    stack.push_back({&request.roots[i].internals(), i});
  }
  while (!stack.empty()) {
    Visit visit = stack.back();
    stack.pop_back();
    const Node& node = **visit.node;
    if (is_argument(node, request)) continue;
    const bool may_recur = visit.node->use_count() > 1 || node.inputs.empty();
    const TensorData* tensor = tensor_of(node, request);
    // Two inputs of one tensor are one vertex.
    const void* key = node.as<Input>() != nullptr ? static_cast<const void*>(tensor) : &node;

    if (visit.first_edge == 0) {
      edges_[visit.edge] = may_recur ? seen.find(key) : none;
      if (edges_[visit.edge] != none) continue;
      visit.first_edge = edges_.size();
      if (!node.inputs.empty()) {
        edges_.resize(edges_.size() + node.inputs.size(), none);
        stack.push_back(visit);
        for (std::size_t i = node.inputs.size(); i-- > 0;) {
          stack.push_back({&node.inputs[i], visit.first_edge + i});
        }
        continue;
      }
    }
    edges_[visit.edge] = size();
    if (may_recur) seen.add(key, size());
    vertices_.push_back({&node, tensor, visit.first_edge});
  }
}

}  // namespace fusewise::kernel
