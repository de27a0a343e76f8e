// How generated code describes an operand to a skeleton. The host's twin is in skeleton.hpp.

enum class Role { load, store, index };
enum class Access { vector, reversed_vector, shifted, adjacent, broadcast, strided };

struct Operand {
  Role role;
  int bits;
  int fields;
  int first_port;
  Access access;
  /// For tiles: the group that it is contiguous in. For matmul: 1 for an index aligned to the
  /// lanes. For rows: 1 if it is worth prefetching.
  int group;
  /// Bit i is set if it does not move along group i; for a sweep, bit 0 along the sweep axis,
  /// and for matmul from row to row.
  int still;
  /// For rows: it takes its stride along a row once for this many elements.
  int repeat;
};

template <int... id>
struct Ids {};

// A row program has the passes and the numbered programs of kernel/regions.hpp.

struct Pass {
  int first_accumulator;
  int accumulator_count;
  bool is_ordered;
};

template <int number>
struct Program;
