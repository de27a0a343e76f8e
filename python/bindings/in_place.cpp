// In-place operators and assignments.

#include <forward_list>

#include "execute.hpp"

namespace fusewise::python {
namespace {

/// Whether only the interpreter's stack refers to it.
bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

/// While it lives, a temporary expression object does not refer to its nodes, so they look unused.
/// It gets them back, since a tuple of arguments can look like the stack.
class Emptied {
 public:
  explicit Emptied(nb::handle temporary) : object_(instance<ExprObject>(temporary)) {
    if (object_ && object_->variable.memory()) object_ = nullptr;
    if (!object_) return;
    node_ = held_.emplace(object_->variable.value()).internals();
    object_->variable = detail::Variable(Expr(false));
    if (node_.use_count() > 1) held_.reset();
  }
  ~Emptied() {
    if (auto node = node_.lock()) object_->variable = detail::Variable(Expr(std::move(node)));
  }
  Emptied(const Emptied&) = delete;
  Emptied& operator=(const Emptied&) = delete;

 private:
  ExprObject* object_;
  std::optional<Expr> held_;
  std::weak_ptr<const detail::Node> node_;
};

}  // namespace

void assign(detail::Variable& target, const Expr& value, nb::handle operand, nb::handle key) {
  const Emptied emptied(is_temporary(operand) ? operand : nb::none());
  std::forward_list<Emptied> indices;
  if (is_temporary(key) && PyTuple_Check(key.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(key)) {
      if (Py_REFCNT(item.ptr()) == 1 && instance<ExprObject>(item)) indices.emplace_front(item);
    }
  } else if (is_temporary(key) && instance<ExprObject>(key)) {
    indices.emplace_front(key);
  }
  if (const std::optional<Tensor> memory = target.memory()) {
    detail::follow_lender(*memory);
    return execute(memory->device(), {}, [&] { detail::Variable(*memory).assign(value); });
  }
  // This changes the variable itself, which the GIL guards.
  const Device device = target.device().value_or(cpu());
  const OnStream on_stream(device != cpu() ? device : device_of({&value, 1}), {});
  target.assign(value);
}

nb::object update(nb::handle self, nb::handle other,
                  const std::function<Expr(Expr, Expr)>& combine) {
  detail::Variable& target = instance<ExprObject>(self)->variable;
  // Python then binds the name to a new object, as it does for a float.
  if (target.is_constant()) return nb::not_implemented();
  const Expr value = combine(target.value(), load<Expr>(other));
  assign(target, value, other);
  const std::optional<Tensor> memory = target.tensor() ? std::nullopt : target.memory();
  return memory ? nb::cast(*memory) : nb::borrow(self);
}

}  // namespace fusewise::python
