#include <fusewise/eval.hpp>
#include <fusewise/scaled.hpp>

#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

DType choose_compute_dtype(std::string_view operation, std::initializer_list<Expr> operands,
                           const Shape& shape, std::optional<DType> requested) {
  DType type = float32;
  for (const Expr& operand : operands) {
    check_broadcasts_to(operation, operand.shape(), shape);
    const DType dtype = operand.dtype();
    if (kind_of(dtype) == Kind::complex || dtype == bool_) {
      fail<TypeError>("{}: takes integers and floats, not {}.", operation, to_string(dtype));
    }
    if (bit_width(dtype) >= 32 && dtype != float32) type = float64;
  }
  if (requested && requested != float32 && requested != float64) {
    fail<TypeError>("{}: the compute type is float32 or float64, not {}.", operation,
                    to_string(*requested));
  }
  return requested.value_or(type);
}

/// One call: the terms that it scales, and the tensor that it updates.
class ScaledUpdate {
 public:
  ScaledUpdate(std::string_view operation, std::initializer_list<Expr> operands, const Tensor& c,
               const ScaledOptions& options)
      : operation_(operation),
        c_(c),
        stream_(options.stream),
        type_(choose_compute_dtype(operation, operands, c.shape(), options.compute_dtype)) {}

  /// scale·x, where a zero scale gives zeros.
  Expr term(const Expr& scale, const Expr& x) const {
    return unless_zero(scale, as_scale(scale) * astype(x, type_));
  }

  Expr unless_zero(const Expr& scale, const Expr& x) const {
    if (const Scalar* host = node_of(scale).as<Scalar>()) {
      const DefaultFloatMode mode;
      const bool is_zero = type_ == float32 ? host->as<float>() == 0 : host->as<double>() == 0;
      return is_zero ? zero() : x;
    }
    return where(astype(as_scale(scale), type_) == 0, 0, x);
  }

  void store(const Expr& result) const {
    const bool to_integer = kind_of(c_.dtype()) == Kind::integer;
    eval(to_integer ? astype(result, c_.dtype(), {.rounding = Rounding::nearest_even}) : result,
         {.out = c_, .stream = stream_});
  }

  void accumulate(const Expr& result, const Expr& gamma) const { store(result + term(gamma, c_)); }

 private:
  Expr zero() const { return astype(0, type_); }

  Expr as_scale(const Expr& scale) const {
    if (scale.ndim() != 0 || kind_of(scale.dtype()) == Kind::complex) {
      fail<ValueError>("{}: a scale is a real scalar or 0-d tensor, not {} of shape {}.",
                       operation_, to_string(scale.dtype()), to_string(scale.shape()));
    }
    return weak(scale);
  }

  std::string_view operation_;
  const Tensor& c_;
  std::optional<Stream> stream_;
  DType type_;
};

void add_scaled(std::string_view operation, const Expr& alpha, const Expr& a, const Expr& gamma,
                const Tensor& c, const ScaledOptions& options) {
  const ScaledUpdate update(operation, {a, c}, c, options);
  update.accumulate(update.term(alpha, a), gamma);
}

}  // namespace

void op_tensor(BinaryTensorOp op, const Expr& alpha, const Expr& a, const Expr& beta, const Expr& b,
               const Expr& gamma, const Tensor& c, const ScaledOptions& options) {
  const ScaledUpdate update("op_tensor", {a, b, c}, c, options);
  const Expr x = update.term(alpha, a), y = update.term(beta, b);
  const bool propagates = options.nan_policy == NanPolicy::propagate;
  switch (op) {
    case BinaryTensorOp::add:
      return update.accumulate(x + y, gamma);
    case BinaryTensorOp::mul:
      return update.accumulate(update.unless_zero(alpha, update.unless_zero(beta, x * y)), gamma);
    case BinaryTensorOp::min:
      return update.accumulate(propagates ? minimum(x, y) : fmin(x, y), gamma);
    case BinaryTensorOp::max:
      return update.accumulate(propagates ? maximum(x, y) : fmax(x, y), gamma);
  }
}

void op_tensor(UnaryTensorOp op, const Expr& alpha, const Expr& a, const Expr& gamma,
               const Tensor& c, const ScaledOptions& options) {
  const ScaledUpdate update("op_tensor", {a, c}, c, options);
  const Expr x = update.term(alpha, a);
  update.accumulate(op == UnaryTensorOp::sqrt ? sqrt(x) : 1 - x, gamma);
}

void add_tensor(const Expr& alpha, const Expr& a, const Expr& gamma, const Tensor& c,
                const ScaledOptions& options) {
  add_scaled("add_tensor", alpha, a, gamma, c, options);
}

void transform_tensor(const Expr& alpha, const Expr& a, const Expr& gamma, const Tensor& c,
                      const ScaledOptions& options) {
  add_scaled("transform_tensor", alpha, a, gamma, c, options);
}

void scale_tensor(const Tensor& c, const Expr& alpha, const ScaledOptions& options) {
  const ScaledUpdate update("scale_tensor", {c}, c, options);
  update.store(update.term(alpha, c));
}

void set_tensor(const Tensor& c, const Expr& value, const ScaledOptions& options) {
  if (value.ndim() != 0) {
    fail<ValueError>("set_tensor: the value must be a scalar, not of shape {}.",
                     to_string(value.shape()));
  }
  const CastOptions nearest{.rounding = Rounding::nearest_even,
                            .saturate = kind_of(c.dtype()) == Kind::integer};
  eval(astype(value, c.dtype(), nearest), {.out = c, .stream = options.stream});
}

}  // namespace fusewise
