// .npy and safetensors files.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "execute.hpp"

namespace fusewise::python {
namespace {

using Metadata = std::map<std::string, std::string>;

/// It converts each item itself, since an error cannot pass through nanobind's caster for maps.
void save_tensors(const std::filesystem::path& path,
                  const nb::typed<nb::mapping, std::string, Tensor>& items,
                  const std::optional<Metadata>& metadata, std::optional<Stream> stream) {
  if (!nb::hasattr(items, "items")) {  // To nanobind, a list is a mapping too.
    throw TypeError("save_safetensors: pass a dictionary from names to arrays.");
  }
  std::map<std::string, Tensor> tensors;
  Device device = cpu();
  for (const nb::handle item : items.items()) {
    std::string name;
    if (!nb::try_cast(item[0], name)) {
      throw TypeError("save_safetensors: a name must be a string that UTF-8 can encode, not " +
                      std::string(nb::repr(item[0]).c_str()) + ".");
    }
    const nb::object value = item[1];
    if (const auto* lazy = instance<ExprObject>(value);
        !is_array(value) && !(lazy && lazy->variable.memory())) {
      throw TypeError("save_safetensors: '" + name + "' is of type " +
                      nb::inst_name(value).c_str() + ", not a tensor or an array." +
                      (lazy ? " Evaluate it first." : ""));
    }
    const Tensor tensor = load<Tensor>(value);
    if (device == cpu()) device = tensor.device();
    tensors.emplace(name, tensor);
  }
  execute(device, stream, [&] { save_safetensors(path, tensors, metadata.value_or(Metadata())); });
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("load_npy", &load_npy, "path"_a, nb::call_guard<WithoutGil>(),
             "Reads a NumPy file into a new CPU tensor.");
  module.def(
      "save_npy",
      [](const std::filesystem::path& path, const Typed<Tensor>& array,
         std::optional<Stream> stream) {
        const Tensor tensor = load<Tensor>(array);
        execute(tensor.device(), stream, [&] { save_npy(path, tensor); });
      },
      "path"_a, "tensor"_a, nb::kw_only(), "stream"_a = nb::none(),
      "Writes a NumPy file under a temporary name and renames it, so it is never half written.");

  module.def(
      "load_safetensors",
      [](const std::filesystem::path& path, std::optional<Device> device, bool mmap,
         std::optional<Stream> stream) {
        const LoadOptions options{device.value_or(cpu()), mmap};
        return execute(options.device, stream, [&] { return load_safetensors(path, options); });
      },
      "path"_a, "device"_a = nb::none(), "mmap"_a = false, nb::kw_only(), "stream"_a = nb::none(),
      "Checks a safetensors file, and reads its tensors by name to `device`, by default the "
      "CPU.\n\n"
      "Writing to them never changes the file. With `mmap` it maps the file instead, which must "
      "then not be rewritten in place while they live.");
  module.def("load_safetensors_metadata", &load_safetensors_metadata, "path"_a,
             nb::call_guard<WithoutGil>(),
             "The text that a safetensors file holds beside its tensors.");
  module.def("save_safetensors", &save_tensors, "path"_a, "tensors"_a, "metadata"_a = nb::none(),
             nb::kw_only(), "stream"_a = nb::none(),
             "Writes arrays of any layout and device under a temporary name and renames it, so the "
             "file is never half written.");
}

}  // namespace fusewise::python
