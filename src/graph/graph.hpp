#pragma once

#include <memory_resource>

#include "graph/node.hpp"

namespace fusewise {

/// A position in a vector, such as that of a graph's vertices.
using Handle = std::int32_t;
inline constexpr Handle none = -1;

template <class Vector>
Handle append(Vector& all, const typename Vector::value_type& item) {
  all.push_back(item);
  return static_cast<Handle>(all.size() - 1);
}

template <class T, std::size_t index = 0>
constexpr std::uint32_t kind_bit() {
  if constexpr (std::same_as<T, std::variant_alternative_t<index, Node::Kind>>) {
    return 1U << index;
  } else {
    return kind_bit<T, index + 1>();
  }
}

/// A set of kinds of node.
template <class... Kinds>
constexpr std::uint32_t kinds_of = (kind_bit<Kinds>() | ...);
inline constexpr std::uint32_t all_kinds = ~0U;

inline bool is_among(std::uint32_t kinds, const Node& node) {
  return (kinds >> node.kind.index() & 1) != 0;
}

/// The distinct nodes beneath some expressions, numbered so that each comes after its inputs.
class Graph {
 public:
  /// It allocates as `exprs` does.
  explicit Graph(std::pmr::vector<Expr> exprs);
  Graph(Graph&&) = default;
  /// Its vertices point into its own memory, so it takes the other's allocator too.
  Graph& operator=(Graph&& other) noexcept {
    std::destroy_at(this);
    return *std::construct_at(this, std::move(other));
  }

  bool has_any(std::uint32_t kinds) const { return (kinds_ & kinds) != 0; }
  Handle size() const { return static_cast<Handle>(vertices_.size()); }
  const Expr& expr(Handle vertex) const { return *vertices_[vertex].expr; }
  const Node& node(Handle vertex) const { return node_of(expr(vertex)); }
  std::span<const Handle> inputs(Handle vertex) const {
    return std::span(edges_).subspan(vertices_[vertex].first_edge, node(vertex).inputs.size());
  }
  std::span<const Handle> roots() const { return std::span(edges_).first(exprs_.size()); }

 private:
  struct Vertex {
    const Expr* expr;
    std::size_t first_edge;
  };

  std::pmr::vector<Expr> exprs_;
  std::pmr::vector<Vertex> vertices_;
  /// The roots, then the inputs of each vertex.
  std::pmr::vector<Handle> edges_;
  std::uint32_t kinds_ = 0;
};

/// Its roots are those of each group in turn.
Graph graph_of(std::initializer_list<std::span<const Expr>> groups);

/// Another graph of the same roots, with the same vertices.
Graph copy_of(const Graph& graph);

/// A line for each vertex.
std::string to_string(const Graph& graph);

}  // namespace fusewise
