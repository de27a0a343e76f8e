// A masked weight is 0, but 0 times an infinity or a NaN is NaN. So where a key can be masked, the
// backward pass makes the queries, the keys and the cotangents finite in shared memory.
//
// On Hopper that would take bandwidth that the tensor cores need. Its kernel first runs without,
// and notes whether any sum is not finite. Only then does a second launch do it all again.

/// The workspace of the Hopper kernel.
struct Progress {
  /// For each launch and each pass.
  u32 claimed_tiles[2][3];
  u32 needs_redoing;

  static FW_INLINE Progress& of(const Arguments& arguments) {
    return *reinterpret_cast<Progress*>(arguments.workspace);
  }
};

FW_INLINE bool is_redoing(const Arguments& arguments) {
  return may_mask_values && Task(arguments.task) == Task::redo;
}

/// A NaN becomes 0, and an infinity the greatest float. `threads` threads share it.
template <int threads, class Matrix>
FW_INLINE void make_finite(Matrix& matrix) {
  constexpr u32 row_vectors = Matrix::columns / vector_elements;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < Matrix::rows * row_vectors; i += threads) {
    char* const vector = matrix.at(i / row_vectors, i % row_vectors * vector_elements);
    Probe probe;
    probe.add(*reinterpret_cast<uint4*>(vector));
#pragma unroll 1
    for (int j = 0; probe.suspects() && j < vector_elements; ++j) {
      ElementBits& bits = reinterpret_cast<ElementBits*>(vector)[j];
      if (!is_finite(bits))
        bits = ElementBits(bits << 1) == ElementBits(infinity_bits << 1) ? bits - 1 : 0;
    }
  }
}

/// Notes whether any of a thread's values is not finite.
template <int count>
FW_INLINE void watch(const Arguments& arguments, const Sum* values) {
  Sum zeros[2] = {};
#pragma unroll
  for (int i = 0; i < count; ++i) zeros[i % 2] = fma(values[i], Sum(0), zeros[i % 2]);
  if (zeros[0] != zeros[1]) Progress::of(arguments).needs_redoing = 1;
}
