#include "signature.hpp"

#include "bindings.hpp"
#include "guards.hpp"
#include "structure.hpp"
#include "torch.hpp"

namespace fusewise::python {
namespace {

enum class Role : std::uint8_t { array, real, complex, expression, sequence, mapping, constant };

/// In a key, the first comes before a library's address. No dtype has these values.
constexpr std::uint8_t library_mark = 0xff, immutable_mark = 0xfe, tracked_mark = 0xfd;

Role role_of(nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyFloat_CheckExact(object)) return Role::real;
  if (value.type().is(python_type<TensorObject>())) return Role::array;
  if (is_list_or_tuple(value)) return Role::sequence;
  if (PyDict_Check(object)) return Role::mapping;
  if (is_array(value)) return Role::array;
  if (instance<ExprObject>(value)) return Role::expression;
  if (PyLong_Check(object) || !Converter<Scalar>::accepts(value)) return Role::constant;
  const Scalar::Value number = load<Scalar>(value).value();
  if (std::holds_alternative<double>(number)) return Role::real;
  return std::holds_alternative<std::complex<double>>(number) ? Role::complex : Role::constant;
}

}  // namespace

Signature::Signature(bool may_borrow) : may_borrow_(may_borrow) {
  arguments_.reserve(8);
  objects_.reserve(8);
}

void Signature::grow(std::size_t count) {
  std::vector<char> larger(2 * (size_ + count));
  std::copy_n(room_.begin(), size_, larger.begin());
  room_ = large_room_ = std::move(larger);
}

void Signature::add_arguments(nb::handle value) {
  const Role role = role_of(value);
  append(role);
  switch (role) {
    case Role::array:
      objects_.push_back(nb::borrow(value));
      if (auto tensor = add_array(value, arguments_.size()))
        arguments_.emplace_back(std::move(*tensor));
      break;
    case Role::real:
    case Role::complex:
      objects_.push_back(nb::borrow(value));
      arguments_.emplace_back(load<Scalar>(value));
      break;
    case Role::expression:
      is_lazy_ = true;
      break;
    case Role::sequence:
      append(Py_TYPE(value.ptr()));
      if (!PyTuple_CheckExact(value.ptr()) && !PyList_CheckExact(value.ptr()))
        add_constant(value.type());
      append(PySequence_Fast_GET_SIZE(value.ptr()));
      for_each_item(value, [&](nb::handle item) { add_arguments(item); });
      break;
    case Role::mapping: {
      const Nesting nesting;
      append(PyDict_GET_SIZE(value.ptr()));
      for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
        add_constant(name);
        add_arguments(item);
      }
      break;
    }
    case Role::constant:
      add_constant(value);
      break;
  }
}

OneOrMore<Tensor> Signature::add_outputs(nb::handle out) {
  OneOrMore<Tensor> tensors;
  if (out.is_none()) return tensors;
  for_each_leaf(out, [&](nb::handle array) {
    if (auto tensor = add_array(array, output)) tensors.push_back(std::move(*tensor));
  });
  return tensors;
}

std::optional<Tensor> Signature::add_array(nb::handle array, std::size_t position) {
  const bool is_ours = array.type().is(python_type<TensorObject>());
  const Library* library = is_ours ? nullptr : Library::of(array);
  if (library && !library_) {
    library_ = library;
    append(library_mark);  // A trace knows how to allocate this library's results.
    append(library);
  }
  const bool is_torchs = library && library->is_torch();
  if (is_torchs && Body::captures(array)) {
    has_captured_ = is_lazy_ = true;
    return std::nullopt;
  }
  if (is_torchs) {
    const bool is_first = !std::exchange(has_met_torch_, true);
    is_traced_by_torch_ =
        is_traced_by_torch_ || library->is_fake() || (is_first && torch::is_tracing());
    if (is_traced_by_torch_) return std::nullopt;
  }
  const bool is_tracked = is_torchs && torch::wants_gradient(array);
  if (is_tracked) {
    const auto first = std::ranges::find(objects_, array.ptr(), &nb::object::ptr);
    append(tracked_mark);
    append(tracked_[position] = static_cast<std::size_t>(first - objects_.begin()));
  }
  const bool borrows = may_borrow_ && library && library->adapter().is(library_->adapter());
  std::optional<Tensor> borrowed = borrows ? library->borrow(array) : std::nullopt;
  if (borrowed && !is_tracked) {
    borrowed_.reserve(8);
    borrowed_.emplace_back(nb::borrow(array), position);
  }
  Tensor tensor = borrowed     ? std::move(*borrowed)
                  : is_tracked ? load<Tensor>(parking([&] { return array.attr("detach")(); }))
                               : load<Tensor>(array);
  // Such an argument is not assigned to.
  if (library && library->is_immutable()) append(immutable_mark);

  const Device device = tensor.device();
  const std::size_t rank = tensor.ndim();
  append(std::array{static_cast<std::uint8_t>(tensor.dtype()), static_cast<std::uint8_t>(rank),
                    static_cast<std::uint8_t>(device.type),
                    static_cast<std::uint8_t>(device.index)});
  const Dims &shape = tensor.shape(), &strides = tensor.strides();
  for (std::size_t axis = 0; axis < rank; ++axis) append(std::array{shape[axis], strides[axis]});
  return tensor;
}

void Signature::add_constant(nb::handle value) {
  PyObject* const object = value.ptr();
  append(Py_TYPE(object));  // 1 and True are equal, but promote differently.
  if (PyLong_CheckExact(object) || PyUnicode_CheckExact(object) || PyBool_Check(object) ||
      value.is_none() || instance<Boxed<DType>>(value)) {
    return constants_.push_back(nb::borrow(value));
  }
  static constinit Imported key_of("fusewise._guards", "key_of");
  // A model's weights may be hundreds of named tuples, each of which names its class.
  constants_.push_back(PyType_CheckExact(object) ? nb::borrow(value)
                                                 : parking([&] { return key_of(value); }));
  compounds_.push_back(nb::borrow(value));
  has_key_ = has_key_ && !constants_.back().is_none();
}

void Signature::note_writes(std::span<const std::size_t> updated) const {
  if (borrowed_.empty() || (updated.empty() && borrowed_.back().second != output)) return;
  nb::list written;
  for (const auto& [array, position] : borrowed_) {
    if (position == output || std::ranges::binary_search(updated, position)) written.append(array);
  }
  library_->note_writes(written);
}

std::optional<std::size_t> Signature::tracked_position(std::size_t position) const {
  const auto found = tracked_.find(position);
  return found == tracked_.end() ? std::nullopt : std::optional(found->second);
}

nb::list Signature::objects() const {
  nb::list list;
  for (const nb::object& object : objects_) list.append(object);
  return list;
}

bool Signature::has_floats() const {
  return std::ranges::any_of(arguments_,
                             [](const Argument& x) { return std::holds_alternative<Scalar>(x); });
}

void Signature::import_arguments() {
  for (const auto& [array, position] : borrowed_) {
    if (position != output) arguments_[position] = load<Tensor>(array);
  }
}

nb::object Signature::key() const {
  if (!has_key_) return {};
  nb::bytes bytes(room_.data(), size_);
  if (constants_.empty()) return bytes;
  nb::list parts;
  parts.append(bytes);
  for (const nb::object& constant : constants_) parts.append(constant);
  return nb::tuple(parts);
}

nb::object Substitution::of(nb::handle value) {
  switch (role_of(value)) {
    case Role::array:
    case Role::real:
    case Role::complex:
      if (position_ == count_) throw Error("fuse: an argument changed while it was being traced.");
      return replace_(position_++, value);
    case Role::sequence: {
      nb::list items;
      for (const nb::handle item : value) items.append(of(item));
      const bool is_named_tuple = nb::hasattr(value, "_make");
      return watched(is_named_tuple ? value.attr("_make")(items) : value.type()(items));
    }
    case Role::mapping: {
      nb::dict items;
      for (const auto [name, item] : nb::borrow<nb::dict>(value)) items[name] = of(item);
      return watched(std::move(items));
    }
    default:
      return nb::borrow(value);
  }
}

nb::object Substitution::watched(nb::object container) {
  if (!PyTuple_Check(container.ptr())) containers_.emplace_back(container, contents_of(container));
  return container;
}

void Substitution::check_unchanged() const {
  for (const auto& [container, contents] : containers_) {
    if (has_contents(container, contents)) continue;
    throw TypeError(
        std::string("fuse: the function changes a ") + nb::inst_name(container).c_str() +
        " among its arguments, which the caller would not see. Update the arrays in it, "
        "as in `state[key][...] = value`, or change a copy and return the new values.");
  }
}

}  // namespace fusewise::python
