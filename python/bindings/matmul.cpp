// Matrix products, and the standard epilogues.

#include "execute.hpp"

namespace fusewise::python {

void bind_matmul(nb::module_& module, ExprClass& exprs) {
  module.def(
      "matmul",
      [](const Expr& a, const Expr& b, MatmulPath path, std::optional<int> split_k, bool tf32) {
        return matmul(a, b, {path, split_k, tf32});
      },
      "x1"_a, "x2"_a, nb::kw_only(), "path"_a = MatmulPath::automatic, "split_k"_a = nb::none(),
      "tf32"_a = false,
      "The matrix product, with NumPy's rules for vectors and batches.\n\n"
      "The element-wise expression around it is its epilogue, and sees the sums unrounded. int8 "
      "gives int32, and the 8-bit floats give float32. `split_k` cuts K into parts whose sums are "
      "added in order. `tf32` lets a GPU round float32 operands to 10 bits of fraction.");
  module.def(
      "tensordot", nb::overload_cast<const Expr&, const Expr&, std::int64_t>(&tensordot), "x1"_a,
      "x2"_a, "axes"_a = 2,
      "Sums the products over the last `axes` axes of `x1` and the first of `x2`, or over a "
      "pair of lists of axes.\n\nThe result has the other axes of `x1`, then those of `x2`.");
  module.def(
      "tensordot",
      [](const Expr& a, const Expr& b, const std::vector<Axes>& axes) {
        if (axes.size() != 2) throw ValueError("tensordot: axes must be a number or a pair.");
        return tensordot(a, b, axes[0], axes[1]);
      },
      "x1"_a, "x2"_a, "axes"_a);
  module.def("vecdot", &vecdot, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
             "The sum of conj(x1) * x2 along an axis of each. Their other axes broadcast.");
  module.def("scaled_matmul", &scaled_matmul, "a"_a, "b"_a, "a_scales"_a, "b_scales"_a,
             "The float32 product of 8-bit floats, or of int8, in which the sum of each 128 terms "
             "is multiplied by a scale from each side.\n\n"
             "The scales have their matrix's shape, but with one element for each 128 along K, and "
             "optionally along its rows or columns too.");
  exprs.def(
      "__matmul__",
      [](const ExprObject& self, const Expr& other) { return matmul(self.expr(), other); },
      nb::is_operator());
  exprs.def(
      "__rmatmul__",
      [](const ExprObject& self, const Expr& other) { return matmul(other, self.expr()); },
      nb::is_operator());
  exprs.def(
      "__imatmul__",
      [](nb::handle_t<ExprObject> self, Operand other) {
        return update(self, other.object, [](const Expr& target, const Expr& factor) {
          Expr product = matmul(target, factor);
          if (product.shape() == target.shape()) return product;
          throw ValueError("@=: the product has shape " + to_string(product.shape()) + ", not " +
                           to_string(target.shape()) + ". Use x = x @ y.");
        });
      },
      nb::is_operator(), nb::sig(in_place_signature("matmul").c_str()));

  module.def(
      "linear_combination",
      [](const Expr& accumulator, const Expr& source, const Expr& alpha, const Expr& beta,
         std::optional<DType> dtype, Rounding rounding) {
        return linear_combination(accumulator, source, alpha, beta, {dtype, rounding});
      },
      "accumulator"_a, "source"_a, "alpha"_a, "beta"_a, nb::kw_only(), "dtype"_a = nb::none(),
      "rounding"_a = Rounding::nearest_even,
      "fma(alpha, accumulator, beta·source), converted once, with saturation.\n\n"
      "The accumulator is a `matmul` or any tensor. A scale is a number, or a tensor that "
      "broadcasts. Where beta is 0 the source counts as zeros, even if it holds NaN. The dtype is "
      "the source's by default.");
  module.def(
      "linear_combination_relu",
      [](const Expr& accumulator, const Expr& source, const Expr& alpha, const Expr& beta,
         const Expr& threshold, std::optional<DType> dtype, Rounding rounding) {
        return linear_combination_relu(accumulator, source, alpha, beta, threshold,
                                       {dtype, rounding});
      },
      "accumulator"_a, "source"_a, "alpha"_a, "beta"_a, "threshold"_a = 0, nb::kw_only(),
      "dtype"_a = nb::none(), "rounding"_a = Rounding::nearest_even,
      "`linear_combination`, raised to `threshold` before it is converted.");
}

}  // namespace fusewise::python
