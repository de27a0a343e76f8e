#include "kernel/nesting.hpp"

#include <fmt/core.h>

#include "kernel/attention_programs.hpp"
#include "kernel/sort_programs.hpp"
#include "ops/casts.hpp"
#include "ops/indexing.hpp"

namespace fusewise::kernel {
namespace {

using Term = Formula::Term;

constexpr int load_cost = 4;

std::string_view name_of(Region::Kind pass) {
  constexpr std::array<std::string_view, 4> names{"map", "reduce", "scan", "ragged"};
  return names.at(static_cast<std::size_t>(pass));
}

std::optional<std::size_t> find_length_operand(const Formula& formula, const Loop& loop,
                                               const PortMap& ports) {
  const Formula::Term& total = *std::ranges::find_if(formula.terms, &Formula::Term::is_total);
  const Formula::Term& length = formula.terms[formula.terms[total.inputs[0]].inputs[1]];
  if (length.kind != Formula::Kind::load || ports.copies > 1) return {};
  std::size_t operand = 0;
  for (int port = ports.entries[length.position].port; port >= loop.operands[operand].fields;)
    port -= loop.operands[operand++].fields;
  return operand;
}

}  // namespace

bool has_own_bits(const Term& term) {
  const auto [definition, options, operand_dtypes] = term.compute;
  return term.kind == Formula::Kind::load || definition == &ops::fetch_definition ||
         (definition == &ops::bitcast_definition && options == ops::bitcast_keeps_bits) ||
         (definition == &ops::choose_definition && options == ops::choose_keeps_bits);
}

DType held_dtype(const Term& term) {
  return has_own_bits(term) ? term.dtype : traits(term.dtype).compute;
}

Nesting::Nesting(const Kernel& kernel, const Loop& loop, const PortMap& ports, int min_slot_bits)
    : formula_(kernel.formula), min_slot_bits_(min_slot_bits) {
  if (kernel.product)
    nest_.regions.push_back({.kind = Region::Kind::contract, .product = kernel.product});
  if (kernel.attention)
    nest_.regions.push_back({.kind = Region::Kind::attend, .attention = kernel.attention});
  if (kernel.sort) nest_.regions.push_back({.kind = Region::Kind::sort, .sort = kernel.sort});
  if (loop.reduced) add_passes(loop, ports);
}

void Nesting::add_passes(const Loop& loop, const PortMap& ports) {
  find_readiness(usual_, loop, ports);
  if (loop.scans) return add_only_pass(Region::Kind::scan, ports.copies);
  if (is_ragged(loop)) {
    add_only_pass(Region::Kind::ragged, ports.copies);
    nest_.regions[0].length_operand = find_length_operand(formula_, loop, ports);
    return;
  }
  std::vector<bool> is_per_row;
  is_per_row.reserve(formula_.terms.size());
  for (const Timing& timing : usual_.timings) is_per_row.push_back(timing.is_per_row);
  usual_formula_ = find_usual_formula(formula_, is_per_row);
  if (usual_formula_) {
    find_readiness(usual_, loop, ports);
    fallback_.first_pass = fallback_.end_pass = usual_.end_pass;
    find_readiness(fallback_, loop, ports);
  }
  nest_.regions.resize(static_cast<std::size_t>(std::max(usual_.end_pass, fallback_.end_pass)));

  for (Version* version : {&usual_, &fallback_}) {
    find_passes(*version);
    add_accumulators(*version, ports.copies);
  }
  nest_.first_row_value = nest_.slots.size();
  for (Version* version : {&usual_, &fallback_}) add_row_values(*version, ports.copies);
  if (usual_formula_) {
    nest_.fallback = {static_cast<std::size_t>(deciding_pass_),
                      static_cast<std::size_t>(usual_.end_pass), nest_.slots.size()};
    nest_.slots.push_back({min_slot_bits_});
  }
  add_kept_values(ports.copies);
}

bool Nesting::is_ragged(const Loop& loop) const {
  const auto ends_early = [&](const Term& term) {
    const Term& input = formula_.terms[term.inputs[0]];
    return !term.is_total() || input.compute.definition == &ops::truncate_definition;
  };
  const auto repeats = [](const Operand& operand) { return operand.repeat > 1; };
  return std::ranges::count_if(formula_.terms, &Term::is_total) == 1 &&
         std::ranges::all_of(formula_.terms, ends_early) && loop.outer_reduced == 0 &&
         !loop.stores_any(/*per_row=*/false) && std::ranges::none_of(loop.operands, repeats);
}

void Nesting::add_only_pass(Region::Kind kind, int copies) {
  usual_.end_pass = 1;
  if (kind == Region::Kind::scan) {
    // The last program computes them all.
    for (Timing& timing : usual_.timings) timing.is_per_row = true;
  }
  nest_.regions.resize(1);
  find_passes(usual_);
  add_accumulators(usual_, copies);
  nest_.regions[0].kind = kind;
  nest_.first_row_value = nest_.slots.size();
  if (kind == Region::Kind::ragged) nest_.slots.push_back({32});
  nest_.first_kept = nest_.slots.size();
}

int Nesting::cost_per_element(const Loop& loop) const {
  if (loop.scans) return loop.cost;
  std::int64_t whole = 0, of_elements = 0, of_rows = 0;
  for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
    whole += formula_.terms[i].cost();
    if (!is_live(usual_, i)) continue;
    const Term& term = formula_of(usual_).terms[i];
    (usual_.timings[i].is_per_row && !term.is_total() ? of_rows : of_elements) += term.cost();
  }
  const std::int64_t own = of_elements + of_rows / loop.row_size();
  return static_cast<int>(
      std::max<std::int64_t>(loop.cost * own / std::max<std::int64_t>(whole, 1), 1));
}

int Nesting::slot_bits(const Term& term) const {
  return std::max(traits(real_dtype(held_dtype(term))).bits, min_slot_bits_);
}

const Formula& Nesting::formula_of(const Version& version) const {
  return &version == &usual_ && usual_formula_ ? usual_formula_->formula : formula_;
}

bool Nesting::is_live(const Version& version, std::size_t term) const {
  return &version != &usual_ || !usual_formula_ || usual_formula_->is_live[term];
}

bool Nesting::computes_reduction(const Version& version, std::size_t term) const {
  if (formula_of(version).terms[term].kind != Formula::Kind::reduce) return false;
  if (&version == &usual_) return is_live(usual_, term);
  return !is_live(usual_, term) || usual_formula_->differs[term] ||
         usual_.timings[term].ready > deciding_pass_;
}

void Nesting::find_readiness(Version& version, const Loop& loop, const PortMap& ports) {
  std::vector<bool> is_port_per_row;
  std::vector<int> port_costs;
  for (const Operand& operand : loop.operands) {
    is_port_per_row.insert(is_port_per_row.end(), operand.fields, loop.is_per_row(operand));
    // Every row reads the same weights, so those stay in the cache.
    const bool is_shared =
        std::ranges::count(operand.strides, 0) + 1 == std::ssize(operand.strides);
    port_costs.insert(port_costs.end(), operand.fields, is_shared ? 1 : load_cost);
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
    timing.cost = term.kind == Formula::Kind::compute ? term.compute.definition->cost : load_cost;
    if (term.kind == Formula::Kind::load)
      timing.cost = port_costs[ports.entries[term.position].port];
    for (const std::size_t input : term.used_inputs()) {
      timing.is_per_row = timing.is_per_row && timings[input].is_per_row;
      timing.ready = std::max(timing.ready, timings[input].ready);
      if (!timings[input].is_per_row) timing.cost += std::min(timings[input].cost, costly);
    }
    switch (term.kind) {
      using enum Formula::Kind;
      case reduce:
        timing.is_per_row = true;
        timing.ready = computes_reduction(version, i) ? timing.ready + 1 : version.first_pass;
        break;
      case load:
      case index:
      case product:
      case store:
        timing.is_per_row = is_port_per_row[ports.entries[term.position].port];
        break;
      case compute:
      case scalar:
        break;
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

void Nesting::find_passes(Version& version) {
  std::vector<Timing>& timings = version.timings;
  for (std::size_t i = timings.size(); i-- > 0;) {
    const Term& term = formula_of(version).terms[i];
    Timing& timing = timings[i];
    const bool is_reduction = computes_reduction(version, i);
    if (timing.is_per_row && !is_reduction) continue;
    if (term.kind == Formula::Kind::store)
      timing.first_pass = timing.last_pass = version.end_pass - 1;
    const int pass = is_reduction ? timing.ready - 1 : timing.first_pass;
    if (pass == never) continue;
    for (const std::size_t input : term.used_inputs()) {
      timings[input].first_pass = std::min(timings[input].first_pass, pass);
      timings[input].last_pass = std::max(timings[input].last_pass, pass);
    }
  }
}

void Nesting::add_accumulators(Version& version, int copies) {
  std::vector<Slot>& slots = nest_.slots;
  std::vector<Timing>& timings = version.timings;
  for (int number = version.first_pass; number < version.end_pass; ++number) {
    Region& pass = nest_.regions[number];
    pass.first_accumulator = slots.size();
    for (std::size_t i = 0; i < timings.size(); ++i) {
      if (!computes_reduction(version, i) || timings[i].ready != number + 1) continue;
      const Term& term = formula_.terms[i];
      const std::array identity = ops::identity_bits(term.reducer, held_dtype(term), term.position);
      const std::size_t parts = count_parts(term.dtype);
      for (std::size_t n = 0; n < parts * copies; ++n) {
        timings[i].accumulators.push_back(slots.size());
        slots.push_back({slot_bits(term), identity[n % parts]});
      }
      pass.is_ordered = pass.is_ordered || ops::is_ordered(term.reducer, term.dtype);
    }
    pass.accumulator_count = slots.size() - pass.first_accumulator;
    if (pass.accumulator_count > 0) pass.kind = Region::Kind::reduce;
  }
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (!computes_reduction(version, i)) timings[i].accumulators = usual_.timings[i].accumulators;
  }
}

void Nesting::add_row_values(Version& version, int copies) {
  for (std::size_t i = 0; i < version.timings.size(); ++i) {
    const Term& term = formula_of(version).terms[i];
    Timing& timing = version.timings[i];
    if (!timing.is_per_row || timing.first_pass == never || term.kind == Formula::Kind::scalar ||
        term.kind == Formula::Kind::index) {
      continue;
    }
    while (timing.slots.size() < std::size_t{count_parts(term.dtype)} * copies) {
      timing.slots.push_back(nest_.slots.size());
      nest_.slots.push_back({slot_bits(term)});
    }
  }
}

/// A pass may write a slot that it is the last to read. The fallback keeps nothing.
void Nesting::add_kept_values(int copies) {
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

std::string Nesting::to_string() const {
  std::string text = "map:\n";
  const auto print = [&](const Version& version, std::string_view indent, const auto& is_shown) {
    for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
      const bool is_repeated =
          &version == &fallback_ && is_live(usual_, i) && !usual_formula_->differs[i];
      if (!is_live(version, i) || is_repeated || !is_shown(i)) continue;
      text.append(indent).append(formula_of(version).to_string(i)) += '\n';
    }
  };
  if (nest_.kind() == Region::Kind::attend) return describe_attention(formula_, nest_.attention());
  if (nest_.kind() == Region::Kind::sort) return describe_sort(formula_, nest_.sort());
  if (usual_.timings.empty()) {
    std::size_t factor_terms = 0;
    if (nest_.kind() == Region::Kind::contract) {
      text += "  contract:\n";
      factor_terms = 1 + std::ranges::max(nest_.product().factors, {}, &Factor::term).term;
    }
    const auto is_product = [&](std::size_t i) {
      return i < factor_terms || formula_.terms[i].kind == Formula::Kind::product;
    };
    print(usual_, "    ", is_product);
    print(usual_, "  ", std::not_fn(is_product));
    return text;
  }
  for (const Version* version : {&usual_, &fallback_}) {
    if (version->timings.empty()) continue;
    const std::string indent = version == &usual_ ? "  " : "    ";
    if (version == &fallback_) text += "  fallback:\n";
    for (int pass = version->first_pass; pass <= version->end_pass; ++pass) {
      print(*version, indent, [&](std::size_t i) {
        const Timing& timing = version->timings[i];
        return timing.is_per_row && timing.ready == pass && !computes_reduction(*version, i);
      });
      if (pass == version->end_pass) break;
      text += indent + fmt::format("{}:\n", name_of(nest_.regions[pass].kind));
      print(*version, indent + "  ", [&](std::size_t i) {
        const Timing& timing = version->timings[i];
        return computes_reduction(*version, i) ? timing.ready == pass + 1
                                               : !timing.is_per_row && timing.first_pass == pass;
      });
    }
  }
  return text;
}

}  // namespace fusewise::kernel
