#include "foreign.hpp"

#include <nanobind/stl/pair.h>

#include <fusewise/dlpack.hpp>
#include <unordered_map>

#include "bindings.hpp"
#include "torch.hpp"

namespace fusewise::python {
namespace {

/// One for each stream-keeping library whose GPU arrays have been imported.
std::vector<const Library*> followed_libraries;

/// The last type of array that was looked up, which the next one mostly is too.
PyObject* latest_type = nullptr;
const Library* latest_library = nullptr;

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
  if (const WithGil gil; gil && managed->deleter) parking([&] { managed->deleter(managed); });
}

/// CuPy 14 divides a negative byte stride by the element's size as if it were unsigned. Going back
/// to bytes restores the sign, and leaves a sound stride as it is.
Strides signed_strides(const DLTensor& described) {
  const std::int64_t size = std::max(described.dtype.bits / 8, 1);
  Strides strides;
  for (int axis = 0; axis < described.ndim; ++axis) {
    const auto bytes = static_cast<std::uint64_t>(described.strides[axis]) * size;
    strides.push_back(static_cast<std::int64_t>(bytes) / size);
  }
  return strides;
}

template <class Managed>
Import adopt(Managed* managed, bool read_only) {
  read_only |= detail::dlpack::check_read_only(*managed);
  bool is_copy = false;
  if constexpr (detail::dlpack::Versioned<Managed>)
    is_copy = (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
  DLTensor described = managed->dl_tensor;
  Strides strides;
  if (described.strides) described.strides = (strides = signed_strides(described)).begin();
  return {
      wrap_dlpack(described, {.deleter = [managed] { release(managed); }, .read_only = read_only}),
      is_copy};
}

template <class Managed>
std::optional<Import> consume(nb::handle capsule, bool read_only) {
  if (!PyCapsule_IsValid(capsule.ptr(), capsule_name<Managed>)) return {};
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), capsule_name<Managed>);
  Import imported = adopt(static_cast<Managed*>(managed), read_only);
  PyCapsule_SetName(capsule.ptr(), used_capsule_name<Managed>);
  return imported;
}

nb::object request_capsule(nb::handle array, nb::handle stream_code, bool may_copy) {
  const nb::object request = array.attr("__dlpack__");
  const nb::object version = nb::cast(dlpack_version);
  try {
    return parking([&] {
      return may_copy
                 ? request("stream"_a = stream_code, "max_version"_a = version)
                 : request("stream"_a = stream_code, "max_version"_a = version, "copy"_a = false);
    });
  } catch (const nb::python_error& error) {
    // This is how a producer from before DLPack 1.0 shows itself.
    if (!error.matches(PyExc_TypeError)) throw;
    return request("stream"_a = stream_code);
  }
}

void refuse_fake(nb::handle array) {
  static constinit Imported refuse("fusewise._torch", "refuse_type");
  refuse(array.type());
}

nb::int_ stream_code(Stream stream) {
  const auto handle = reinterpret_cast<std::intptr_t>(stream.handle());
  return nb::int_(handle == 0 ? default_stream_code : handle);
}

}  // namespace

bool is_array(nb::handle object) noexcept {
  return object.type().ptr() == latest_type ||
         (!object.type().is(python_type<ExprObject>()) &&
          nb::type_lookup(object.type(), "__dlpack__").is_valid());
}

std::vector<Stream> libraries_streams(Device device) {
  std::vector<Stream> streams;
  if (device.type == DeviceType::cpu) return streams;
  streams.reserve(followed_libraries.size());
  for (std::size_t i = 0; i < followed_libraries.size(); ++i) {  // Python code may add to it.
    streams.push_back(followed_libraries[i]->current_stream(device).value());
  }
  return streams;
}

Stream default_stream(Device device, std::span<const Stream> theirs) {
  const Stream own = current_stream(device);
  const auto other = std::ranges::find_if(theirs, [](Stream stream) { return stream != Stream(); });
  return own != Stream() || other == theirs.end() ? own : *other;
}

Import consume_capsule(nb::handle capsule, bool read_only) {
  if (auto imported = consume<DLManagedTensorVersioned>(capsule, read_only)) return *imported;
  if (auto imported = consume<DLManagedTensor>(capsule, read_only)) return *imported;
  throw TypeError(std::string("from_dlpack: expected an array with `__dlpack__` or a DLPack ") +
                  "capsule that has not been used, not " + nb::inst_name(capsule).c_str() + ".");
}

const Library* Library::of(nb::handle object) {
  // Entries and their types are never released, so a type's address cannot be reused.
  static auto& by_type = *new std::unordered_map<PyObject*, const Library*>;
  const nb::handle type = object.type();
  if (type.ptr() == latest_type) return latest_library;
  if (const auto found = by_type.find(type.ptr()); found != by_type.end()) {
    std::tie(latest_type, latest_library) = *found;
    return latest_library;
  }
  if (!is_array(object) || instance<ExprObject>(object)) return nullptr;
  static constinit Imported adapter_of("fusewise._libraries", "adapter_of");
  const auto* library = new Library(type, adapter_of(object));
  return by_type[type.inc_ref().ptr()] = library;
}

Library::Library(nb::handle type, nb::object adapter)
    : adapter_(std::move(adapter)),
      stream_getter_(adapter_.attr("current_stream")),
      is_immutable_(nb::cast<bool>(adapter_.attr("is_immutable"))),
      is_torch_(adapter_.attr("name").equal(nb::str("torch"))),
      is_numpy_(adapter_.attr("name").equal(nb::str("numpy"))),
      is_fake_(nb::cast<bool>(adapter_.attr("is_fake"))) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), exchange_capsule_name)) return;
  const auto* table = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), exchange_capsule_name));
  // Only a library whose own work is in stream order can go without the synchronising protocol.
  if (table->header.version.major == DLPACK_MAJOR_VERSION && !stream_getter_.is_none())
    table_ = table;
}

std::optional<Stream> Library::current_stream(Device device) const {
  if (device.type == DeviceType::cpu || stream_getter_.is_none()) return {};
  if (!table_) return load<Stream>(stream_getter_(device.index));
  void* handle = nullptr;
  check(table_->current_work_stream(kDLCUDA, device.index, &handle));
  return handle;
}

Import Library::import(nb::handle array, bool may_copy) const {
  if (!is_torch_ && !is_immutable_) detail::note_untracked_import();
  if (is_numpy_) return import_numpy(array);

  // torch can give the tensor other memory, as `Module.half` does. A detached one keeps this.
  nb::object source = nb::borrow(array);
  if (is_torch_) {
    if (is_fake_) refuse_fake(array);
    torch::check_modes();
    if (torch::wants_gradient(array)) {
      throw ValueError(
          "asarray: the tensor requires grad, and autograd records only functions under fuse. Put "
          "the formula in one, or pass tensor.detach().");
    }
    torch::check_values(array, /*is_complex=*/true);
    source = parking([&] { return array.attr("detach")(); });
  }
  Import imported =
      table_ ? import_through_table(source) : import_through_capsule(source, may_copy);
  const Tensor& tensor = imported.tensor;
  if (is_torch_) detail::mark_imported(tensor, torch::lender_of(source));
  if (const auto stream = current_stream(tensor.device())) {
    if (!is_torch_) detail::mark_imported(tensor);
    tensor.use_on(*stream);
    follow(this);
  }
  return imported;
}

Tensor Library::share(nb::handle array) const {
  auto [tensor, is_copy] = import(array, /*may_copy=*/true);
  if (!is_copy) return std::move(tensor);
  // A write to the copy would be lost.
  return wrap(tensor.data(), tensor.shape(), tensor.dtype(), tensor.device(),
              {.strides = tensor.strides(), .owner = std::make_shared<Tensor>(tensor)});
}

Import Library::import_numpy(nb::handle array) const {
  try {
    return consume_capsule(request_capsule(array, nb::none(), /*may_copy=*/true));
  } catch (const nb::python_error& error) {
    // NumPy's DLPack knows nothing of ml_dtypes.
    if (!error.matches(PyExc_BufferError)) throw;
  }
  static constinit Imported share_numpy("fusewise._numpy", "share");
  return {load<Tensor>(parking([&] { return share_numpy(array); }))};
}

Import Library::import_through_table(nb::handle array) const {
  DLManagedTensorVersioned* managed = nullptr;
  check(table_->managed_tensor_from_py_object_no_sync(array.ptr(), &managed));
  try {
    return adopt(managed, is_immutable_);
  } catch (...) {
    release(managed);
    throw;
  }
}

Import Library::import_through_capsule(nb::handle array, bool may_copy) const {
  const auto [code, index] = nb::cast<std::pair<int, int>>(array.attr("__dlpack_device__")());
  const Device device = detail::dlpack::decode_device(code, index);
  if (device.type == DeviceType::cpu) {
    return consume_capsule(request_capsule(array, nb::none(), may_copy), is_immutable_);
  }
  // Naming the producer's own stream, where it has one, leaves it nothing to synchronise.
  const auto theirs = current_stream(device);
  const Stream stream = theirs ? *theirs : default_stream(device, libraries_streams(device));
  Import imported =
      consume_capsule(request_capsule(array, stream_code(stream), may_copy), is_immutable_);
  imported.tensor.use_on(stream);
  return imported;
}

std::optional<Tensor> Library::borrow(nb::handle array) const {
  if (!table_ || !table_->dltensor_from_py_object_no_sync) return std::nullopt;
  Tensor tensor = describe(array);
  if (is_torch_) torch::check_values(array, kind_of(tensor.dtype()) == Kind::complex);
  return tensor;
}

Tensor Library::borrow_new(nb::handle array) const {
  if (is_fake_) refuse_fake(array);
  if (table_ && table_->dltensor_from_py_object_no_sync) return describe(array);
  return share(is_torch_ ? array.attr("detach")() : nb::borrow(array));
}

Tensor Library::describe(nb::handle array) const {
  DLTensor described{};
  if (table_->dltensor_from_py_object_no_sync(array.ptr(), &described) != 0) {
    nb::python_error error;
    static constinit Imported refuse_transformed("fusewise._torch", "refuse_transformed");
    if (is_torch_) refuse_transformed(array);
    throw std::move(error);
  }
  return wrap_dlpack(described, {.read_only = is_immutable_});
}

void Library::note_writes(const nb::list& arrays) const {
  if (is_torch_) torch::note_writes(arrays);
}

}  // namespace fusewise::python
