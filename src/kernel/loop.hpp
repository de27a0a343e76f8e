#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/overlap.hpp"

namespace fusewise::kernel {

enum class Role : std::uint8_t {
  load,
  store,
  /// Reads its own address instead of memory.
  index,
  /// These belong to an `IndexedOperand`, and to no loop.
  gather,
  scatter,
};

/// No vector spans two elements of an operand that repeats.
inline constexpr int repeat_unit = 16;

/// What a kernel reads or writes at each position of its loop.
struct Operand {
  Role role = Role::load;
  /// Of one field: 4, 8, 16, 32 or 64.
  int bits = 0;
  /// Neighbours in memory that one position reaches, such as the colours of a pixel. Each is a port
  /// of the program; ports are numbered through the operands in order.
  int fields = 1;
  /// Of the first position's first field; for an index, its value.
  BitAddress address = 0;
  /// In fields.
  Strides strides;

  std::size_t buffer = 0;
  /// A buffer. Operands with one anchor are as far apart at every run as they are now.
  std::size_t anchor = 0;
  /// Of an index, a power of two: positions whose indices differ only below it share work.
  int index_block = 1;
  /// Of an index that is an offset into indexed rows, so that a vector may move as one. The rows'
  /// elements have so many bytes, and the rows start at multiples of so many, up to 16.
  std::uint8_t indexed_bytes = 0;
  std::uint8_t indexed_alignment = 0;
  /// A load takes its stride along a row program's row, or along a product's K, once for this many
  /// positions: 1, or a multiple of `repeat_unit`.
  int repeat = 1;
  /// The same along a product's rows and columns.
  std::int16_t row_repeat = 1;
  std::int16_t column_repeat = 1;
  /// A store of floats may hold the pairwise sum of this many rows, a power of two. They follow
  /// each other along the loop's first axis, along which it takes one stride for each such run.
  std::uint8_t summed_rows = 1;
  /// Of a read, the planner's name for what to copy first if an output would overwrite it.
  std::int32_t origin = -1;
  /// If it lies in the scratch, the planner's name for its temporary.
  std::int32_t temporary = -1;
  /// An earlier load whose elements this one reads again from a few positions away, as the taps of
  /// a stencil do. The two have the same strides.
  std::int16_t rereads = -1;

  friend bool operator==(const Operand&, const Operand&) = default;

  bool is_written() const { return role == Role::store || role == Role::scatter; }
  /// What one position moves to or from memory.
  int moved_bits() const { return role == Role::index ? 8 * indexed_bytes : bits * fields; }
  /// What one field adds to `address`.
  int address_step() const { return role == Role::index ? 1 : bits; }
  /// A kernel's addresses count bytes, or halves of bytes for 4-bit fields.
  int address_shift() const { return role == Role::index ? 0 : bits == 4 ? 2 : 3; }
  /// What one field adds to a kernel's address.
  int kernel_address_step() const { return address_step() >> address_shift(); }
};

/// For `explain`, with the back end's word for how it is reached: "load 3x8-bit contiguous".
std::string describe(const Operand& operand, std::string_view access);

/// A nest of loops, outermost first. Positions are independent, so any order gives the same result.
struct Loop {
  Shape extents;
  std::vector<Operand> operands;
  /// The work at one position, in the units of `ops::Definition::cost`.
  int cost = 0;
  /// The axis that a row program's rows run along. Only the rows are then independent.
  std::optional<std::size_t> reduced = {};
  /// Whether it writes to computed addresses. Its last operand then orders its axes.
  bool scatters = false;
  /// Whether it may report a fault, and so must be run on no values but its operands'.
  bool checks = false;
  /// A row also runs along this many of the first axes. They are reduced after `reduced`, the last
  /// of them first.
  std::size_t outer_reduced = 0;
  /// If not, the elements of a row may be combined in any order.
  bool is_ordered = false;
  /// A hint that the cache holds the ends of its operands, so it had better start there.
  bool runs_backwards = false;
  /// Whether its reductions are scans, which have a total at each element of a row.
  bool scans = false;
  /// Whether it reads at indices that it has loaded or computed.
  bool gathers = false;

  std::size_t rank() const { return extents.size(); }
  std::size_t inner() const { return extents.size() - 1; }
  std::int64_t size() const { return element_count(extents); }

  /// Of a row program.
  std::size_t row_axis() const { return reduced.value_or(inner()); }
  std::int64_t row_length() const { return extents[row_axis()]; }
  /// The elements of a row, along all its axes.
  std::int64_t row_size() const;
  bool is_reduced(std::size_t axis) const { return axis == reduced || axis < outer_reduced; }
  /// Whether the inner axis runs across a row program's rows.
  bool is_across() const { return reduced && reduced != inner(); }
  /// Whether an operand stands still along the reduced axes.
  bool is_per_row(const Operand& operand) const {
    return reduced && operand.strides[*reduced] == 0 &&
           std::all_of(operand.strides.begin(), operand.strides.begin() + outer_reduced,
                       std::logical_not());
  }
  /// That of the operands that have one above 1.
  int summed_rows() const;
  bool stores_any(bool per_row) const;
  /// Whether every load is read many times over, as in a formula of all pairs of two sets.
  bool reuses_loads() const;
  bool only_reduces_reused() const { return reuses_loads() && !stores_any(/*per_row=*/false); }
  /// What the order of the axes follows: the widest store, or a row program's largest operand.
  const Operand& leader() const;
  Footprint footprint_of(const Operand& operand) const;
  /// The distinct elements of an operand, in bytes.
  std::int64_t bytes_of(const Operand& operand) const;
  /// Of all operands, but for those that read another's elements again.
  std::int64_t bytes() const;

  /// Keeps `count` positions of an axis, from `start` on.
  void narrow(std::size_t axis, std::int64_t start, std::int64_t count);
};

void swap_axes(Loop& loop, std::size_t a, std::size_t b);
void reverse_axis(Loop& loop, std::size_t axis);

/// Whether a load and a store reach the same element at every position, given equal addresses.
/// Within a kernel, that is the one overlap that needs no copy.
bool moves_in_step(const Loop& loop, const Operand& load, const Operand& store);

/// Whether `b` loads what `a` does a few positions away.
bool reads_nearby(const Loop& loop, const Operand& a, const Operand& b);

/// Whether, for every operand, a step along `outer` is a whole run along `inner`.
bool steps_evenly(const Loop& loop, std::size_t outer, std::size_t inner);

/// Makes the leader's addresses rise, innermost fastest, and merges axes that every operand steps
/// through evenly. At least one axis remains.
///
/// Reduced axes keep their direction, and merge only where that leaves the order of combining as it
/// is. At least one other axis remains. `reduced` becomes the last, unless vectors had better run
/// across the rows, when it becomes the last but one.
void simplify(Loop& loop);
/// Makes a loop into a row program that reduces `axes`, in that order.
void set_reduced_axes(Loop& loop, Axes axes);

/// The axis of a simplified loop that vectors had best run along, if its loads could lie in any
/// order. Across many short rows, they need no shuffles.
std::size_t vector_axis_in_cache(const Loop& loop);

/// Swaps the last two axes of a simplified row program.
void turn_rows(Loop& loop);
/// Makes a plain loop of a row program that reduces nothing, if its stores are of one kind.
void flatten_rows(Loop& loop);
/// Whether a large row program writes its elements in another order than it reads them.
bool transposes(const Loop& rows);
/// Whether a plain loop would transpose one tensor several times over, at different offsets.
bool transposes_taps(Loop loop);

/// The axis along which an operand's neighbours in memory lie, if the loop leaves them behind
/// before it has used `min_run_bytes`: that is, if the operand needs transposing.
std::optional<std::size_t> crossing_axis(const Loop& loop, const Operand& operand,
                                         std::int64_t min_run_bytes);

}  // namespace fusewise::kernel
