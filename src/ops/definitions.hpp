#pragma once

#include "ops/signature.hpp"

namespace fusewise::ops {

// Declares the definition of each row of the catalogue, so that any can use any other. The complex
// overload needs a body only if the row takes complex dtypes.
#define FUSEWISE_DECLARE(name, typing, OPERANDS)                  \
  Result<Typing::typing> name(OPERANDS(Operand<Typing::typing>)); \
  ComplexResult<Typing::typing> name(OPERANDS(Complex));
#define FUSEWISE_ONE(T) T
#define FUSEWISE_TWO(T) T, T
#define FUSEWISE_THREE(T) T, T, T

#define FUSEWISE_UNARY(name, typing, ...) FUSEWISE_DECLARE(name, typing, FUSEWISE_ONE)
#define FUSEWISE_BINARY(name, a, b, typing, ...) FUSEWISE_DECLARE(name, typing, FUSEWISE_TWO)
#define FUSEWISE_TERNARY(name, a, b, c, typing, ...) FUSEWISE_DECLARE(name, typing, FUSEWISE_THREE)
#define FUSEWISE_PARAMETRIC(name, parameter, default_value, typing, ...) \
  FUSEWISE_DECLARE(name, typing, FUSEWISE_TWO)
#include <fusewise/operations.def>

}  // namespace fusewise::ops
