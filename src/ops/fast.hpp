#pragma once

#include "ops/element.hpp"

/// What `Precision::fast` computes, from the device's approximate instructions.
namespace fusewise::ops::fast {

bool applies_to(Value x);

Value exp(Value x);
Value exp2(Value x);
Value log(Value x);
Value log2(Value x);
Value rsqrt(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value silu(Value x);
Value gelu(Value x);
Value gelu_tanh(Value x);

}  // namespace fusewise::ops::fast
