#include "api/trace.hpp"

#include "core/fail.hpp"
#include "rewrite/passes.hpp"

namespace fusewise {

void Trace::write_now(const Tensor& target, const Expr& value) {
  if (requires_grad && requires_grad(value)) {
    fail<ValueError>(
        "fuse: the function stores a value that requires grad where autograd cannot follow it. "
        "Return the value, or store stop_gradient(value).");
  }
  if (!allows_side_effects) {
    if (!target.internals().storage->is_local()) {
      fail<ValueError>(
          "prepare: the function writes to a tensor that is not one of its arguments, which a run "
          "would not repeat. Pass the tensor as an argument.");
    }
    return update_in_place(target, value);
  }
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const auto* example = std::get_if<Tensor>(&examples[i]);
    if (example != nullptr &&
        overlap(example->internals().footprint(), target.internals().footprint()) != Overlap::no) {
      fail<ValueError>(
          "fuse: the function writes to the memory of argument {} under another name. Write to the "
          "argument itself.",
          i);
    }
  }
  // A traced float has no storage that would show it.
  has_side_effects = true;
  update_in_place(target, value, {}, {examples, id});
}

Tensor Trace::evaluate_now(const Expr& value, Device device) {
  Tensor result = empty(value.shape(), value.dtype(), device);
  write_now(result, value);
  return result;
}

Expr Trace::read_now(const Expr& value, Device device) {
  if (!requires_grad || !requires_grad(value)) return evaluate_now(value, device);
  const Graph graph =
      rewrite::apply_rule(Graph({value}), kinds_of<Node::TensorInput>,
                          [&](const Expr& leaf) { return Expr(evaluate_now(leaf, device)); });
  return graph.expr(graph.roots()[0]);
}

void detail::allow_side_effects() {
  if (Trace* trace = Trace::current()) trace->allows_side_effects = true;
}

void detail::note_untracked_import() {
  if (Trace* trace = Trace::current()) trace->has_untracked_import = true;
}

}  // namespace fusewise
