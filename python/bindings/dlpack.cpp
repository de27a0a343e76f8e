// Our tensors going out to other libraries, and the raw ways in.

#include <nanobind/stl/pair.h>

#include <fusewise/dlpack.hpp>

#include "execute.hpp"

namespace fusewise::python {
namespace {

using IntPair = std::pair<int, int>;

template <class Managed>
nb::object make_capsule(const Tensor& tensor, bool is_copy) {
  Managed* managed = nullptr;
  try {
    managed = to_dlpack<Managed>(tensor);
  } catch (const ValueError& error) {
    throw nb::buffer_error(error.what());
  }
  if constexpr (detail::dlpack::Versioned<Managed>)
    managed->flags |= is_copy ? detail::dlpack::copied_flag : 0;
  // A consumer renames the capsule when it takes the tensor over.
  const auto release_unused = [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::capsule_name)) return;
    const nb::error_scope keep_pending_error;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule_name));
    unused->deleter(unused);
  };
  return nb::steal(PyCapsule_New(managed, Managed::capsule_name, release_unused));
}

/// The stream that must wait for our work, if any.
std::optional<Stream> consumer_stream(Device device, std::optional<std::intptr_t> code) {
  if (code == abi::no_stream_code || (device.type == DeviceType::cpu && !code)) return {};
  if (device.type == DeviceType::cpu) {
    throw ValueError("__dlpack__: a CPU tensor has no streams. Pass stream=None.");
  }
  if (!code || code == abi::default_stream_code) return Stream();
  if (*code <= 0) {
    throw ValueError("__dlpack__: " + std::to_string(*code) +
                     " is not a stream. Pass 1 for the legacy default stream, 2 for the per-thread "
                     "one, a stream's handle, or -1 for no ordering.");
  }
  return reinterpret_cast<void*>(*code);
}

/// torch 2.11 aborts the process when it is given a negative stride.
bool would_abort_torch(const Tensor& tensor) {
  PyObject* const callers_globals = PyEval_GetGlobals();
  return std::ranges::any_of(tensor.strides(), [](auto stride) { return stride < 0; }) &&
         callers_globals &&
         nb::handle(callers_globals).attr("get")("__name__").equal(nb::str("torch.utils.dlpack"));
}

nb::object export_capsule(const TensorObject& self, std::optional<std::intptr_t> stream_code,
                          std::optional<IntPair> max_version, std::optional<IntPair> dl_device,
                          std::optional<bool> copy) {
  if (dl_device && dl_device->first != detail::dlpack::cpu_code &&
      dl_device->first != detail::dlpack::cuda_code) {
    throw nb::buffer_error("__dlpack__: dl_device is neither the CPU nor CUDA.");
  }
  const Device source = self.tensor.device();
  const Device target =
      dl_device ? detail::dlpack::decode_device(dl_device->first, dl_device->second) : source;
  if (target != source && copy == false) {
    throw nb::buffer_error("__dlpack__: another device needs a copy, and copy is False.");
  }
  const auto consumer = consumer_stream(target, stream_code);
  const bool is_copy = target != source || copy == true;
  if (!is_copy && would_abort_torch(self.tensor)) {
    throw nb::buffer_error("__dlpack__: torch has no negative strides. Pass copy=True.");
  }
  const Tensor tensor = execute(source == cpu() ? target : source, consumer, [&] {
    Tensor result = self.tensor;
    if (is_copy) result = target == source ? eval(self.expr) : result.to(target);
    if (consumer) result.use_on(*consumer);
    return result;
  });
  const bool versioned = max_version && max_version->first >= 1;
  return versioned ? make_capsule<abi::VersionedTensor>(tensor, is_copy)
                   : make_capsule<abi::LegacyTensor>(tensor, is_copy);
}

Tensor wrap_address(std::uintptr_t address, const Shape& shape, DType dtype, Device device,
                    const std::optional<Strides>& strides, nb::object owner, bool read_only) {
  WrapOptions options{.strides = strides, .read_only = read_only};
  if (!owner.is_none()) options.owner = hold(std::move(owner));
  return wrap(reinterpret_cast<void*>(address), shape, dtype, device, std::move(options));
}

}  // namespace

void bind_dlpack(nb::module_& module, TensorClass& tensors) {
  tensors.def("__dlpack__", &export_capsule, nb::kw_only(), "stream"_a = nb::none(),
              "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
              "A DLPack capsule. `stream` waits for the work on this tensor; the host does not.");
  tensors.def("__dlpack_device__", [](const TensorObject& self) {
    return IntPair(detail::dlpack::device_code(self.tensor.device()), self.tensor.device().index);
  });

  module.def(
      "_share",
      [](nb::handle source) {
        return is_array(source) ? load<Tensor>(source) : consume_capsule(source);
      },
      "source"_a.none(), "A tensor over the memory of an array or a DLPack capsule.");
  module.def("wrap", &wrap_address, "address"_a, "shape"_a, "dtype"_a, "device"_a = cpu(),
             nb::kw_only(), "strides"_a = nb::none(), "owner"_a = nb::none(), "read_only"_a = false,
             "A tensor over the memory at `address`, without a copy.\n\n"
             "Strides count elements. `owner` is held until no tensor, expression or queued kernel "
             "uses the memory.");
}

}  // namespace fusewise::python
