// The public functions.

#include <fusewise/fills.hpp>
#include <fusewise/gradients.hpp>

#include "autodiff/inputs.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

using autodiff::Cotangent;

void check_inexact(std::string_view operation, std::string_view role, std::span<const Expr> all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (kind_of(all[i].dtype()) >= Kind::floating) continue;
    fail<TypeError>("{}: {} {} is {}. Only floats and complex numbers have gradients.", operation,
                    role, i, autodiff::describe(all[i]));
  }
}

void check_cotangent(const Expr& given, const Expr& output) {
  check_broadcasts_to("vjp: a cotangent must fit its output", given.shape(), output.shape());
  if (is_complex(given.dtype()) && !is_complex(output.dtype()))
    fail<TypeError>("vjp: a cotangent is {}, but its output is real.", to_string(given.dtype()));
}

/// A composite with the value of its first input.
Expr marked(const Node::Composite::Definition& definition, std::vector<Expr> inputs) {
  const Node& node = node_of(inputs[0]);
  return make_node(Node::Composite{&definition}, node.dtype, node.shape, std::move(inputs),
                   node.flags());
}

void pass_on(Backward& step) { step.pass(0, step.cotangent()); }

std::vector<Expr> differentiate(std::string_view operation, std::span<const Expr> outputs,
                                std::span<const Expr> inputs, std::span<const Cotangent> seeds) {
  check_inexact(operation, "input", inputs);
  const std::vector<autodiff::InputSites> found = autodiff::find_sites(operation, outputs, inputs);
  std::vector<Expr> nodes, gradients;
  for (const autodiff::InputSites& own : found)
    std::ranges::transform(own.sites, std::back_inserter(nodes), &autodiff::Site::node);
  const auto cotangents = autodiff::find_cotangents(outputs, nodes, seeds);

  for (std::span rest(cotangents); const autodiff::InputSites& own : found) {
    const Expr& input = inputs[gradients.size()];
    const std::optional<Expr> total = own.add_up(rest.first(own.sites.size()));
    rest = rest.subspan(own.sites.size());
    // With the input beneath it, even a constant gradient has its device, and a derivative by it.
    static constexpr Node::Composite::Definition definition{"gradient", first_input, pass_on};
    gradients.push_back(marked(
        definition, {total ? autodiff::as_gradient_of(input, *total) : zeros_like(input), input}));
    node_of(gradients.back()).history.is_gradient.set(true);
  }
  return gradients;
}

}  // namespace

std::vector<Expr> grad(const Expr& loss, const std::vector<Expr>& inputs) {
  if (kind_of(loss.dtype()) != Kind::floating)
    fail<TypeError>("grad: the loss is {}, and must be a real float.", to_string(loss.dtype()));
  if (loss.ndim() != 0) {
    fail<ValueError>("grad: the loss has shape {}, and must be 0-d. Sum it, or use vjp.",
                     to_string(loss.shape()));
  }
  return differentiate("grad", {&loss, 1}, inputs, std::array{Cotangent{1.0}});
}

std::vector<Expr> vjp(const std::vector<Expr>& outputs, const std::vector<Expr>& inputs,
                      const std::vector<Expr>& cotangents) {
  if (cotangents.size() != outputs.size())
    fail<ValueError>("vjp: there are {} outputs, but {} cotangents.", outputs.size(),
                     cotangents.size());
  check_inexact("vjp", "output", outputs);
  std::vector<Cotangent> seeds;
  for (const Expr& given : cotangents) {
    check_cotangent(given, outputs[seeds.size()]);
    seeds.push_back({given});
  }
  return differentiate("vjp", outputs, inputs, seeds);
}

Expr stop_gradient(const Expr& x) {
  static constexpr Node::Composite::Definition definition{"stop_gradient", first_input,
                                                          has_no_gradient};
  return marked(definition, {x});
}

}  // namespace fusewise
