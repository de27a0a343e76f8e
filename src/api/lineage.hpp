// An in-place operator, a plan or remembering puts a value in place of a formula. No gradient can
// pass through that value. So its storage records what it came from, and `grad` refuses to leave it
// out. A gradient can pass through a plain copy, such as `reshape` may make.

#pragma once

#include <fusewise/detail/variable.hpp>
#include <unordered_set>

#include "graph/node.hpp"

namespace fusewise {

/// Where a tensor's elements lie. It does not keep them alive.
struct Placement {
  explicit Placement(const Tensor& tensor)
      : address(tensor.internals().address()), shape(tensor.shape()), strides(tensor.strides()) {}

  BitAddress address;
  Shape shape;
  Strides strides;
};

struct Copy {
  Placement result;
  Placement source;
  std::weak_ptr<const Storage> source_storage;
};

/// A row-major copy that gradients can pass through.
Tensor copy_of(const Tensor& source, std::optional<Stream> stream = {});
/// If `tensor` is a view of such a copy, that copy, and then the one that its source lies in, and
/// so on.
std::vector<Copy> copies_behind(const Tensor& tensor);

/// `formula` has been assigned to some of the elements of `target`.
inline void note_assignment(const Tensor& target, const Expr& formula) {
  detail::note_sources(target, {&formula, 1});
}
/// A plan has computed these new tensors.
void note_run(std::span<const Tensor> results, std::span<const Argument> arguments,
              std::span<const TensorData* const> captured);
/// The new tensor `value` will stand for `formula`.
void note_replacement(const Tensor& value, const Expr& formula);

/// The formula that `value` stands for, if something still uses it.
std::optional<Expr> replaced_formula(const Tensor& value);

/// What a lineage knows `x` by: its storage if it is a tensor, and otherwise its node.
const void* identity_of(const Expr& x);

/// Whether `value` may have come from one of `identities`, other than itself.
bool may_come_from(const Tensor& value, const std::unordered_set<const void*>& identities);

}  // namespace fusewise
