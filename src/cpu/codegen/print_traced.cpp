#include "cpu/codegen/print_traced.hpp"

#include "cpu/backend.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/codegen/widening.hpp"
#include "ir/builder.hpp"
#include "kernel/backend.hpp"
#include "kernel/tracer.hpp"

namespace fusewise::host {
namespace {

DType dtype_of(const Typed& vector) {
  if (vector.type.ends_with("float>")) return float32;
  if (vector.type.ends_with("double>")) return float64;
  return vector.type.ends_with("i32>") ? int32 : int64;
}

}  // namespace

std::vector<Typed> print_traced(LlvmText& text, int lanes, std::vector<Typed> inputs,
                                const std::function<Values(const Values&)>& trace) {
  ir::Builder builder(backend().natives(Precision::reproducible));
  Values values;
  for (const Typed& input : inputs)
    values.push_back(kernel::read_port(dtype_of(input), values.size()));
  for (const ir::Value& result : trace(values)) {
    builder.store(inputs.size(), result.id());
    inputs.emplace_back();
  }
  print_program(text, widen_integers(builder.finish()), lanes, {}, inputs);
  return {inputs.begin() + std::ssize(values), inputs.end()};
}

}  // namespace fusewise::host
