#include "plan/row_program.hpp"

#include "ir/builder.hpp"
#include "ops/casts.hpp"
#include "ops/encoding.hpp"
#include "ops/indexing.hpp"
#include "plan/tracer.hpp"

namespace fusewise::kernel {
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
    : formula_(formula), min_slot_bits_(min_slot_bits) {
  find_readiness(usual_, loop, wiring);
  std::vector<bool> is_per_row;
  is_per_row.reserve(formula.terms.size());
  for (const Timing& timing : usual_.timings) is_per_row.push_back(timing.is_per_row);
  usual_formula_ = find_usual_formula(formula, is_per_row);
  if (usual_formula_) {
    find_readiness(usual_, loop, wiring);
    fallback_.first_pass = fallback_.end_pass = usual_.end_pass;
    find_readiness(fallback_, loop, wiring);
  }
  nest_.regions.resize(static_cast<std::size_t>(std::max(usual_.end_pass, fallback_.end_pass)));

  for (Version* version : {&usual_, &fallback_}) {
    find_passes(*version);
    add_folds(*version, wiring.copies);
  }
  nest_.first_row_value = nest_.slots.size();
  for (Version* version : {&usual_, &fallback_}) add_row_values(*version, wiring.copies);
  if (usual_formula_) {
    nest_.fallback = {static_cast<std::size_t>(deciding_pass_),
                      static_cast<std::size_t>(usual_.end_pass), nest_.slots.size()};
    nest_.slots.push_back({min_slot_bits});
  }
  add_kept_values(wiring.copies);
}

int RowProgram::slot_bits(const Term& term) const {
  return std::max(traits(real_dtype(held_dtype(term))).bits, min_slot_bits_);
}

const Formula& RowProgram::formula_of(const Version& version) const {
  return &version == &usual_ && usual_formula_ ? usual_formula_->formula : formula_;
}

bool RowProgram::is_live(const Version& version, std::size_t term) const {
  return &version != &usual_ || !usual_formula_ || usual_formula_->is_live[term];
}

bool RowProgram::computes_fold(const Version& version, std::size_t term) const {
  if (formula_of(version).terms[term].kind != Formula::Kind::fold) return false;
  if (&version == &usual_) return is_live(usual_, term);
  return !is_live(usual_, term) || usual_formula_->differs[term] ||
         usual_.timings[term].ready > deciding_pass_;
}

void RowProgram::find_readiness(Version& version, const Loop& loop, const Wiring& wiring) {
  std::vector<bool> is_port_per_row;
  for (const Operand& operand : loop.operands) {
    is_port_per_row.insert(is_port_per_row.end(), operand.fields, loop.is_per_row(operand));
  }
  nest_.operand_ports = is_port_per_row.size();

  const std::span<const Term> terms = formula_of(version).terms;
  std::vector<Timing>& timings = version.timings;
  timings.assign(terms.size(), {.is_per_row = true, .ready = version.first_pass});
  version.end_pass = version.first_pass;
  bool stores_elements = false;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (!is_live(version, i)) continue;
    const Term& term = terms[i];
    Timing& timing = timings[i];
    timing.cost = term.compute != nullptr ? term.compute->definition->cost : load_cost;
    for (const std::size_t input : term.used_inputs()) {
      timing.is_per_row = timing.is_per_row && timings[input].is_per_row;
      timing.ready = std::max(timing.ready, timings[input].ready);
      if (!timings[input].is_per_row) timing.cost += std::min(timings[input].cost, costly);
    }
    if (term.kind == Formula::Kind::fold) {
      timing.is_per_row = true;
      timing.ready = computes_fold(version, i) ? timing.ready + 1 : version.first_pass;
    } else if (term.kind != Formula::Kind::compute && term.kind != Formula::Kind::scalar) {
      timing.is_per_row = is_port_per_row[wiring.wires[term.slot].port];
    }
    version.end_pass = std::max(version.end_pass, timing.ready + (timing.is_per_row ? 0 : 1));
    stores_elements = stores_elements || (term.kind == Formula::Kind::store && !timing.is_per_row);
  }
  if (&version != &usual_ || !usual_formula_) return;

  // The decision comes as late as it can, but before a store overwrites an input.
  deciding_pass_ = version.end_pass - (stores_elements ? 1 : 0);
  for (const std::size_t condition : usual_formula_->conditions) {
    deciding_pass_ = std::max(deciding_pass_, timings[condition].ready);
  }
  version.end_pass = deciding_pass_ + (stores_elements ? 1 : 0);
}

void RowProgram::find_passes(Version& version) {
  std::vector<Timing>& timings = version.timings;
  for (std::size_t i = timings.size(); i-- > 0;) {
    const Term& term = formula_of(version).terms[i];
    Timing& timing = timings[i];
    const bool is_fold = computes_fold(version, i);
    if (timing.is_per_row && !is_fold) continue;
    if (term.kind == Formula::Kind::store)
      timing.first_pass = timing.last_pass = version.end_pass - 1;
    const int pass = is_fold ? timing.ready - 1 : timing.first_pass;
    if (pass == never) continue;
    for (const std::size_t input : term.used_inputs()) {
      timings[input].first_pass = std::min(timings[input].first_pass, pass);
      timings[input].last_pass = std::max(timings[input].last_pass, pass);
    }
  }
}

void RowProgram::add_folds(Version& version, int copies) {
  std::vector<Slot>& slots = nest_.slots;
  std::vector<Timing>& timings = version.timings;
  for (int number = version.first_pass; number < version.end_pass; ++number) {
    Region& pass = nest_.regions[number];
    pass.first_accumulator = slots.size();
    for (std::size_t i = 0; i < timings.size(); ++i) {
      if (!computes_fold(version, i) || timings[i].ready != number + 1) continue;
      const Term& term = formula_.terms[i];
      const std::array identity = ops::identity_bits(term.fold, held_dtype(term));
      const std::size_t parts = count_parts(term.dtype);
      for (std::size_t n = 0; n < parts * copies; ++n) {
        timings[i].fold_slots.push_back(slots.size());
        slots.push_back({slot_bits(term), identity[n % parts]});
      }
      pass.is_ordered = pass.is_ordered || ops::is_ordered(term.fold, term.dtype);
    }
    pass.accumulator_count = slots.size() - pass.first_accumulator;
    if (pass.accumulator_count > 0) pass.kind = Region::Kind::reduce;
  }
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (!computes_fold(version, i)) timings[i].fold_slots = usual_.timings[i].fold_slots;
  }
}

void RowProgram::add_row_values(Version& version, int copies) {
  for (std::size_t i = 0; i < version.timings.size(); ++i) {
    const Term& term = formula_of(version).terms[i];
    Timing& timing = version.timings[i];
    if (!timing.is_per_row || timing.first_pass == never || term.kind == Formula::Kind::scalar)
      continue;
    while (timing.slots.size() < std::size_t{count_parts(term.dtype)} * copies) {
      timing.slots.push_back(nest_.slots.size());
      nest_.slots.push_back({slot_bits(term)});
    }
  }
}

/// A pass may write a slot that it is the last to read. The fallback keeps nothing.
void RowProgram::add_kept_values(int copies) {
  std::vector<Slot>& slots = nest_.slots;
  nest_.first_kept = slots.size();
  std::vector<int> free_from(slots.size(), never);
  for (int pass = 0; pass < usual_.end_pass; ++pass) {
    for (std::size_t i = 0; i < usual_.timings.size(); ++i) {
      const Term& term = formula_.terms[i];
      Timing& timing = usual_.timings[i];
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
  Lowering(const RowProgram& whole, const Version& version, const Wiring& wiring,
           ir::Natives natives, Keeping keeping)
      : whole_(whole),
        version_(version),
        formula_(whole.formula_of(version)),
        timings_(version.timings),
        nest_(whole.nest_),
        wiring_(wiring),
        natives_(natives),
        keeping_(keeping) {}

  ir::Program element_program(int pass) const {
    const bool is_last = pass + 1 == version_.end_pass;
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
      recall_if_fold(tracer, copy, i);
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

  ir::Program deciding_program() const {
    const std::vector<std::size_t>& conditions = whole_.usual_formula_.value().conditions;
    std::optional<Value> is_needed;
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      recall_if_fold(tracer, copy, i);
      if (std::ranges::find(conditions, i) == conditions.end()) return;
      const Value is_true = tracer.trace(i).value;
      is_needed = is_needed ? *is_needed | is_true : is_true;
      if (copy + 1 < wiring_.copies || i < std::ranges::max(conditions)) return;
      const Place place = place_of(nest_.fallback.value().slot);
      ir::Builder::current().store(place.ports[0], convert(*is_needed, place.word).id());
    });
  }

  ir::Program combining_program(int pass) const {
    const Region& folds = nest_.regions[pass];
    return trace([&](Tracer& /*tracer*/, int copy, std::size_t i) {
      if (!is_fold_of(pass, i)) return;
      const Term& term = formula_.terms[i];
      const Place first =
          place_of(timings_[i].fold_slots, copy).moved_by(-nest_.port_of(folds.first_accumulator));
      const Element a = recall(term, first),
                    b = recall(term, first.moved_by(folds.accumulator_count));
      hold(term, ops::combine(term.fold, a, b), first);
    });
  }

 private:
  /// The program that `visit` records when it is shown each term of each copy.
  ir::Program trace(const std::function<void(Tracer&, int, std::size_t)>& visit) const {
    ir::Builder builder(natives_);  // NOLINT(misc-const-correctness): tracing changes it.
    for (int copy = 0; copy < wiring_.copies; ++copy) {
      Tracer tracer(formula_, wiring_, copy);
      if (&formula_ != &whole_.formula_) {
        for (const std::size_t i : whole_.usual_formula_.value().blank_folds) {
          const DType dtype = formula_.terms[i].dtype;
          tracer.give(i, {dtype, ir::constant(dtype, 0)});
        }
      }
      for (std::size_t i = 0; i < timings_.size(); ++i) {
        if (whole_.is_live(version_, i)) visit(tracer, copy, i);
      }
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

  void recall_if_fold(Tracer& tracer, int copy, std::size_t term) const {
    if (formula_.terms[term].kind != Formula::Kind::fold) return;
    tracer.give(term, recall(formula_.terms[term], place_of(timings_[term].fold_slots, copy)));
  }

  Place place_of(std::size_t slot) const {
    return {{nest_.port_of(slot)}, integer_dtype(nest_.slots[slot].bits, false)};
  }

  Place place_of(std::span<const std::size_t> slots, int copy) const {
    const std::size_t parts = slots.size() / static_cast<std::size_t>(wiring_.copies);
    slots = slots.subspan(static_cast<std::size_t>(copy) * parts, parts);
    return {{nest_.port_of(slots.front()), nest_.port_of(slots.back())},
            integer_dtype(nest_.slots[slots.front()].bits, false)};
  }

  const RowProgram& whole_;
  const Version& version_;
  const Formula& formula_;
  std::span<const Timing> timings_;
  const Nest& nest_;
  const Wiring& wiring_;
  ir::Natives natives_;
  Keeping keeping_;
};

std::vector<ir::Program> RowProgram::lower(const Wiring& wiring, ir::Natives natives,
                                           Keeping keeping) const {
  const Lowering usual(*this, usual_, wiring, natives, keeping);
  const Lowering fallback(*this, fallback_, wiring, natives, Keeping::nothing);
  std::vector<ir::Program> programs;
  for (int pass = 0; pass < std::ssize(nest_.regions); ++pass) {
    const Lowering& lowering = pass < usual_.end_pass ? usual : fallback;
    ir::Program elements = lowering.element_program(pass);
    programs.push_back(lowering.row_program(&elements));
    programs.push_back(std::move(elements));
    programs.push_back(lowering.combining_program(pass));
  }
  programs.push_back(usual.row_program(nullptr));
  if (usual_formula_) {
    programs.push_back(fallback.row_program(nullptr));
    programs.push_back(usual.deciding_program());
  }
  return programs;
}

}  // namespace fusewise::kernel
