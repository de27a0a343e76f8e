// NumPy's rules for what may stand between square brackets.

#pragma once

#include "bindings.hpp"

namespace fusewise::python {

/// A subscript of an array, as a view and then the arrays and masks that index that view.
class Key {
 public:
  /// Lists and NumPy's arrays are copied to `device`. The shape is a copy, since loading an index
  /// may replace the node that held it.
  Key(nb::handle key, Shape shape, std::optional<Device> device);

  /// `T` is `Tensor` or `Expr`.
  template <class T>
  T view(T x) const;

  /// With `axis`, these are the operands of `take_at` and `put_at`. Empty if the view is all.
  const std::vector<Expr>& arrays() const { return arrays_; }
  std::int64_t axis() const { return are_apart_ || axes_.empty() ? 0 : axes_[0]; }
  bool has_mask() const { return has_mask_; }
  bool has_ellipsis() const { return has_ellipsis_; }

 private:
  struct NewAxis {};
  /// What to do to one axis of the view so far. An integer selects.
  struct Step {
    std::int64_t axis;
    std::variant<std::int64_t, Slice, NewAxis> action;
  };

  std::vector<Step> steps_;
  std::vector<Expr> arrays_;
  /// Those that the arrays take, after the steps.
  Axes axes_;
  /// Whether a slice stands between two arrays or integers. The arrays' axes then come first.
  bool are_apart_ = false;
  bool has_mask_ = false;
  bool has_ellipsis_ = false;
};

}  // namespace fusewise::python
