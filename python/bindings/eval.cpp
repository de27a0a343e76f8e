#include <nanobind/typing.h>

#include "execute.hpp"
#include "structure.hpp"

namespace fusewise::python {
namespace {

/// `f(a, b)` and `f([a, b])` mean the same.
nb::tuple unwrap(const nb::args& exprs) {
  const bool is_wrapped = exprs.size() == 1 && is_list_or_tuple(exprs[0]);
  return nb::tuple(is_wrapped ? exprs[0] : nb::handle(exprs));
}

Typed<Tensor> eval_one(const Expr& expr, const Out& out, std::optional<Stream> stream, Order order,
                       Precision precision) {
  const EvalOptions options{load<OneOrMore<Tensor>>(out), {}, order, precision};
  const Tensor result =
      execute(device_of({&expr, 1}, options.out), stream, [&] { return eval(expr, options); });
  if (options.out.empty()) return nb::cast(result);
  return is_list_or_tuple(out) ? nb::object(out[0]) : nb::borrow(out);
}

/// Gives `out`, or else new tensors that are nested as the expressions are.
nb::object eval_nested(nb::handle nested, const Out& out, std::optional<Stream> stream, Order order,
                       Precision precision) {
  const std::vector<Expr> exprs = load_leaves<Expr>(nested);
  const EvalOptions options{load_leaves<Tensor>(out), {}, order, precision};
  const Structure structure(nested);
  structure.check("eval", out);
  const std::vector<Tensor> results =
      execute(device_of(exprs, options.out), stream, [&] { return eval(exprs, options); });
  return options.out.empty() ? structure.fill(results) : nb::borrow(out);
}

nb::typed<nb::dict, nb::any, nb::any> eval_dict(const nb::dict& exprs, const Out& out,
                                                std::optional<Stream> stream, Order order,
                                                Precision precision) {
  return nb::borrow<nb::dict>(eval_nested(exprs, out, stream, order, precision));
}

Typed<std::vector<Tensor>> eval_many(const nb::args& arguments, const Out& out,
                                     std::optional<Stream> stream, Order order,
                                     Precision precision) {
  const nb::object results = eval_nested(unwrap(arguments), out, stream, order, precision);
  return nb::object(is_list_or_tuple(results) ? nb::tuple(results) : nb::make_tuple(results));
}

void bind_explain(nb::module_& module) {
  nb::class_<KernelReport>(module, "KernelReport", "One kernel of an explanation.")
      .def_ro("device", &KernelReport::device)
      .def_ro("skeleton", &KernelReport::skeleton,
              "The kind of loop, with its vector width and the way it reaches each operand.")
      .def_ro("loops", &KernelReport::loops,
              "The extents of its loops, outermost first, after ordering and merging.")
      .def_ro("formula", &KernelReport::formula, "What it computes, one operation to a line.")
      .def_ro("bytes_read", &KernelReport::bytes_read, "Each distinct element counts once.")
      .def_ro("bytes_written", &KernelReport::bytes_written)
      .def_ro("source", &KernelReport::source, "LLVM IR or CUDA C++ that compiles on its own.")
      .def("__repr__", [](const KernelReport& self) { return to_string(Explanation{{self}}); });
  nb::class_<Explanation>(module, "Explanation", "What `eval` would do. `print` shows a summary.")
      .def_ro("kernels", &Explanation::kernels, nb::rv_policy::copy, "In the order they run.")
      .def_ro("scratch_bytes", &Explanation::scratch_bytes, "Memory for temporaries.")
      .def("to_string", nb::overload_cast<const Explanation&, bool>(&to_string),
           "with_source"_a = false,
           "A summary of bounded length, or with `with_source` every kernel in full.")
      .def("__repr__", [](const Explanation& self) { return to_string(self); });

  module.def(
      "explain",
      [](const nb::args& arguments, const Out& out, Order order, Precision precision,
         std::optional<Device> target) {
        const OneOrMore<Expr> exprs = load_leaves<Expr>(unwrap(arguments));
        const EvalOptions options{load_leaves<Tensor>(out), {}, order, precision};
        const WithoutGil unlocked;
        return explain(exprs, options, target);
      },
      "exprs"_a, "out"_a = nb::none(), "order"_a = Order::row_major,
      "precision"_a = Precision::reproducible, "target"_a = nb::none(),
      "What `eval` would do; nothing is compiled or run.\n\n"
      "With `target`, what it would do if the tensors were on that device, which need not be "
      "present.");

  nb::class_<CacheStats>(module, "CacheStats", "The state of the kernel cache.")
      .def_ro("misses", &CacheStats::misses,
              "Kernels built since the process began, by the compiler or from the disk cache.")
      .def_ro("kernels", &CacheStats::kernels, "Kernels in memory now.")
      .def("__repr__", [](const CacheStats& self) {
        return nb::str("CacheStats(misses={}, kernels={})").format(self.misses, self.kernels);
      });
  module.def("cache_stats", &cache_stats, "How many kernels have been built, and are kept.");
}

}  // namespace

void bind_eval(nb::module_& module) {
  const auto define = [&](auto function, auto... rest) {
    module.def("eval", function, rest..., "out"_a = nb::none(), "stream"_a = nb::none(),
               "order"_a = Order::row_major, "precision"_a = Precision::reproducible);
  };
  define(&eval_one, nb::arg(), nb::kw_only(),
         "Computes an expression, compiling its kernel if this is the first of its kind.\n\n"
         "It returns a new tensor in the given `order`, or else writes and returns `out`. The "
         "expression broadcasts to `out`, whose dtype is of the same kind or a higher one. Inputs "
         "act as if read before any output is written.");
  define(&eval_dict, nb::arg(), nb::kw_only(), "Computes the expressions in a dict, into a dict.");
  define(&eval_many, "exprs"_a,
         "Computes several expressions, of any shapes, and what they share only once.\n\n"
         "They may come in lists, tuples and dicts. The results, and `out`, are nested alike.");
  bind_explain(module);
}

}  // namespace fusewise::python
