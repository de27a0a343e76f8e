#include "kernel/loop.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <span>

#include "core/view.hpp"

namespace fusewise::kernel {
namespace {

/// An operand that is read in shorter runs needs transposing.
constexpr std::int64_t sector_bytes = 32;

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

/// An axis that is taken out of a loop.
struct Axis {
  std::int64_t extent;
  /// For each operand.
  std::vector<std::int64_t> strides;
};

Axis remove_axis(Loop& loop, std::size_t axis) {
  for (; axis < loop.inner(); ++axis) swap_axes(loop, axis, axis + 1);
  Axis removed{loop.extents.back(), {}};
  removed.strides.reserve(loop.operands.size());
  loop.extents.pop_back();
  for (Operand& operand : loop.operands) {
    removed.strides.push_back(operand.strides.back());
    operand.strides.pop_back();
  }
  return removed;
}

void insert_axis(Loop& loop, std::size_t axis, const Axis& added) {
  loop.extents.push_back(added.extent);
  for (std::size_t i = 0; i < added.strides.size(); ++i)
    loop.operands[i].strides.push_back(added.strides[i]);
  for (std::size_t i = loop.inner(); i > axis; --i) swap_axes(loop, i - 1, i);
}

/// Takes the reduced axes out, in the order that they are reduced.
std::vector<Axis> remove_reduced_axes(Loop& loop, std::size_t leader) {
  std::vector<Axis> axes;
  axes.push_back(remove_axis(loop, loop.row_axis()));
  while (loop.outer_reduced > 0) axes.push_back(remove_axis(loop, --loop.outer_reduced));
  if (!loop.is_ordered) {
    std::ranges::stable_sort(axes, {},
                             [&](const Axis& axis) { return std::abs(axis.strides[leader]); });
  }
  for (std::size_t i = axes.size() - 1; i > 0; --i) {
    Axis& inner = axes[i - 1];
    // In the pairwise tree of a longer axis, only runs of 2^k elements are subtrees.
    const bool keeps_order =
        !loop.is_ordered || std::has_single_bit(static_cast<std::uint64_t>(inner.extent));
    const auto whole_run = [&](std::int64_t stride) { return stride * inner.extent; };
    if (!keeps_order || !std::ranges::equal(inner.strides, axes[i].strides, {}, whole_run))
      continue;
    inner.extent *= axes[i].extent;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return axes;
}

/// The offset into indexed rows, if a row program reduces across such rows, as a bag of embeddings
/// does.
const Operand* find_indexed_across(const Loop& loop) {
  const auto found = std::ranges::find_if(loop.operands, [&](const Operand& operand) {
    return operand.indexed_bytes != 0 && loop.is_per_row(operand);
  });
  return found != loop.operands.end() &&
                 loop.bytes_of(loop.leader()) < loop.size() * found->indexed_bytes / 2
             ? &*found
             : nullptr;
}

/// For a row program whose reduced axis is the last.
bool is_better_across(const Loop& loop) {
  const std::size_t axis = loop.inner() - 1;
  if (const Operand* indexed = find_indexed_across(loop))
    return indexed->strides[axis] == indexed->indexed_bytes;
  // Each row gathers from a start of its own, so only its own elements can be neighbours.
  constexpr std::int64_t min_gathered_run = 32;
  const auto loads_along_row = [&](const Operand& operand) {
    return operand.role == Role::load && !loop.is_per_row(operand);
  };
  if (loop.gathers && loop.reuses_loads() && std::ranges::none_of(loop.operands, loads_along_row) &&
      loop.row_length() >= min_gathered_run)
    return false;
  const auto lies_across = [&](const Operand& operand) {
    return loop.is_per_row(operand) || operand.role == Role::index ||
           std::abs(operand.strides[axis]) <= 1;
  };
  if (vector_axis_in_cache(loop) == axis && loop.only_reduces_reused() &&
      std::ranges::all_of(loop.operands, lies_across)) {
    return true;
  }
  const Strides& strides = loop.leader().strides;
  // Neighbouring windows that overlap are as near as the elements of one, and there are more.
  constexpr std::int64_t max_window_step = 4;
  if (const std::int64_t step = std::abs(strides[axis]);
      step != 0 && step <= max_window_step && step < std::abs(strides.back()) * loop.row_length() &&
      vector_axis_in_cache(loop) == axis) {
    return true;
  }
  return strides[axis] != 0 && std::abs(strides[axis]) < std::abs(strides.back());
}

void simplify_rows(Loop& loop) {
  const Operand* leader = &loop.leader();
  const std::size_t position = leader - loop.operands.data();
  if (const Operand* indexed = find_indexed_across(loop)) {
    leader = indexed;
  } else if (loop.only_reduces_reused()) {
    leader = &*std::ranges::max_element(loop.operands, {}, [](const Operand& operand) {
      return operand.role == Role::store ? operand.bits : 0;
    });
  }
  const std::vector<Axis> reduced = remove_reduced_axes(loop, position);
  std::optional<Axis> summed;
  if (loop.summed_rows() > 1) summed = remove_axis(loop, 0);
  order_axes(loop, *leader);
  merge_axes(loop);
  if (loop.extents.back() == 1) {
    for (Operand& operand : loop.operands) operand.strides = {0};
  }
  for (const Axis& axis : std::span(reduced).subspan(1)) insert_axis(loop, 0, axis);
  if (summed) insert_axis(loop, 0, *summed);
  insert_axis(loop, loop.rank(), reduced[0]);
  loop.outer_reduced = reduced.size() - 1;
  loop.reduced = loop.inner();
  if (!summed && is_better_across(loop)) turn_rows(loop);
}

}  // namespace

std::string describe(const Operand& operand, std::string_view access) {
  if (operand.indexed_bytes != 0)
    return fmt::format("indexed {}-bit {}", operand.moved_bits(), access);
  if (operand.role == Role::index) return "index";
  return fmt::format("{} {}{}-bit {}", operand.role == Role::load ? "load" : "store",
                     operand.fields == 1 ? "" : fmt::format("{}x", operand.fields), operand.bits,
                     access);
}

std::int64_t Loop::row_size() const {
  return std::accumulate(extents.begin(), extents.begin() + outer_reduced, row_length(),
                         std::multiplies());
}

bool Loop::reuses_loads() const {
  constexpr std::int64_t min_reuse = 8;
  return std::ranges::all_of(operands, [&](const Operand& operand) {
    if (operand.role != Role::load) return operand.indexed_bytes == 0;
    // A row's own value is held in a register, so fewer uses pay for it.
    const std::int64_t reuse = is_per_row(operand) ? min_reuse / 2 : min_reuse;
    return bytes_of(operand) * 8 / (operand.bits * operand.fields) <= size() / reuse;
  });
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

int Loop::summed_rows() const {
  return std::ranges::max_element(operands, {}, &Operand::summed_rows)->summed_rows;
}

bool Loop::stores_any(bool per_row) const {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return operand.role == Role::store && is_per_row(operand) == per_row;
  });
}

Footprint Loop::footprint_of(const Operand& operand) const {
  Footprint footprint{operand.address, operand.bits, extents, operand.strides};
  if (operand.repeat > 1) footprint.shape[row_axis()] = ceil_divide(row_length(), operand.repeat);
  const auto shorten = [&](std::size_t from_end, int repeat) {
    if (repeat == 1) return;
    std::int64_t& extent = footprint.shape[rank() - from_end];
    extent = ceil_divide(extent, repeat);
  };
  shorten(3, operand.row_repeat);
  shorten(2, operand.column_repeat);
  return footprint;
}

std::int64_t Loop::bytes_of(const Operand& operand) const {
  if (operand.role == Role::index) return 0;
  std::int64_t count = operand.fields;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (operand.strides[axis] != 0) count *= extents[axis];
  }
  const std::int64_t run = std::int64_t{operand.repeat} * operand.row_repeat *
                           operand.column_repeat * operand.summed_rows;
  // Windows that overlap name an element many times.
  count = run > 1 ? ceil_divide(count, run)
                  : std::min(count, span_of(extents, operand.strides) - 1 + operand.fields);
  return operand.bits == 4 ? ceil_divide(count, 2) : count * (operand.bits / 8);
}

std::int64_t Loop::bytes() const {
  std::int64_t total = 0;
  for (const Operand& operand : operands) {
    if (operand.rereads < 0) total += bytes_of(operand) + operand.indexed_bytes * size();
  }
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

void reverse_axis(Loop& loop, std::size_t axis) {
  for (Operand& operand : loop.operands) {
    operand.address += (loop.extents[axis] - 1) * operand.strides[axis] * operand.address_step();
    operand.strides[axis] = -operand.strides[axis];
  }
}

bool moves_in_step(const Loop& loop, const Operand& load, const Operand& store) {
  if (load.role != Role::load || store.role != Role::store) return false;
  if (load.repeat > 1 || load.row_repeat > 1 || load.column_repeat > 1) return false;
  // One thread could store a row's value before another has loaded it for its elements.
  if (loop.is_per_row(store) && loop.stores_any(/*per_row=*/false)) return false;
  return load.bits == store.bits && same_strides(loop.extents, load.strides, store.strides);
}

bool reads_nearby(const Loop& loop, const Operand& a, const Operand& b) {
  if (a.role != Role::load || b.role != Role::load || a.anchor != b.anchor || a.bits != b.bits ||
      a.fields != b.fields || a.repeat != b.repeat || a.strides != b.strides ||
      (b.address - a.address) % a.bits != 0) {
    return false;
  }
  std::int64_t distance = (b.address - a.address) / a.bits;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    if (a.strides[axis] != 0) axes.emplace_back(std::abs(a.strides[axis]), loop.extents[axis]);
  }
  std::ranges::sort(axes, std::greater());
  for (const auto& [stride, extent] : axes) {
    const std::int64_t shift = (std::abs(distance) + stride / 2) / stride;
    if (3 * shift > extent) continue;
    distance -= (distance < 0 ? -shift : shift) * stride;
  }
  return distance == 0;
}

bool steps_evenly(const Loop& loop, std::size_t outer, std::size_t inner) {
  return std::ranges::all_of(loop.operands, [&](const Operand& operand) {
    return operand.strides[outer] == operand.strides[inner] * loop.extents[inner];
  });
}

void simplify(Loop& loop) {
  if (loop.reduced) return simplify_rows(loop);
  order_axes(loop, loop.leader());
  merge_axes(loop);
}

void set_reduced_axes(Loop& loop, Axes axes) {
  for (std::size_t i = 1; i < axes.size(); ++i) {
    const auto place = static_cast<std::int64_t>(axes.size() - 1 - i), axis = axes[i];
    swap_axes(loop, place, axis);
    for (std::int64_t& each : axes) each = each == place ? axis : each == axis ? place : each;
  }
  loop.reduced = axes[0];
  loop.outer_reduced = axes.size() - 1;
}

std::size_t vector_axis_in_cache(const Loop& loop) {
  if (!loop.reduced || loop.is_across() || loop.stores_any(/*per_row=*/false)) return loop.inner();
  constexpr std::int64_t min_neighbours = 16, max_row_size = 1024;
  const std::int64_t neighbours = loop.extents[loop.inner() - 1];
  const bool has_many = neighbours >= min_neighbours && 2 * neighbours >= loop.row_size();
  return loop.inner() - (has_many && loop.row_size() <= max_row_size ? 1 : 0);
}

void turn_rows(Loop& loop) {
  swap_axes(loop, loop.inner() - 1, loop.inner());
  loop.reduced = loop.is_across() ? loop.inner() : loop.inner() - 1;
}

void flatten_rows(Loop& loop) {
  if (!loop.reduced || loop.summed_rows() > 1) return;
  if (!loop.stores_any(/*per_row=*/false)) {
    for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
      if (loop.is_reduced(axis)) loop.extents[axis] = 1;
    }
  } else if (loop.stores_any(/*per_row=*/true)) {
    return;
  }
  loop.reduced.reset();
  loop.outer_reduced = 0;
}

bool transposes(const Loop& rows) {
  constexpr std::int64_t min_size = 1 << 16;
  if (rows.size() < min_size || !rows.stores_any(/*per_row=*/false)) return false;
  Loop plain{rows.extents, rows.operands};
  std::erase_if(plain.operands, [&](const Operand& operand) {
    return rows.is_per_row(operand) || operand.repeat > 1 ||
           (operand.role != Role::store && 8 * rows.bytes_of(operand) < rows.bytes());
  });
  simplify(plain);
  return std::ranges::any_of(plain.operands, [&](const Operand& operand) {
    return crossing_axis(plain, operand, sector_bytes).has_value();
  });
}

bool transposes_taps(Loop loop) {
  constexpr int min_extra_taps = 3;
  simplify(loop);
  int extra_taps = 0, stores = 0;
  for (auto tap = loop.operands.begin(); tap != loop.operands.end(); ++tap) {
    stores += tap->role == Role::store ? 1 : 0;
    const auto is_near = [&](const Operand& other) {
      return other.address != tap->address && reads_nearby(loop, other, *tap);
    };
    if (crossing_axis(loop, *tap, sector_bytes) && std::any_of(loop.operands.begin(), tap, is_near))
      ++extra_taps;
  }
  return extra_taps >= min_extra_taps * stores;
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
