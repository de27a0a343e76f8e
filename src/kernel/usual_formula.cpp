#include "kernel/usual_formula.hpp"

#include <algorithm>
#include <numeric>

#include "ops/rescaling.hpp"

namespace fusewise::kernel {
namespace {

using Term = Formula::Term;

bool is(const Term& term, const ops::Definition& definition) {
  return term.compute.definition == &definition;
}

void add_inputs_of_live_terms(UsualFormula& usual) {
  for (std::size_t i = usual.is_live.size(); i-- > 0;) {
    if (!usual.is_live[i]) continue;
    const Term& term = usual.formula.terms[i];
    for (const std::size_t input : term.used_inputs()) usual.is_live[input] = true;
    // A reducer needs its whole tuple.
    if (term.kind == Formula::Kind::reduce)
      std::fill_n(usual.is_live.begin() + i - term.position, term.arity, true);
  }
}

void find_live_terms(UsualFormula& usual) {
  const std::span<const Term> terms = usual.formula.terms;
  for (const Term& term : terms) usual.is_live.push_back(term.kind == Formula::Kind::store);
  add_inputs_of_live_terms(usual);
  for (const std::size_t condition : usual.conditions) usual.is_live[condition] = true;
  add_inputs_of_live_terms(usual);
}

}  // namespace

std::optional<UsualFormula> find_usual_formula(const Formula& whole,
                                               const std::vector<bool>& is_per_row) {
  const auto is_rare = [&](const Term& term, const ops::Definition& definition) {
    return is(term, definition) && is_per_row[term.inputs[0]];
  };
  const auto is_blank = [&](const Term& term) {
    return term.kind == Formula::Kind::reduce &&
           is_rare(whole.terms[term.inputs[0]], ops::if_needed_definition);
  };
  const auto chooses = [&](const Term& term) {
    return is_rare(term, ops::where_rarely_definition);
  };
  if (std::ranges::none_of(whole.terms, is_blank) && std::ranges::none_of(whole.terms, chooses))
    return std::nullopt;

  UsualFormula usual{whole, {}, {}, std::vector<bool>(whole.terms.size()), {}};
  std::vector<std::uint16_t> stand_ins(whole.terms.size());
  std::iota(stand_ins.begin(), stand_ins.end(), 0);
  const auto add_condition = [&](const Term& choice) {
    if (std::ranges::find(usual.conditions, choice.inputs[0]) == usual.conditions.end())
      usual.conditions.push_back(choice.inputs[0]);
  };
  for (std::size_t i = 0; i < whole.terms.size(); ++i) {
    Term& term = usual.formula.terms[i];
    for (std::uint16_t& input : std::span(term.inputs).first(term.arity)) {
      usual.differs[i] = usual.differs[i] || usual.differs[input];
      input = stand_ins[input];
    }
    if (is_rare(term, ops::where_rarely_definition)) {
      add_condition(term);
      stand_ins[i] = term.inputs[2];
      usual.differs[i] = true;
    } else if (is_blank(term)) {
      add_condition(usual.formula.terms[term.inputs[0]]);
      term = {.kind = Formula::Kind::scalar, .dtype = term.dtype};
      usual.blank_reductions.push_back(i);
      usual.differs[i] = true;
    }
  }
  find_live_terms(usual);
  return usual;
}

}  // namespace fusewise::kernel
