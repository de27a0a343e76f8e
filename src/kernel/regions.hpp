// The loop structure of a kernel, as back ends see it. A kernel is a map over the independent axes
// of its `Loop`, and each position of that map runs the inner regions in order:
//
//   element-wise   map { }
//   softmax        map { reduce { } reduce { } map { } }
//   cumulative_sum map { scan { } }
//   sums by index  map { ragged { } }
//   matmul         map { contract { } }
//   attention      map { attend { } }
//   sort           map { sort { } }
//
// A reduce or an inner map is one pass over a row, which lies along the loop's reduced axis. It has
// three programs:
//
//   the row program runs once before it, and turns earlier totals into values for the whole row;
//   the element program runs at each element, and gives each accumulator a value;
//   the combining program makes one set of accumulator values from two.
//
// One more program runs after the inner regions, and does the outer map's stores. A kernel with no
// pass has only that one. Stores for each element are in the last pass, so no input is overwritten
// before its last use.
//
// Values are combined pairwise: neighbours, then neighbouring pairs, and so on. Padding a row with
// identities changes nothing, and an aligned run of 2^k elements is a subtree that any thread may
// take. That is all the freedom that a schedule has, and why every one gives the same bits.
//
// A scan is one pass, whose last program runs at each element, with the totals up to that one. The
// binary digits of an element's position cut those before it into subtrees, the largest first.
// Their totals are combined in that order, and the element itself last.
//
// A ragged region is one reduce whose rows end early: past a length, its elements are identities.
// Its row program only sets the last slot to that length. Neither of the two has row values, so
// each of their programs starts from the operands.
//
// A formula may treat rare rows with more care, as the norms do. Its usual passes then leave that
// part out, and a fallback follows them: more passes, which compute the whole formula. Before
// anything is stored, a deciding program says whether a row needs the fallback. If so, it replaces
// the usual passes that remain. It is right for every row, so a schedule may send others along.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/program.hpp"
#include "kernel/attention.hpp"
#include "kernel/product.hpp"
#include "kernel/sort.hpp"

namespace fusewise::kernel {

struct Region {
  enum class Kind : std::uint8_t { map, reduce, scan, ragged, contract, attend, sort };

  Kind kind = Kind::map;
  /// Of a pass, among the slots.
  std::size_t first_accumulator = 0;
  std::size_t accumulator_count = 0;
  /// If not, its values may be combined in any order.
  bool is_ordered = false;
  /// Of a ragged region, the operand that alone holds the lengths, if there is one.
  std::optional<std::size_t> length_operand = {};
  /// Of a contract.
  std::optional<Product> product = {};
  /// Of an attend. It lists its own programs.
  std::optional<Attention> attention = {};
  /// Of a sort, which does so too.
  std::optional<Sort> sort = {};
};

struct Fallback {
  /// The deciding program runs before this pass, which may be the fallback's first.
  std::size_t deciding_pass;
  std::size_t first_pass;
  /// The row value that the deciding program sets to 0 or 1.
  std::size_t slot;
};

/// A value that passes from one program to another, through a port that belongs to no operand.
struct Slot {
  /// From `Backend::min_slot_bits` to 64.
  int bits;
  /// Of an accumulator.
  std::uint64_t identity = 0;
};

/// Which values of an element a pass leaves for later ones. They compute the others again.
enum class Keeping : std::uint8_t { nothing, costly_values, all_values };

/// What lies inside a kernel's outer map.
struct Nest {
  std::vector<Region> regions;
  /// The operands' ports come first, and then the slots.
  std::size_t operand_ports = 0;
  /// The accumulators, the row values, and the values of an element that a schedule may keep from
  /// one pass for a later one.
  std::vector<Slot> slots = {};
  std::size_t first_row_value = 0;
  std::size_t first_kept = 0;
  std::optional<Fallback> fallback = {};

  /// The kind of region that decides the schedule. An inner map is scheduled as a reduce is.
  Region::Kind kind() const {
    if (regions.empty()) return Region::Kind::map;
    return regions[0].kind == Region::Kind::map ? Region::Kind::reduce : regions[0].kind;
  }
  const Product& product() const { return regions[0].product.value(); }
  const Attention& attention() const { return regions[0].attention.value(); }
  const Sort& sort() const { return regions[0].sort.value(); }

  std::size_t usual_count() const { return fallback ? fallback->first_pass : regions.size(); }
  std::size_t port_of(std::size_t slot) const { return operand_ports + slot; }
  std::span<const Slot> accumulators() const { return std::span(slots).first(first_row_value); }
  std::span<const Slot> accumulators_of(std::size_t pass) const {
    return accumulators().subspan(regions[pass].first_accumulator, regions[pass].accumulator_count);
  }
  std::span<const Slot> kept() const { return std::span(slots).subspan(first_kept); }
};

inline std::int64_t bytes_of(std::span<const Slot> slots) {
  std::int64_t bytes = 0;
  for (const Slot& slot : slots) bytes += slot.bits / 8;
  return bytes;
}

// Positions among the programs. A combining program has ports of its own: the n accumulators of its
// pass, which it also stores, and then n more.
constexpr std::size_t row_program(std::size_t pass) { return 3 * pass; }
constexpr std::size_t element_program(std::size_t pass) { return 3 * pass + 1; }
constexpr std::size_t combining_program(std::size_t pass) { return 3 * pass + 2; }
// These follow the programs of all the passes. The last two exist only with a fallback.
constexpr std::size_t last_row_program(std::size_t passes, bool falls_back) {
  return 3 * passes + (falls_back ? 1 : 0);
}
constexpr std::size_t deciding_program(std::size_t passes) { return 3 * passes + 2; }

// A contract has these instead. The combining program is for its n run stores, with ports as above.
// A factor's prologue stores an element to the port after the operands'.
inline constexpr std::size_t epilogue_program = 0, run_combining_program = 1;
constexpr std::size_t prologue_program(std::size_t factor) { return 2 + factor; }

}  // namespace fusewise::kernel
