#include "kernel/tracer.hpp"

#include "ir/builder.hpp"
#include "ops/casts.hpp"
#include "ops/encoding.hpp"

namespace fusewise::kernel {
namespace {

using ir::Primitive;
using ir::Value;
using ops::Element;

Value read_word(Primitive primitive, DType type, std::uint64_t slot) {
  return {ir::Builder::current().add({.primitive = primitive, .type = type, .immediate = slot}),
          type};
}

}  // namespace

Value read_port(DType type, std::size_t port) { return read_word(Primitive::load, type, port); }

Element coerce(const Element& x, DType dtype) {
  const bool is_held = x.dtype == dtype && (x.bits.exists() || traits(dtype).compute == dtype);
  return is_held ? x : ops::cast(x, dtype);
}

Tracer::Tracer(const Formula& formula, const PortMap& ports, int copy)
    : terms_(formula.terms), copies_(ports.copies), elements_(terms_.size()) {
  const std::size_t count = ports.entries.size() / static_cast<std::size_t>(copies_);
  entries_ = std::span(ports.entries).subspan(static_cast<std::size_t>(copy) * count, count);
}

const Element& Tracer::trace(std::size_t term) {
  std::optional<Element>& element = elements_[term];
  if (element) return *element;
  switch (const Formula::Term& traced = terms_[term]; traced.kind) {
    case Formula::Kind::compute:
      return element.emplace(compute(traced));
    case Formula::Kind::store:
      return element.emplace(store(traced));
    case Formula::Kind::index:
      return element.emplace(Element{int64, read_index(entries_[traced.position])});
    case Formula::Kind::load:
    case Formula::Kind::scalar:
      return element.emplace(read(traced));
    case Formula::Kind::product:  // Without its bits, so that a store makes a NaN canonical.
      return element.emplace(Element{traced.dtype, read(traced).value});
    case Formula::Kind::reduce:
      break;
  }
  return element.value();
}

Element Tracer::read(const Formula::Term& term) const {
  const DType type = ops::bits_dtype(term.dtype);
  const auto part = [&](std::uint32_t slot) {
    if (term.kind == Formula::Kind::scalar) return read_word(Primitive::argument, type, slot);
    const bool is_sum = term.kind == Formula::Kind::product;
    return read_port(type, is_sum ? entries_.size() + slot : entries_[slot].port);
  };
  const Value real = part(term.position);
  return ops::decode(term.dtype, real, is_complex(term.dtype) ? part(term.position + 1) : Value());
}

Value Tracer::read_index(PortMap::Entry entry) const {
  const Value index = read_port(uint64, entry.port);
  // The mask changes nothing, but shows the simplifier what the copies share.
  return signed_bits(entry.index_residue < 0 ? index : (index & -copies_) | entry.index_residue);
}

Element Tracer::compute(const Formula::Term& term) {
  std::vector<Element> operands;
  operands.reserve(term.arity);
  for (std::size_t i = 0; i < term.arity; ++i) {
    operands.push_back(coerce(trace(term.inputs[i]), term.compute.operand_dtypes[i]));
  }
  return term.compute.definition->trace(operands, {term.dtype, term.compute.options});
}

Element Tracer::store(const Formula::Term& term) {
  const Element stored = ops::encode(coerce(trace(term.inputs[0]), term.dtype));
  ir::Builder& builder = ir::Builder::current();
  builder.store(entries_[term.position].port, stored.bits.id());
  if (is_complex(term.dtype))
    builder.store(entries_[term.position + 1].port, stored.imag_bits.id());
  return stored;
}

}  // namespace fusewise::kernel
