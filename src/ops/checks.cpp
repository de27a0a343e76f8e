#include "ops/checks.hpp"

#include "core/fault.hpp"
#include "ir/builder.hpp"

namespace fusewise::ops {
namespace {

void report(Value is_bad, Value address, Value index, Value extent) {
  ir::Builder::current().report({is_bad.id(), address.id(), index.id(), extent.id()});
}

Element trace_check_index(std::span<const Element> operands, Attributes attributes) {
  const Value index = operands[0].value, extent = operands[1].value;
  const Value is_bad = attributes.options == from_start_only
                           ? unsigned_bits(index) >= unsigned_bits(extent)
                           : unsigned_bits(index + extent) >= unsigned_bits(extent + extent);
  report(is_bad, operands[2].value, index, extent);
  return {int64, index};
}

Element trace_check_length(std::span<const Element> operands, Attributes /*attributes*/) {
  const Value length = operands[0].value, keys = operands[1].value;
  report(unsigned_bits(length) > unsigned_bits(keys), operands[2].value, length,
         Fault::bad_length(keys));
  return {int64, length};
}

Element trace_check_parameter(std::span<const Element> operands, Attributes attributes) {
  report(!operands[1].value, operands[2].value, constant(int64, 0),
         constant(int64, Fault::bad_parameter));
  return {attributes.result, operands[0].value};
}

}  // namespace

constinit const Definition check_index_definition{"check_index", 1, trace_check_index};
constinit const Definition check_length_definition{"check_length", 1, trace_check_length};
constinit const Definition check_parameter_definition{"check_parameter", 1, trace_check_parameter};

}  // namespace fusewise::ops
