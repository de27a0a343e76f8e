#include "kernel/sort_programs.hpp"

#include <fmt/core.h>

#include "ir/builder.hpp"
#include "kernel/tracer.hpp"

namespace fusewise::kernel {
namespace {

DType type_of_port(const Sort& sort, std::size_t port) {
  return integer_dtype(port == Sort::key_port ? sort.key_port_bits() : sort.value_bits, false);
}

ir::Program lower_epilogue(const Formula& formula, const Sort& sort, const PortMap& ports,
                           ir::Natives natives) {
  ir::Builder builder(natives);  // NOLINT(misc-const-correctness): tracing changes it.
  Tracer tracer(formula, ports, 0);
  for (std::size_t i = 0; i < sort.first_prologue_term; ++i) {
    const Formula::Term& term = formula.terms[i];
    if (term.kind == Formula::Kind::store) tracer.trace(i);
    if (term.kind != Formula::Kind::product) continue;
    const ir::Value word =
        read_port(type_of_port(sort, term.position), ports.entries.size() + term.position);
    tracer.give(i, {term.dtype, convert(word, term.dtype)});
  }
  return builder.finish();
}

ir::Program lower_prologue(const Formula& formula, const Sort& sort, const PortMap& ports,
                           ir::Natives natives) {
  ir::Builder builder(natives);
  Tracer tracer(formula, ports, 0);
  const auto store = [&](std::size_t port, std::size_t term) {
    builder.store(ports.entries.size() + port,
                  convert(tracer.trace(term).value, type_of_port(sort, port)).id());
  };
  store(Sort::key_port, sort.key_term);
  if (sort.values == Sort::Values::computed) store(Sort::value_port, sort.value_term);
  return builder.finish();
}

}  // namespace

std::vector<ir::Program> lower_sort(const Formula& formula, const Sort& sort, const PortMap& ports,
                                    ir::Natives natives) {
  return {lower_epilogue(formula, sort, ports, natives),
          lower_prologue(formula, sort, ports, natives)};
}

std::string describe_sort(const Formula& formula, const Sort& sort) {
  std::string text = "map:\n  sort:\n";
  for (std::size_t i = sort.first_prologue_term; i < formula.terms.size(); ++i)
    text += fmt::format("    {}\n", formula.to_string(i));
  text += "  map:\n";
  for (std::size_t i = 0; i < sort.first_prologue_term; ++i) {
    const Formula::Term& term = formula.terms[i];
    const std::string_view type = to_string(term.dtype);
    if (term.kind != Formula::Kind::product) {
      text += fmt::format("    {}\n", formula.to_string(i));
    } else if (sort.summed) {
      text += term.position == Sort::key_port
                  ? fmt::format("    t{} = count_by_key(t{}): {}\n", i, sort.key_term, type)
                  : fmt::format("    t{} = sum_by_key(t{}): {}\n", i, sort.value_term, type);
    } else if (term.position == Sort::key_port) {
      text += fmt::format("    t{} = sort(t{}): {}\n", i, sort.key_term, type);
    } else if (sort.values == Sort::Values::positions) {
      text += fmt::format("    t{} = argsort(t{}): {}\n", i, sort.key_term, type);
    } else if (sort.values == Sort::Values::computed) {
      text += fmt::format("    t{} = carried(t{}): {}\n", i, sort.value_term, type);
    }
  }
  return text;
}

}  // namespace fusewise::kernel
