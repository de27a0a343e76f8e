// The call path of a region of a torch graph. fusewise/torch/_region.py makes its plans.

#include "execute.hpp"
#include "prepare.hpp"

namespace fusewise::python {
namespace {

/// A region's plan for one signature.
struct Specialization {
  PlanObject plan;
  /// For each output, a function that allocates it, or the position of the argument that it is.
  nb::list outputs;
  /// A function that allocates it, or None.
  nb::object scratch;
};

/// The arguments of one call. Its integers are constants of the plan, and the rest its arguments.
struct Operands {
  explicit Operands(const nb::args& objects) {
    arguments.reserve(objects.size());
    for (const nb::handle object : objects) add(object);
  }

  void add(nb::handle object) {
    if (PyLong_Check(object.ptr())) return key.push_back(nb::cast<std::int64_t>(object));
    if (PyFloat_Check(object.ptr())) return arguments.push_back(load<Scalar>(object));
    const Tensor tensor = borrow(object);
    constexpr std::uintptr_t max_alignment = 64;
    key.push_back(
        static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data()) % max_alignment));
    key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
    key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
    arguments.emplace_back(tensor);
  }

  Tensor borrow(nb::handle object) {
    library = Library::of(object);
    if (library == nullptr) {
      throw TypeError(std::string("torch.compile: expected a tensor or a real number, not ") +
                      nb::inst_name(object).c_str() + ".");
    }
    return library->borrow_new(object);
  }

  /// torch has already checked the dtypes, devices and ranks.
  std::vector<std::int64_t> key;
  std::vector<Argument> arguments;
  const Library* library = nullptr;
};

struct Region {};

/// The cache is a dict on the instance, so that the collector sees it.
nb::object find_specialization(nb::handle region, const nb::args& objects,
                               const Operands& operands) {
  constexpr std::size_t capacity = 256;
  const nb::bytes key(operands.key.data(), operands.key.size() * sizeof(std::int64_t));
  const auto cache = nb::cast<nb::dict>(region.attr("_specializations"));
  if (PyObject* found = PyDict_GetItemWithError(cache.ptr(), key.ptr())) return nb::borrow(found);
  nb::object made = parking([&] { return region.attr("specialize")(objects); });
  if (cache.size() >= capacity) cache.attr("pop")(nb::borrow((*cache.begin()).first));
  cache[key] = made;
  return made;
}

nb::list call_region(nb::pointer_and_handle<Region> self, const nb::args& objects) {
  Operands operands(objects);
  const nb::object found = find_specialization(self.h, objects, operands);
  const auto& [plan, outputs, allocate_scratch] = nb::cast<const Specialization&>(found);

  nb::list results;
  RunOptions options;
  options.out.reserve(outputs.size());
  for (const nb::handle output : outputs) {
    const nb::object tensor = PyLong_Check(output.ptr())
                                  ? nb::object(objects[nb::cast<std::size_t>(output)])
                                  : parking([&] { return output(); });
    options.out.push_back(operands.borrow(tensor));
    results.append(tensor);
  }
  const nb::object scratch =
      allocate_scratch.is_none() ? nb::none() : parking([&] { return allocate_scratch(); });
  if (!scratch.is_none()) options.scratch = operands.borrow(scratch);

  const Traced& traced = plan.traced;
  execute(traced.device, operands.library->current_stream(traced.device),
          [&] { return traced.plan.run(operands.arguments, options); });
  return results;
}

}  // namespace

void bind_region(nb::module_& module) {
  nb::class_<Specialization>(module, "_Specialization")
      .def(nb::init<PlanObject, nb::list, nb::object>(), "plan"_a, "outputs"_a, "scratch"_a.none());
  nb::class_<Region>(module, "_Region").def(nb::init()).def("__call__", &call_region, "args"_a);
}

}  // namespace fusewise::python
