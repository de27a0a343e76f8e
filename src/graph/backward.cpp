#include "graph/backward.hpp"

#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>

#include "ops/indexing.hpp"

namespace fusewise {

Expr unless_zero(const Expr& factor, const Expr& product) {
  const DType dtype = traits(product.dtype()).compute;
  return compute_node({&ops::unless_zero_definition, 0, {dtype, dtype}}, dtype, {factor, product});
}

Expr is_extreme(const Expr& x, const Expr& extreme) { return (x == extreme) | isnan(x); }

Expr Backward::cotangent() const { return broadcast_to(cotangent_, result_.shape()); }

Expr Backward::guarded(const Expr& factor, const Expr& product) const {
  return is_masked_ ? unless_zero(factor, product) : product;
}

Expr Backward::guarded_rows(const Axes& axes, const Expr& product) const {
  if (!is_masked_) return product;
  return unless_zero(sum(abs(as_computed(cotangent())), axes, {.keepdims = true}), product);
}

}  // namespace fusewise
