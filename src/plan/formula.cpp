#include "plan/formula.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/builder.hpp"
#include "ops/catalogue.hpp"
#include "plan/tracer.hpp"

namespace fusewise::kernel {
namespace {

std::string_view name_of(const Formula::Term& term) {
  if (term.kind == Formula::Kind::fold) return ops::to_string(term.fold);
  constexpr std::array<std::string_view, 6> kinds{"load", "index", "scalar", "matmul", "", "store"};
  return term.compute != nullptr ? term.compute->definition->name
                                 : kinds[static_cast<std::size_t>(term.kind)];
}

}  // namespace

Epilogue Formula::as_epilogue() const {
  if (terms.size() == 2) return Epilogue::plain;
  if (terms.size() != 4 || terms[2].compute == nullptr) return Epilogue::general;
  const Term &addend = terms[terms[0].kind == Kind::product ? 1 : 0], &sum = terms[2];
  const bool adds_load = addend.kind == Kind::load && addend.dtype == terms[3].dtype &&
                         sum.compute->definition == &ops::row(ops::Code::add).definition;
  return adds_load ? Epilogue::bias : Epilogue::general;
}

void Formula::add_to(Key& key) const {
  key.add(terms.size());
  for (const Term& term : terms) {
    key.add(term.kind, term.dtype, term.arity, term.inputs, term.fold);
    if (term.compute != nullptr) {
      key.add(term.compute->definition, term.compute->options, term.compute->operand_dtypes);
    }
  }
}

ir::Program Formula::lower(const Wiring& wiring, ir::Natives natives) const {
  ir::Builder builder(natives);  // NOLINT(misc-const-correctness): tracing changes it.
  for (int copy = 0; copy < wiring.copies; ++copy) {
    Tracer tracer(*this, wiring, copy);
    for (std::size_t term = 0; term < terms.size(); ++term) tracer.trace(term);
  }
  return builder.finish();
}

std::string Formula::to_string() const {
  std::string text;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    if (term.kind != Kind::store) text += fmt::format("t{} = ", i);
    text += name_of(term);
    if (term.arity != 0) {
      text += fmt::format("(t{})", fmt::join(term.used_inputs(), ", t"));
    }
    text += fmt::format(": {}\n", fusewise::to_string(term.dtype));
  }
  return text;
}

}  // namespace fusewise::kernel
