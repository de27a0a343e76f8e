// `x[key]`, to read and to assign.

#include "execute.hpp"
#include "key.hpp"

namespace fusewise::python {
namespace {

/// A view of an expression object shares its elements, so that assignments reach both.
detail::Variable view_of(const ExprObject& self, const Key& key) {
  if (const Tensor* tensor = self.variable.tensor()) {
    detail::follow_lender(*tensor);
    return detail::Variable(key.view(*tensor));
  }
  return self.variable.view([&](const Expr& x) { return key.view(x); });
}

/// Calls `work`, which evaluates the key's masks if it needs their shapes.
auto with_masks(const Key& key, const Expr& x, const auto& work) {
  if (!key.has_mask()) return work();
  return execute(device_of(x, key.arrays()), {}, work);
}

nb::object get_item(const ExprObject& self, nb::handle subscript) {
  const Key key(subscript, self.variable.shape(), self.variable.device());
  if (!key.arrays().empty()) {
    const Expr x = key.view(self.expr());
    const auto taken = [&] { return take_at(x, key.arrays(), key.axis()); };
    // A traced number gives no view, and a write to its copy would be lost.
    const auto is_number = [](const Expr& index) { return index.ndim() == 0; };
    if (std::ranges::all_of(key.arrays(), is_number))
      return make_expr_object(detail::Variable::constant(taken()));
    return nb::cast(with_masks(key, x, taken));
  }
  self.review();
  detail::Variable part = view_of(self, key);
  if (part.shape().empty() && Body::gives_scalars(self) && !key.has_ellipsis())
    return nb::cast(part.value());
  return part.tensor() ? nb::cast(*part.tensor()) : make_expr_object(std::move(part));
}

/// The view that a key assigns to, and its new value. The key is gone by the time of the write, so
/// that its arrays do not count as readers of the old elements.
std::pair<detail::Variable, Expr> change_of(const ExprObject& self, const Key& key, Expr value) {
  detail::Variable target = view_of(self, key);
  if (key.arrays().empty()) {
    // As in NumPy, the value may have extra leading axes of extent 1.
    while (value.ndim() > target.shape().size() && value.shape()[0] == 1)
      value = squeeze(value, {0});
  } else {
    const Expr old = target.value();
    value = with_masks(key, old, [&] { return put_at(old, key.arrays(), value, key.axis()); });
  }
  return {std::move(target), std::move(value)};
}

/// Code for the array API standard often fills an `empty` that it gave no device.
void move_if_blank(const ExprObject& self, Device device) {
  const Tensor* const own = self.variable.tensor();
  if (device == cpu() || own == nullptr || !detail::is_blank(*own)) return;
  const OnStream on_stream(device, {});
  self.variable = detail::Variable(empty(own->shape(), own->dtype(), device));
}

void set_item(const ExprObject& self, nb::handle subscript, Operand operand) {
  auto [target, value] = [&] {
    const Expr given = load<Expr>(operand.object);
    move_if_blank(self, device_of({&given, 1}));
    const std::optional<Device> device = self.variable.device();
    return change_of(self, Key(subscript, self.variable.shape(), device ? device : given.device()),
                     given);
  }();
  assign(target, value, operand.object, subscript);
}

}  // namespace

void bind_subscripts(ExprClass& exprs) {
  exprs.def(
      "__getitem__", &get_item, "key"_a.none(),
      nb::sig("def __getitem__(self, key: typing.Any, /) -> typing.Self"),
      "NumPy's indexing. Integers and slices give a view. Arrays of integers give an expression, "
      "and a mask gives a new tensor at once.");
  exprs.def("__setitem__", &set_item, "key"_a.none(), "value"_a);
}

}  // namespace fusewise::python
