#include "plan/kernel.hpp"

namespace fusewise::plan {

Key Kernel::key() const {
  Key key;
  key.add(request_.device.type, request_.device.index, request_.precision);
  draft_.formula.add_to(key);
  key.add(wiring_.copies);
  for (const Wiring::Wire wire : wiring_.wires) key.add(wire);
  for (const Operand& operand : schedule_->loop().operands) {
    key.add(static_cast<std::uint8_t>(operand.fields));
  }
  schedule_->add_class(key);
  return key;
}

std::string Kernel::source() const {
  const ir::Natives natives = backend_of(request_.device).natives(request_.precision);
  return schedule_->print(draft_.formula.lower(wiring_, natives), draft_.scalar_words);
}

}  // namespace fusewise::plan
