#pragma once

#include <memory_resource>
#include <vector>

#include "graph/node.hpp"
#include "plan/request.hpp"

namespace fusewise::kernel {

/// The position of something in a vector of the planner's.
using Handle = std::int32_t;
inline constexpr Handle none = -1;

template <class T>
Handle append(std::pmr::vector<T>& all, const T& item) {
  all.push_back(item);
  return static_cast<Handle>(all.size() - 1);
}

/// The distinct nodes under a request's roots, each after its inputs. Scalars that reach kernels as
/// arguments are left out: their handle is `none`.
class Dag {
 public:
  Dag(const Request& request, std::pmr::memory_resource& arena);

  Handle size() const { return static_cast<Handle>(vertices_.size()); }
  const Node& node(Handle vertex) const { return *vertices_[vertex].node; }
  /// Null unless the vertex is a tensor, or a parameter that stands for one.
  const TensorData* tensor(Handle vertex) const { return vertices_[vertex].tensor; }
  Handle input(Handle vertex, std::size_t position) const {
    return edges_[vertices_[vertex].first_edge + position];
  }
  Handle root(std::size_t position) const { return edges_[position]; }

 private:
  struct Vertex {
    const Node* node;
    /// Looked up once, since another thread's write may redirect an input at any time.
    const TensorData* tensor;
    std::size_t first_edge;
  };

  std::pmr::vector<Vertex> vertices_;
  /// The roots, then the inputs of each vertex.
  std::pmr::vector<Handle> edges_;
};

}  // namespace fusewise::kernel
