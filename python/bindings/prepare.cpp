#include "prepare.hpp"

#include <nanobind/typing.h>

#include "execute.hpp"

namespace fusewise::python {
namespace {

struct PlanObject {
  Traced traced;
};

PlanObject prepare_function(const nb::callable& function, const nb::args& examples, const Out& out,
                            Order order, Precision precision, bool own_scratch, bool adaptive) {
  const std::vector<Argument> arguments = load_arguments(examples);
  const PrepareOptions options{load_leaves<Tensor>(out), order, precision, own_scratch, adaptive};
  const OnStream on_stream(device_of(arguments), {});
  detail::Recording recording(arguments);
  Results results =
      read_results(parking([&] {
                     nb::list objects;
                     for (const Expr& parameter : recording.parameters())
                       objects.append(parameter_object(parameter, examples[objects.size()]));
                     return function(*objects);
                   }),
                   out);
  const auto compile = [&] {
    const WithoutGil unlocked;
    return recording.plan(std::move(results.exprs), options);
  };
  return {{compile(), std::move(results.structure)}};
}

nb::any run_plan(const PlanObject& self, const nb::args& objects, const Out& out,
                 std::optional<Stream> stream, std::optional<Tensor> scratch) {
  const std::vector<Argument> arguments = load_arguments(objects);
  const RunOptions options{load_leaves<Tensor>(out), {}, std::move(scratch)};
  const Traced& traced = self.traced;
  traced.results.check("run", out);
  const std::vector<Tensor> results =
      execute(traced.device, stream, [&] { return traced.plan.run(arguments, options); });
  if (!options.out.empty()) return nb::borrow<nb::any>(out);
  return nb::borrow<nb::any>(traced.results.fill(results));
}

}  // namespace

nb::object parameter_object(const Expr& parameter, nb::handle example) {
  if (!parameter.device()) return nb::cast(parameter);
  const Library* library = Library::of(example);
  return make_expr_object(library && library->is_immutable()
                              ? detail::Variable::constant(parameter)
                              : detail::Variable::argument(parameter));
}

Device device_of(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor && tensor->device() != cpu()) return tensor->device();
  }
  return cpu();
}

std::vector<Argument> load_arguments(const nb::args& objects) {
  std::vector<Argument> arguments;
  arguments.reserve(objects.size());
  for (const nb::handle object : objects) {
    if (Converter<Scalar>::accepts(object)) {
      arguments.emplace_back(load<Scalar>(object));
    } else {
      arguments.emplace_back(load<Tensor>(object));
    }
  }
  return arguments;
}

Results read_results(nb::handle results, nb::handle out) {
  if (!is_container(results) && !Converter<OneOrMore<Expr>>::accepts(results)) {
    throw TypeError(std::string("trace: the function returned a ") +
                    nb::inst_name(results).c_str() +
                    ". It must return an expression, None, or lists, tuples and dicts of those.");
  }
  Results read{{}, Structure(results)};
  read.structure.check("trace", out);
  for_each_leaf(results, [&](nb::handle leaf) {
    if (!leaf.is_none()) read.exprs.push_back(load<Expr>(leaf));
  });
  return read;
}

void bind_prepare(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec", "The type of one result of a plan.")
      .def_ro("shape", &TensorSpec::shape)
      .def_ro("strides", &TensorSpec::strides)
      .def_ro("dtype", &TensorSpec::dtype)
      .def_ro("device", &TensorSpec::device)
      .def("__repr__", [](const TensorSpec& self) {
        return nb::str("TensorSpec(shape={}, strides={}, dtype={}, device={})")
            .format(self.shape, self.strides, self.dtype, self.device);
      });

  nb::class_<PlanObject>(module, "Plan", "A traced and compiled function. Any thread may run it.")
      .def(
          "run", &run_plan, "arguments"_a, "out"_a = nb::none(), "stream"_a = nb::none(),
          "scratch"_a = nb::none(),
          "Launches the kernels on arguments with the examples' shapes, dtypes and device.\n\n"
          "It returns `out`, or new tensors as the function returned its expressions. Given `out`, "
          "it never compiles, allocates or synchronises: a layout or overlap that needs another "
          "kernel is an error. `scratch` is a contiguous tensor of `scratch_bytes` or more.")
      .def_prop_ro("results", [](const PlanObject& self) { return self.traced.plan.results(); })
      .def_prop_ro("scratch_bytes",
                   [](const PlanObject& self) { return self.traced.plan.scratch_bytes(); });

  module.def("prepare", &prepare_function, "function"_a, "examples"_a, "out"_a = nb::none(),
             "order"_a = Order::row_major, "precision"_a = Precision::reproducible,
             "own_scratch"_a = true, "adaptive"_a = false,
             "Calls `function` once, with an expression for each example array or number, and "
             "compiles what it returns.\n\n"
             "`out` holds examples of the outputs, for their layouts and their overlap with the "
             "arguments; they are not written. Without `own_scratch`, each run brings its own. An "
             "`adaptive` plan compiles and allocates where another would raise.");
}

}  // namespace fusewise::python
