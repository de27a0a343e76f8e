#include "plan/wiring.hpp"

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
bool steps_in_groups(const Loop& loop, const Operand& operand, Unrolling unrolling) {
  if (operand.role != Role::index || operand.index_group == 1) return false;
  if (!std::has_single_bit(static_cast<unsigned>(unrolling.copies))) return false;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    const std::int64_t stride = operand.strides[axis];
    if (axis == unrolling.axis ? stride != 1 : stride % unrolling.copies != 0) return false;
  }
  return true;
}

std::pair<const Operand*, Unrolling> find_index_groups(const Loop& loop) {
  if (loop.reduced) return {};
  for (const Operand& operand : loop.operands) {
    if (operand.index_group == 1 || !has_room_for(loop, operand.index_group)) continue;
    for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
      const Unrolling unrolling{axis, operand.index_group};
      if (steps_in_groups(loop, operand, unrolling)) return {&operand, unrolling};
    }
  }
  return {};
}

std::optional<Unrolling> choose_unrolling(const Loop& loop) {
  if (const auto [index, groups] = find_index_groups(loop);
      index != nullptr && index->address % groups.copies == 0 &&
      loop.extents[groups.axis] % groups.copies == 0) {
    return groups;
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

/// Afterwards each wire's `port` is an operand's position.
void unroll(Loop& loop, Wiring& wiring, Unrolling unrolling) {
  const auto [axis, copies] = unrolling;
  std::vector<Operand> unrolled;
  wiring = {.copies = copies, .wires = {}};
  for (int copy = 0; copy < copies; ++copy) {
    for (const Operand& original : loop.operands) {
      wiring.wires.push_back({static_cast<std::uint16_t>(unrolled.size())});
      Operand& operand = unrolled.emplace_back(original);
      if (steps_in_groups(loop, original, unrolling) && original.address % copies == 0) {
        wiring.wires.back().index_residue = static_cast<std::int16_t>(copy);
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
         a.bits == b.bits && a.region == b.region && a.strides == b.strides && a.repeat == b.repeat;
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

void join_operands(Loop& loop, Wiring& wiring) {
  std::vector<Operand>& operands = loop.operands;
  const std::size_t count = operands.size();

  // For each operand, the one that it joins and its field there. Joined operands get no fields.
  struct Seat {
    std::size_t host;
    int field;
  };
  std::vector<Seat> seats;
  seats.reserve(count);
  for (std::size_t i = 0; i < count; ++i) seats.push_back({i, 0});
  const auto is_free = [&](std::size_t i) { return operands[i].fields == 1; };
  for (const bool with_fields : {true, false}) {
    for (std::size_t host = 0; host < count; ++host) {
      const int fields = with_fields ? count_fields(loop, operands[host]) : 1;
      if (!is_free(host) || (with_fields && fields == 1)) continue;
      operands[host].fields = fields;
      for (std::size_t guest = 0; guest < count; ++guest) {
        for (int field = 0; field < fields && guest != host && is_free(guest); ++field) {
          if (!runs_beside(operands[host], operands[guest], field)) continue;
          seats[guest] = {host, field};
          operands[guest].fields = 0;
        }
      }
    }
  }

  for (Wiring::Wire& wire : wiring.wires) {
    const Seat seat = seats[wire.port];
    int port = seat.field;
    for (std::size_t i = 0; i < seat.host; ++i) port += operands[i].fields;
    wire.port = static_cast<std::uint16_t>(port);
  }
  std::erase_if(operands, [](const Operand& operand) { return operand.fields == 0; });
}

}  // namespace

std::vector<Loop> cut_to_index_groups(Loop& loop) {
  const auto [index, groups] = find_index_groups(loop);
  if (index == nullptr) return {};
  const std::int64_t extent = loop.extents[groups.axis];
  const std::int64_t head = -index->address & (groups.copies - 1);
  const std::int64_t middle = (extent - head) / groups.copies * groups.copies;
  if (middle <= 0) return {};

  std::vector<Loop> ends;
  for (const auto& [start, stop] : {std::pair{std::int64_t{0}, head}, {head + middle, extent}}) {
    if (start == stop) continue;
    ends.emplace_back(loop).narrow(groups.axis, start, stop - start);
    simplify(ends.back());
  }
  loop.narrow(groups.axis, head, middle);
  return ends;
}

Wiring wire_straight(const Loop& loop) {
  Wiring wiring;
  wiring.wires.reserve(loop.operands.size());
  for (std::size_t i = 0; i < loop.operands.size(); ++i) {
    wiring.wires.push_back({static_cast<std::uint16_t>(i)});
  }
  return wiring;
}

Wiring wire(Loop& loop) {
  Wiring wiring;
  if (const std::optional<Unrolling> unrolling = choose_unrolling(loop)) {
    unroll(loop, wiring, *unrolling);
  } else {
    wiring = wire_straight(loop);
  }
  join_operands(loop, wiring);
  return wiring;
}

}  // namespace fusewise::kernel
