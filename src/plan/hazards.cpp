#include "plan/hazards.hpp"

#include <algorithm>

#include "core/tensor_data.hpp"

namespace fusewise::plan {

Hazards::Hazards(const Request& request, const Draft& draft) {
  for (const Destination& output : request.destinations) {
    outputs_.push_back(
        Footprint{0, traits(output.dtype).bits, output.layout.shape, output.layout.strides}
            .range());
  }
  const auto offset_of = [&](const Operand& operand) {
    return operand.address - draft.buffers[operand.buffer].address.value_or(0);
  };
  for (const KernelDraft& kernel : draft.kernels) {
    if (kernel.level != 0) continue;
    for (const Operand& load : kernel.loop.operands) {
      const Buffer& buffer = draft.buffers[load.buffer];
      const bool is_read = load.role == Role::load || load.role == Role::factor;
      if (!is_read || buffer.kind == Buffer::Kind::scratch) continue;
      Read& read = reads_.emplace_back(Read{{}, footprint_of(kernel.loop, load).range(), {}});
      if (buffer.kind != Buffer::Kind::argument) continue;
      read.argument = buffer.position;
      read.range = read.range.moved_by(-buffer.address.value_or(0));
      for (const Operand& store : kernel.loop.operands) {
        if (store.role == Role::store && offset_of(store) == offset_of(load) &&
            moves_in_step(kernel.loop, load, store)) {
          read.twins.push_back(draft.buffers[store.buffer].position);
        }
      }
    }
  }
}

bool Hazards::are_absent(std::span<const Argument> arguments,
                         std::span<const Tensor> outputs) const {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const BitAddress address = outputs[i].internals().address();
    const BitRange written = outputs_[i].moved_by(address);
    for (std::size_t other = 0; other < i; ++other) {
      if (written.intersects(outputs_[other].moved_by(outputs[other].internals().address()))) {
        return false;
      }
    }
    for (const Read& read : reads_) {
      const BitAddress base =
          read.argument ? std::get<Tensor>(arguments[*read.argument]).internals().address() : 0;
      if (!written.intersects(read.range.moved_by(base))) continue;
      if (base != address || std::ranges::find(read.twins, i) == read.twins.end()) return false;
    }
  }
  return true;
}

}  // namespace fusewise::plan
