#include "kernel/loop.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace fusewise::kernel {
namespace {

void reverse_axis(Loop& loop, std::size_t axis) {
  for (Operand& operand : loop.operands) {
    operand.address += (loop.extents[axis] - 1) * operand.strides[axis] * operand.address_step();
    operand.strides[axis] = -operand.strides[axis];
  }
}

/// Axes along which the leader stands still go outermost.
void order_axes(Loop& loop, const Operand& leader) {
  const auto step = [&](std::size_t axis) {
    return leader.strides[axis] == 0 ? max_size : leader.strides[axis];
  };
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    if (step(axis) < 0) reverse_axis(loop, axis);
    for (std::size_t i = axis; i > 0 && step(i - 1) < step(i); --i) swap_axes(loop, i - 1, i);
  }
}

void merge_axes(Loop& loop) {
  std::size_t rank = 0;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    const std::int64_t extent = loop.extents[axis];
    if (extent == 1) continue;
    if (rank == 0 || !steps_evenly(loop, rank - 1, axis)) loop.extents[rank++] = 1;
    loop.extents[rank - 1] *= extent;
    for (Operand& operand : loop.operands) operand.strides[rank - 1] = operand.strides[axis];
  }
  if (rank == 0) {
    loop.extents = {1};
    for (Operand& operand : loop.operands) operand.strides = {1};
    return;
  }
  while (loop.rank() > rank) {
    loop.extents.pop_back();
    for (Operand& operand : loop.operands) operand.strides.pop_back();
  }
}

void simplify_rows(Loop& loop, std::size_t reduced) {
  const Operand& leader = loop.leader();
  for (; reduced < loop.inner(); ++reduced) swap_axes(loop, reduced, reduced + 1);
  const std::int64_t length = loop.extents.back();
  loop.extents.pop_back();
  std::vector<std::int64_t> steps;
  steps.reserve(loop.operands.size());
  for (Operand& operand : loop.operands) {
    steps.push_back(operand.strides.back());
    operand.strides.pop_back();
  }

  order_axes(loop, leader);
  merge_axes(loop);

  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (loop.extents.back() == 1) loop.operands[i].strides = {0};
    loop.operands[i].strides.push_back(steps[i]);
  }
  loop.extents.push_back(length);
  loop.reduced = loop.inner();
  const std::int64_t across = leader.strides[loop.inner() - 1];
  if (across != 0 && across < std::abs(leader.strides.back())) turn_rows(loop);
}

}  // namespace

std::string describe(const Operand& operand, std::string_view access) {
  if (operand.role == Role::index) return "index";
  return fmt::format("{} {}{}-bit {}", operand.role == Role::load ? "load" : "store",
                     operand.fields == 1 ? "" : fmt::format("{}x", operand.fields), operand.bits,
                     access);
}

const Operand& Loop::leader() const {
  if (reduced) {
    return *std::ranges::max_element(operands, {}, [&](const Operand& operand) {
      return is_per_row(operand) ? -1 : bytes_of(operand);
    });
  }
  return *std::ranges::max_element(operands, {}, [&](const Operand& operand) {
    if (operand.role == Role::store) return operand.bits * operand.fields;
    return &operand == &operands.back() ? 1 : 0;
  });
}

bool Loop::stores_any(bool per_row) const {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return operand.role == Role::store && is_per_row(operand) == per_row;
  });
}

Footprint Loop::footprint_of(const Operand& operand) const {
  Footprint footprint{operand.address, operand.bits, extents, operand.strides};
  if (operand.repeat > 1) footprint.shape[row_axis()] = ceil_divide(row_length(), operand.repeat);
  return footprint;
}

std::int64_t Loop::bytes_of(const Operand& operand) const {
  if (operand.role == Role::index || operand.role == Role::workspace) return 0;
  std::int64_t count = operand.fields;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (operand.strides[axis] != 0) count *= extents[axis];
  }
  if (operand.repeat > 1) count = ceil_divide(count, operand.repeat);
  return operand.bits == 4 ? ceil_divide(count, 2) : count * (operand.bits / 8);
}

std::int64_t Loop::bytes() const {
  std::int64_t total = 0;
  for (const Operand& operand : operands) total += bytes_of(operand);
  return total;
}

void Loop::narrow(std::size_t axis, std::int64_t start, std::int64_t count) {
  extents[axis] = count;
  for (Operand& operand : operands) {
    operand.address += start * operand.strides[axis] * operand.address_step();
  }
}

void swap_axes(Loop& loop, std::size_t a, std::size_t b) {
  std::swap(loop.extents[a], loop.extents[b]);
  for (Operand& operand : loop.operands) std::swap(operand.strides[a], operand.strides[b]);
}

bool moves_in_step(const Loop& loop, const Operand& load, const Operand& store) {
  if (load.role != Role::load || store.role != Role::store || load.repeat > 1) return false;
  // One thread could store a row's value before another has loaded it for its elements.
  if (loop.is_per_row(store) && loop.stores_any(/*per_row=*/false)) return false;
  return load.bits == store.bits && same_strides(loop.extents, load.strides, store.strides);
}

bool steps_evenly(const Loop& loop, std::size_t outer, std::size_t inner) {
  return std::ranges::all_of(loop.operands, [&](const Operand& operand) {
    return operand.strides[outer] == operand.strides[inner] * loop.extents[inner];
  });
}

void simplify(Loop& loop) {
  if (loop.reduced) return simplify_rows(loop, *loop.reduced);
  order_axes(loop, loop.leader());
  merge_axes(loop);
}

void turn_rows(Loop& loop) {
  swap_axes(loop, loop.inner() - 1, loop.inner());
  loop.reduced = loop.is_across() ? loop.inner() : loop.inner() - 1;
}

void flatten_rows(Loop& loop) {
  if (!loop.reduced) return;
  if (!loop.stores_any(/*per_row=*/false)) {
    loop.extents[*loop.reduced] = 1;
  } else if (loop.stores_any(/*per_row=*/true)) {
    return;
  }
  loop.reduced.reset();
}

bool transposes(const Loop& rows) {
  constexpr std::int64_t min_size = 1 << 16, min_run_bytes = 32;
  if (rows.size() < min_size || !rows.stores_any(/*per_row=*/false)) return false;
  Loop plain{rows.extents, rows.operands};
  std::erase_if(plain.operands, [&](const Operand& operand) {
    return rows.is_per_row(operand) || operand.repeat > 1 ||
           (operand.role != Role::store && 8 * rows.bytes_of(operand) < rows.bytes());
  });
  simplify(plain);
  return std::ranges::any_of(plain.operands, [&](const Operand& operand) {
    return crossing_axis(plain, operand, min_run_bytes).has_value();
  });
}

std::optional<std::size_t> crossing_axis(const Loop& loop, const Operand& operand,
                                         std::int64_t min_run_bytes) {
  if (operand.role == Role::index) return std::nullopt;
  const auto step = [&](std::size_t axis) { return std::abs(operand.strides[axis]); };
  std::int64_t run_bits = std::int64_t{operand.bits} * operand.fields;
  for (std::size_t axis = loop.inner(); axis > 0 && run_bits < 8 * min_run_bytes; --axis) {
    std::size_t nearest = axis;
    for (std::size_t outer = 0; outer < axis; ++outer) {
      if (step(outer) != 0 && step(outer) < step(nearest)) nearest = outer;
    }
    // Elements a cache line apart share nothing, in whatever order they are read.
    constexpr std::int64_t line_bits = 64 * 8;
    if (nearest != axis) {
      const bool shares_lines = step(nearest) * operand.bits < std::max(line_bits, 2 * run_bits);
      return shares_lines ? std::optional(nearest) : std::nullopt;
    }
    run_bits *= loop.extents[axis];
  }
  return std::nullopt;
}

}  // namespace fusewise::kernel
