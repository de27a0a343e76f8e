#include "cuda/contract/factors.hpp"

#include <algorithm>
#include <bit>

namespace fusewise::gpu {
namespace {

using kernel::Factor;
using kernel::Operand;
using kernel::ProductLoop;
using kernel::Role;
using kernel::Side;

int repeat_along(ProductLoop parts, const Operand& operand, std::size_t axis) {
  if (axis == parts.k_axis()) return operand.repeat;
  return axis == parts.row_axis() ? operand.row_repeat : operand.column_repeat;
}

/// The widest vectors that need no bounds within them, and in which the dense operands move whole.
int choose_max_lanes(ProductLoop parts, const Factor& factor) {
  constexpr int max_result_bits = 512, max_scattered_lanes = 8, max_cost = 512;
  const std::size_t axis = lane_axis(parts, factor);
  const auto suits = [&](int lanes, const Operand& operand) {
    const Access access = choose_access(parts, factor, operand, lanes);
    const int repeat = repeat_along(parts, operand, axis);
    if (repeat > 1) return repeat % lanes == 0;
    if (operand.role == Role::index || access == Access::broadcast) return true;
    if (is_vector(access))
      return lanes <= widest_lanes(operand) * (is_dense(parts, factor, operand) ? 1 : 4);
    return lanes <= max_scattered_lanes &&
           (access == Access::strided || !is_dense(parts, factor, operand));
  };
  int lanes = std::min(32, max_result_bits / bit_width(parts.product.format.dtypes[factor.side]));
  for (; lanes > 1; lanes /= 2) {
    const bool fits = factor.is_plain ||
                      (parts.loop.extents[axis] % lanes == 0 && lanes * factor.cost <= max_cost);
    if (fits && std::ranges::all_of(parts.operands_of(factor), std::bind_front(suits, lanes)))
      break;
  }
  return lanes;
}

std::optional<std::size_t> find_only_dense_operand(ProductLoop parts, const Factor& factor) {
  if (factor.is_plain || !is_k_major(parts, factor.side)) return std::nullopt;
  std::optional<std::size_t> found;
  for (std::size_t i = factor.first_operand; const Operand& operand : parts.operands_of(factor)) {
    const bool is_still = operand.strides.back() == 0 ||
                          (operand.repeat > 1 && std::has_single_bit<unsigned>(operand.repeat));
    if (is_dense(parts, factor, operand)) {
      if (found || operand.bits > 16 ||
          choose_access(parts, factor, operand, widest_lanes(operand)) != Access::vector)
        return std::nullopt;
      found = i;
    } else if (operand.role != Role::load || !is_still) {
      return std::nullopt;
    }
    ++i;
  }
  return found;
}

}  // namespace

bool is_k_major(ProductLoop parts, Side side) {
  if (parts.product.format.is_k_major) return true;
  for (const Factor& factor : parts.product.factors) {
    if (factor.side == side && factor.is_plain) return parts.matrix_of(factor).is_row_major;
  }
  const Operand& largest = *std::ranges::max_element(
      parts.operands_of(parts.factor(side)), {},
      [&](const Operand& operand) { return parts.loop.bytes_of(operand); });
  const std::int64_t along_lines = std::abs(largest.strides[parts.axis_of(side)]);
  return along_lines == 0 || std::abs(largest.strides.back()) <= along_lines;
}

std::size_t lane_axis(ProductLoop parts, const Factor& factor) {
  return is_k_major(parts, factor.side) ? parts.k_axis() : parts.axis_of(factor.side);
}

Access choose_access(ProductLoop parts, const Factor& factor, const Operand& operand, int lanes) {
  const std::size_t axis = lane_axis(parts, factor);
  if (repeat_along(parts, operand, axis) > 1) return Access::broadcast;
  if (!factor.is_plain) return choose_access(parts.loop, operand, axis, lanes);
  // A copy is a vector even along an axis of one element.
  Operand contiguous = operand;
  contiguous.strides[axis] = 1;
  return choose_access(parts.loop, contiguous, axis, lanes);
}

bool is_dense(ProductLoop parts, const Factor& factor, const Operand& operand) {
  const auto moves_along = [&](std::size_t axis) {
    return (operand.strides[axis] != 0 || parts.loop.extents[axis] == 1) &&
           repeat_along(parts, operand, axis) == 1;
  };
  return operand.role == Role::load && moves_along(parts.k_axis()) &&
         moves_along(parts.axis_of(factor.side));
}

FactorTraffic::FactorTraffic(ProductLoop parts, const Factor& factor)
    : is_plain(factor.is_plain),
      is_k_major(gpu::is_k_major(parts, factor.side)),
      max_lanes(choose_max_lanes(parts, factor)),
      dense_operand(find_only_dense_operand(parts, factor)) {
  constexpr double instructions_of_load = 4, instructions_of_store = 6, instructions_per_cost = 0.6;
  if (!is_plain)
    instructions = 0.5 + instructions_per_cost * factor.cost + instructions_of_store / max_lanes;
  for (const Operand& operand : parts.operands_of(factor)) {
    if (is_dense(parts, factor, operand)) bytes += operand.bits / 8.0;
    if (is_plain || operand.role == Role::index) continue;
    if (operand.repeat > 1) other_words += 1.0 / operand.repeat;
    const Access access = choose_access(parts, factor, operand, max_lanes);
    const bool is_one_load = is_vector(access) || access == Access::broadcast;
    const int bits = is_vector(access) ? max_lanes * operand.bits
                                       : (is_one_load ? 1 : max_lanes) * std::max(operand.bits, 32);
    words += static_cast<double>(ceil_divide(bits, 32)) / max_lanes;
    instructions += instructions_of_load / (is_one_load ? max_lanes : 1);
  }
}

}  // namespace fusewise::gpu
