#pragma once

#include <fusewise/attention.hpp>
#include <vector>

namespace fusewise {

/// The inputs of an attention from `kernel::Part::kept_share` to `key_word`, or none if it drops
/// nothing. `first_query` is the position of each batch entry's first query.
std::vector<Expr> dropout_inputs(const AttentionOptions& options, const Shape& scores,
                                 const Expr& first_query, DType compute);

}  // namespace fusewise
