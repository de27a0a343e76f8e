#include "plan/row_program.hpp"

#include "ir/builder.hpp"
#include "ops/casts.hpp"
#include "ops/encoding.hpp"
#include "ops/indexing.hpp"
#include "ops/rescaling.hpp"
#include "plan/tracer.hpp"

namespace fusewise::plan {
namespace {

using ir::Value;
using ops::Element;
using Term = Formula::Term;

/// So the sum of two operands is costly, and one operand is not.
constexpr int costly = 8, load_cost = 4;

/// Whether a term has an input's own bits, which even a NaN must keep.
bool has_own_bits(const Term& term) {
  if (term.compute == nullptr) return term.kind == Formula::Kind::load;
  const auto [definition, options, operand_dtypes] = *term.compute;
  return definition == &ops::fetch_definition ||
         (definition == &ops::bitcast_definition && options == ops::bitcast_keeps_bits) ||
         (definition == &ops::choose_definition && options == ops::choose_keeps_bits);
}

DType held_dtype(const Term& term) {
  return has_own_bits(term) ? term.dtype : traits(term.dtype).compute;
}

/// Where a term waits.
struct Place {
  /// Of its parts. A real term does not use the second.
  std::array<std::size_t, 2> ports;
  DType word;

  Place moved_by(std::size_t distance) const {
    return {{ports[0] + distance, ports[1] + distance}, word};
  }
};

void hold(const Term& term, const Element& x, Place place) {
  for (std::size_t part = 0; part < count_parts(term.dtype); ++part) {
    Value bits = part == 0 ? x.bits : x.imag_bits;
    if (!has_own_bits(term)) {
      const Value value = part == 0 ? x.value : x.imag;
      bits = value.type() == bool_ ? value : unsigned_bits(value);
    }
    ir::Builder::current().store(place.ports[part], convert(bits, place.word).id());
  }
}

Element recall(const Term& term, Place place) {
  const DType dtype = held_dtype(term);
  const auto part = [&](std::size_t port) {
    return convert(read_port(place.word, port), ops::bits_dtype(dtype));
  };
  const Value real = part(place.ports[0]);
  const Element x = ops::decode(dtype, real, is_complex(dtype) ? part(place.ports[1]) : Value());
  return has_own_bits(term) ? x : Element{term.dtype, x.value, x.imag};
}

}  // namespace

RowProgram::RowProgram(const Formula& formula, const Loop& loop, const Wiring& wiring,
                       int min_slot_bits)
    : formula_(formula), min_slot_bits_(min_slot_bits), timings_(formula.terms.size()) {
  find_readiness(loop, wiring);
  find_passes();
  add_folds(wiring.copies);
  add_row_values(wiring.copies);
  add_conditions();
  add_kept_values(wiring.copies);
}

int RowProgram::slot_bits(const Term& term) const {
  return std::max(traits(real_dtype(held_dtype(term))).bits, min_slot_bits_);
}

void RowProgram::find_readiness(const Loop& loop, const Wiring& wiring) {
  std::vector<bool> is_port_per_row;
  for (const Operand& operand : loop.operands) {
    is_port_per_row.insert(is_port_per_row.end(), operand.fields, loop.is_per_row(operand));
  }
  passes_.operand_ports = is_port_per_row.size();

  int pass_count = 0;
  for (std::size_t i = 0; i < timings_.size(); ++i) {
    const Term& term = formula_.terms[i];
    Timing& timing = timings_[i];
    timing.is_per_row = true;
    timing.cost = term.compute != nullptr ? term.compute->definition->cost : load_cost;
    for (const std::size_t input : term.used_inputs()) {
      timing.is_per_row = timing.is_per_row && timings_[input].is_per_row;
      timing.ready = std::max(timing.ready, timings_[input].ready);
      if (!timings_[input].is_per_row) timing.cost += std::min(timings_[input].cost, costly);
    }
    if (term.kind == Formula::Kind::fold) {
      timing.is_per_row = true;
      ++timing.ready;
    } else if (term.kind != Formula::Kind::compute && term.kind != Formula::Kind::scalar) {
      timing.is_per_row = is_port_per_row[wiring.wires[term.slot].port];
    }
    pass_count = std::max(pass_count, timing.ready + (timing.is_per_row ? 0 : 1));
  }
  passes_.each.resize(static_cast<std::size_t>(pass_count));
}

std::optional<std::size_t> RowProgram::condition_of(const Term& fold) const {
  const Term& input = formula_.terms[fold.inputs[0]];
  const bool is_conditional =
      input.compute != nullptr && input.compute->definition == &ops::if_needed_definition &&
      !timings_[fold.inputs[0]].is_per_row && timings_[input.inputs[0]].is_per_row;
  return is_conditional ? std::optional<std::size_t>(input.inputs[0]) : std::nullopt;
}

void RowProgram::find_passes() {
  const int last = static_cast<int>(passes_.each.size()) - 1;
  for (std::size_t i = 0; i < timings_.size(); ++i) {
    const Term& term = formula_.terms[i];
    if (term.kind == Formula::Kind::fold && !condition_of(term))
      is_required_.set(timings_[i].ready - 1);
    if (term.kind == Formula::Kind::store && !timings_[i].is_per_row) is_required_.set(last);
  }

  for (std::size_t i = timings_.size(); i-- > 0;) {
    const Term& term = formula_.terms[i];
    Timing& timing = timings_[i];
    const bool is_fold = term.kind == Formula::Kind::fold;
    if (timing.is_per_row && !is_fold) continue;
    if (term.kind == Formula::Kind::store) timing.first_pass = timing.last_pass = last;
    const int pass = is_fold ? timing.ready - 1 : timing.first_pass;
    for (const std::size_t input : term.used_inputs()) {
      timings_[input].is_read_by_elements = true;
      // Nothing is kept for a pass that is seldom taken.
      if (pass == never || !is_required_[pass]) continue;
      timings_[input].first_pass = std::min(timings_[input].first_pass, pass);
      timings_[input].last_pass = std::max(timings_[input].last_pass, pass);
    }
  }
}

void RowProgram::add_folds(int copies) {
  std::vector<Slot>& slots = passes_.slots;
  for (int ready = 1; Pass & pass : passes_.each) {
    pass.first_fold = slots.size();
    for (std::size_t i = 0; i < timings_.size(); ++i) {
      const Term& term = formula_.terms[i];
      if (term.kind != Formula::Kind::fold || timings_[i].ready != ready) continue;
      const std::array identity = ops::identity_bits(term.fold, held_dtype(term));
      const std::size_t parts = count_parts(term.dtype);
      for (std::size_t n = 0; n < parts * copies; ++n) {
        timings_[i].fold_slots.push_back(slots.size());
        slots.push_back({slot_bits(term), identity[n % parts]});
      }
      pass.is_ordered = pass.is_ordered || ops::is_ordered(term.fold, term.dtype);
    }
    pass.fold_count = slots.size() - pass.first_fold;
    ++ready;
  }
}

void RowProgram::add_row_values(int copies) {
  passes_.first_row_value = passes_.slots.size();
  for (std::size_t i = 0; i < timings_.size(); ++i) {
    const Term& term = formula_.terms[i];
    Timing& timing = timings_[i];
    if (!timing.is_per_row || !timing.is_read_by_elements || term.kind == Formula::Kind::scalar)
      continue;
    while (timing.slots.size() < std::size_t{count_parts(term.dtype)} * copies) {
      timing.slots.push_back(passes_.slots.size());
      passes_.slots.push_back({slot_bits(term)});
    }
  }
}

void RowProgram::add_conditions() {
  for (std::size_t i = 0; i < timings_.size(); ++i) {
    const int pass = timings_[i].ready - 1;
    if (formula_.terms[i].kind != Formula::Kind::fold || is_required_[pass]) continue;
    std::vector<std::size_t>& conditions = passes_.each[pass].conditions;
    for (const std::size_t slot : timings_[condition_of(formula_.terms[i]).value()].slots) {
      if (std::ranges::find(conditions, slot) == conditions.end()) conditions.push_back(slot);
    }
  }
}

/// A pass may write a slot that it is the last to read.
void RowProgram::add_kept_values(int copies) {
  std::vector<Slot>& slots = passes_.slots;
  passes_.first_kept = slots.size();
  std::vector<int> free_from(slots.size(), never);
  for (int pass = 0; pass < std::ssize(passes_.each); ++pass) {
    for (std::size_t i = 0; i < timings_.size(); ++i) {
      const Term& term = formula_.terms[i];
      Timing& timing = timings_[i];
      if (timing.is_per_row || timing.first_pass != pass || timing.last_pass == pass ||
          term.kind == Formula::Kind::index) {
        continue;
      }
      for (std::size_t slot = 0;
           timing.slots.size() < std::size_t{count_parts(term.dtype)} * copies; ++slot) {
        if (slot == slots.size()) {
          slots.push_back({slot_bits(term)});
          free_from.push_back(pass);
        }
        if (free_from[slot] > pass || slots[slot].bits != slot_bits(term)) continue;
        free_from[slot] = timing.last_pass;
        timing.slots.push_back(slot);
      }
    }
  }
}

class RowProgram::Lowering {
 public:
  Lowering(const RowProgram& whole, const Wiring& wiring, ir::Natives natives, Keeping keeping)
      : formula_(whole.formula_),
        timings_(whole.timings_),
        passes_(whole.passes_),
        wiring_(wiring),
        natives_(natives),
        keeping_(keeping) {}

  ir::Program element_program(int pass) const {
    const bool is_last = pass + 1 == std::ssize(passes_.each);
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      const Term& term = formula_.terms[i];
      const Timing& timing = timings_[i];
      const bool has_slots = !timing.slots.empty() && (timing.is_per_row || keeps(timing));
      if (is_fold_of(pass, i)) {
        hold(term, coerce(tracer.trace(term.inputs[0]), held_dtype(term)),
             place_of(timing.fold_slots, copy));
      } else if (has_slots &&
                 (timing.is_per_row || (timing.first_pass < pass && pass <= timing.last_pass))) {
        tracer.give(i, recall(term, place_of(timing.slots, copy)));
      } else if (has_slots && timing.first_pass == pass) {
        hold(term, tracer.trace(i), place_of(timing.slots, copy));
      } else if (is_last && term.kind == Formula::Kind::store && !timing.is_per_row) {
        tracer.trace(i);
      }
    });
  }

  /// It computes the row values that `next` reads, and without `next` it stores the rows.
  ir::Program row_program(const ir::Program* next) const {
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      const Term& term = formula_.terms[i];
      const Timing& timing = timings_[i];
      if (!timing.is_per_row) return;
      if (term.kind == Formula::Kind::fold) {
        tracer.give(i, recall(term, place_of(timing.fold_slots, copy)));
      }
      if (next == nullptr) {
        if (term.kind == Formula::Kind::store) tracer.trace(i);
      } else if (!timing.slots.empty()) {
        const Place place = place_of(timing.slots, copy);
        if (next->loads(place.ports[0]) || next->loads(place.ports[1])) {
          hold(term, tracer.trace(i), place);
        }
      }
    });
  }

  ir::Program combining_program(int pass) const {
    const Pass& folds = passes_.each[pass];
    return trace([&](Tracer& /*tracer*/, int copy, std::size_t i) {
      if (!is_fold_of(pass, i)) return;
      const Term& term = formula_.terms[i];
      const Place first =
          place_of(timings_[i].fold_slots, copy).moved_by(-passes_.port_of(folds.first_fold));
      const Element a = recall(term, first), b = recall(term, first.moved_by(folds.fold_count));
      hold(term, ops::combine(term.fold, a, b), first);
    });
  }

 private:
  /// The program that `visit` records when it is shown each term of each copy.
  ir::Program trace(const std::function<void(Tracer&, int, std::size_t)>& visit) const {
    ir::Builder builder(natives_);  // NOLINT(misc-const-correctness): tracing changes it.
    for (int copy = 0; copy < wiring_.copies; ++copy) {
      Tracer tracer(formula_, wiring_, copy);
      for (std::size_t i = 0; i < timings_.size(); ++i) visit(tracer, copy, i);
    }
    return builder.finish();
  }

  bool keeps(const Timing& timing) const {
    return keeping_ == Keeping::all_values ||
           (keeping_ == Keeping::costly_values && timing.cost >= costly);
  }

  bool is_fold_of(int pass, std::size_t term) const {
    return formula_.terms[term].kind == Formula::Kind::fold && timings_[term].ready == pass + 1;
  }

  Place place_of(std::span<const std::size_t> slots, int copy) const {
    const std::size_t parts = slots.size() / static_cast<std::size_t>(wiring_.copies);
    slots = slots.subspan(static_cast<std::size_t>(copy) * parts, parts);
    return {{passes_.port_of(slots.front()), passes_.port_of(slots.back())},
            integer_dtype(passes_.slots[slots.front()].bits, false)};
  }

  const Formula& formula_;
  std::span<const Timing> timings_;
  const Passes& passes_;
  const Wiring& wiring_;
  ir::Natives natives_;
  Keeping keeping_;
};

std::vector<ir::Program> RowProgram::lower(const Wiring& wiring, ir::Natives natives,
                                           Keeping keeping) const {
  const Lowering lowering(*this, wiring, natives, keeping);
  std::vector<ir::Program> programs;
  for (int pass = 0; pass < std::ssize(passes_.each); ++pass) {
    ir::Program elements = lowering.element_program(pass);
    programs.push_back(lowering.row_program(&elements));
    programs.push_back(std::move(elements));
    programs.push_back(lowering.combining_program(pass));
  }
  programs.push_back(lowering.row_program(nullptr));
  return programs;
}

}  // namespace fusewise::plan
