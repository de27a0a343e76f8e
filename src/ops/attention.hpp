#pragma once

// The steps of attention that are more than a sum. kernel/online_softmax.hpp says where they stand.

#include "ops/element.hpp"

namespace fusewise::ops {

/// `2^x` for an `x` that is below the range's end, as exactly as attention in `dtype` needs it. It
/// is exactly 1 at 0, and exactly 0 below the normal floats.
Value attention_weight(Value x, DType dtype);

/// An element of the output, from the totals. It is NaN unless the sum is finite, and never -0:
/// there a masked key could otherwise make a difference.
Value attention_output(Value sum, Value weights, DType dtype);

Value attention_lse(Value reference, Value weights);

}  // namespace fusewise::ops
