#pragma once

#include <fusewise/expr.hpp>
#include <fusewise/matmul.hpp>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/view.hpp"
#include "graph/input.hpp"
#include "ops/folds.hpp"

namespace fusewise {

using detail::Node;
using NodePtr = std::shared_ptr<const Node>;

/// One vertex of an expression.
struct detail::Node {
  /// A positional parameter of `prepare`: a tensor, or a host scalar if the node is weak.
  struct Parameter {
    std::size_t position;
    /// Tells the parameters of one call of `prepare` from those of another.
    std::uint64_t trace;
  };

  /// Each element's row-major index, as int64. It has strides but no memory.
  struct Index {
    /// A power of two. Elements whose indices differ only below it share work, so the planner
    /// tries to trace them together.
    int group = 1;
  };

  struct Compute {
    const ops::Definition* definition;
    std::uint32_t options;
    /// What each input is converted to first.
    std::array<DType, ops::max_operands> operand_dtypes;
  };

  struct Reshape {};

  struct Concat {
    std::size_t axis;
    /// Its parts, counting those of nested concats.
    std::size_t pieces;
  };

  /// Its inputs are matrices, with batch axes that broadcast.
  struct Matmul {
    MatmulOptions options;
    /// The longest chain of products that ends in it.
    int chain;
  };

  /// Folds one axis, of two or more elements, to an extent of 1.
  struct Reduce {
    ops::Fold fold;
    std::size_t axis;
  };

  // The first input of these three holds int64 indices along `axis`, and has the node's rank.

  /// Reads its second input at the indices.
  struct Gather {
    std::size_t axis;
  };

  /// Its other inputs are values, a target to put them in at the distinct indices, and the result
  /// as an element-wise expression. That stands for it, unless it is written over the target.
  struct Scatter {
    std::size_t axis;
    Compute write;
  };

  /// For each place along the axis, the last of the indices that name it, by its row-major position
  /// counted from 1. Elsewhere it holds its second input, 0.
  struct Winners {
    std::size_t axis;
  };

  using Kind =
      std::variant<Reshape, Input, Scalar, Parameter, Index, Compute, std::unique_ptr<const View>,
                   Concat, Matmul, Reduce, Gather, Scatter, Winners>;

  template <class Alternative>
  Node(Alternative node_kind, DType node_dtype, const Shape& node_shape)
      : kind(std::move(node_kind)), dtype(node_dtype), shape(node_shape) {}
  explicit Node(const Tensor& tensor);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&kind);
  }

  const View* as_view() const {
    const auto* view = as<std::unique_ptr<const View>>();
    return view != nullptr ? view->get() : nullptr;
  }

  /// Equal for two nodes that are one node, or that read one tensor as it was at one time.
  const void* identity() const {
    const auto* input = as<Input>();
    return input != nullptr ? static_cast<const void*>(&input->tensor().internals()) : this;
  }

  /// A scalar that depends on host scalars alone. It reaches a kernel as an argument.
  bool is_host_scalar() const { return !device && shape.empty() && !has_extent; }

  /// Takes an input, with its device and its cost.
  void add_input(std::string_view operation, NodePtr input);

  Kind kind;
  DType dtype;
  /// It takes the dtype of the tensor it meets.
  bool is_weak = false;
  /// It only moves the elements of inputs, so even NaNs keep their bits.
  bool keeps_bits = false;
  /// It, or something beneath it, has an axis.
  bool has_extent = false;
  std::optional<Device> device;
  /// The work for one element if nothing beneath it were shared or stored. It saturates.
  int cost = 0;
  /// The last product to be computed at or beneath it: the one whose epilogue it can be.
  const Node* product = nullptr;
  /// The reduction at or beneath it whose row program it can be part of.
  const Node* reduction = nullptr;
  Shape shape;
  std::vector<NodePtr> inputs;
  /// If it is float32 or complex64 only by default, the same formula in 64 bits. That takes its
  /// place on the way into a 64-bit result.
  NodePtr widened;
};

/// The rows that a `Reduce` node folds.
struct RowSpace {
  explicit RowSpace(const Node& reduction)
      : shape(reduction.inputs[0]->shape), axis(reduction.as<Node::Reduce>()->axis) {}

  const Shape& shape;
  std::size_t axis;
};

inline const Node& node_of(const Expr& expr) { return *expr.internals(); }

void check_one_device(std::string_view operation, const Node& a, const Node& b);

/// A node that applies `compute` to operands, which broadcast to one shape. `customize` may change
/// its flags or give it a device.
Expr compute_node(const Node::Compute& compute, DType result, std::span<const Expr> operands,
                  const std::function<void(Node&)>& customize = {});

/// Without a device, it is evaluated wherever the rest of its expression is.
Expr index_node(const Shape& shape, std::optional<Device> device, int group = 1);
Expr view_node(const Expr& source, const View& view);
Expr reshape_node(const Expr& source, const Shape& shape);

/// The parts have one dtype, and one shape apart from `axis`.
Expr concat_node(std::span<const Expr> parts, std::size_t axis);

Expr matmul_node(const Expr& a, const Expr& b, DType result, const Shape& shape,
                 const MatmulOptions& options);
Expr reduce_node(const Expr& x, ops::Fold fold, std::size_t axis);

Expr gather_node(const Expr& indices, const Expr& source, std::size_t axis, const Shape& shape);
Expr scatter_node(const Expr& indices, const Expr& values, const Expr& target, const Expr& result,
                  std::size_t axis);
Expr winners_node(const Expr& indices, std::size_t axis, std::int64_t extent);

/// `x` with the dtype `dtype`. Unlike `astype`, it leaves a 16-bit value unrounded.
Expr promote_to(const Expr& x, DType dtype);

/// `x` as a tensor of `dtype` would hold it, where `x` is weak and must fit.
Expr adopt_scalar(std::string_view operation, const Expr& x, DType dtype);

}  // namespace fusewise
