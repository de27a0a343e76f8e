#include "kernel/hazards.hpp"

#include "core/arena.hpp"

namespace fusewise::kernel {

Hazards::Hazards(const Sequence& sequence, std::span<const Buffer> buffers)
    : distances_(sequence.distances) {
  std::vector<Access> reads;
  for (const Kernel& kernel : sequence.kernels) {
    if (kernel.level > sequence.output_level) continue;
    std::vector<std::pair<const Operand*, std::size_t>> writes;
    const auto add = [&](const Operand& operand, Footprint footprint) {
      if (operand.role == Role::index || operand.buffer == scratch_buffer) return;
      footprint.first_element -= buffers[operand.buffer].address;
      Access access{operand.buffer,
                    footprint.first_element,
                    operand.bits,
                    footprint.shape,
                    operand.strides,
                    footprint.hull(),
                    operand.role != Role::store && kernel.loop.scatters,
                    operand.origin,
                    kernel.level};
      if (operand.is_written()) writes.emplace_back(&operand, accesses_.size());
      for (const auto& [store, position] : writes) {
        if (moves_in_step(kernel.loop, operand, *store) && !kernel.reads_out_of_step(operand))
          access.in_step.push_back(position);
      }
      (operand.is_written() ? accesses_ : reads).push_back(std::move(access));
    };
    for (const bool is_written : {true, false}) {
      for (const Operand& operand : kernel.loop.operands) {
        if (operand.is_written() == is_written) add(operand, kernel.footprint_of(operand));
      }
    }
    for (const IndexedOperand& indexed : kernel.indexed) add(indexed.memory, indexed.footprint());
  }
  writes_ = accesses_.size();
  std::ranges::move(reads, std::back_inserter(accesses_));
}

void Hazards::for_each_conflict(
    std::span<const BitAddress> bases,
    const std::function<void(const Access&, const Access&)>& visit) const {
  Arena<1024> arena;
  std::pmr::vector<Hull> hulls(&arena);
  hulls.reserve(accesses_.size());
  for (const Access& access : accesses_)
    hulls.push_back(access.hull.moved_by(bases[access.buffer]));

  // A lone write can meet only the reads.
  const std::size_t first = writes_ == 1 ? 1 : 0;
  const auto check = [&](std::size_t i, std::size_t after_first) {
    const std::size_t j = first + after_first;
    const Access &write = accesses_[i], &other = accesses_[j];
    // Within a level, scatters run last.
    const bool is_earlier = other.level > write.level ||
                            (other.level == write.level && write.scatters && !other.scatters);
    if (write.buffer == other.buffer || (j >= writes_ && is_earlier)) return;
    const Footprint a{bases[write.buffer] + write.first_element, write.bits, write.shape,
                      write.strides};
    const Footprint b{bases[other.buffer] + other.first_element, other.bits, other.shape,
                      other.strides};
    const bool is_in_place =
        a.first_element == b.first_element && std::ranges::count(other.in_step, i) != 0;
    if (!is_in_place && overlap(a, b) != Overlap::no) visit(write, other);
  };
  for_each_intersection(std::span(hulls).first(writes_), std::span(hulls).subspan(first),
                        std::cref(check));
}

std::vector<std::int32_t> Hazards::find_overwritten(std::span<const BitAddress> bases,
                                                    std::size_t given) const {
  std::vector<std::int32_t> origins;
  if (given == 0) return origins;
  for_each_conflict(bases, [&](const Access& write, const Access& other) {
    if (write.buffer < output_buffer(given) && other.origin >= 0) origins.push_back(other.origin);
  });
  return origins;
}

bool Hazards::are_absent(std::span<const BitAddress> bases) const {
  bool is_safe = std::ranges::all_of(distances_, [&](FixedDistance distance) {
    return bases[distance.buffer] - bases[distance.other] == distance.bits;
  });
  for_each_conflict(bases, [&](const Access&, const Access&) { is_safe = false; });
  return is_safe;
}

}  // namespace fusewise::kernel
