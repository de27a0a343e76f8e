#pragma once

#include <fusewise/expr.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/matmul.hpp>
#include <variant>
#include <vector>

#include "core/key.hpp"
#include "core/overloaded.hpp"
#include "core/view.hpp"
#include "graph/history.hpp"
#include "graph/input.hpp"
#include "graph/score_formula.hpp"
#include "ops/reducers.hpp"
#include "ops/sort_keys.hpp"

namespace fusewise {

using detail::Node;
class Backward;

/// One thing that the user wrote. It never changes: a pass builds new nodes.
struct detail::Node {
  struct TensorInput {
    const Input* input;
  };

  /// A tensor that each run supplies, or a host scalar if the node is weak.
  struct Parameter {
    std::size_t position;
    /// Tells the parameters of one call of `prepare` from those of another.
    std::uint64_t trace = 0;
    /// Parameters with one number and one type always have one value.
    std::size_t value_number = position;
  };

  /// Each element's row-major index, as int64. It has strides but no memory.
  struct Index {
    /// A power of two. Elements whose indices differ only below it share work, as those of one
    /// Philox counter do, so kernels try to compute them together.
    int block = 1;
  };

  /// An element-wise operation. Its inputs broadcast.
  using Compute = ops::Application;

  /// `make_node` copies the view.
  struct AffineView {
    const View* view;
  };

  /// Where the view leaves its first input, `mode` says what it reads. A constant is its second
  /// input, which is 0-d, or else zero bits. The first may have a dtype that converts exactly to
  /// the node's. A bool node over an `Index` alone only says where the view stays inside.
  struct MaskedView {
    const View* view;
    PadMode mode = PadMode::constant;
  };

  using Window = fusewise::Window;

  struct Reshape {};

  /// The bits of its input's last axis, as elements of another width.
  struct Bitcast {};

  /// Its input, which is stored. No kernel that reads it computes anything beneath it.
  struct Barrier {};

  struct Concat {
    std::size_t axis;
  };

  /// Its inputs are two matrices, with batch axes that broadcast, and then any scales of each.
  struct Matmul {
    MatmulOptions options;
  };

  /// Its inputs are those of `kernel::Part` that it has, in that order, with the score formula's
  /// operands for the last. The first three have its batch axes. `make_node` copies the formula.
  struct Attention {
    const ScoreFormula* score;
    bool is_causal;
    bool has_lengths;
    bool has_mask;
    bool has_dropout;
  };

  /// The logsumexp of each row of scores in its input, an attention.
  struct AttentionLse {
    /// Its terms are exact where it is too large to be: see kernel/online_softmax.hpp.
    enum class Term : std::uint8_t { whole, reference, weights };
    Term term = Term::whole;
  };

  /// The backward pass of an attention, whose shape it has. Its inputs follow the same rule, and
  /// its score formula has a slope. Only `AttentionGradient` reads it.
  struct AttentionBackward {
    Attention attention;
  };

  /// From a backward pass, the gradient of its queries, its keys or its values.
  struct AttentionGradient {
    std::size_t input;
  };

  /// Reduces axes of two or more elements to an extent of 1. Its inputs have one shape, and form
  /// the reducer's tuples. With several inputs it has several results, which only `Result` reads.
  struct Reduce {
    ops::Reducer reducer;
    AxisSet axes;
  };

  /// The pairwise sum of each `run` slices along an axis that is not the last. `run` is a power of
  /// two, so these are subtrees of the sum along the whole axis.
  struct PartialSums {
    std::size_t axis;
    int run;

    friend bool operator==(const PartialSums&, const PartialSums&) = default;
  };

  /// `Reduce` of each `kernel::run_length` elements along one axis, which are subtrees of a
  /// reduction along all of it. Only a product's epilogue can compute it.
  struct ReduceRuns {
    ops::Reducer reducer;
    std::size_t axis;
  };

  /// Combines each element with all those before it along an axis.
  struct Scan {
    ops::Reducer reducer;
    std::size_t axis;
  };

  /// A stable sort of its first input, whose unsigned keys have no bit above `key_bits`. The node's
  /// shape says how many it keeps. Its results, which only `Result` reads, are the keys and what
  /// they carry: the elements of an unsigned second input, or else their positions as uint32.
  struct Sort {
    std::size_t axis;
    int key_bits;
    /// What the keys stand for.
    ops::Order order;
    /// If present, the second input has the bits of this dtype, and the results are by key instead:
    /// whether each key occurs, and the sum of what it carries. See `kernel::Sort::summed`.
    std::optional<DType> summed = {};
  };

  struct Result {
    std::size_t position;
  };

  // The first input of these three holds int64 indices along `axis`, and has the node's rank.

  /// Reads its second input at the indices.
  struct Gather {
    std::size_t axis;
  };

  /// Its other inputs are values, a target to put them in at the distinct indices, and the result
  /// as an element-wise expression. That is computed instead, unless the output is the target.
  struct Scatter {
    std::size_t axis;
  };

  /// For each place along the axis, the last of the indices that name it, by its row-major position
  /// counted from 1. Elsewhere it holds its second input, 0.
  struct LastWriter {
    std::size_t axis;
    /// If so, the other places are undefined, so it costs only as much as the indices.
    bool is_sparse;
  };

  /// A function, such as softmax, that is defined by a formula of other nodes.
  struct Composite {
    struct Definition {
      std::string_view name;
      Expr (&expand)(std::span<const Expr> inputs, const Composite& composite);
      void (&differentiate)(Backward& step);
      /// If present, it replaces `expand` for a back end whose sorts can sum.
      Expr (*expand_with_summing_sorts)(std::span<const Expr>, const Composite&) = nullptr;
    };
    const Definition* definition;
    AxisSet axes = {};
    double parameter = 0;
  };

  using Kind = std::variant<TensorInput, Scalar, Parameter, Index, Compute, AffineView, MaskedView,
                            Window, Reshape, Bitcast, Barrier, Concat, Matmul, Attention,
                            AttentionLse, AttentionBackward, AttentionGradient, Reduce, PartialSums,
                            ReduceRuns, Scan, Sort, Result, Gather, Scatter, LastWriter, Composite>;

  struct Flags {
    /// It takes the dtype of the tensor it meets.
    bool is_weak = false;
    /// It only moves the elements of inputs, so even NaNs keep their bits.
    bool keeps_bits = false;
    /// See promotion.hpp. If absent, it follows from the inputs.
    std::optional<bool> is_untyped = {};
    /// If absent, that of the inputs.
    std::optional<Device> device = {};
    /// Whether that device gives way to another.
    bool is_movable = false;
  };

  Node(const Kind& node_kind, DType node_dtype, const Shape& node_shape,
       std::vector<Expr>&& node_inputs, const Flags& flags);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// For matching a pattern. Code that must handle every kind visits `kind` instead.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&kind);
  }
  const Input* as_input() const { return as<TensorInput>() ? as<TensorInput>()->input : nullptr; }
  /// Also for a backward pass.
  const Attention* as_attention() const {
    return as<AttentionBackward>() ? &as<AttentionBackward>()->attention : as<Attention>();
  }
  const View* as_view() const { return as<AffineView>() ? as<AffineView>()->view : nullptr; }
  bool applies(const ops::Definition& definition) const {
    return as<Compute>() != nullptr && as<Compute>()->definition == &definition;
  }

  Flags flags() const {
    const bool has_own_device = !is_movable || inputs.empty();
    return {is_weak, keeps_bits, is_untyped, has_own_device ? device : std::nullopt, is_movable};
  }
  /// A scalar that depends on host scalars alone. It reaches a kernel as an argument.
  bool is_host_scalar() const { return !device && shape.empty() && !has_extent; }

  Kind kind;
  /// Of its first result.
  DType dtype;
  bool is_weak;
  bool keeps_bits;
  bool is_untyped;
  /// Something beneath it has an axis, or it is an index.
  bool has_extent;
  /// Whether it can meet the tensors of any device. It reads none, or only single numbers on the
  /// CPU, which a GPU's kernels then take as scalars.
  bool is_movable;
  /// The nodes at and beneath it, counting a shared one each time. It saturates.
  std::uint8_t tree_size = 1;
  mutable History history;
  std::optional<Device> device;
  std::vector<Expr> inputs;
  Shape shape;
};

inline const Node& node_of(const Expr& expr) { return *expr.internals(); }

/// Whether a tensor is one number on the CPU, which may be broadcast.
bool is_one_host_number(const TensorData& data);
/// Whether `x` can meet the tensors of a device.
inline bool can_run_on(const Expr& x, Device device) {
  return node_of(x).is_movable || x.device() == device;
}

Expr make_node(const Node::Kind& kind, DType dtype, const Shape& shape, std::vector<Expr>&& inputs,
               const Node::Flags& flags = {});

/// The same node over other inputs of the same types.
inline Expr with_inputs(const Node& node, std::vector<Expr> inputs) {
  return make_node(node.kind, node.dtype, node.shape, std::move(inputs), node.flags());
}

/// Adds all that tells `node` from another with the same inputs.
void add_attributes(const Node& node, Key& key);
std::string_view name_of(const Node& node);

/// Throws if the parameter belongs to another trace, and so has no value.
void check_trace(const Node::Parameter& parameter, std::uint64_t trace);

}  // namespace fusewise
