// cuDNN's scaled operations.

#include "execute.hpp"

namespace fusewise::python {
namespace {

/// Binds `function(leading..., ScaledOptions)` with the options as keywords.
template <class... Leading, class... Names>
void define(nb::module_& module, const char* name,
            std::type_identity_t<void (*)(Leading..., const ScaledOptions&)> function,
            const char* doc, Names... names) {
  const auto call = [function](Leading... leading, std::optional<Stream> stream,
                               NanPolicy nan_policy, std::optional<DType> compute_dtype) {
    const Tensor& c = std::get<const Tensor&>(std::tuple<Leading...>(leading...));
    execute(c.device(), stream, [&] { function(leading..., {{}, nan_policy, compute_dtype}); });
  };
  module.def(name, call, names..., nb::kw_only(), "stream"_a = nb::none(),
             "nan_policy"_a = NanPolicy::propagate, "compute_dtype"_a = nb::none(), doc);
}

}  // namespace

void bind_scaled(nb::module_& module) {
  nb::enum_<BinaryTensorOp>(module, "BinaryTensorOp", nb::is_str())
      .str_value("add", BinaryTensorOp::add, "add")
      .str_value("mul", BinaryTensorOp::mul, "mul")
      .str_value("min", BinaryTensorOp::min, "min")
      .str_value("max", BinaryTensorOp::max, "max");
  nb::enum_<UnaryTensorOp>(module, "UnaryTensorOp", nb::is_str())
      .str_value("sqrt", UnaryTensorOp::sqrt, "sqrt")
      .str_value("not_", UnaryTensorOp::not_, "not", "1 - x");

  using In = const Expr&;
  using InOut = const Tensor&;
  define<BinaryTensorOp, In, In, In, In, In, InOut>(
      module, "op_tensor", &op_tensor,
      "c = op(alpha·a, beta·b) + gamma·c, in one kernel.\n\n"
      "A scale is a number or a 0-d tensor; an operand whose scale is 0 counts as zeros even if it "
      "holds NaN. An integer `c` is rounded to nearest-even and saturated.",
      "op"_a, "alpha"_a, "a"_a, "beta"_a, "b"_a, "gamma"_a, "c"_a);
  define<UnaryTensorOp, In, In, In, InOut>(module, "op_tensor", &op_tensor,
                                           "c = op(alpha·a) + gamma·c", "op"_a, "alpha"_a, "a"_a,
                                           "gamma"_a, "c"_a);
  define<In, In, In, InOut>(module, "add_tensor", &add_tensor, "c = alpha·a + gamma·c", "alpha"_a,
                            "a"_a, "gamma"_a, "c"_a);
  define<In, In, In, InOut>(
      module, "transform_tensor", &transform_tensor,
      "`add_tensor` under the name that cuDNN gives it for changes of layout.", "alpha"_a, "a"_a,
      "gamma"_a, "c"_a);
  define<InOut, In>(module, "scale_tensor", &scale_tensor, "c = alpha·c", "c"_a, "alpha"_a);
  define<InOut, In>(module, "set_tensor", &set_tensor, "c = value, rounded once.", "c"_a,
                    "value"_a);
}

}  // namespace fusewise::python
