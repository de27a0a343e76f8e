// Traces a kernel's terms into the programs of primitives that regions.hpp lists.

#include "ir/builder.hpp"
#include "kernel/attention_programs.hpp"
#include "kernel/nesting.hpp"
#include "kernel/sort_programs.hpp"
#include "kernel/tracer.hpp"
#include "ops/encoding.hpp"

namespace fusewise::kernel {
namespace {

using ir::Value;
using ops::Element;
using Term = Formula::Term;

/// Where a term waits.
struct Ports {
  /// Of its parts. A real term does not use the second.
  std::array<std::size_t, 2> numbers;
  DType word;

  Ports moved_by(std::size_t distance) const {
    return {{numbers[0] + distance, numbers[1] + distance}, word};
  }
};

void hold(const Term& term, const Element& x, Ports place) {
  for (std::size_t part = 0; part < count_parts(term.dtype); ++part) {
    Value bits = part == 0 ? x.bits : x.imag_bits;
    if (!has_own_bits(term)) {
      const Value value = part == 0 ? x.value : x.imag;
      bits = value.type() == bool_ ? value : unsigned_bits(value);
    }
    ir::Builder::current().store(place.numbers[part], convert(bits, place.word).id());
  }
}

Element recall(const Term& term, Ports place) {
  const DType dtype = held_dtype(term);
  const auto part = [&](std::size_t port) {
    return convert(read_port(place.word, port), ops::bits_dtype(dtype));
  };
  const Value real = part(place.numbers[0]);
  const Element x = ops::decode(dtype, real, is_complex(dtype) ? part(place.numbers[1]) : Value());
  return has_own_bits(term) ? x : Element{term.dtype, x.value, x.imag};
}

}  // namespace

class Nesting::Lowering {
 public:
  Lowering(const Nesting& whole, const Version& version, const PortMap& ports, ir::Natives natives,
           Keeping keeping)
      : whole_(whole),
        version_(version),
        formula_(whole.formula_of(version)),
        timings_(version.timings),
        nest_(whole.nest_),
        ports_(ports),
        natives_(natives),
        keeping_(keeping) {}

  ir::Program element_program(int pass) const {
    const bool is_last = pass + 1 == version_.end_pass;
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      const Term& term = formula_.terms[i];
      const Timing& timing = timings_[i];
      const bool has_slots = !timing.slots.empty() && (timing.is_per_row || keeps(timing));
      if (is_reduced_in(pass, i)) {
        hold(term, coerce(tracer.trace(term.inputs[term.position]), held_dtype(term)),
             place_of(timing.accumulators, copy));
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
      recall_if_total(tracer, copy, i);
      if (next == nullptr) {
        if (term.kind == Formula::Kind::store) tracer.trace(i);
      } else if (!timing.slots.empty()) {
        const Ports place = place_of(timing.slots, copy);
        if (next->loads(place.numbers[0]) || next->loads(place.numbers[1])) {
          hold(term, tracer.trace(i), place);
        }
      }
    });
  }

  /// Of a ragged region. The copies share the longest.
  ir::Program length_program() const {
    std::optional<Value> longest;
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      if (!formula_.terms[i].is_total()) return;
      const Term& truncated = formula_.terms[formula_.terms[i].inputs[0]];
      const Value length = coerce(tracer.trace(truncated.inputs[1]), uint32).value;
      longest = longest ? select(*longest < length, length, *longest) : length;
      if (copy + 1 == ports_.copies)
        ir::Builder::current().store(nest_.port_of(nest_.first_row_value), longest->id());
    });
  }

  ir::Program deciding_program() const {
    const std::vector<std::size_t>& conditions = whole_.usual_formula_.value().conditions;
    std::optional<Value> is_needed;
    return trace([&](Tracer& tracer, int copy, std::size_t i) {
      recall_if_total(tracer, copy, i);
      if (std::ranges::find(conditions, i) == conditions.end()) return;
      const Value is_true = tracer.trace(i).value;
      is_needed = is_needed ? *is_needed | is_true : is_true;
      if (copy + 1 < ports_.copies || i < std::ranges::max(conditions)) return;
      const Ports place = place_of(nest_.fallback.value().slot);
      ir::Builder::current().store(place.numbers[0], convert(*is_needed, place.word).id());
    });
  }

  ir::Program combining_program(int pass) const {
    const Region& region = nest_.regions[pass];
    const std::size_t first_port = nest_.port_of(region.first_accumulator);
    return trace([&](Tracer& /*tracer*/, int copy, std::size_t i) {
      const Term& term = formula_.terms[i];
      if (!is_reduced_in(pass, i) || term.position != 0) return;
      combine_tuples(i, [&](std::size_t result, bool is_second) {
        return place_of(timings_[i + result].accumulators, copy)
            .moved_by((is_second ? region.accumulator_count : 0) - first_port);
      });
    });
  }

  std::vector<ir::Program> product_programs() const {
    const Product& product = nest_.product();
    std::vector programs{product_epilogue(), run_combining()};
    for (const Factor& factor : product.factors) {
      programs.push_back(trace([&](Tracer& tracer, int /*copy*/, std::size_t i) {
        if (i != factor.term) return;
        const Element x = coerce(tracer.trace(i), product.arithmetic.dtypes[factor.side]);
        ir::Builder::current().store(
            ports_.entries.size(),
            ops::encode(coerce(x, product.format.dtypes[factor.side])).bits.id());
      }));
    }
    return programs;
  }

  /// For a kernel with no pass.
  ir::Program only_program() const {
    return trace([](Tracer& tracer, int /*copy*/, std::size_t i) { tracer.trace(i); });
  }

 private:
  ir::Program product_epilogue() const {
    return trace([&](Tracer& tracer, int /*copy*/, std::size_t i) {
      const Term& term = formula_.terms[i];
      if (term.kind != Formula::Kind::store) return;
      const Term& stored = formula_.terms[term.inputs[0]];
      if (!stored.is_total()) return static_cast<void>(tracer.trace(i));
      hold(stored, coerce(tracer.trace(stored.inputs[stored.position]), held_dtype(stored)),
           {{term.position}, ops::bits_dtype(held_dtype(stored))});
    });
  }

  /// The reductions of a product's formula are in the order of its run stores.
  ir::Program run_combining() const {
    const std::size_t count = nest_.product().run_stores.size();
    std::size_t first_port = 0;
    return trace([&](Tracer& /*tracer*/, int /*copy*/, std::size_t i) {
      const Term& term = formula_.terms[i];
      if (!term.is_total() || term.position != 0) return;
      combine_tuples(i, [&](std::size_t result, bool is_second) {
        return Ports{{first_port + result + (is_second ? count : 0)},
                     ops::bits_dtype(held_dtype(formula_.terms[i + result]))};
      });
      first_port += term.arity;
    });
  }

  /// Combines the two tuples of the reduction whose terms start at `first`, into the first's place.
  void combine_tuples(std::size_t first,
                      const std::function<Ports(std::size_t, bool)>& place) const {
    const Term& term = formula_.terms[first];
    std::vector<Element> tuples;
    for (const bool is_second : {false, true}) {
      for (std::size_t j = 0; j < term.arity; ++j)
        tuples.push_back(recall(formula_.terms[first + j], place(j, is_second)));
    }
    for (std::size_t j = 0; j < term.arity; ++j)
      hold(formula_.terms[first + j], ops::combine(term.reducer, tuples, j), place(j, false));
  }

  /// The program that `visit` records when it is shown each term of each copy.
  ir::Program trace(const std::function<void(Tracer&, int, std::size_t)>& visit) const {
    ir::Builder builder(natives_);  // NOLINT(misc-const-correctness): tracing changes it.
    for (int copy = 0; copy < ports_.copies; ++copy) {
      Tracer tracer(formula_, ports_, copy);
      if (&formula_ != &whole_.formula_) {
        for (const std::size_t i : whole_.usual_formula_.value().blank_reductions) {
          const DType dtype = formula_.terms[i].dtype;
          tracer.give(i, {dtype, ir::constant(dtype, 0)});
        }
      }
      for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
        if (whole_.is_live(version_, i)) visit(tracer, copy, i);
      }
    }
    return builder.finish();
  }

  bool keeps(const Timing& timing) const {
    return keeping_ == Keeping::all_values ||
           (keeping_ == Keeping::costly_values && timing.cost >= costly);
  }

  bool is_reduced_in(int pass, std::size_t term) const {
    return formula_.terms[term].kind == Formula::Kind::reduce && timings_[term].ready == pass + 1;
  }

  void recall_if_total(Tracer& tracer, int copy, std::size_t term) const {
    if (formula_.terms[term].kind != Formula::Kind::reduce) return;
    tracer.give(term, recall(formula_.terms[term], place_of(timings_[term].accumulators, copy)));
  }

  Ports place_of(std::size_t slot) const {
    return {{nest_.port_of(slot)}, integer_dtype(nest_.slots[slot].bits, false)};
  }

  Ports place_of(std::span<const std::size_t> slots, int copy) const {
    const std::size_t parts = slots.size() / static_cast<std::size_t>(ports_.copies);
    slots = slots.subspan(static_cast<std::size_t>(copy) * parts, parts);
    return {{nest_.port_of(slots.front()), nest_.port_of(slots.back())},
            integer_dtype(nest_.slots[slots.front()].bits, false)};
  }

  const Nesting& whole_;
  const Version& version_;
  const Formula& formula_;
  std::span<const Timing> timings_;
  const Nest& nest_;
  const PortMap& ports_;
  ir::Natives natives_;
  Keeping keeping_;
};

std::vector<ir::Program> Nesting::lower(const PortMap& ports, ir::Natives natives,
                                        Keeping keeping) const {
  if (nest_.kind() == Region::Kind::attend)
    return lower_attention(formula_, nest_.attention(), ports, natives);
  if (nest_.kind() == Region::Kind::sort) return lower_sort(formula_, nest_.sort(), ports, natives);
  const Lowering usual(*this, usual_, ports, natives, keeping);
  if (nest_.kind() == Region::Kind::map) return {usual.only_program()};
  if (nest_.kind() == Region::Kind::contract) return usual.product_programs();
  const Lowering fallback(*this, fallback_, ports, natives, Keeping::nothing);
  std::vector<ir::Program> programs;
  for (int pass = 0; pass < std::ssize(nest_.regions); ++pass) {
    const Lowering& lowering = pass < usual_.end_pass ? usual : fallback;
    ir::Program elements = lowering.element_program(pass);
    programs.push_back(nest_.kind() == Region::Kind::ragged ? lowering.length_program()
                                                            : lowering.row_program(&elements));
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
