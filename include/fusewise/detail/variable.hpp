#pragma once

// For language bindings whose arrays can be updated in place.

#include <functional>
#include <fusewise/prepare.hpp>

namespace fusewise::detail {

class Elements;
class ViewChain;

/// A tensor, an expression, or a view of an expression, that can be assigned to. Views share their
/// elements, as those of a tensor do. An expression gets memory when it is first assigned to,
/// except in a traced function, where the assignment becomes part of the plan.
class FUSEWISE_API Variable {
 public:
  explicit Variable(Tensor tensor);
  explicit Variable(Expr expr);
  /// A tensor parameter of the current trace. What is assigned to it reaches the caller's tensor.
  static Variable argument(const Expr& parameter);
  /// Neither it nor its views can be assigned to.
  static Variable constant(Expr expr);

  DType dtype() const;
  const Shape& shape() const;
  std::optional<Device> device() const;
  /// A scalar is a constant too.
  bool is_constant() const { return is_constant_; }
  /// How often it, or a view of its elements, has been assigned to.
  std::int64_t revision() const;

  /// For two that were made from expressions: whether they are views of the same elements.
  bool shares_with(const Variable& other) const {
    return is_constant_ || elements_ == other.elements_;
  }

  /// Null unless it was made from a tensor.
  const Tensor* tensor() const { return std::get_if<Tensor>(&own_); }
  /// The memory that holds its elements, if it has any.
  std::optional<Tensor> memory() const;
  /// Its present value, which later assignments do not change.
  Expr value() const;

  /// For a variable that was made from an expression. `make_view` may only take views and reshape.
  Variable view(const std::function<Expr(const Expr&)>& make_view);
  /// Older expressions that read the elements get a copy of them first. `value` does not count
  /// among those, unless something else refers to a part of it.
  void assign(const Expr& value);
  /// Evaluates its elements, unless it is a constant or has memory already. If they have no device,
  /// it does so only given a `fallback`.
  void give_memory(std::optional<Device> fallback = {});

  /// Whether to call `review` before the next use of its value. This is quick.
  bool needs_review() const;
  /// Remembers its value in place of its formula, if that is being computed over and over or has
  /// grown too large.
  void review();

 private:
  const std::shared_ptr<Elements>& share_elements();

  std::variant<Tensor, Expr> own_;
  /// Null until it has a view or is assigned to. After an assignment, `own_` gives only its type.
  std::shared_ptr<Elements> elements_;
  std::shared_ptr<const ViewChain> view_;
  /// The trace in which it was made, or 0.
  std::uint64_t trace_ = 0;
  bool is_constant_ = false;
};

/// `x` is being evaluated although the program did not call `eval`: it is printed, converted or
/// assigned. `Variable::review` goes by these reads.
FUSEWISE_API void note_read(const Expr& x);
/// `value` was computed from these although the program did not call `eval`. So `grad` must not
/// take it for a constant.
FUSEWISE_API void note_sources(const Tensor& value, std::span<const Expr> formulas);
/// Whether it depends on a parameter of a trace, and so has no value.
FUSEWISE_API bool is_traced(const Expr& x);
/// The values as a tensor prints them. Of a huge expression, it computes only those.
FUSEWISE_API std::string values_to_string(const Expr& x);

// These are for the function that `prepare` is tracing on this thread, if there is one.

/// Lets it write to tensors that are not its arguments, which its plan cannot repeat.
FUSEWISE_API void allow_side_effects();
/// It has imported memory that may change unseen, so its assignments must read their values at
/// once.
FUSEWISE_API void note_untracked_import();

/// Whether the traced function neither read nor wrote the elements of any older tensor by itself.
FUSEWISE_API bool is_repeatable(const Plan& plan);
/// The positions of the arguments that a run writes to.
FUSEWISE_API std::vector<std::size_t> updated_arguments(const Plan& plan);
FUSEWISE_API Device device_of(const Plan& plan);

}  // namespace fusewise::detail
