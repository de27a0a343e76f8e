// Streams and memory.

#include "execute.hpp"

namespace fusewise::python {
namespace {

class PythonAllocator final : public Allocator {
 public:
  explicit PythonAllocator(nb::object object) : object_(hold(std::move(object))) {}

  void* allocate(std::size_t bytes, Stream stream) override {
    const WithGil gil;
    if (!gil) return nullptr;
    const nb::object address =
        parking([&] { return nb::handle(object_.get()).attr("allocate")(bytes, stream); });
    return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(address));
  }

  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept override {
    const WithGil gil;
    if (!gil) return;
    const nb::error_scope keep_pending_error;
    const nb::object result = nb::steal(parking([&] {
      return PyObject_CallMethod(object_.get(), "deallocate", "NnN", PyLong_FromVoidPtr(block),
                                 static_cast<Py_ssize_t>(bytes),
                                 PyLong_FromVoidPtr(stream.handle()));
    }));
    if (!result.is_valid()) PyErr_WriteUnraisable(object_.get());
  }

 private:
  std::shared_ptr<PyObject> object_;
};

void install_allocator(Device device, nb::object allocator) {
  std::shared_ptr<Allocator> wrapped;
  if (!allocator.is_none()) {
    if (!nb::hasattr(allocator, "allocate") || !nb::hasattr(allocator, "deallocate")) {
      throw TypeError(
          "set_allocator: an allocator needs the methods allocate(bytes, stream) and "
          "deallocate(address, bytes, stream).");
    }
    wrapped = std::make_shared<PythonAllocator>(std::move(allocator));
  }
  const WithoutGil unlocked;
  set_allocator(device, std::move(wrapped));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.def(
      "current_stream", &current_stream, "device"_a = nb::none(),
      "The handle of this thread's stream on a GPU, by default the current GPU, for calls that "
      "name none. At first it is 0, the default stream, and such calls follow torch's or "
      "CuPy's current stream.");
  module.def("set_current_stream", &set_current_stream, "stream"_a, "device"_a = nb::none(),
             "Sets this thread's stream for calls that name none. Without `device` it is for the "
             "stream's own GPU, and the default stream is for all of them.");
  module.def(
      "synchronize",
      [](Device device, std::optional<Stream> stream) {
        execute(device, stream, [&] { synchronize(device); });
      },
      "device"_a, "stream"_a = nb::none(),
      "Blocks until the work queued on a stream of `device` is done.");

  module.def(
      "set_allocator", &install_allocator, "device"_a, "allocator"_a.none(),
      nb::sig("def set_allocator(device: fusewise._typing.DeviceLike, allocator: "
              "fusewise._typing.Allocator | None) -> None"),
      "Later allocations on `device` come from `allocator`; None restores the built-in pool.");
  module.def("trim_memory", &trim_memory, "device"_a, nb::call_guard<WithoutGil>(),
             "Returns the built-in pool's idle memory to the system.");
  module.def(
      "set_memory_limit",
      [](Device device, std::optional<std::size_t> bytes) {
        set_memory_limit(device, bytes.value_or(SIZE_MAX));
      },
      "device"_a, "bytes"_a.none(), nb::call_guard<WithoutGil>(),
      "Caps the bytes in use on `device`, or with None lifts the cap. An allocation past it raises "
      "`MemoryError`.");
  module.def("memory_in_use", &memory_in_use, "device"_a, nb::call_guard<WithoutGil>(),
             "Bytes allocated on `device` and not yet freed. Imported memory does not count.");
}

}  // namespace fusewise::python
