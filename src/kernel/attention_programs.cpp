#include "kernel/attention_programs.hpp"

#include <fmt/core.h>

#include "ir/builder.hpp"
#include "kernel/tracer.hpp"
#include "ops/attention.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"

namespace fusewise::kernel {
namespace {

using ir::Value;

class Lowering {
 public:
  Lowering(const Formula& formula, const Attention& attention, const PortMap& ports,
           ir::Natives natives)
      : formula_(formula), attention_(attention), ports_(ports), natives_(natives) {}

  /// Those to so many operands from `first` on.
  ir::Program stores(std::size_t first, std::size_t count) const {
    return trace([&](Tracer& tracer) {
      for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
        const Formula::Term& term = formula_.terms[i];
        if (term.kind == Formula::Kind::store && term.position - first < count) tracer.trace(i);
      }
    });
  }

  ir::Program weight() const {
    return trace([&](Tracer& /*tracer*/) {
      store_result(unsigned_bits(ops::attention_weight(own_port(0), attention_.dtype)));
    });
  }

  ir::Program part(Part part) const {
    if (!attention_.has(part)) return {};
    return trace([&](Tracer& tracer) {
      const ops::Element& x = tracer.trace(attention_.source(part).term);
      const ops::Element own = coerce(x, attention_.dtype_of(part));
      // A score's NaN reaches no memory, and so need not be made canonical.
      store_result(part == Part::score ? unsigned_bits(own.value) : ops::encode(own).bits);
      if (part != Part::score || !attention_.slope_term) return;
      const ops::Element slope =
          coerce(tracer.trace(*attention_.slope_term), attention_.compute_dtype());
      store_result(unsigned_bits(slope.value), Attention::slope_port);
    });
  }

 private:
  Value own_port(std::size_t number) const {
    const DType dtype = attention_.compute_dtype();
    return reinterpret(read_port(ops::bits_dtype(dtype), ports_.entries.size() + number), dtype);
  }

  void store_result(Value bits, std::size_t number = 0) const {
    ir::Builder::current().store(ports_.entries.size() + number, bits.id());
  }

  Value result(std::uint32_t which) const {
    const Value sum = own_port(Attention::sum_port), weights = own_port(Attention::weights_port);
    // As in a product, no sum is -0, whether or not it has terms for padding or for masked keys.
    switch (static_cast<Attention::Result>(which)) {
      case Attention::output:
        return ops::attention_output(sum, weights, attention_.dtype);
      case Attention::lse:
        return ops::attention_lse(own_port(Attention::scaled_reference_port), weights);
      case Attention::reference:
        return own_port(Attention::reference_port) + 0;
      case Attention::weights:
        return weights;
      case Attention::score:
        return is_half(attention_.dtype) ? sum : sum + 0;
      case Attention::gradient:
        return sum + 0;
      case Attention::scaled_gradient:
        return ops::fma(sum, own_port(Attention::scale_port), 0);
    }
    __builtin_unreachable();
  }

  ir::Program trace(const std::function<void(Tracer&)>& record) const {
    ir::Builder builder(natives_);  // NOLINT(misc-const-correctness): tracing changes it.
    Tracer tracer(formula_, ports_, 0);
    for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
      const Formula::Term& term = formula_.terms[i];
      if (term.kind == Formula::Kind::product) tracer.give(i, {term.dtype, result(term.position)});
    }
    record(tracer);
    return builder.finish();
  }

  const Formula& formula_;
  const Attention& attention_;
  const PortMap& ports_;
  ir::Natives natives_;
};

}  // namespace

std::vector<ir::Program> lower_attention(const Formula& formula, const Attention& attention,
                                         const PortMap& ports, ir::Natives natives) {
  const Lowering lowering(formula, attention, ports, natives);
  std::vector programs{
      lowering.stores(0, attention.is_backward() ? 0 : attention.epilogue_operands),
      lowering.stores(attention.epilogue_operands, attention.lse_stores), lowering.weight()};
  for (const Part part : all_parts) programs.push_back(lowering.part(part));
  for (const Part part : gradient_parts)
    programs.push_back(lowering.stores(attention.first_store_of(part), attention.stores_of(part)));
  return programs;
}

std::string describe_attention(const Formula& formula, const Attention& attention) {
  constexpr std::array<std::string_view, all_parts.size()> names{
      "query",  "key",        "value",     "cotangent",  "shift",    "offset", "delta",    "scale",
      "length", "kept share", "threshold", "query word", "key word", "mask",   "coverage", "score"};
  constexpr std::array results{"attention", "lse",      "reference",      "weights",
                               "q @ k",     "gradient", "scaled gradient"};
  const auto line = [&](std::size_t i) {
    const Formula::Term& term = formula.terms[i];
    if (term.kind != Formula::Kind::product) return formula.to_string(i);
    return fmt::format("t{} = {}: {}", i, results[term.position], to_string(term.dtype));
  };
  // The parts' terms follow the epilogue's, each after those of the part before.
  std::size_t first = 0;
  for (std::size_t i = 0; i < formula.terms.size(); ++i) {
    if (formula.terms[i].kind == Formula::Kind::store) first = i + 1;
  }
  std::string text = "map:\n  attend:\n";
  for (std::size_t i = first; const Part part : all_parts) {
    if (!attention.has(part)) continue;
    text += fmt::format("    {}:\n", names[static_cast<std::size_t>(part)]);
    const std::size_t last =
        part == Part::score ? formula.terms.size() - 1 : attention.source(part).term;
    for (; i <= last; ++i) text += fmt::format("      {}\n", line(i));
  }
  for (std::size_t i = 0; i < first; ++i) text += fmt::format("  {}\n", line(i));
  return text;
}

}  // namespace fusewise::kernel
