// Our tensors going out to other libraries, and the raw ways in.

#include <nanobind/stl/pair.h>

#include <fusewise/dlpack.hpp>

#include "execute.hpp"
#include "protocol.hpp"

namespace fusewise::python {
namespace {

using IntPair = std::pair<int, int>;

/// What lasts until the consumer lets go of a GPU tensor.
struct Loan {
  /// Keeps the consumer's stream alive.
  std::shared_ptr<const void> stream_owner;
  std::shared_ptr<void> ordering;
};

template <class Managed>
nb::object make_capsule(const Tensor& tensor, bool is_copy, Loan loan) {
  auto* const managed = to_dlpack<Managed>(tensor);
  if constexpr (detail::dlpack::Versioned<Managed>)
    managed->flags |= is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  if (loan.ordering) {
    struct Context {
      Managed inner;
      Loan loan;
    };
    managed->manager_ctx = new Context{*managed, std::move(loan)};
    managed->deleter = [](Managed* self) {
      const std::unique_ptr<Context> context(static_cast<Context*>(self->manager_ctx));
      context->inner.deleter(&context->inner);
    };
  }
  // A consumer renames the capsule when it takes the tensor over.
  const auto release_unused = [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, capsule_name<Managed>)) return;
    const nb::error_scope keep_pending_error;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
    unused->deleter(unused);
  };
  return nb::steal(PyCapsule_New(managed, capsule_name<Managed>, release_unused));
}

/// The stream that must wait for our work, if any.
std::optional<Stream> consumer_stream(Device device, std::optional<std::intptr_t> code) {
  if (code == no_stream_code || (device.type == DeviceType::cpu && !code)) return {};
  if (device.type == DeviceType::cpu) {
    throw ValueError("__dlpack__: a CPU tensor has no streams. Pass stream=None.");
  }
  if (!code || code == default_stream_code) return Stream();
  if (*code <= 0) {
    throw ValueError("__dlpack__: " + std::to_string(*code) +
                     " is not a stream. Pass 1 for the legacy default stream, 2 for the per-thread "
                     "one, a stream's handle, or -1 for no ordering.");
  }
  return reinterpret_cast<void*>(*code);
}

/// The package whose code has called `__dlpack__`, if it is Python code.
std::string calling_package() {
  PyObject* const globals = PyEval_GetGlobals();
  const std::string module =
      globals ? nb::str(nb::handle(globals).attr("get")("__name__")).c_str() : "";
  return module.substr(0, module.find('.'));
}

/// Why the consumer cannot be given the tensor's own memory, or null.
const char* obstacle_to_sharing(const Tensor& tensor, bool is_versioned, bool is_for_torch) {
  if (tensor.starts_mid_byte()) return "the 4-bit tensor starts in the middle of a byte";
  if (tensor.is_read_only() && !is_versioned)
    return "DLPack before 1.0 cannot mark a tensor as read-only";
  // torch 2.11 would abort the process on the first, and write to the second.
  if (is_for_torch &&
      std::ranges::any_of(tensor.strides(), [](auto stride) { return stride < 0; })) {
    return "torch has no negative strides";
  }
  return is_for_torch && tensor.is_read_only() ? "torch has no read-only tensors" : nullptr;
}

Loan lend_to(const std::string& package, const Tensor& tensor, Stream stream) {
  static constinit Imported owner_of("fusewise._libraries", "owner_of_stream");
  nb::object owner =
      stream == Stream() ? nb::bool_(true) : owner_of(package, stream, tensor.device().index);
  if (owner.is_none()) return {nullptr, detail::lend(tensor, std::nullopt)};
  // The consumer may let go on a thread that must not wait for the GIL.
  return {owner.is(Py_True) ? nullptr : hold(std::move(owner)), detail::lend(tensor, stream)};
}

nb::object export_capsule(const ExprObject& self, std::optional<std::intptr_t> stream_code,
                          std::optional<IntPair> max_version, std::optional<IntPair> dl_device,
                          std::optional<bool> copy) {
  if (dl_device && dl_device->first != kDLCPU && dl_device->first != kDLCUDA) {
    throw nb::buffer_error("__dlpack__: dl_device is neither the CPU nor CUDA.");
  }
  const Tensor own = evaluated(self, /*shares=*/copy == false);
  const bool is_new = !self.variable.memory();
  const Device source = own.device();
  const Device target =
      dl_device ? detail::dlpack::decode_device(dl_device->first, dl_device->second) : source;
  const std::string package = calling_package();
  const bool is_versioned = max_version && max_version->first >= 1;
  const char* obstacle = target != source
                             ? "it is on another device"
                             : obstacle_to_sharing(own, is_versioned, package == "torch");
  if (is_new && copy == false) obstacle = "a scalar or an immutable array has no memory to share";
  if (obstacle && copy == false) {
    throw nb::buffer_error(
        (std::string("__dlpack__: copy is False, but ") + obstacle + ".").c_str());
  }
  const auto consumer = consumer_stream(target, stream_code);
  const bool is_copy = is_new || obstacle || copy == true;
  const Tensor tensor = execute(source == cpu() ? target : source,
                                source == target || source == cpu() ? consumer : std::nullopt, [&] {
                                  Tensor result = own;
                                  if (target != source || (is_copy && !is_new))
                                    result = target == source ? eval(own) : own.to(target);
                                  if (consumer) result.use_on(*consumer);
                                  return result;
                                });
  detail::expose(tensor);
  Loan loan = consumer ? lend_to(package, tensor, *consumer) : Loan();
  return is_versioned ? make_capsule<DLManagedTensorVersioned>(tensor, is_copy, std::move(loan))
                      : make_capsule<DLManagedTensor>(tensor, is_copy, std::move(loan));
}

Tensor wrap_address(std::uintptr_t address, const Shape& shape, DType dtype, Device device,
                    const std::optional<Strides>& strides, nb::object owner, bool read_only) {
  WrapOptions options{.strides = strides, .read_only = read_only};
  if (!owner.is_none()) options.owner = hold(std::move(owner));
  return wrap(reinterpret_cast<void*>(address), shape, dtype, device, std::move(options));
}

}  // namespace

void bind_dlpack(nb::module_& module, ExprClass& exprs) {
  exprs.def("__dlpack__", &export_capsule, nb::kw_only(), "stream"_a = nb::none(),
            "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
            "A DLPack capsule. `stream` waits for the work on this tensor; the host does not. An "
            "expression is evaluated, and with copy=False keeps the memory.");
  exprs.def("__dlpack_device__", [](const ExprObject& self) {
    const Device device = self.variable.device().value_or(cpu());
    return IntPair(detail::dlpack::device_code(device), device.index);
  });

  module.attr("_dlpack_version") = dlpack_version;
  module.def(
      "_import",
      [](nb::handle source, bool may_copy) {
        const Library* library = Library::of(source);
        const auto [tensor, is_copy] =
            library ? library->import(source, may_copy) : consume_capsule(source);
        return std::pair(tensor, is_copy);
      },
      "source"_a.none(), "may_copy"_a,
      "A tensor over the memory of another library's array or of a DLPack capsule, and whether "
      "that is a copy.");
  module.def("wrap", &wrap_address, "address"_a, "shape"_a, "dtype"_a, "device"_a = cpu(),
             nb::kw_only(), "strides"_a = nb::none(), "owner"_a = nb::none(), "read_only"_a = false,
             "A tensor over the memory at `address`, without a copy.\n\n"
             "Strides count elements. `owner` is held until no tensor, expression or queued kernel "
             "uses the memory.");
}

}  // namespace fusewise::python
