#include "plan/kernel.hpp"

namespace fusewise::plan {

Kernel::Kernel(const KernelDraft& draft, Loop loop, const Request& request)
    : draft_(draft), request_(request), wiring_(draft.product ? wire_straight(loop) : wire(loop)) {
  const Backend& backend = backend_of(request.device);
  if (draft.product) {
    schedule_ = backend.schedule(std::move(loop), *draft.product);
  } else if (loop.reduced) {
    const Passes& passes = rows_.emplace(draft.formula, loop, wiring_).passes();
    schedule_ = backend.schedule(std::move(loop), passes);
  } else {
    schedule_ = backend.schedule(std::move(loop));
  }
}

Key Kernel::key() const {
  Key key;
  key.add(request_.device.type, request_.device.index, request_.precision);
  draft_.formula.add_to(key);
  key.add(wiring_.copies);
  for (const Wiring::Wire wire : wiring_.wires) key.add(wire);
  const Loop& loop = schedule_->loop();
  key.add(rows_.has_value());
  for (const Operand& operand : loop.operands) {
    key.add(static_cast<std::uint8_t>(operand.fields), loop.is_per_row(operand));
  }
  schedule_->add_class(key);
  return key;
}

std::string Kernel::source() const {
  const ir::Natives natives = backend_of(request_.device).natives(request_.precision);
  return schedule_->print(rows_ ? rows_->lower(wiring_, natives, schedule_->keeps_values())
                                : std::vector{draft_.formula.lower(wiring_, natives)},
                          draft_.scalar_words);
}

std::shared_ptr<const Code> Kernel::build() const {
  if (const auto* call = dynamic_cast<const LibraryCall*>(schedule_.get()))
    return call->configure();
  return backend_of(request_.device).compile(source());
}

}  // namespace fusewise::plan
