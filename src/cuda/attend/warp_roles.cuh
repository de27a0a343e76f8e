// How the warps of a Hopper kernel work together.

/// The barriers of a ring of slots, whose uses are counted from 0.
template <u32 slots>
struct Ring {
  Barrier full[slots], empty[slots];

  FW_INLINE void initialize(u32 writers, u32 readers) {
    if (threadIdx.x >= slots) return;
    full[threadIdx.x].initialize(writers);
    empty[threadIdx.x].initialize(readers);
  }

  /// Waits until the slot is free. Returns the barrier to arrive at once it is full.
  FW_INLINE Barrier& acquire(u32 count) {
    empty[count % slots].wait_for_phase(count / slots - 1);
    return full[count % slots];
  }
  FW_INLINE void wait(u32 count) { full[count % slots].wait_for_phase(count / slots); }
  /// Each warp that reads is one arrival.
  FW_INLINE void release(u32 count, bool condition = true) {
    empty[count % slots].arrive_if(condition && threadIdx.x % 32 == 0);
  }
};

/// The consumers take turns through named barriers. Barrier 0 is that of `__syncthreads`.
FW_INLINE void wait_for_turn(u32 group) {
  if (row_groups > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}
FW_INLINE void pass_turn(u32 group) {
  const u32 next = group + 1 == row_groups ? 0 : group + 1;
  if (row_groups > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + next) : "memory");
}

template <int count, class T>
FW_INLINE void fence_operands(T* registers) {
#pragma unroll
  for (int i = 0; i < count; ++i) warpgroup_fence_operand(registers[i]);
}

/// A barrier counts this thread's arrival once its copies have ended.
FW_INLINE void arrive_after_copies(Barrier& barrier) {
  asm volatile(
      "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&barrier))
      : "memory");
}

struct TensorMaps {
  TensorMap queries, keys, values, cotangents;
};

/// Starts copying the rows of a box from `at` on, to the rows of a matrix from `row` on. The map
/// has the axes (features, heads of a group, rows, key heads, batches).
template <class Code, class Matrix>
FW_INLINE void copy_boxes(const TensorMap& map, Matrix& matrix, int row, Position at,
                          Barrier& full) {
  const auto along = [](int axis, int position) {
    return any_varies_along(typename Code::Operands{}, axis) ? position : 0;
  };
#pragma unroll
  for (int box = 0; box < Matrix::boxes; ++box) {
    map.copy(matrix.bytes + box * Matrix::box_bytes + row * Box::line_bytes,
             {box * Box::line_bytes / element_bytes, along(head_axis, at.head), at.query + at.key,
              along(key_head_axis, at.key_head), along(batch_axis, at.batch)},
             full);
  }
}

/// Starts multiplying 64 rows by the rows of another matrix. Both hold K along their rows.
template <class Rows, class Columns, class Multiply>
FW_INLINE void start_products(BoxDescriptor rows, BoxDescriptor columns, Multiply multiply) {
  warpgroup_arrive();
#pragma unroll
  for (int i = 0; i < Rows::columns / 16; ++i) {
    const int box = i / Box::slices, slice = i % Box::slices;
    multiply(rows.after(box, Rows::box_bytes).template describe<true>(slice),
             columns.after(box, Columns::box_bytes).template describe<true>(slice), i > 0);
  }
  warpgroup_commit_batch();
}
