#include "graph/node.hpp"

#include <algorithm>
#include <ostream>

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/origin.hpp"
#include "graph/promotion.hpp"

namespace fusewise {
namespace {

// These hold in the same allocation what would make every node large.

struct InputNode : Node {
  explicit InputNode(const Tensor& tensor)
      : Node(TensorInput{}, tensor.dtype(), tensor.shape(), {},
             {.keeps_bits = true,
              .is_untyped = false,
              .device = tensor.device(),
              .is_movable = is_one_host_number(tensor.internals())}),
        input(tensor) {
    kind = TensorInput{&input};
    if (const auto& origin = tensor.internals().storage->origin) history.rounds.set(origin->rounds);
  }

  Input input;
};

template <class ViewKind>
struct ViewNode : Node {
  ViewNode(ViewKind own, DType node_dtype, const Shape& node_shape, std::vector<Expr>&& node_inputs,
           const Flags& flags)
      : Node(own, node_dtype, node_shape, std::move(node_inputs), flags), view(*own.view) {
    std::get<ViewKind>(kind).view = &view;
  }

  View view;
};

struct AttentionNode : Node {
  AttentionNode(const Kind& own, DType node_dtype, const Shape& node_shape,
                std::vector<Expr>&& node_inputs, const Flags& flags)
      : Node(own, node_dtype, node_shape, std::move(node_inputs), flags),
        score(*as_attention()->score) {
    auto* const backward = std::get_if<AttentionBackward>(&kind);
    (backward != nullptr ? backward->attention : std::get<Attention>(kind)).score = &score;
  }

  ScoreFormula score;
};

}  // namespace

Node::Node(const Kind& node_kind, DType node_dtype, const Shape& node_shape,
           std::vector<Expr>&& node_inputs, const Flags& flags)
    : kind(node_kind),
      dtype(node_dtype),
      is_weak(flags.is_weak),
      keeps_bits(flags.keeps_bits),
      is_untyped(flags.is_untyped ? *flags.is_untyped : stays_untyped(dtype, node_inputs)),
      has_extent(as<Index>() != nullptr),
      is_movable(flags.is_movable || !flags.device),
      device(flags.device),
      inputs(std::move(node_inputs)),
      shape(node_shape) {
  for (const Expr& expr : inputs) {
    const Node& input = node_of(expr);
    if (!is_movable && !input.is_movable && *device != *input.device) {
      fail<ValueError>("{}: one operand is on {} and another on {}. Move one with to().",
                       name_of(*this), to_string(*device), to_string(*input.device));
    }
    if (!device || !input.is_movable) device = input.device;
    is_movable = is_movable && input.is_movable;
    has_extent = has_extent || input.has_extent || !input.shape.empty();
    tree_size = std::min(tree_size + input.tree_size, UINT8_MAX);
    history.follow(input.history);
  }
}

// A long chain of nodes would overflow the stack if each destructor called the next.
Node::~Node() {
  constexpr int max_depth = 64;
  if (tree_size < max_depth) return;
  thread_local std::vector<Expr>* postponed = nullptr;
  thread_local int depth = 0;
  if (depth == max_depth) {
    std::ranges::move(inputs, std::back_inserter(*postponed));
    return;
  }
  std::vector<Expr> remaining;
  if (depth++ == 0) postponed = &remaining;
  inputs.clear();
  while (!remaining.empty()) {
    const Expr last = std::move(remaining.back());
    remaining.pop_back();
  }
  --depth;
}

bool is_one_host_number(const TensorData& data) {
  const auto& [shape, strides, offset] = data.layout;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 || (shape[axis] > 1 && strides[axis] != 0)) return false;
  }
  return data.device() == cpu();
}

Expr make_node(const Node::Kind& kind, DType dtype, const Shape& shape, std::vector<Expr>&& inputs,
               const Node::Flags& flags) {
  const auto with_view = [&]<class ViewKind>(ViewKind own) {
    return Expr(std::make_shared<ViewNode<ViewKind>>(own, dtype, shape, std::move(inputs), flags));
  };
  if (const auto* affine = std::get_if<Node::AffineView>(&kind)) return with_view(*affine);
  if (const auto* masked = std::get_if<Node::MaskedView>(&kind)) return with_view(*masked);
  if (std::holds_alternative<Node::Attention>(kind) ||
      std::holds_alternative<Node::AttentionBackward>(kind))
    return Expr(std::make_shared<AttentionNode>(kind, dtype, shape, std::move(inputs), flags));
  return Expr(std::make_shared<Node>(kind, dtype, shape, std::move(inputs), flags));
}

void check_trace(const Node::Parameter& parameter, std::uint64_t trace) {
  if (parameter.trace == trace) return;
  fail<ValueError>(
      "a traced parameter has no value to compute with. Inside a traced function, use fusewise's "
      "functions on it, such as where, maximum and sqrt, and return the result.");
}

Expr::Expr(const Tensor& tensor) : node_(std::make_shared<InputNode>(tensor)) {}

Expr::Expr(Scalar scalar) {
  static constexpr Shape no_axes;
  static constexpr Node::Flags flags{.is_weak = true, .is_untyped = false};
  node_ =
      std::make_shared<Node>(scalar, dtype_of_scalar(scalar), no_axes, std::vector<Expr>(), flags);
}

DType Expr::dtype() const { return node_->dtype; }
const Shape& Expr::shape() const { return node_->shape; }
std::int64_t Expr::size() const { return element_count(node_->shape); }
std::optional<Device> Expr::device() const { return node_->device; }

std::string to_string(const Expr& expr) {
  const std::optional<Device> device = expr.device();
  return fmt::format("Expr(shape={}, dtype={}{})", to_string(expr.shape()), to_string(expr.dtype()),
                     device ? ", device=" + to_string(*device) : "");
}

std::ostream& operator<<(std::ostream& stream, const Expr& expr) {
  return stream << to_string(expr);
}

}  // namespace fusewise
