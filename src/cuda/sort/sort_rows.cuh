// What the sorts share: the order of keys, and the prologue and the epilogue at a row's positions.

using Key = Unsigned<(key_bits > 32 ? 64 : 32)>;
using Value = Unsigned<value_bits>;

struct Pair {
  Key key;
  Value value;
};

constexpr int key_port = operand_count, value_port = operand_count + 1;
constexpr int row_axis = rank - 1;

FW_INLINE bool is_tied(Key key) {
  return has_ties && (key - Key(tie_firsts[0]) < Key(tie_counts[0]) ||
                      key - Key(tie_firsts[1]) < Key(tie_counts[1]));
}

/// The lowest key that counts as equal to `key`.
FW_INLINE Key first_tie(Key key) {
  if constexpr (has_ties) {
    key = key - Key(tie_firsts[0]) < Key(tie_counts[0]) ? Key(tie_firsts[0]) : key;
    key = key - Key(tie_firsts[1]) < Key(tie_counts[1]) ? Key(tie_firsts[1]) : key;
  }
  return key;
}

/// An operand's elements at `width` positions of a row.
template <int id, int width>
struct RowFragment : Fragment<id, width> {
  char* address;
  Index stride;

  FW_INLINE RowFragment(const Arguments& arguments, Index row, Index position) {
    const i64* strides = arguments.strides[id];
    Index offset = 0;
#pragma unroll
    for (int axis = row_axis - 1; axis > 0; --axis)
      offset += divmod(row, arguments.batches[axis]) * Index(strides[axis]);
    char* first = this->advance(arguments.addresses[id], offset + row * Index(strides[0]));
    stride = this->lane_stride(strides[row_axis]);
    address = this->advance(first, position * stride);
    this->load(address, stride);
  }

  FW_INLINE void finish(const Port* ports) {
    this->from_ports(0, ports);
    this->store(address, stride);
  }
};

FW_INLINE Pair pair_in(const Port* ports) {
  return {Key(ports[key_port]), computes_values ? Value(ports[value_port]) : 0};
}

template <int count, class PositionOf, int... id>
FW_INLINE void run_prologue(const Arguments& arguments, Index row, Pair (&pairs)[count],
                            PositionOf position_of, Ids<id...>) {
  run_lanes<prologue::Code, count>(
      arguments.scalars,
      [&](int i, Port* ports) {
        (RowFragment<id, 1>(arguments, row, position_of(i)).to_ports(0, ports), ...);
        return true;
      },
      [&](int i, const Port* ports) { pairs[i] = pair_in(ports); });
}

/// Keeps a long prologue from being compiled once for each of a thread's keys.
static __device__ __noinline__ Pair call_prologue(const Arguments& arguments, Index row,
                                                  u32 position) {
  Pair pairs[1];
  run_prologue(arguments, row, pairs, [=](int) { return position; }, PrologueIds{});
  return pairs[0];
}

/// Runs the prologue at `position_of(i)` for each pair. All must be in the row, so that the loads
/// need no branch and are in flight together.
template <int count, class PositionOf>
FW_INLINE void read_pairs(const Arguments& arguments, Index row, Pair (&pairs)[count],
                          PositionOf position_of) {
  if constexpr (inlines_prologue) {
    run_prologue(arguments, row, pairs, position_of, PrologueIds{});
  } else {
#pragma unroll
    for (int i = 0; i < count; ++i) pairs[i] = call_prologue(arguments, row, position_of(i));
  }
}

FW_INLINE Pair read_pair(const Arguments& arguments, Index row, u32 position) {
  Pair pairs[1];
  read_pairs(arguments, row, pairs, [=](int) { return position; });
  return pairs[0];
}

template <class... Fragments>
FW_INLINE void run_epilogue(const Arguments& arguments, Pair pair, Fragments... fragments) {
  Port ports[port_count];
  (fragments.to_ports(0, ports), ...);
  ports[key_port] = pair.key, ports[value_port] = pair.value;
  Effects effects;
  epilogue::Code::run(ports, arguments.scalars, effects, true);
  (fragments.finish(ports), ...);
}

/// Runs the epilogue.
template <int... id>
FW_INLINE void write_pair(const Arguments& arguments, Index row, u32 position, Pair pair,
                          Ids<id...>) {
  run_epilogue(arguments, pair, RowFragment<id, 1>(arguments, row, position)...);
}

extern __shared__ __align__(16) char shared_memory[];
