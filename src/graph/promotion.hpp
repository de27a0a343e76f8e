#pragma once

#include <fusewise/expr.hpp>
#include <span>
#include <string_view>

namespace fusewise {

/// The dtype that operands promote to. Weak ones count only if their kind is higher than the rest.
DType promote(std::string_view operation, std::span<const Expr> operands);

/// The dtype of a float function of `dtype`.
DType to_floating(DType dtype);

/// Of a tensor that is filled with numbers of the dtype `weak`.
DType fill_dtype(DType weak);

// Numbers under `where`, and fills without a dtype, are float32 only for want of another dtype.
// Such a node is untyped, and so is whatever is computed from such nodes, scalars and integers
// alone. A consumer that reads one as float64 gets it computed in float64, so 0.1 stays 0.1.

/// float64 for float32, complex128 for complex64, and any other dtype itself.
constexpr DType widen(DType dtype) {
  return dtype == float32 ? float64 : dtype == complex64 ? complex128 : dtype;
}

/// Whether a node of `dtype` over these inputs is untyped.
bool stays_untyped(DType dtype, std::span<const Expr> inputs);

/// The dtype in which to read `x`, in order to convert it to `dtype`.
DType source_dtype(const Expr& x, DType dtype);

}  // namespace fusewise
