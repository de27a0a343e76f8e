// Finds a thread's elements of a row, and moves them between memory and registers.

/// In `strides`, the first of a row's axes. They come after those that tell rows apart.
constexpr int reduced_axis = rank - row_rank;
constexpr int lane_axis = is_across ? reduced_axis - 1 : reduced_axis;
constexpr int tile_length = steps * step_length;

/// The position along one of a row's axes, of the element that has this number in the row.
FW_INLINE Index coordinate(Index element, int axis) {
  const int low = axis == 0 ? 0 : axis == 1 ? first_axis_bits : first_axis_bits + second_axis_bits;
  const int bits = axis == 0 ? first_axis_bits : second_axis_bits;
  return element >> low & (axis == row_rank - 1 ? ~Index(0) : (Index(1) << bits) - 1);
}

/// How many elements there are from this one to the next gap, or less than none within a gap.
FW_INLINE Index left_before_gap(const Arguments& arguments, Index element) {
  bool exists = true;
#pragma unroll
  for (int axis = 1; axis < row_rank; ++axis)
    exists &= coordinate(element, axis) < Index(arguments.row_extents[axis]);
  return exists ? Index(arguments.row_extents[0]) - coordinate(element, 0) : -16;
}

/// Where a row starts. If rows are summed, it is that `turn` of a run.
class Origin {
 public:
  FW_INLINE Origin(const Arguments& arguments, Index row, int turn)
      : arguments_(arguments), turn_(turn) {
#pragma unroll
    for (int axis = reduced_axis - 1; axis > 0; --axis) {
      position_[axis] = divmod(row, arguments.extents[axis]);
    }
    position_[0] = row;
    position_[reduced_axis - 1] *= row_lanes;
  }

  /// Of its run, the rows from this one on.
  FW_INLINE Index rows_left() const {
    return min(Index(arguments_.extents[0].value) - position_[0] * summed_rows,
               Index(summed_rows)) -
           turn_;
  }
  FW_INLINE Turn turn() const { return {turn_, rows_left() == 1}; }

  template <int id>
  FW_INLINE char* address() const {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < reduced_axis; ++axis) {
      Index position = position_[axis];
      if (summed_rows > 1 && axis == 0 && !operands[id].is_summed)
        position = position * summed_rows + (rows_left() > 0 ? turn_ : 0);
      offset += position * Index(strides_of<id>(arguments_)[axis]);
    }
    return Fragment<id, 1>::advance(arguments_.addresses[id], offset);
  }

 private:
  const Arguments& arguments_;
  int turn_;
  Index position_[reduced_axis];
};

/// A thread's elements of one operand: `length` steps of `count` lanes, from element `first` on.
template <int id, int count, int length>
class OperandTile {
  // Across rows, a warp's single elements may be only part of a line.
  using OperandFragment = Fragment<id, count, is_across && count == 1>;
  using Count = Unsigned<8 * sizeof(Index)>;
  static constexpr int repeat = operands[id].repeat;

 public:
  FW_INLINE OperandTile(const Arguments& arguments, const Origin& origin, Index first)
      : strides_(strides_of<id>(arguments)),
        lane_stride_(OperandFragment::lane_stride(strides_[lane_axis])),
        stride_(is_across || repeat > 1 ? Index(strides_[reduced_axis]) : lane_stride_),
        phase_(Count(first) % repeat),
        turn_(origin.turn()),
        row_columns_(arguments.tiles * tile_length),
        column_(first + (has_shared_partials ? 0 : threadIdx.x / width * row_columns_)),
        start_(OperandFragment::advance(origin.address<id>(),
                                        offset_of<Index>(Count(first) / repeat))) {}

  FW_INLINE OperandFragment& at(int step) { return fragments_[step]; }

  /// The row has `left` elements from the step on.
  FW_INLINE void load(int step, Index left) {
    if constexpr (operands[id].access == Access::shifted) {
      at(step).load_around(left, address(step));
    } else if constexpr (operands[id].packs_steps && length > 1) {
      constexpr int words = operands[id].bits / 32, packed = 4 / words;
      if (step % packed != 0 || left < 1) return;
      u32 vector[4];
      load_words<16>(vector, address(step));
#pragma unroll
      for (int i = 0; i < packed; ++i)
        at(step + i).replace(
            0, words == 1 ? vector[i] : join_halves(vector[2 * i % 4], vector[(2 * i + 1) % 4]));
    } else if (left >= (has_tail ? count : 1)) {
      at(step).load(start_, lane_stride_, offset(step));
    } else if constexpr (has_tail) {
      at(step).load_first(left, address(step), lane_stride_);
    }
  }

  FW_INLINE void prefetch() const {
    if (operands[id].is_prefetched) prefetch_to_l2(start_);
  }

  FW_INLINE void store(int step, Index left) {
    if constexpr (operands[id].is_summed) {
      add_to_run<id, count>(at(step), turn_, column_ + step * step_length,
                            rows_per_block * row_columns_);
      if (!turn_.is_last) return;
    }
    if (left >= (has_tail ? count : 1)) {
      at(step).store(address(step), lane_stride_);
    } else if constexpr (has_tail) {
      at(step).store_first(left, address(step), lane_stride_);
    }
  }

 private:
  FW_INLINE char* address(int step) const { return OperandFragment::advance(start_, offset(step)); }

  template <class Offset>
  FW_INLINE Offset offset_of(Index element) const {
    Offset offset = Offset(stride_) * coordinate(element, 0);
#pragma unroll
    for (int axis = 1; axis < row_rank; ++axis)
      offset += Offset(Index(strides_[reduced_axis + axis])) * coordinate(element, axis);
    return offset;
  }

  /// A step's distance shares no bit with the number of the first element, so their offsets add.
  FW_INLINE i64 offset(int step) const {
    const int distance = step * step_length;
    return offset_of<i64>(distance / repeat + (phase_ + distance % repeat) / repeat);
  }

  const i64* strides_;
  Index lane_stride_;
  Index stride_;
  u32 phase_;
  /// For an operand that is summed.
  Turn turn_;
  int row_columns_;
  int column_;
  char* start_;
  OperandFragment fragments_[length];
};
