#include "kernel/ports.hpp"

#include <algorithm>
#include <bit>

namespace fusewise::kernel {
namespace {

constexpr std::int64_t max_tiny_extent = 4;
constexpr std::int64_t max_fields = 8;
constexpr std::int64_t max_unrolled_operands = 48;
constexpr std::int64_t max_unrolled_cost = 768;
/// Smaller loops gain too little to be worth a kernel of their own.
constexpr std::int64_t min_unrolled_size = 256;

struct Unrolling {
  std::size_t axis;
  int copies;
};

bool has_room_for(const Loop& loop, std::int64_t copies) {
  return loop.size() >= min_unrolled_size && loop.cost * copies <= max_unrolled_cost &&
         std::ssize(loop.operands) * copies <= max_unrolled_operands;
}

/// Whether `copies` neighbours along `axis` have indices that differ only in their low bits, once
/// the first is a multiple of `copies`.
bool steps_in_blocks(const Loop& loop, const Operand& operand, Unrolling unrolling) {
  if (operand.role != Role::index || operand.index_block == 1) return false;
  if (!std::has_single_bit(static_cast<unsigned>(unrolling.copies))) return false;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    const std::int64_t stride = operand.strides[axis];
    if (axis == unrolling.axis ? stride != 1 : stride % unrolling.copies != 0) return false;
  }
  return true;
}

std::pair<const Operand*, Unrolling> find_index_blocks(const Loop& loop) {
  if (loop.reduced) return {};
  for (const Operand& operand : loop.operands) {
    if (operand.index_block == 1 || !has_room_for(loop, operand.index_block)) continue;
    for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
      const Unrolling unrolling{axis, operand.index_block};
      if (steps_in_blocks(loop, operand, unrolling)) return {&operand, unrolling};
    }
  }
  return {};
}

std::optional<Unrolling> choose_unrolling(const Loop& loop) {
  if (const auto [index, blocks] = find_index_blocks(loop);
      index != nullptr && index->address % blocks.copies == 0 &&
      loop.extents[blocks.axis] % blocks.copies == 0) {
    return blocks;
  }
  if (loop.rank() == 1 || loop.reduced == loop.inner()) return std::nullopt;
  for (std::size_t axis = loop.rank(); axis-- > 0;) {
    const std::int64_t extent = loop.extents[axis];
    if (extent > max_tiny_extent || !has_room_for(loop, extent) || loop.reduced == axis) continue;
    const auto interleaves = [&](const Operand& operand) {
      return std::abs(operand.strides[axis]) == 1 && operand.strides.back() == extent;
    };
    if (axis == loop.inner() || std::ranges::any_of(loop.operands, interleaves)) {
      return Unrolling{axis, static_cast<int>(extent)};
    }
  }
  return std::nullopt;
}

/// Afterwards each entry's `port` is an operand's position.
void unroll(Loop& loop, PortMap& ports, Unrolling unrolling) {
  const auto [axis, copies] = unrolling;
  std::vector<Operand> unrolled;
  ports = {.copies = copies, .entries = {}};
  for (int copy = 0; copy < copies; ++copy) {
    for (const Operand& original : loop.operands) {
      ports.entries.push_back({static_cast<std::uint16_t>(unrolled.size())});
      Operand& operand = unrolled.emplace_back(original);
      if (steps_in_blocks(loop, original, unrolling) && original.address % copies == 0) {
        ports.entries.back().index_residue = static_cast<std::int16_t>(copy);
      } else {
        operand.address += copy * operand.strides[axis] * operand.address_step();
      }
      operand.strides[axis] *= copies;
    }
  }
  loop.operands = std::move(unrolled);
  loop.extents[axis] /= copies;
  loop.cost *= copies;
  simplify(loop);
}

/// Whether `b` moves as `a` does, `distance` fields after it.
bool runs_beside(const Operand& a, const Operand& b, std::int64_t distance) {
  return b.address == a.address + distance * a.address_step() && a.role == b.role &&
         a.bits == b.bits && a.anchor == b.anchor && a.strides == b.strides && a.repeat == b.repeat;
}

/// How many fields an operand has if the others are there to fill the gaps between its elements.
int count_fields(const Loop& loop, const Operand& first) {
  const std::int64_t fields = first.strides.back();
  if (first.repeat > 1 && !loop.is_across()) return 1;
  if (fields < 2 || fields > max_fields || first.bits == 4 || first.role == Role::index) return 1;
  for (std::int64_t field = 1; field < fields; ++field) {
    const auto fills = [&](const Operand& other) {
      return other.fields == 1 && runs_beside(first, other, field);
    };
    if (std::ranges::none_of(loop.operands, fills)) return 1;
  }
  return static_cast<int>(fields);
}

void join_operands(Loop& loop, PortMap& ports) {
  std::vector<Operand>& operands = loop.operands;
  const std::size_t count = operands.size();

  // For each operand, the one that it joins and its field there. Joined operands get no fields.
  struct Place {
    std::size_t head;
    int field;
  };
  std::vector<Place> places;
  places.reserve(count);
  for (std::size_t i = 0; i < count; ++i) places.push_back({i, 0});
  const auto is_free = [&](std::size_t i) { return operands[i].fields == 1; };
  for (const bool with_fields : {true, false}) {
    for (std::size_t head = 0; head < count; ++head) {
      const int fields = with_fields ? count_fields(loop, operands[head]) : 1;
      if (!is_free(head) || (with_fields && fields == 1)) continue;
      operands[head].fields = fields;
      for (std::size_t other = 0; other < count; ++other) {
        for (int field = 0; field < fields && other != head && is_free(other); ++field) {
          if (!runs_beside(operands[head], operands[other], field)) continue;
          places[other] = {head, field};
          operands[other].fields = 0;
        }
      }
    }
  }

  for (PortMap::Entry& entry : ports.entries) {
    const Place place = places[entry.port];
    int port = place.field;
    for (std::size_t i = 0; i < place.head; ++i) port += operands[i].fields;
    entry.port = static_cast<std::uint16_t>(port);
  }
  std::erase_if(operands, [](const Operand& operand) { return operand.fields == 0; });
}

}  // namespace

std::vector<Loop> cut_to_index_blocks(Loop& loop) {
  const auto [index, blocks] = find_index_blocks(loop);
  if (index == nullptr) return {};
  const std::int64_t extent = loop.extents[blocks.axis];
  const std::int64_t head = -index->address & (blocks.copies - 1);
  const std::int64_t middle = (extent - head) / blocks.copies * blocks.copies;
  if (middle <= 0) return {};

  std::vector<Loop> ends;
  for (const auto& [start, stop] : {std::pair{std::int64_t{0}, head}, {head + middle, extent}}) {
    if (start == stop) continue;
    ends.emplace_back(loop).narrow(blocks.axis, start, stop - start);
    simplify(ends.back());
  }
  loop.narrow(blocks.axis, head, middle);
  return ends;
}

PortMap one_port_each(const Loop& loop) {
  PortMap ports;
  ports.entries.reserve(loop.operands.size());
  for (std::size_t i = 0; i < loop.operands.size(); ++i) {
    ports.entries.push_back({static_cast<std::uint16_t>(i)});
  }
  return ports;
}

PortMap assign_ports(Loop& loop) {
  PortMap ports;
  if (const std::optional<Unrolling> unrolling = choose_unrolling(loop)) {
    unroll(loop, ports, *unrolling);
  } else {
    ports = one_port_each(loop);
  }
  join_operands(loop, ports);
  return ports;
}

}  // namespace fusewise::kernel
