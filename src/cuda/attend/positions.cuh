// Runs attention's programs at positions of its loop.

enum Axis { batch_axis, key_head_axis, head_axis, query_axis, key_axis, feature_axis, axis_count };

struct Position {
  /// `head` counts within the group of a key head.
  int batch, key_head, head, query, key, feature;
};

struct Row {
  /// That of a row which exists, if this one does not.
  Position at;
  bool exists;
};

constexpr int result_port = operand_count;
using Bits = Unsigned<8 * sizeof(Sum)>;
using ElementBits = Unsigned<8 * element_bytes>;

template <int width>
struct alignas(width * sizeof(Sum) < 16 ? width * sizeof(Sum) : 16) Sums {
  Sum at[width];
};

template <int id>
constexpr bool is_contiguous =
    operands[id].access == Access::vector || operands[id].access == Access::adjacent;

template <int id>
FW_INLINE bool varies_along(int axis) {
  return (operands[id].broadcast_modes >> axis & 1) == 0;
}

template <int... id>
FW_INLINE bool any_varies_along(Ids<id...>, int axis) {
  return (varies_along<id>(axis) || ...);
}

/// An operand's `mode` is the axis that its vectors run along. A step along that comes last, where
/// a constant one costs nothing. One that `is_scattered` is better part of the narrow offset.
template <int id, bool is_scattered = false>
FW_INLINE char* address_at(const Arguments& arguments, Position at) {
  constexpr Operand operand = operands[id];
  const auto repeated = [](int i, u32 repeat) { return repeat == 1 ? i : int(i / repeat); };
  const int along[] = {at.batch,
                       at.key_head,
                       at.head,
                       repeated(at.query, operand.row_repeat),
                       repeated(at.key, operand.column_repeat),
                       repeated(at.feature, operand.repeat)};
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < axis_count; ++axis) {
    if (varies_along<id>(axis) && !(axis == operand.mode && is_contiguous<id>))
      offset += along[axis] * Index(arguments.strides[id][axis]);
  }
  if (is_scattered && is_contiguous<id>)
    return Fragment<id, 1>::advance(arguments.addresses[id], offset + along[operand.mode]);
  char* const line = Fragment<id, 1>::advance(arguments.addresses[id], offset);
  return is_contiguous<id> ? Fragment<id, 1>::advance(line, along[operand.mode]) : line;
}

/// All the operands of a program, at `lanes` positions.
template <class Code, int lanes, class = typename Code::Operands>
class Vectors;

template <class Code, int lanes, int... id>
class Vectors<Code, lanes, Ids<id...>> : Fragment<id, lanes>... {
 public:
  /// Only the first `present` lanes exist. Unless it `is_ragged`, that is all of them or none.
  template <bool is_ragged = false>
  FW_INLINE void load(const Arguments& arguments, Position at, int present = lanes) {
    (load_one<id, is_ragged>(arguments, at, present), ...);
  }

  FW_INLINE void store(const Arguments& arguments, Position at) const {
    (Fragment<id, lanes>::store(address_at<id>(arguments, at), stride_of<id>(arguments)), ...);
  }

  FW_INLINE void to_ports(int lane, Port* ports) const {
    (Fragment<id, lanes>::to_ports(lane, ports), ...);
  }
  FW_INLINE void from_ports(int lane, const Port* ports) {
    (Fragment<id, lanes>::from_ports(lane, ports), ...);
  }
  /// As `Code::run_pair` takes them.
  FW_INLINE void to_pairs(int lane, u32* pairs) const {
    ((pairs[id] = Fragment<id, lanes>::pair_at(lane)), ...);
  }

 private:
  template <int own>
  static FW_INLINE Index stride_of(const Arguments& arguments) {
    return Fragment<own, lanes>::lane_stride(arguments.strides[own][operands[own].mode]);
  }

  template <int own, bool is_ragged>
  FW_INLINE void load_one(const Arguments& arguments, Position at, int present) {
    char *const address = address_at < own, lanes == 1 > (arguments, at);
    const bool always_exists =
        operands[own].role == Role::index || !varies_along<own>(operands[own].mode);
    if (always_exists || present >= (is_ragged ? lanes : 1)) {
      Fragment<own, lanes>::load(address, stride_of<own>(arguments));
    } else if (is_ragged) {
      Fragment<own, lanes>::load_first(present, address, stride_of<own>(arguments));
    }
  }
};

/// Runs a program at one position, and leaves what it stores in `ports`.
template <class Code>
FW_INLINE void run_at(const Arguments& arguments, Position at, Port* ports) {
  Vectors<Code, 1> vectors;
  vectors.load(arguments, at);
  vectors.to_ports(0, ports);
  Effects effects;
  Code::run(ports, arguments.scalars, effects, true);
  vectors.from_ports(0, ports);
  vectors.store(arguments, at);
}

template <class Code>
FW_INLINE Port evaluate(const Arguments& arguments, Position at) {
  Port ports[port_count];
  run_at<Code>(arguments, at, ports);
  return ports[result_port];
}

FW_INLINE Sum sum_of(Port bits) { return bit_cast<Sum>(Bits(bits)); }

FW_INLINE int length_of(const Arguments& arguments, int batch) {
  if constexpr (has_lengths) return int(evaluate<LengthCode>(arguments, {batch}));
  return arguments.keys;
}

/// As in kernel/online_softmax.hpp.
struct SoftmaxScale {
  FW_INLINE explicit SoftmaxScale(const Arguments& arguments) {
    const Sum scale = has_score ? 1 : sum_of(evaluate<ScaleCode>(arguments, {}));
    unit = scale >= Sum(least_moderate_scale) && scale <= Sum(greatest_moderate_scale) ? scale : 1;
    factor = unit == scale ? 1 : scale;
    rate = unit * Sum(log2_e);
  }

  Sum unit, factor, rate;
};

FW_INLINE Sum weight(Sum x) {
  if constexpr (has_hardware_weights) return approximate_exp2(x);
  Port ports[port_count];
  ports[result_port] = bit_cast<Bits>(x);
  Effects none;
  WeightCode::run(ports, nullptr, none, true);
  return sum_of(ports[result_port]);
}
