#include "kernel/ports.hpp"

#include <algorithm>

namespace fusewise::kernel {
namespace {

constexpr std::int64_t max_fields = 8;

/// Afterwards each entry's `port` is an operand's position.
void unroll(Loop& loop, PortMap& ports, Unrolling unrolling) {
  const auto [axis, copies, cost] = unrolling;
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
  loop.cost = cost;
  simplify(loop);
}

/// Whether `b` moves as `a` does, `distance` fields after it.
bool runs_beside(const Operand& a, const Operand& b, std::int64_t distance) {
  return b.address == a.address + distance * a.address_step() && a.role == b.role &&
         a.bits == b.bits && a.anchor == b.anchor && a.strides == b.strides &&
         a.repeat == b.repeat && a.indexed_bytes == b.indexed_bytes &&
         a.indexed_alignment == b.indexed_alignment;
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

void find_rereads(Loop& loop) {
  for (auto operand = loop.operands.begin(); operand != loop.operands.end(); ++operand) {
    const auto source = std::find_if(loop.operands.begin(), operand, [&](const Operand& earlier) {
      return earlier.rereads < 0 && reads_nearby(loop, earlier, *operand);
    });
    if (source != operand)
      operand->rereads = static_cast<std::int16_t>(source - loop.operands.begin());
  }
}

}  // namespace

PortMap one_port_each(const Loop& loop) {
  PortMap ports;
  ports.entries.reserve(loop.operands.size());
  for (std::size_t i = 0; i < loop.operands.size(); ++i) {
    ports.entries.push_back({static_cast<std::uint16_t>(i)});
  }
  return ports;
}

PortMap assign_ports(Loop& loop, const Formula& formula, Sharing sharing) {
  PortMap ports;
  if (const std::optional<Unrolling> unrolling = choose_unrolling(loop, formula, sharing)) {
    unroll(loop, ports, *unrolling);
  } else {
    ports = one_port_each(loop);
  }
  join_operands(loop, ports);
  find_rereads(loop);
  return ports;
}

}  // namespace fusewise::kernel
