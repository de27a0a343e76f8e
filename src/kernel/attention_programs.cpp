#include "kernel/attention_programs.hpp"

#include <fmt/core.h>

#include "ir/builder.hpp"
#include "kernel/tracer.hpp"
#include "ops/attention.hpp"
#include "ops/encoding.hpp"

namespace fusewise::kernel {
namespace {

using ir::Value;

class Lowering {
 public:
  Lowering(const Formula& formula, const Attention& attention, const PortMap& ports,
           ir::Natives natives)
      : formula_(formula), attention_(attention), ports_(ports), natives_(natives) {}

  ir::Program stores(bool of_lse) const {
    return trace([&](Tracer& tracer) {
      for (std::size_t i = 0; i < formula_.terms.size(); ++i) {
        const Formula::Term& term = formula_.terms[i];
        if (term.kind == Formula::Kind::store &&
            (term.position >= attention_.epilogue_operands) == of_lse)
          tracer.trace(i);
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
    });
  }

 private:
  Value own_port(std::size_t number) const {
    const DType dtype = attention_.compute_dtype();
    return reinterpret(read_port(ops::bits_dtype(dtype), ports_.entries.size() + number), dtype);
  }

  void store_result(Value bits) const {
    ir::Builder::current().store(ports_.entries.size(), bits.id());
  }

  Value result(std::uint32_t which) const {
    const Value sum = own_port(Attention::sum_port), weights = own_port(Attention::weights_port);
    // As in a product, no sum is -0, whether or not the head size was padded.
    if (which == Attention::score) return is_half(attention_.dtype) ? sum : sum + 0;
    return which == Attention::output
               ? ops::attention_output(sum, weights, attention_.dtype)
               : ops::attention_lse(own_port(Attention::reference_port), weights);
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
  std::vector programs{lowering.stores(false), lowering.stores(true), lowering.weight()};
  for (const Part part : all_parts) programs.push_back(lowering.part(part));
  return programs;
}

std::string describe_attention(const Formula& formula, const Attention& attention) {
  constexpr std::array<std::string_view, all_parts.size()> names{
      "query", "key", "value", "scale", "length", "mask", "coverage", "score"};
  constexpr std::array<std::string_view, 3> results{"attention", "lse", "q @ k"};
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
    for (; i <= attention.source(part).term; ++i) text += fmt::format("      {}\n", line(i));
  }
  for (std::size_t i = 0; i < first; ++i) text += fmt::format("  {}\n", line(i));
  return text;
}

}  // namespace fusewise::kernel
