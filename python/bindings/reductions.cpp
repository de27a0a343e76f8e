// Reductions, and the row programs that are built from them.

#include "bindings.hpp"

namespace fusewise::python {
namespace {

using In = const Expr&;
using MaybeAxes = const std::optional<Axes>&;
using MaybeDType = std::optional<DType>;

template <class Options>
using Reduction = Expr (*)(In, const ReducedAxes&, Options);

ReducedAxes over(MaybeAxes axis) { return axis ? ReducedAxes(*axis) : ReducedAxes(); }

Expr converted(In x, MaybeDType dtype) { return dtype ? astype(x, *dtype) : x; }

/// Binds a function of the package, with `axis` and `keepdims` around its own keywords.
void define_function(nb::module_& module, const char* name, auto call, const char* doc,
                     const auto&... keywords) {
  module.def(name, call, "x"_a, "axis"_a = nb::none(), nb::kw_only(), keywords...,
             "keepdims"_a = false, doc);
}

/// `numpy.sum(x)` and the like call the method, with `out=None` and NumPy's other keywords.
void define_method(ExprClass& exprs, const char* name, auto call, const auto&... keywords) {
  const std::string doc = std::string("The same as `fusewise.").append(name).append("`.");
  exprs.def(name, call, "axis"_a = nb::none(), nb::kw_only(), keywords..., "keepdims"_a = false,
            "out"_a = nb::none(), doc.c_str());
}

void bind_plain(nb::module_& module, const char* name, Reduction<ReduceOptions> reduce,
                const char* doc) {
  const auto call = [reduce](In x, MaybeAxes axis, bool keepdims) {
    return reduce(x, over(axis), {keepdims});
  };
  define_function(module, name, call, doc);
}

void bind_selection(nb::module_& module, ExprClass& exprs, const char* name,
                    Reduction<ReduceOptions> reduce, const char* doc) {
  bind_plain(module, name, reduce, doc);
  define_method(exprs, name, [reduce](In x, MaybeAxes axis, bool keepdims, std::nullptr_t) {
    return reduce(x, over(axis), {keepdims});
  });
}

void bind_total(nb::module_& module, ExprClass& exprs, const char* name,
                Reduction<const SumOptions&> reduce, const char* doc) {
  const auto call = [reduce](In x, MaybeAxes axis, MaybeDType dtype, bool keepdims) {
    return reduce(x, over(axis), {dtype, keepdims});
  };
  const auto method = [call](In x, MaybeAxes axis, MaybeDType dtype, bool keepdims,
                             std::nullptr_t) { return call(x, axis, dtype, keepdims); };
  define_function(module, name, call, doc, "dtype"_a = nb::none());
  define_method(exprs, name, method, "dtype"_a = nb::none());
}

void bind_mean(nb::module_& module, ExprClass& exprs) {
  bind_plain(module, "mean", &mean,
             "The sum over the count, or NaN of no elements.\n\n"
             "Integers and bool become float32 first, or float64 if they have 64 bits.");
  const auto method = [](In x, MaybeAxes axis, MaybeDType dtype, bool keepdims, std::nullptr_t) {
    return mean(converted(x, dtype), over(axis), {keepdims});
  };
  define_method(exprs, "mean", method, "dtype"_a = nb::none());
}

void bind_spread(nb::module_& module, ExprClass& exprs, const char* name,
                 Reduction<VarianceOptions> reduce, const char* doc) {
  const auto call = [reduce](In x, MaybeAxes axis, double correction, bool keepdims) {
    return reduce(x, over(axis), {correction, keepdims});
  };
  const auto method = [call, name](In x, MaybeAxes axis, double correction, double ddof,
                                   MaybeDType dtype, bool keepdims, std::nullptr_t) {
    if (correction != 0 && ddof != 0) {
      throw ValueError(std::string(name) + ": ddof is NumPy's name for correction. Pass only one.");
    }
    return call(converted(x, dtype), axis, correction + ddof, keepdims);
  };
  define_function(module, name, call, doc, "correction"_a = 0.0);
  define_method(exprs, name, method, "correction"_a = 0.0, "ddof"_a = 0.0, "dtype"_a = nb::none());
}

void bind_row_programs(nb::module_& module) {
  module.def("softmax", &softmax, "x"_a, "axis"_a = -1,
             "exp(x) / sum(exp(x)) along `axis`, without overflow.");
  module.def("log_softmax", &log_softmax, "x"_a, "axis"_a = -1,
             "x - log(sum(exp(x))) along `axis`, without overflow.");
  bind_plain(module, "logsumexp", &logsumexp, "log(sum(exp(x))), without overflow.");
  module.def("layer_norm", &layer_norm, "x"_a, "normalized_shape"_a, "weight"_a = nb::none(),
             "bias"_a = nb::none(), "eps"_a = 1e-5,
             "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axes.\n\n"
             "Those axes have `normalized_shape`, as `weight` and `bias` do.");
  module.def("rms_norm", &rms_norm, "x"_a, "normalized_shape"_a, "weight"_a = nb::none(),
             "eps"_a = nb::none(),
             "x / sqrt(mean(x * x) + eps) * weight, over the last axes.\n\n"
             "Those axes have `normalized_shape`, as `weight` does. By default `eps` is the "
             "machine epsilon of float32, or of float64 for that dtype.");
}

}  // namespace

void bind_reductions(nb::module_& module, ExprClass& exprs) {
  bind_total(module, exprs, "sum", &sum,
             "The sum over `axis`: one, several, or by default all.\n\n"
             "Floats are added pairwise, in an order that depends on the reduced extents alone. "
             "Unsigned integers give uint64, and other integers and bool int64. With `dtype`, the "
             "elements are converted to it first.");
  bind_total(module, exprs, "prod", &prod, "The product, with the order and the dtypes of `sum`.");
  bind_mean(module, exprs);
  bind_spread(module, exprs, "var", &var,
              "The variance. A large mean costs it no accuracy.\n\n"
              "The divisor is the count less `correction`, and NaN results if that is not "
              "positive.");
  bind_spread(module, exprs, "std", &stddev, "The square root of `var`.");
  bind_selection(module, exprs, "min", &min,
                 "The least element, or NaN if there is one. An empty axis is an error.");
  bind_selection(module, exprs, "max", &max,
                 "The greatest element, or NaN if there is one. An empty axis is an error.");
  bind_selection(module, exprs, "argmin", &argmin,
                 "The int64 position of the first NaN, or else of the first least element.\n\n"
                 "Over several axes it counts through them in row-major order.");
  bind_selection(module, exprs, "argmax", &argmax,
                 "The int64 position of the first NaN, or else of the first greatest element.\n\n"
                 "Over several axes it counts through them in row-major order.");
  bind_selection(module, exprs, "any", &any, "Whether any element is nonzero, as NaN is.");
  bind_selection(module, exprs, "all", &all, "Whether every element is nonzero, as NaN is.");
  bind_plain(module, "count_nonzero", &count_nonzero, "How many elements are nonzero, as NaN is.");
  bind_row_programs(module);
}

}  // namespace fusewise::python
