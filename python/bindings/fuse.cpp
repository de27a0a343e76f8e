// The call path of `@fuse`. fusewise/_fuse.py makes it look like the function it wraps.

#include <nanobind/typing.h>

#include "execute.hpp"
#include "guards.hpp"
#include "prepare.hpp"
#include "program.hpp"
#include "signature.hpp"

namespace fusewise::python {
namespace {

/// A trace that runs as a plan. One that autograd records is a `Function` of _autograd.py instead.
struct CachedTrace {
  Traced traced;
  /// If not, it has captured the arguments of the one call that it serves.
  bool takes_arguments;
  /// For each result, a function that makes an array of the caller's library to hold it. Empty if
  /// we allocate the results.
  std::vector<nb::object> allocators = {};
  std::vector<std::size_t> updated = detail::updated_arguments(traced.plan);
};

struct FoundTrace {
  nb::object trace;
  bool is_repeatable = true;
  /// The tensors that autograd tracks, if the trace serves one call and takes those alone.
  nb::object captured = {};
  detail::Aliasing aliasing = {};
};

struct Fused {
  Order order;
  Precision precision;
  std::size_t capacity;
};

/// One call of a fused function.
struct Call {
  const nb::args& positional;
  const nb::kwargs& named;
  nb::handle out;
  std::optional<Stream> stream;
};

/// What a function is given in a trace that no other call will use. With the caller's own memory
/// and numbers, all that it does beside fusewise sees them as they are.
nb::object real_object(const Argument& argument, nb::handle given) {
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (tensor == nullptr || instance<TensorObject>(given)) return nb::borrow(given);
  return Library::of(given)->is_immutable() ? make_expr_object(detail::Variable::constant(*tensor))
                                            : nb::cast(*tensor);
}

/// Calls the function on the parameters of `recording`, if that has any.
Results call_body(nb::handle function, const Call& call, const Signature& signature,
                  detail::Recording& recording) {
  const std::vector<Argument>& arguments = signature.arguments();
  const bool has_parameters = !recording.parameters().empty();
  std::vector<nb::object> objects;
  Substitution substitution(arguments.size(), [&](std::size_t i, nb::handle given) {
    const std::optional<std::size_t> tracked = signature.tracked_position(i);
    if (!has_parameters)
      return tracked ? nb::borrow(Body::stand_in(given)) : real_object(arguments[i], given);
    const Expr& parameter = recording.parameters()[i];
    if (tracked == i) recording.track_gradient(parameter);
    // A tensor that is passed twice has one gradient, which is rounded once.
    objects.push_back(tracked && tracked != i ? objects[*tracked]
                                              : parameter_object(parameter, given));
    return objects.back();
  });
  const nb::object positional = substitution.of(call.positional);
  const nb::object named = substitution.of(call.named);
  const nb::object results = parking([&] { return function(*positional, **named); });
  substitution.check_unchanged();
  return read_results(results, call.out);
}

std::vector<nb::object> allocators_for(const Library& library, const Plan& plan) {
  std::vector<nb::object> allocators;
  const nb::object allocator = library.adapter().attr("allocator");
  if (allocator.is_none()) return allocators;
  for (const TensorSpec& result : plan.results())
    allocators.push_back(allocator(nb::cast(result, nb::rv_policy::copy)));
  return allocators;
}

FoundTrace trace_call(const Fused& fused, nb::handle function, const Call& call,
                      Signature& signature, const OneOrMore<Tensor>& out, bool is_reusable) {
  if (!is_reusable) signature.import_arguments();
  const std::vector<Argument>& arguments = signature.arguments();
  const PrepareOptions options{
      .out = out, .order = fused.order, .precision = fused.precision, .adaptive = true};
  const Library* library = signature.library();
  const Device device = device_of(arguments);
  const OnStream on_stream(device,
                           library && !call.stream ? library->current_stream(device) : call.stream);

  std::optional<detail::Recording> recording;
  recording.emplace(is_reusable ? arguments : std::vector<Argument>());
  detail::allow_side_effects();
  Body body(arguments, library && library->is_numpy(), *recording, Body::Captures::requiring_grad);
  Results results = call_body(function, call, signature, *recording);
  const nb::list captured = body.take_captured();
  const detail::Aliasing aliasing = recording->take_aliasing();

  if (signature.has_gradients() || !captured.empty()) {
    static constinit Imported make_function("fusewise._autograd", "Function");
    const detail::Closure closure = recording->close(std::move(results.exprs), options);
    FoundTrace found{make_function(ClosureObject{closure, std::move(results.structure)}),
                     closure.is_repeatable(),
                     {},
                     aliasing};
    if (!is_reusable) body.evaluate_survivors();
    if (is_reusable && captured.empty()) return found;
    found.is_repeatable = false;
    found.captured = is_reusable ? signature.objects() + captured : nb::object(captured);
    return found;
  }

  const auto compile = [&] {
    const WithoutGil unlocked;
    return recording->plan(std::move(results.exprs), options);
  };
  CachedTrace cached{{compile(), std::move(results.structure)}, is_reusable};
  recording.reset();
  if (!is_reusable) body.evaluate_survivors();
  if (library && out.empty()) cached.allocators = allocators_for(*library, cached.traced.plan);
  const bool is_repeatable = detail::is_repeatable(cached.traced.plan);
  return {nb::cast(std::move(cached)), is_repeatable, {}, aliasing};
}

/// The cache is a dict on the instance, so that the collector sees what its keys and guards hold.
/// An entry is a trace with its guards and any aliasing, or None if the function reads what no
/// guard can watch.
FoundTrace find_trace(nb::pointer_and_handle<Fused> self, const Call& call, Signature& signature,
                      const OneOrMore<Tensor>& outputs) {
  const auto cache = nb::cast<nb::dict>(self.h.attr("_traces"));
  nb::object key = signature.key(), entry;
  while (true) {
    PyObject* const found =
        key.is_valid() ? PyDict_GetItemWithError(cache.ptr(), key.ptr()) : Py_None;
    if (!found && PyErr_Occurred()) throw nb::python_error();
    entry = nb::borrow(found);
    if (!found || entry.is_none() || !guards_hold(PyTuple_GET_ITEM(found, 1))) break;
    const nb::handle aliasing = PyTuple_GET_ITEM(found, 2);
    const std::optional<std::string> difference =
        aliasing.is_none()
            ? std::nullopt
            : nb::inst_ptr<detail::Aliasing>(aliasing)->difference(signature.arguments());
    if (!difference) return {nb::borrow(PyTuple_GET_ITEM(found, 0))};
    // Arguments that share their elements in another way have an entry of their own.
    key = nb::make_tuple(key, nb::bytes(difference->data(), difference->size()));
  }

  // The guards come first, so that a function that changes what it reads fails them.
  static constinit Imported find_guards("fusewise._guards", "find_guards");
  const nb::object function = self.h.attr("__wrapped__");
  const nb::object guards = entry.is_none() ? entry : parking([&] {
    return find_guards(function, signature.compound_constants(), signature.has_floats());
  });
  FoundTrace cached = trace_call(*self.p, function, call, signature, outputs, !guards.is_none());
  if (entry.is_none()) return cached;

  cache.attr("pop")(key, nb::none());
  // An entry without a trace is not worth keeping the objects in its key alive.
  const bool is_kept =
      guards.is_none() ? signature.compound_constants().empty() : cached.is_repeatable;
  if (!is_kept) return cached;
  while (cache.size() >= self.p->capacity) {
    const nb::object oldest = nb::borrow((*cache.begin()).first);
    cache.attr("pop")(oldest, nb::none());
  }
  const nb::object aliasing = cached.aliasing.is_empty() ? nb::none() : nb::cast(cached.aliasing);
  cache[key] =
      guards.is_none() ? guards : nb::object(nb::make_tuple(cached.trace, guards, aliasing));
  return cached;
}

/// Inside another traced function, or on expressions, a fused function is just its formula.
nb::object call_lazily(nb::handle self, const Call& call, const Signature& signature) {
  nb::object positional = call.positional, named = call.named;
  if (signature.has_captured()) {
    Substitution substitution(SIZE_MAX, [](std::size_t /*position*/, nb::handle given) {
      return nb::borrow(Body::stand_in(given));
    });
    positional = substitution.of(positional);
    named = substitution.of(named);
  }
  nb::object results = self.attr("__wrapped__")(*positional, **named);
  if (call.out.is_none()) return results;
  const Fused& fused = nb::cast<const Fused&>(self);
  static constinit Imported eval("fusewise._core", "eval");
  eval(results, "out"_a = call.out, "stream"_a = call.stream, "precision"_a = fused.precision);
  return nb::borrow(call.out);
}

nb::object call_fused(nb::pointer_and_handle<Fused> self, const nb::args& positional,
                      const nb::any& out, std::optional<Stream> stream, const nb::kwargs& named) {
  const bool may_borrow = !stream;
  Signature signature(may_borrow);
  signature.add_arguments(positional);
  if (!named.empty()) signature.add_arguments(named);
  const bool is_step = Body::is_running() && signature.library() == nullptr && out.is_none();
  if (signature.is_lazy() || is_step)
    return call_lazily(self.h, {positional, named, out, stream}, signature);
  RunOptions options{.out = signature.add_outputs(out)};
  const bool has_out = !options.out.empty();
  if (signature.has_captured())
    throw ValueError("fuse: inside another fused function, assign to this tensor in place of out.");
  if (signature.is_traced_by_torch()) {
    static constinit Imported call_traced("fusewise._torch_tracing", "call");
    return parking([&] { return call_traced(self.h, positional, named, out, stream); });
  }

  const FoundTrace found =
      find_trace(self, {positional, named, out, stream}, signature, options.out);
  if (!instance<CachedTrace>(found.trace)) {
    const nb::object objects = found.captured.is_valid() ? found.captured : signature.objects();
    return parking([&] { return found.trace(objects, out, stream); });
  }
  const auto& [traced, takes_arguments, allocators, updated] =
      *nb::inst_ptr<CachedTrace>(found.trace);
  traced.results.check("fuse", out);
  const Library* library = signature.library();
  if (library && !stream) stream = library->current_stream(traced.device);

  std::vector<nb::object> arrays;
  for (const nb::object& allocate : allocators) {
    const nb::object& array = arrays.emplace_back(parking(allocate));
    const Library* owner = Library::of(array);
    options.out.push_back(may_borrow ? owner->borrow_new(array) : owner->share(array));
  }
  const std::span<const Argument> arguments =
      takes_arguments ? signature.arguments() : std::span<const Argument>();
  const std::vector<Tensor> results =
      execute(traced.device, stream, [&] { return traced.plan.run(arguments, options); });
  signature.note_writes(updated);
  if (has_out) return out;

  for (std::size_t i = arrays.size(); i < results.size(); ++i) {
    nb::object result = nb::cast(results[i]);
    arrays.push_back(library ? parking([&] { return library->adapter().attr("adopt")(result); })
                             : std::move(result));
  }
  return traced.results.fill(arrays);
}

/// Calls of an instance go straight to `_Fused.__call__`, past any `__call__` of the subclass.
void bypass_call(const nb::type_object& subclass) {
  static const nb::handle call = nb::object(python_type<Fused>().attr("__call__")).release();
  reinterpret_cast<PyTypeObject*>(subclass.ptr())->tp_call =
      [](PyObject* self, PyObject* positional, PyObject* named) {
        const nb::object method = nb::steal(PyMethod_New(call.ptr(), self));
        return method.is_valid() ? PyObject_Call(method.ptr(), positional, named) : nullptr;
      };
}

}  // namespace

void bind_fuse(nb::module_& module) {
  nb::class_<CachedTrace>(module, "_CachedTrace");  // NOLINT(bugprone-unused-raii)
  module.def("_contents_of", &contents_of, "container"_a);
  module.def(
      "_guards_hold", [](const nb::tuple& guards) { return guards_hold(guards); }, "guards"_a);
  module.def("_bypass_call", &bypass_call, "subclass"_a);
  nb::class_<Fused>(module, "_Fused")
      .def(nb::init<Order, Precision, std::size_t>(), "order"_a, "precision"_a, "capacity"_a)
      .def("__call__", &call_fused, "args"_a, "out"_a = nb::none(), "stream"_a = nb::none(),
           "kwargs"_a,
           nb::sig("def __call__(self, *args: typing.Any, out: typing.Any = None, stream: "
                   "fusewise._typing.StreamLike | None = None, **kwargs: typing.Any) -> "
                   "typing.Any"));
}

}  // namespace fusewise::python
