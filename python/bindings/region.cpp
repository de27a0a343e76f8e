// The call path of a region of a torch graph. fusewise/torch/_region.py makes its plans.

#include "execute.hpp"
#include "prepare.hpp"

namespace fusewise::python {
namespace {

/// A region's formula for one signature, with examples whose memory is never touched.
struct Formula {
  /// Calls `use` with a recording, the results over its parameters, and the options for its plan.
  auto record(const auto& use) const {
    const WithoutGil unlocked;
    detail::Recording recording(examples);
    const std::span parameters = recording.parameters();
    return use(
        recording,
        detail::substitute(results, placeholders, {parameters.begin(), parameters.end()}),
        PrepareOptions{.out = out, .precision = precision, .own_scratch = false, .adaptive = true});
  }

  Plan plan() const {
    return record(
        [&](detail::Recording& recording, std::vector<Expr> exprs, const PrepareOptions& options) {
          return recording.plan(std::move(exprs), options, out.size() - assignments);
        });
  }

  Explanation explain(Device target) const {
    return record([&](const detail::Recording& recording, const std::vector<Expr>& exprs,
                      const PrepareOptions& options) {
      return recording.explain(exprs, options, out.size() - assignments, target);
    });
  }

  std::vector<Expr> results;
  /// One for each example.
  std::vector<Expr> placeholders;
  std::vector<Argument> examples;
  std::vector<Tensor> out;
  /// The first so many outputs are arguments too.
  std::size_t assignments;
  Precision precision;
};

struct Specialization {
  /// `allocator_of` takes a count of bytes.
  Specialization(const Formula& formula, nb::list own_outputs, const nb::callable& allocator_of)
      : plan(formula.plan()),
        outputs(std::move(own_outputs)),
        scratch(plan.scratch_bytes() > 0 ? allocator_of(plan.scratch_bytes()) : nb::none()) {}

  Plan plan;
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
    key.push_back(static_cast<std::int64_t>(tensor.dtype()));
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

  /// torch has already checked the devices and ranks.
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

  const Device device = detail::device_of(plan);
  execute(device, operands.library->current_stream(device),
          [&, &own = plan] { return own.run(operands.arguments, options); });
  return results;
}

}  // namespace

void bind_region(nb::module_& module) {
  nb::class_<Formula>(module, "_Formula")
      .def(
          "__init__",
          [](Formula* self, std::vector<Expr> results, std::vector<Expr> placeholders,
             const nb::tuple& examples, std::vector<Tensor> out, std::size_t assignments,
             Precision precision) {
            new (self) Formula{std::move(results),
                               std::move(placeholders),
                               load_arguments(nb::borrow<nb::args>(examples)),
                               std::move(out),
                               assignments,
                               precision};
          },
          "results"_a, "placeholders"_a, "examples"_a, "out"_a, "assignments"_a, "precision"_a)
      .def("explain", &Formula::explain, "target"_a);
  nb::class_<Specialization>(module, "_Specialization")
      .def(nb::init<const Formula&, nb::list, const nb::callable&>(), "formula"_a, "outputs"_a,
           "allocator_of"_a);
  nb::class_<Region>(module, "_Region").def(nb::init()).def("__call__", &call_region, "args"_a);
}

}  // namespace fusewise::python
