#pragma once

#include <optional>
#include <span>

#include "cpu/codegen/access.hpp"
#include "cpu/codegen/llvm_text.hpp"
#include "cpu/runtime/runs.hpp"
#include "kernel/loop.hpp"

namespace fusewise::host {

/// The lanes of a vector that are new. They may pass through `buffer`.
struct ActiveLanes {
  Typed first;
  Typed count;
  /// Whether an input has been overwritten. If not, the other lanes get the values they should.
  Typed is_in_place;
  Typed buffer;
};

/// The columns that one pass through a kernel's body covers.
struct Columns {
  Typed first;
  int lanes;
  /// How many of the lanes are in bounds, if not all.
  std::optional<Typed> count = {};
  std::optional<ActiveLanes> active = {};
};

/// Prints the loads or stores of one operand within one row.
class RowAccess {
 public:
  /// `row` is its i64 address at column 0, and `step` the distance between its columns.
  RowAccess(LlvmText& text, const kernel::Operand& operand, Access access, Typed row, Typed step);

  /// Whether a vector can be loaded or stored under a mask.
  static bool can_mask(const kernel::Operand& operand, Access access);

  /// Lets whole vectors bypass the cache, if `wanted` and if from column `first` on they are
  /// aligned.
  void allow_streaming(const Typed& wanted, const Typed& first, int lanes);

  /// An i64 address for each cache line's worth of the columns, if they rise by a constant.
  std::vector<Typed> lines(const Columns& columns);
  void load(const Columns& columns, std::span<Typed> fields);
  /// Reads only the lanes of `mask`, and gives 0 for the others. The access has a constant step.
  Typed load_where(const Columns& columns, const Typed& mask);
  void store(const Columns& columns, std::span<const Typed> fields);

 private:
  /// The lane that each element in memory belongs to.
  using LaneOf = std::function<int(int)>;

  int bytes_per_column() const { return operand_.bits / 8 * operand_.fields; }
  int vector_alignment(int lanes) const;
  bool is_nibbles() const { return operand_.bits == 4; }
  std::string element() const { return integer_type(std::max(operand_.bits, 8)); }

  Typed pointer_at(const Typed& column, int bytes_apart, int bytes_before = 0);
  Typed lane_mask(const Columns& columns, int count, const LaneOf& lane_of);
  int masked_length(int count) const;
  std::optional<Typed> access_mask(const Columns& columns, int count, const LaneOf& lane_of);
  std::optional<Typed> contiguous_mask(const Columns& columns);
  Typed resize(const Typed& vector, int from, int to);
  Typed reverse(const Typed& vector, int lanes);
  void for_each_lane(const Columns& columns, const std::function<void(int, const Typed&)>& visit);

  Typed load_one(const Typed& address);
  Typed load_vector(const Typed& pointer, int count, const std::optional<Typed>& mask);
  /// One field of each lane, from a vector that holds all of them.
  Typed deinterleave(const Typed& all, int lanes, int field);
  Typed load_index(const Columns& columns);
  Typed load_stepped(const Columns& columns, int step);
  Typed load_packed_nibbles(const Columns& columns);
  Typed gather(const Columns& columns);

  void store_one(const Typed& address, const Typed& value);
  void store_vector(const Typed& pointer, const Typed& vector, const Columns& columns);
  void store_active_lanes(const Typed& pointer, const Typed& vector, int lanes,
                          const ActiveLanes& active);
  void copy_active_lanes(const Typed& pointer, const Typed& vector, const ActiveLanes& active);
  void blend_active_lanes(const Typed& pointer, const Typed& vector, int lanes,
                          const ActiveLanes& active);
  void store_packed_nibbles(const Columns& columns, const Typed& nibbles);
  Typed interleave(std::span<const Typed> fields, int lanes);

  LlvmText& text_;
  const kernel::Operand& operand_;
  Access access_;
  Typed row_;
  Typed step_;
  /// `row_` as a pointer, or the value of a broadcast operand.
  Typed start_;
  /// Whether vectors of `streaming_lanes_` bypass the cache. No others do.
  Typed streams_;
  int streaming_lanes_ = 0;
};

}  // namespace fusewise::host
