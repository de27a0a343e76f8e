#include "foreign.hpp"

#include <nanobind/stl/pair.h>

#include <fusewise/dlpack.hpp>
#include <unordered_map>

#include "bindings.hpp"

namespace fusewise::python {
namespace {

/// One for each stream-keeping library whose GPU arrays have been imported.
std::vector<const Library*> followed_libraries;

void follow(const Library* library) {
  for (const Library* followed : followed_libraries) {
    if (followed->adapter().is(library->adapter())) return;
  }
  followed_libraries.push_back(library);
}

void check(int status) {
  if (status != 0) throw nb::python_error();
}

/// The library may release a tensor on any thread, even once the interpreter is gone.
template <class Managed>
void release(Managed* managed) {
  if (const nb::gil_scoped_acquire gil; gil && managed->deleter) managed->deleter(managed);
}

/// CuPy 14 divides a negative byte stride by the element's size as if it were unsigned. Going back
/// to bytes restores the sign, and leaves a sound stride as it is.
Strides signed_strides(const abi::Description& described) {
  const std::int64_t size = std::max(described.dtype.bits / 8, 1);
  Strides strides;
  for (int axis = 0; axis < described.ndim; ++axis) {
    const auto bytes = static_cast<std::uint64_t>(described.strides[axis]) * size;
    strides.push_back(static_cast<std::int64_t>(bytes) / size);
  }
  return strides;
}

template <class Managed>
Tensor adopt(Managed* managed, bool read_only) {
  read_only |= detail::dlpack::check_read_only(*managed);
  abi::Description described = managed->dl_tensor;
  Strides strides;
  if (described.strides) described.strides = (strides = signed_strides(described)).begin();
  return wrap_dlpack(described,
                     {.deleter = [managed] { release(managed); }, .read_only = read_only});
}

template <class Managed>
std::optional<Tensor> consume(nb::handle capsule, bool read_only) {
  if (!PyCapsule_IsValid(capsule.ptr(), Managed::capsule_name)) return {};
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), Managed::capsule_name);
  Tensor tensor = adopt(static_cast<Managed*>(managed), read_only);
  PyCapsule_SetName(capsule.ptr(), Managed::used_capsule_name);
  return tensor;
}

nb::object request_capsule(nb::handle array, nb::handle stream_code) {
  const nb::object request = array.attr("__dlpack__");
  try {
    return request("stream"_a = stream_code,
                   "max_version"_a = nb::make_tuple(detail::dlpack::major_version,
                                                    detail::dlpack::minor_version));
  } catch (const nb::python_error& error) {
    // This is how a producer from before DLPack 1.0 shows itself.
    if (!error.matches(PyExc_TypeError)) throw;
    return request("stream"_a = stream_code);
  }
}

nb::int_ stream_code(Stream stream) {
  const auto handle = reinterpret_cast<std::intptr_t>(stream.handle());
  return nb::int_(handle == 0 ? abi::default_stream_code : handle);
}

}  // namespace

bool is_array(nb::handle object) noexcept {
  return nb::type_lookup(object.type(), "__dlpack__").is_valid();
}

Stream default_stream(Device device) {
  const Stream own = current_stream();
  if (device.type == DeviceType::cpu || own != Stream()) return own;
  for (std::size_t i = 0; i < followed_libraries.size(); ++i) {  // Python code may add to it.
    const Stream theirs = followed_libraries[i]->current_stream(device).value();
    if (theirs != Stream()) return theirs;
  }
  return own;
}

Tensor consume_capsule(nb::handle capsule, bool read_only) {
  if (auto tensor = consume<abi::VersionedTensor>(capsule, read_only)) return *tensor;
  if (auto tensor = consume<abi::LegacyTensor>(capsule, read_only)) return *tensor;
  throw TypeError(std::string("from_dlpack: expected an array with `__dlpack__` or a DLPack ") +
                  "capsule that has not been used, not " + nb::inst_name(capsule).c_str() + ".");
}

const Library* Library::of(nb::handle object) {
  // Entries and their types are never released, so a type's address cannot be reused.
  static auto& by_type = *new std::unordered_map<PyObject*, const Library*>;
  const nb::handle type = object.type();
  if (const auto found = by_type.find(type.ptr()); found != by_type.end()) return found->second;
  if (!is_array(object) || instance<ExprObject>(object)) return nullptr;
  const nb::handle adapter_of = package_attribute("fusewise._libraries", "adapter_of");
  const auto* library = new Library(type, adapter_of(object));
  return by_type[type.inc_ref().ptr()] = library;
}

Library::Library(nb::handle type, nb::object adapter)
    : adapter_(std::move(adapter)),
      stream_getter_(adapter_.attr("current_stream")),
      is_immutable_(nb::cast<bool>(adapter_.attr("is_immutable"))),
      is_torch_(adapter_.attr("name").equal(nb::str("torch"))),
      is_numpy_(adapter_.attr("name").equal(nb::str("numpy"))) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), abi::ExchangeTable::capsule_name)) return;
  const auto* table = static_cast<const abi::ExchangeTable*>(
      PyCapsule_GetPointer(capsule.ptr(), abi::ExchangeTable::capsule_name));
  // Only a library whose own work is in stream order can go without the synchronising protocol.
  if (table->version.major == detail::dlpack::major_version && !stream_getter_.is_none())
    table_ = table;
}

std::optional<Stream> Library::current_stream(Device device) const {
  if (device.type == DeviceType::cpu || stream_getter_.is_none()) return {};
  if (!table_) return load<Stream>(stream_getter_(device.index));
  void* handle = nullptr;
  check(table_->current_stream(detail::dlpack::cuda_code, device.index, &handle));
  return handle;
}

Tensor Library::share(nb::handle array) const {
  if (is_numpy_) {
    // NumPy's DLPack knows nothing of ml_dtypes.
    try {
      return consume_capsule(request_capsule(array, nb::none()));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_BufferError)) throw;
      static const nb::handle share_numpy = package_attribute("fusewise._numpy", "share");
      return load<Tensor>(share_numpy(array));
    }
  }
  Tensor tensor = table_ ? share_through_table(array) : share_through_capsule(array);
  refuse_lazy_state(array, tensor.dtype());
  if (const auto stream = current_stream(tensor.device())) {
    tensor.use_on(*stream);
    follow(this);
  }
  return tensor;
}

Tensor Library::share_through_table(nb::handle array) const {
  abi::VersionedTensor* managed = nullptr;
  check(table_->share(array.ptr(), &managed));
  try {
    return adopt(managed, is_immutable_);
  } catch (...) {
    release(managed);
    throw;
  }
}

Tensor Library::share_through_capsule(nb::handle array) const {
  const auto [code, index] = nb::cast<std::pair<int, int>>(array.attr("__dlpack_device__")());
  const Device device = detail::dlpack::decode_device(code, index);
  if (device.type == DeviceType::cpu) {
    return consume_capsule(request_capsule(array, nb::none()), is_immutable_);
  }
  // Naming the producer's own stream, where it has one, leaves it nothing to synchronise.
  const auto theirs = current_stream(device);
  const Stream stream = theirs ? *theirs : default_stream(device);
  Tensor tensor = consume_capsule(request_capsule(array, stream_code(stream)), is_immutable_);
  tensor.use_on(stream);
  return tensor;
}

Tensor Library::borrow(nb::handle array) const {
  Tensor tensor = borrow_new(array);
  refuse_lazy_state(array, tensor.dtype());
  return tensor;
}

Tensor Library::borrow_new(nb::handle array) const {
  if (!table_ || !table_->describe) return share(array);
  abi::Description described{};
  check(table_->describe(array.ptr(), &described));
  return wrap_dlpack(described, {.read_only = is_immutable_});
}

/// torch's exchange table passes over what its tensors hold besides their elements.
void Library::refuse_lazy_state(nb::handle array, DType dtype) const {
  if (!is_torch_) return;
  if (array.attr("requires_grad").is(Py_True)) {
    throw ValueError(
        "asarray: the tensor requires grad, and fusewise records no gradients. Pass "
        "tensor.detach(), or call fusewise inside a torch.autograd.Function.");
  }
  if (array.attr("is_neg")().is(Py_True) ||
      (kind_of(dtype) == Kind::complex && array.attr("is_conj")().is(Py_True))) {
    throw ValueError(
        "asarray: the tensor's memory does not hold its values, because torch has put off "
        "conjugating or negating them. Pass tensor.resolve_conj().resolve_neg().");
  }
}

}  // namespace fusewise::python
