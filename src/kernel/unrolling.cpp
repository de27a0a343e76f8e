#include "kernel/unrolling.hpp"

#include <algorithm>
#include <bit>
#include <string>
#include <unordered_map>

namespace fusewise::kernel {
namespace {

constexpr std::int64_t max_tiny_extent = 4;
constexpr int max_operands = 48, max_cost = 768;
/// Smaller loops gain too little to be worth a kernel of their own, or another for their ends.
constexpr std::int64_t min_size = 256, min_size_to_share = 1 << 16, min_size_to_cut = 1 << 22;

Unrolling without_sharing(const Loop& loop, std::size_t axis, std::int64_t copies) {
  return {axis, static_cast<int>(copies), static_cast<int>(copies * loop.cost)};
}

bool has_room_for(const Loop& loop, std::int64_t copies) {
  return loop.size() >= min_size && loop.cost * copies <= max_cost &&
         std::ssize(loop.operands) * copies <= max_operands;
}

std::pair<const Operand*, Unrolling> find_index_blocks(const Loop& loop) {
  if (loop.reduced) return {};
  for (const Operand& operand : loop.operands) {
    if (operand.index_block == 1 || !has_room_for(loop, operand.index_block)) continue;
    for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
      const Unrolling unrolling = without_sharing(loop, axis, operand.index_block);
      if (steps_in_blocks(loop, operand, unrolling)) return {&operand, unrolling};
    }
  }
  return {};
}

/// One that is innermost, or that interleaves with the innermost in memory.
std::optional<Unrolling> find_tiny_axis(const Loop& loop) {
  if (loop.rank() == 1 || loop.reduced == loop.inner()) return std::nullopt;
  for (std::size_t axis = loop.rank(); axis-- > 0;) {
    const std::int64_t extent = loop.extents[axis];
    if (extent > max_tiny_extent || !has_room_for(loop, extent) || loop.is_reduced(axis)) continue;
    const auto interleaves = [&](const Operand& operand) {
      return std::abs(operand.strides[axis]) == 1 && operand.strides.back() == extent;
    };
    if (axis == loop.inner() || std::ranges::any_of(loop.operands, interleaves))
      return without_sharing(loop, axis, extent);
  }
  return std::nullopt;
}

/// What some copies of a formula do, with all that is equal counted once.
struct SharedWork {
  int all_operands = 0;
  /// Those that the innermost loop steps through.
  int operands = 0;
  int cost = 0;
  /// The cost and the accesses, but for what the innermost loop does only once anyway.
  int per_element = 0;

  SharedWork(const Loop& loop, const Formula& formula, std::size_t axis, int copies) {
    constexpr int access_cost = 2;
    struct Value {
      std::size_t number;
      bool varies;
    };
    std::unordered_map<std::string, std::size_t> numbers;
    std::vector<Value> values(formula.terms.size());
    Key key;
    for (int copy = 0; copy < copies; ++copy) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const Formula::Term& term = formula.terms[i];
        key.clear();
        Formula::add_operation(key, term);
        bool varies = false;
        for (const std::size_t input : term.used_inputs()) {
          key.add(values[input].number);
          varies = varies || (values[input].varies && !formula.terms[input].is_total());
        }
        if (term.has_operand()) {
          const Operand& operand = loop.operands[term.position];
          key.add(operand.anchor,
                  operand.address + copy * operand.strides[axis] * operand.address_step());
          key.add_dims(operand.strides);
          varies = !loop.is_per_row(operand) && (loop.reduced || operand.strides.back() != 0);
        } else {
          key.add(term.position);
        }
        const auto [entry, is_new] = numbers.try_emplace(std::string(key.bytes()), numbers.size());
        values[i] = {entry->second, varies};
        if (!is_new) continue;
        const int parts = term.has_operand() ? static_cast<int>(count_parts(term.dtype)) : 0;
        all_operands += parts;
        operands += varies ? parts : 0;
        cost += term.cost();
        if (varies) per_element += term.has_operand() ? access_cost : term.cost();
      }
    }
  }
};

/// Whether it reads one tensor at several offsets, as a stencil does.
bool has_taps(const Loop& loop) {
  return std::ranges::any_of(loop.operands, [&](const Operand& a) {
    return std::ranges::any_of(loop.operands, [&](const Operand& b) {
      return a.address != b.address && reads_nearby(loop, a, b);
    });
  });
}

/// The most that divide the extent, unless the loop is large enough to lose its end.
int choose_copies(const Loop& loop, std::int64_t extent, int most) {
  if (extent <= max_tiny_extent) return static_cast<int>(extent);
  if (loop.size() >= min_size_to_cut && extent >= 16 * most) return most;
  while (extent % most != 0) --most;
  return most;
}

/// The axis whose copies share the most, if that is worth their registers.
std::optional<Unrolling> find_shared_work(const Loop& loop, const Formula& formula,
                                          Sharing sharing) {
  if (loop.rank() == 1 || loop.size() < min_size_to_share || loop.scatters) return std::nullopt;
  // The copies of a row program would have no room to keep their elements.
  if (loop.reduced && loop.stores_any(/*per_row=*/false)) return std::nullopt;
  const int alone = SharedWork(loop, formula, 0, 1).per_element;
  // Loads that the cache serves are worth sharing. Other work first hides behind the memory.
  double least = loop.reuses_loads()                 ? 0.97 * alone
                 : sharing.of_taps && has_taps(loop) ? 0.9 * alone
                                                     : std::min(0.7 * alone, alone - 12.0);
  std::optional<Unrolling> best;
  for (std::size_t axis = loop.inner(); least > 0 && axis-- > 0;) {
    if (loop.is_reduced(axis)) continue;
    for (const int most : {4, 2}) {
      const int copies = choose_copies(loop, loop.extents[axis], most);
      const SharedWork work(loop, formula, axis, copies);
      if (work.operands > sharing.max_operands || work.all_operands > max_operands ||
          work.cost > max_cost / 2)
        continue;
      if (work.per_element < least * copies) {
        least = static_cast<double>(work.per_element) / copies;
        best = {axis, copies, work.cost};
      }
      break;
    }
  }
  return best;
}

}  // namespace

bool steps_in_blocks(const Loop& loop, const Operand& operand, Unrolling unrolling) {
  if (operand.role != Role::index || operand.index_block == 1) return false;
  if (!std::has_single_bit(static_cast<unsigned>(unrolling.copies))) return false;
  for (std::size_t axis = 0; axis < loop.rank(); ++axis) {
    const std::int64_t stride = operand.strides[axis];
    if (axis == unrolling.axis ? stride != 1 : stride % unrolling.copies != 0) return false;
  }
  return true;
}

std::optional<Unrolling> choose_unrolling(const Loop& loop, const Formula& formula,
                                          Sharing sharing) {
  const auto divides = [&](Unrolling each) { return loop.extents[each.axis] % each.copies == 0; };
  if (const auto [index, blocks] = find_index_blocks(loop);
      index != nullptr && index->address % blocks.copies == 0 && divides(blocks)) {
    return blocks;
  }
  if (const std::optional<Unrolling> tiny = find_tiny_axis(loop)) return tiny;
  const std::optional<Unrolling> shared = find_shared_work(loop, formula, sharing);
  return shared && divides(*shared) ? shared : std::nullopt;
}

std::vector<Loop> cut_for_unrolling(Loop& loop, const Formula& formula, Sharing sharing) {
  auto [index, unrolling] = find_index_blocks(loop);
  if (index == nullptr) {
    if (loop.size() < min_size_to_cut || find_tiny_axis(loop)) return {};
    const std::optional<Unrolling> shared = find_shared_work(loop, formula, sharing);
    if (!shared) return {};
    unrolling = *shared;
  }
  const auto [axis, copies, cost] = unrolling;
  const std::int64_t extent = loop.extents[axis];
  const std::int64_t head = index != nullptr ? -index->address & (copies - 1) : 0;
  const std::int64_t middle = (extent - head) / copies * copies;
  if (middle <= 0) return {};
  std::vector<Loop> ends;
  for (const auto& [start, stop] : {std::pair{std::int64_t{0}, head}, {head + middle, extent}}) {
    if (start == stop) continue;
    ends.emplace_back(loop).narrow(axis, start, stop - start);
    simplify(ends.back());
  }
  loop.narrow(axis, head, middle);
  return ends;
}

}  // namespace fusewise::kernel
