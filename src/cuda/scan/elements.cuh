// Runs one program of a scan or of a ragged reduction, which takes all that it needs from the
// operands and the accumulators.

template <int number, int length, class = typename Program<number>::Operands>
class Elements;

/// A thread's `length` steps of the operands of one program.
template <int number, int length, int... id>
class Elements<number, length, Ids<id...>> : OperandTile<id, lanes, length>... {
 public:
  /// It starts all the loads. With a row that is out of bounds, it will store nothing.
  FW_INLINE Elements(const Arguments& arguments, const Origin& origin, Index first, bool in_bounds)
      : OperandTile<id, lanes, length>(arguments, origin, first)...,
        scalars_(arguments.scalars),
        left_(in_bounds ? Index(arguments.length) - first : 0) {
#pragma unroll
    for (int step = 0; step < length; ++step) (tile<id>().load(step, left_at(step)), ...);
  }

  /// Has L2 fetch what the constructor would load.
  static FW_INLINE void prefetch(const Arguments& arguments, const Origin& origin, Index first) {
#pragma unroll
    for (int step = 0; step < length; ++step, first += step_length) {
      if (first < Index(arguments.length))
        (OperandTile<id, 1, 1>(arguments, origin, first).prefetch(), ...);
    }
  }

  /// `give(lane, ports)` supplies the slots of each lane, and `take(lane, ports)` collects them.
  template <class Give, class Take>
  FW_INLINE void run(int step, Give give, Take take) {
    const auto load = [&](int lane, Port* ports) {
      (tile<id>().at(step).to_ports(lane, ports), ...);
      give(lane, ports);
      return (has_tail ? lane : 0) < left_at(step);
    };
    run_lanes<Program<number>, lanes>(scalars_, load, [&](int lane, const Port* ports) {
      (tile<id>().at(step).from_ports(lane, ports), ...);
      take(lane, ports);
    });
    (tile<id>().store(step, left_at(step)), ...);
  }

 private:
  template <int one>
  FW_INLINE OperandTile<one, lanes, length>& tile() {
    return *this;
  }

  FW_INLINE Index left_at(int step) const { return left_ - step * step_length; }

  const u64* scalars_;
  Index left_;
};

struct NoSlots {
  FW_INLINE void operator()(int, const Port*) const {}
};
