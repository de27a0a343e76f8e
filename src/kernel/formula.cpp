#include "kernel/formula.hpp"

#include <fmt/ranges.h>

#include "ops/catalogue.hpp"

namespace fusewise::kernel {
namespace {

std::string_view name_of(const Formula::Term& term) {
  using enum Formula::Kind;
  switch (term.kind) {
    case load:
      return "load";
    case index:
      return "index";
    case scalar:
      return "scalar";
    case product:
      return "matmul";
    case compute:
      return term.compute.definition->name;
    case store:
      return "store";
    case reduce:
      return ops::to_string(term.reducer);
  }
  __builtin_unreachable();
}

}  // namespace

Epilogue Formula::as_epilogue() const {
  if (terms.size() == 2) return Epilogue::plain;
  if (terms.size() != 4) return Epilogue::general;
  const Term &addend = terms[terms[0].kind == Kind::product ? 1 : 0], &sum = terms[2];
  const bool adds_load = addend.kind == Kind::load && addend.dtype == terms[3].dtype &&
                         sum.compute.definition == &ops::row(ops::Code::add).definition;
  return adds_load ? Epilogue::bias : Epilogue::general;
}

void Formula::add_to(Key& key) const {
  key.add(terms.size());
  for (const Term& term : terms) {
    add_operation(key, term);
    key.add(term.position, term.inputs);
  }
}

void Formula::add_operation(Key& key, const Term& term) {
  const auto& [kind, dtype, arity, position, inputs, compute, reducer] = term;
  key.add(kind, dtype, arity, reducer);
  if (kind == Kind::compute) key.add(compute.definition, compute.options, compute.operand_dtypes);
}

std::string Formula::to_string(std::size_t id) const {
  const Term& term = terms[id];
  std::string text = term.kind == Kind::store ? "" : fmt::format("t{} = ", id);
  text += name_of(term);
  if (term.arity != 0) text += fmt::format("(t{})", fmt::join(term.used_inputs(), ", t"));
  return fmt::format("{}: {}", text, fusewise::to_string(term.dtype));
}

}  // namespace fusewise::kernel
