// Programs and closures, which fusewise/_autograd.py and _torch_tracing.py hand to torch.

#include "program.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "execute.hpp"
#include "prepare.hpp"
#include "torch.hpp"

namespace fusewise::python {
namespace {

using detail::Program;
using detail::Split;

/// The arguments of one run. They borrow torch's tensors unless the run names a stream.
class Operands {
 public:
  Operands(const nb::sequence& objects, bool may_borrow) : may_borrow_(may_borrow) {
    torch::check_modes();
    arguments.reserve(nb::len(objects));
    for (const nb::handle object : objects) arguments.push_back(load_argument(object));
  }

  std::vector<Argument> arguments;

 private:
  Argument load_argument(nb::handle object) {
    if (const Library* library = Library::of(object); library && library->is_torch()) {
      const nb::object& plain = held_.emplace_back(torch::resolved(object));
      return may_borrow_ ? library->borrow_new(plain) : library->share(plain.attr("detach")());
    }
    if (Converter<Scalar>::accepts(object)) return load<Scalar>(object);
    const auto* own = instance<ExprObject>(object);
    if (own && !own->variable.memory()) return detail::elements_of(own->variable.value());
    return load<Tensor>(object);
  }

  bool may_borrow_;
  std::vector<nb::object> held_;
};

void run(const Program& program, const nb::sequence& objects, const nb::list& results,
         std::optional<Stream> stream) {
  const Operands operands(objects, !stream);
  if (results.empty()) return;
  const Library* library = Library::of(results[0]);
  std::vector<Tensor> out;
  out.reserve(results.size());
  for (const nb::handle result : results)
    out.push_back(stream ? library->share(result) : library->borrow_new(result));
  const Device device = out.front().device();
  execute(device, stream ? stream : library->current_stream(device),
          [&] { program.run(operands.arguments, out); });
}

/// Traces `function`, which may capture any torch tensor. Returns it with the list of those.
std::tuple<ClosureObject, nb::list, detail::Aliasing> record(const nb::callable& function,
                                                             const nb::args& objects,
                                                             nb::handle out, Order order,
                                                             Precision precision) {
  detail::Recording recording(load_arguments(objects));
  Body body({}, false, recording, Body::Captures::all);
  nb::list parameters;
  for (const Expr& parameter : recording.parameters())
    parameters.append(parameter_object(parameter, objects[parameters.size()]));
  auto [exprs, structure] = read_results(parking([&] { return function(*parameters); }), out);
  parameters.clear();
  const nb::list captured = body.take_captured();
  if (body.has_survivors()) {
    throw ValueError(
        "fuse: the function stores an expression, which a graph that torch traces cannot repeat. "
        "Return it instead.");
  }
  const detail::Aliasing aliasing = recording.take_aliasing();
  return {{recording.close(std::move(exprs), {load_leaves<Tensor>(out), order, precision}),
           std::move(structure)},
          captured,
          aliasing};
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Program>(module, "_Program")
      .def_prop_ro(
          "results", [](const Program& self) { return self.results(); }, nb::rv_policy::move)
      .def("key",
           [](const Program& self) {
             const std::string key = self.key();
             return nb::bytes(key.data(), key.size());
           })
      .def("run", &run, "arguments"_a, "out"_a, "stream"_a.none());

  nb::class_<Split>(module, "_Split")
      .def(nb::init<const Program&, const std::vector<bool>&>(), "program"_a, "wanted"_a)
      .def_prop_ro("forward", &Split::forward, nb::rv_policy::copy)
      .def_prop_ro("saved", &Split::saved)
      .def_prop_ro("is_differentiable", &Split::is_differentiable)
      .def(
          "backward",
          [](const Split& self, const std::vector<bool>& has_cotangent, bool is_differentiable) {
            auto [program, arguments] = self.backward(has_cotangent, is_differentiable);
            return std::pair(std::move(program), std::move(arguments));
          },
          "has_cotangent"_a, "is_differentiable"_a);

  nb::class_<detail::Aliasing>(module, "_Aliasing")
      .def_prop_ro("is_empty", &detail::Aliasing::is_empty)
      .def(
          "suits",
          [](const detail::Aliasing& self, const nb::args& objects) {
            return !self.difference(load_arguments(objects));
          },
          "arguments"_a);

  using Self = const ClosureObject&;
  nb::class_<ClosureObject>(module, "_Closure")
      .def_prop_ro(
          "program", [](Self self) { return self.closure.program(); }, nb::rv_policy::move)
      .def_prop_ro("updated", [](Self self) { return self.closure.updated(); })
      .def_prop_ro("is_repeatable", [](Self self) { return self.closure.is_repeatable(); })
      .def_prop_ro("has_checks", [](Self self) { return self.closure.has_checks(); })
      .def("captured", [](Self self) { return self.closure.captured(); })
      .def(
          "check",
          [](Self self, const nb::sequence& objects) {
            self.closure.check(Operands(objects, true).arguments);
          },
          "arguments"_a)
      .def(
          "check_out", [](Self self, nb::handle out) { self.results.check("fuse", out); },
          "out"_a.none())
      .def(
          "fill",
          [](Self self, const std::vector<nb::object>& leaves) {
            return self.results.fill(leaves);
          },
          "leaves"_a);

  module.def("_record", &record, "function"_a, "examples"_a, "out"_a.none(), "order"_a,
             "precision"_a);
  module.def("_raise_fault", &detail::raise_fault, "device"_a);
  module.def("_placeholder", &detail::placeholder, "shape"_a, "dtype"_a, "device"_a.none());
  module.def("_substitute", &detail::substitute, "exprs"_a, "old_values"_a, "new_values"_a);
  module.def("_stored", &detail::stored, "x"_a);
  module.def("_attention_statistics", &detail::attention_statistics, "output"_a);
  module.def("_checked_from_start", &detail::checked_from_start, "indices"_a, "extent"_a);
  module.def(
      "_stand_in", [](nb::handle object) { return nb::borrow(Body::stand_in(object)); },
      "array"_a.none());
  module.def(
      "_snapshot", [](const Expr& array) { return array; }, "array"_a,
      "An expression that keeps the array's present value, or raises once that is lost.");
}

}  // namespace fusewise::python
