#pragma once

#include <fusewise/indexing.hpp>

namespace fusewise {

/// The node for a `put`. All three have one rank. The indices are int64, and those out of range are
/// dropped. The values have the dtype of `x`.
Expr put_along(std::string_view operation, const Expr& x, const Expr& indices, const Expr& values,
               std::size_t axis, std::optional<PutReduce> reduce);

}  // namespace fusewise
