// Computes a factor between shared memory and the tensor cores, in the registers that they read.
//
// With few rows, unpacked weights would take longer to pass through shared memory than the packed
// ones take to arrive. So the one dense operand is staged as it is. The others, such as scales,
// stay the same through a step of 16, and come straight from global memory a stage ahead.

/// For `tiles` tiles of 16 lines. A thread has two lines of each, and four elements of each step.
template <int number, int tiles, bool = factors[number].route == Route::through_registers,
          class = typename PrologueCode<number>::Operands>
class RegisterPrologue {
 public:
  FW_INLINE RegisterPrologue(u32 /*slice*/, u32 /*line*/) {}
  FW_INLINE void load_next(const Arguments& /*arguments*/, Coord /*origin*/, u32 /*k*/) {}
  FW_INLINE void advance() {}
  template <class... Unused>
  FW_INLINE void compute(Unused... /*arguments*/) const {}
};

template <int number, int tiles, int... id>
class RegisterPrologue<number, tiles, true, Ids<id...>> {
  using Tile = FactorTile<number, threads>;
  using Layout = SideLayout<number == 0>;
  static constexpr int dense = factors[number].copied_operand, bits = Layout::bits;

  template <int own>
  struct Held {
    static constexpr bool moves = (operands[own].broadcast_modes >> k_axis & 1) == 0;
    static constexpr int span =
        moves && operands[own].repeat < tile_k ? operands[own].repeat : tile_k;
    static constexpr int count = own == dense ? 1 : tile_k / span;

    Fragment<own, 1> now[2 * tiles][count], next[2 * tiles][count];
  };
  struct AllHeld : Held<id>... {};

 public:
  /// `line` is the warp's first within the factor's part of the tile.
  FW_INLINE RegisterPrologue(u32 slice, u32 line)
      : line_(line + threadIdx.x % 32 / 4),
        cursor_(slice, Tile::first_line + line_, bits == 4 ? 0 : threadIdx.x % 4 * 2) {}

  FW_INLINE void load_next(const Arguments& arguments, Coord origin, u32 k) {
    (load_next<id>(arguments, origin, Tile::first_line_of(origin) + line_, k), ...);
  }

  FW_INLINE void advance() { (advance<id>(), ...); }

  /// The instruction's A for the step at `k` of a stage. It takes the steps in order.
  FW_INLINE void compute(u32* words, const u64* scalars, const char* stage, int tile, int k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int line = 2 * tile + i % 2;
      const u32 packed = load_pair(stage, 8 * line, k + i / 2 * 8);
      Port ports[port_count];
      (to_ports<id>(line, k, ports), ...);
      if constexpr (PrologueCode<number>::has_pairs) {
        u32 pairs[port_count];
        ((pairs[id] = __byte_perm(id == dense ? 0 : ports[id], 0, 0x1010)), ...);
        pairs[dense] = bits == 4   ? packed * 0x1001
                       : bits == 8 ? __byte_perm(packed, 0, 0x4140)
                                   : packed;
        words[i] = PrologueCode<number>::run_pair(pairs);
      } else {
        words[i] = 0;
#pragma unroll
        for (int lane = 0; lane < 2; ++lane) {
          ports[dense] = packed >> lane * bits & (1 << bits) - 1;
          Effects none;
          PrologueCode<number>::run(ports, scalars, none, true, lane);
          words[i] |= u32(u16(ports[result_port])) << 16 * lane;
        }
      }
    }
  }

 private:
  /// This thread's two of the eight elements at `k`. One load brings the nibbles of two steps.
  FW_INLINE u32 load_pair(const char* stage, int line, int k) {
    if constexpr (bits == 4) {
      u32* const words = nibbles_[line / 8];
      // The compiler would make four loads of it.
      if (k % 32 == 0) {
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(u32(__cvta_generic_to_shared(cursor_.moved(line, k).in(stage))))
                     : "memory");
      }
      return __byte_perm(words[k % 32 / 8], 0, 0x4440 + threadIdx.x % 4);
    } else {
      return *reinterpret_cast<const Unsigned<2 * bits>*>(cursor_.moved(line, k).in(stage));
    }
  }

  template <int own>
  FW_INLINE void load_next(const Arguments& arguments, Coord origin, u32 first_line, u32 k) {
    Held<own>& held = held_;
#pragma unroll
    for (int i = 0; own != dense && i < 2 * tiles; ++i) {
      const u32 line = min(first_line + 8 * i, Tile::line_count(arguments) - 1);
      char* const first = address_at<own, batch_axis>(arguments, Tile::coord_of(origin, line), k);
#pragma unroll
      for (int j = 0; j < Held<own>::count; ++j) {
        held.next[i][j] = {};
        held.next[i][j].load(first, 0, j * Index(arguments.strides[own][k_axis]));
      }
    }
  }

  template <int own>
  FW_INLINE void advance() {
    Held<own>& held = held_;
#pragma unroll
    for (int i = 0; own != dense && i < 2 * tiles * Held<own>::count; ++i)
      held.now[i / Held<own>::count][i % Held<own>::count] =
          held.next[i / Held<own>::count][i % Held<own>::count];
  }

  template <int own>
  FW_INLINE void to_ports(int line, int k, Port* ports) const {
    const Held<own>& held = held_;
    if constexpr (own != dense) held.now[line][k / Held<own>::span].to_ports(0, ports);
  }

  const u32 line_;
  const Cursor<number == 0> cursor_;
  AllHeld held_;
  u32 nibbles_[2 * tiles][4];
};
