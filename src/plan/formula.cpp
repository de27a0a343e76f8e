#include "plan/formula.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/builder.hpp"
#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/encoding.hpp"

namespace fusewise::plan {
namespace {

using ir::Primitive;
using ir::Value;
using ops::Element;

Value read(Primitive primitive, DType type, std::uint64_t slot) {
  return {ir::Builder::current().add({.primitive = primitive, .type = type, .immediate = slot}),
          type};
}

/// `x` as `dtype` holds it. An element that is there already keeps its bits.
Element coerce(const Element& x, DType dtype) {
  const bool is_held = x.dtype == dtype && (x.bits.exists() || traits(dtype).compute == dtype);
  return is_held ? x : ops::cast(x, dtype);
}

/// Traces one copy of a formula.
class Tracer {
 public:
  Tracer(std::span<const Wiring::Wire> wires, int copies) : wires_(wires), copies_(copies) {}

  void trace(const Formula::Term& term) {
    switch (term.kind) {
      case Formula::Kind::load:
      case Formula::Kind::scalar:
      case Formula::Kind::product:
        elements_.push_back(ops::decode(term.dtype, read_part(term, 0),
                                        is_complex(term.dtype) ? read_part(term, 1) : Value()));
        break;
      case Formula::Kind::index:
        elements_.push_back({.dtype = int64, .value = read_index(wires_[term.slot])});
        break;
      case Formula::Kind::compute:
        elements_.push_back(compute(term));
        break;
      case Formula::Kind::store:
        elements_.push_back(store(term));
        break;
    }
  }

 private:
  Value read_part(const Formula::Term& term, std::uint32_t part) const {
    const DType type = ops::bits_dtype(term.dtype);
    if (term.kind == Formula::Kind::scalar)
      return read(Primitive::argument, type, term.slot + part);
    return read(Primitive::load, type, wires_[term.slot + part].port);
  }

  Value read_index(Wiring::Wire wire) const {
    const Value index = read(Primitive::load, uint64, wire.port);
    // The mask changes nothing, but shows the simplifier what the copies share.
    return signed_bits(wire.index_residue < 0 ? index : (index & -copies_) | wire.index_residue);
  }

  Element compute(const Formula::Term& term) const {
    std::vector<Element> operands;
    operands.reserve(term.arity);
    for (std::size_t i = 0; i < term.arity; ++i) {
      operands.push_back(coerce(elements_[term.inputs[i]], term.compute->operand_dtypes[i]));
    }
    return term.compute->definition->trace(operands, {term.dtype, term.compute->options});
  }

  Element store(const Formula::Term& term) const {
    const Element stored = ops::encode(coerce(elements_[term.inputs[0]], term.dtype));
    ir::Builder& builder = ir::Builder::current();
    builder.store(wires_[term.slot].port, stored.bits.id());
    if (is_complex(term.dtype)) builder.store(wires_[term.slot + 1].port, stored.imag_bits.id());
    return stored;
  }

  std::span<const Wiring::Wire> wires_;
  int copies_;
  std::vector<Element> elements_;
};

std::string_view name_of(const Formula::Term& term) {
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
    key.add(term.kind, term.dtype, term.arity, term.inputs);
    if (term.compute != nullptr) {
      key.add(term.compute->definition, term.compute->options, term.compute->operand_dtypes);
    }
  }
}

ir::Program Formula::lower(const Wiring& wiring, ir::Natives natives) const {
  ir::Builder builder(natives);  // NOLINT(misc-const-correctness): tracing changes it.
  const std::size_t count = wiring.wires.size() / static_cast<std::size_t>(wiring.copies);
  for (std::size_t first = 0; first < wiring.wires.size(); first += count) {
    Tracer tracer(std::span(wiring.wires).subspan(first, count), wiring.copies);
    for (const Term& term : terms) tracer.trace(term);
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
      text += fmt::format("(t{})", fmt::join(std::span(term.inputs).first(term.arity), ", t"));
    }
    text += fmt::format(": {}\n", fusewise::to_string(term.dtype));
  }
  return text;
}

}  // namespace fusewise::plan
