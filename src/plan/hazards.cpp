#include "plan/hazards.hpp"

#include <algorithm>

#include "core/arena.hpp"
#include "core/tensor_data.hpp"

namespace fusewise::kernel {
namespace {

BitAddress address_of(std::span<const Argument> arguments, std::optional<std::size_t> position) {
  return position ? std::get<Tensor>(arguments[*position]).internals().address() : 0;
}

}  // namespace

Hazards::Hazards(const Request& request, const Draft& draft) {
  for (const auto& [dtype, layout, address] : request.destinations) {
    outputs_.push_back({Footprint{0, traits(dtype).bits, layout.shape, layout.strides}.hull()});
  }
  for (const KernelDraft& kernel : draft.kernels) {
    if (kernel.level == 0) add_accesses(draft, kernel);
  }
  for (const Alias& alias : draft.aliases) {
    aliases_.emplace_back(alias, request.destinations[alias.output].address.value_or(0) -
                                     address_of(request.arguments, alias.argument));
  }
}

void Hazards::add_accesses(const Draft& draft, const KernelDraft& kernel) {
  const auto offset_of = [&](const Operand& operand) {
    return operand.address - draft.buffers[operand.buffer].address.value_or(0);
  };
  kernel.for_each_access([&](const Operand& operand, const Footprint& footprint) {
    const Buffer& buffer = draft.buffers[operand.buffer];
    if (buffer.kind == Buffer::Kind::scratch) return;
    if (operand.is_written()) {
      outputs_[buffer.position].has_stores |= operand.role == Role::store;
      return;
    }
    Read& read = reads_.emplace_back(Read{{},
                                          footprint.first_element,
                                          footprint.element_bits,
                                          footprint.shape,
                                          footprint.strides,
                                          footprint.hull(),
                                          !kernel.loop.scatters});
    if (buffer.kind != Buffer::Kind::argument) return;
    read.argument = buffer.position;
    read.first_element -= buffer.address.value_or(0);
    read.hull = read.hull.moved_by(-buffer.address.value_or(0));
    for (const Operand& store : kernel.loop.operands) {
      if (moves_in_step(kernel.loop, operand, store) && offset_of(store) == offset_of(operand)) {
        read.twins.push_back(draft.buffers[store.buffer].position);
      }
    }
  });
}

bool Hazards::are_absent(std::span<const Argument> arguments,
                         std::span<const Tensor> outputs) const {
  const auto address_of_output = [&](std::size_t i) { return outputs[i].internals().address(); };
  for (const auto& [alias, distance] : aliases_) {
    if (address_of_output(alias.output) != address_of(arguments, alias.argument) + distance) {
      return false;
    }
  }

  // The outputs, and then the reads.
  Arena<1024> arena;
  std::pmr::vector<Hull> hulls(&arena);
  hulls.reserve(outputs.size() + reads_.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    hulls.push_back(outputs_[i].hull.moved_by(address_of_output(i)));
  }
  for (const Read& read : reads_) {
    hulls.push_back(read.hull.moved_by(address_of(arguments, read.argument)));
  }

  bool is_safe = true;
  const auto check = [&](std::size_t output, std::size_t other) {
    if (!is_safe || other == output) return;
    const auto is_apart_from = [&](const Footprint& footprint) {
      return overlap(outputs[output].internals().footprint(), footprint) == Overlap::no;
    };
    if (other < outputs.size()) {
      is_safe = is_apart_from(outputs[other].internals().footprint());
      return;
    }
    const Read& read = reads_[other - outputs.size()];
    if (read.precedes_scatters && !outputs_[output].has_stores) return;
    const BitAddress address = address_of(arguments, read.argument);
    is_safe =
        (address == address_of_output(output) &&
         std::ranges::find(read.twins, output) != read.twins.end()) ||
        is_apart_from({address + read.first_element, read.element_bits, read.shape, read.strides});
  };
  for_each_intersection(std::span(hulls).first(outputs.size()), hulls, std::cref(check));
  return is_safe;
}

}  // namespace fusewise::kernel
