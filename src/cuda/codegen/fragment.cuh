// What every skeleton shares: dividing without a division, and moving an operand's elements between
// memory and registers.

template <bool condition, class A, class B>
struct Conditional {
  using Type = A;
};

template <class A, class B>
struct Conditional<false, A, B> {
  using Type = B;
};

template <int bits>
using Unsigned = typename Conditional<
    (bits > 32), u64,
    typename Conditional<(bits > 16), u32,
                         typename Conditional<(bits > 8), u16, u8>::Type>::Type>::Type;

FW_INLINE Index quotient(Index n, const Divisor& divisor) {
  if constexpr (sizeof(Index) == 4) {
    return (__umulhi(n, u32(divisor.multiplier)) + u32(n)) >> int(divisor.shift);
  } else {
    return (__umul64hi(n, divisor.multiplier) + u64(n)) >> int(divisor.shift);
  }
}

/// Divides `n` in place, and returns the remainder.
FW_INLINE Index divmod(Index& n, const Divisor& divisor) {
  const Index whole = n;
  n = quotient(whole, divisor);
  return whole - n * Index(divisor.value);
}

FW_INLINE u32 shuffle(u32 thread, u32 value) { return __shfl_sync(~0U, value, thread); }

/// The shuffle changes nothing, but shows the compiler that a warp's threads agree.
FW_INLINE int warp_index() { return shuffle(0, threadIdx.x / 32); }

/// Moves `bytes` in the widest accesses that their number divides, and to which they are aligned.
template <int bytes>
FW_INLINE void load_words(u32* words, const char* from) {
  constexpr int width = bytes % 16 == 0 ? 16 : bytes & -bytes;
#pragma unroll
  for (int at = 0; at < bytes; at += width) {
    u32* to = words + at / 4;
    if constexpr (width == 16) {
      const uint4 chunk = *reinterpret_cast<const uint4*>(from + at);
      to[0] = chunk.x, to[1] = chunk.y, to[2] = chunk.z, to[3] = chunk.w;
    } else if constexpr (width == 8) {
      const uint2 chunk = *reinterpret_cast<const uint2*>(from + at);
      to[0] = chunk.x, to[1] = chunk.y;
    } else {
      const u32 chunk = *reinterpret_cast<const Unsigned<8 * width>*>(from + at);
      to[0] = at % 4 == 0 ? chunk : to[0] | chunk << at % 4 * 8;
    }
  }
}

template <int bytes>
FW_INLINE void store_words(char* to, const u32* words) {
  constexpr int width = bytes % 16 == 0 ? 16 : bytes & -bytes;
#pragma unroll
  for (int at = 0; at < bytes; at += width) {
    const u32* from = words + at / 4;
    if constexpr (width == 16) {
      *reinterpret_cast<uint4*>(to + at) = {from[0], from[1], from[2], from[3]};
    } else if constexpr (width == 8) {
      *reinterpret_cast<uint2*>(to + at) = {from[0], from[1]};
    } else {
      *reinterpret_cast<Unsigned<8 * width>*>(to + at) = from[0] >> at % 4 * 8;
    }
  }
}

/// Has L2 fetch the whole 128-byte line, whose other part a neighbouring block is about to read.
template <int bits>
FW_INLINE Port load_with_line(const char* address) {
  Unsigned<(bits < 32 ? 32 : bits)> value;
  if constexpr (bits == 8)
    asm volatile("ld.global.L2::128B.u8 %0, [%1];" : "=r"(value) : "l"(address));
  if constexpr (bits == 16)
    asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(value) : "l"(address));
  if constexpr (bits == 32)
    asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(value) : "l"(address));
  if constexpr (bits == 64)
    asm volatile("ld.global.L2::128B.u64 %0, [%1];" : "=l"(value) : "l"(address));
  return value;
}

FW_INLINE void prefetch_to_l2(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// The taps of a stencil name the same strides, so that the compiler finds their offsets once.
template <int id>
FW_INLINE const i64* strides_of(const Arguments& arguments) {
  return arguments.strides[operands[id].rereads < 0 ? id : operands[id].rereads];
}

/// The elements of operand `id` at `lanes` consecutive positions, in registers. Strides and offsets
/// count fields. A load of an output, or a store of an input, does nothing.
template <int id, int lanes, bool fetches_lines = false>
class Fragment {
  static constexpr Role role = operands[id].role;
  static constexpr Access access = operands[id].access;
  static constexpr int bits = operands[id].bits;
  static constexpr int fields = operands[id].fields;
  static constexpr int first_port = operands[id].first_port;

  static constexpr int field_size = role == Role::index || bits == 4 ? 1 : bits / 8;
  static constexpr int count = access == Access::broadcast ? 1 : lanes * fields;
  static constexpr bool is_reversed = access == Access::reversed_vector;
  static constexpr bool is_shifted = access == Access::shifted;
  /// Packed, the elements lie in the registers as they do in memory.
  static constexpr bool is_packed = (access == Access::vector || is_reversed) && count > 1;
  static constexpr int slot_bits = is_packed || is_shifted || bits == 64 ? bits : 32;
  static constexpr int word_count = (count * slot_bits + 31) / 32 + is_shifted;

 public:
  /// The distance between lanes, as a constant where the layout class fixes it.
  static FW_INLINE Index lane_stride(i64 stride) {
    if constexpr (access == Access::strided) return stride;
    return access == Access::broadcast ? 0 : is_reversed ? -1 : fields;
  }

  /// The address of a 4-bit operand counts halves of bytes, and that of an index is its value.
  static FW_INLINE char* advance(char* address, i64 offset) {
    return address + offset * field_size;
  }

  static FW_INLINE char* byte_at(char* address) {
    return bits == 4 ? static_cast<char*>(__cvta_global_to_generic(u64(address) >> 1)) : address;
  }

  /// `offset` is separate so that it stays a constant even where the address counts halves of
  /// bytes.
  FW_INLINE void load(char* address, Index stride, i64 offset = 0) {
    if constexpr (role == Role::load && is_packed) {
      load_words<count * bits / 8>(words_, lowest_byte(address) + offset * bits / 8);
    } else if constexpr (role != Role::store) {
      address = advance(address, offset);
#pragma unroll
      for (int i = 0; i < count; ++i) put(i, load_one(address_of(i, address, stride)));
    }
  }

  FW_INLINE void store(char* address, Index stride) const {
    if constexpr (role == Role::store && is_packed) {
      store_words<count * bits / 8>(lowest_byte(address), words_);
    } else if constexpr (role == Role::store) {
#pragma unroll
      for (int i = 0; i < count; ++i) store_one(address_of(i, address, stride), get(i));
    }
  }

  /// For a shifted operand. It reads no word that lies wholly past the `left` elements that exist.
  FW_INLINE void load_around(Index left, const char* address) {
    skew_ = u64(address) % 4;
    const u32* words = reinterpret_cast<const u32*>(address - skew_);
#pragma unroll
    for (int i = 0; i < word_count; ++i) {
      if (left > 0 && 4 * i < skew_ + left * field_size) words_[i] = words[i];
    }
  }

  /// For a vector of which only `present` lanes exist.
  FW_INLINE void load_first(Index present, char* address, Index stride) {
#pragma unroll
    for (int i = 0; role != Role::store && i < count; ++i) {
      if (i / fields < present)
        put(slot(i / fields) + i % fields, load_one(address_of(i, address, stride)));
    }
  }

  FW_INLINE void store_first(Index present, char* address, Index stride) const {
#pragma unroll
    for (int i = 0; role == Role::store && i < count; ++i) {
      if (i / fields < present)
        store_one(address_of(i, address, stride), get(slot(i / fields) + i % fields));
    }
  }

  FW_INLINE void to_ports(int lane, Port* ports) const {
    if constexpr (constexpr int bytes = operands[id].indexed_vector_bytes;
                  bytes != 0 && lanes > 1) {
      // The mask changes nothing, but shows the compiler that the lanes share a vector.
      ports[first_port] = (get(0) & -bytes) | lane * (bytes / lanes);
    } else if constexpr (role != Role::store) {
#pragma unroll
      for (int field = 0; field < fields; ++field)
        ports[first_port + field] = get(slot(lane) + field);
    }
  }

  FW_INLINE void from_ports(int lane, const Port* ports) {
    if constexpr (role == Role::store) {
#pragma unroll
      for (int field = 0; field < fields; ++field)
        put(slot(lane) + field, ports[first_port + field]);
    }
  }

  /// The elements of an even lane and the next, in the low bits of the two halves of a word.
  FW_INLINE u32 pair_at(int lane) const {
    if constexpr (access == Access::vector && bits <= 8 && lanes > 1) {
      const u32 own = word(lane * bits / 32), byte = lane * bits % 32 / 8;
      return __byte_perm(own, own >> bits, 0x0400 + 0x0101 * byte);
    }
    return u32(get(slot(lane))) | u32(get(slot(lane + 1))) << 16;
  }

  FW_INLINE Port get(int i) const {
    if constexpr (slot_bits == 64) return join_halves(words_[2 * i], words_[2 * i + 1]);
    return word(i * slot_bits / 32) >> i * slot_bits % 32 & ~0ULL >> (64 - slot_bits);
  }

  FW_INLINE u32 word(int i) const {
    if constexpr (is_shifted) return __funnelshift_r(words_[i], words_[i + 1], 8 * skew_);
    return words_[i];
  }

  /// For elements of 32 or 64 bits.
  FW_INLINE void replace(int i, Port value) {
    if constexpr (slot_bits == 32) words_[i] = 0;
    put(i, value);
  }

 private:
  static FW_INLINE int slot(int lane) {
    return access == Access::broadcast ? 0 : (is_reversed ? lanes - 1 - lane : lane) * fields;
  }

  FW_INLINE void put(int i, Port value) {
    if constexpr (slot_bits == 64) {
      words_[2 * i] = value, words_[2 * i + 1] = u64(value) >> 32;
    } else {
      words_[i * slot_bits / 32] |= u32(value) << i * slot_bits % 32;
    }
  }

  static FW_INLINE char* lowest_byte(char* address) {
    return byte_at(advance(address, is_reversed ? 1 - lanes : 0));
  }

  static FW_INLINE char* address_of(int i, char* address, Index stride) {
    return advance(address, i64(stride) * (i / fields) + i % fields);
  }

  static FW_INLINE Port load_one(char* address) {
    if constexpr (role == Role::index) return u64(address);
    if constexpr (fetches_lines && bits >= 8) return load_with_line<bits>(address);
    const Unsigned<bits> value = *reinterpret_cast<const Unsigned<bits>*>(byte_at(address));
    return bits == 4 ? value >> u64(address) % 2 * 4 & 15 : value;
  }

  static FW_INLINE void store_one(char* address, Port value) {
    if constexpr (bits == 4) {
      // Another thread may be writing the other half of the byte.
      const u64 nibble = u64(address);
      const u32 change = u32(load_one(address) ^ value) << nibble % 8 * 4;
      atomicXor(reinterpret_cast<u32*>(nibble / 8 * 4), change);
    } else {
      *reinterpret_cast<Unsigned<bits>*>(address) = value;
    }
  }

  u32 words_[word_count] = {};
  /// The bytes of the first word that precede a shifted operand.
  int skew_ = 0;
};

/// Runs a program at each of a thread's lanes. `load(lane, ports)` fills the ports and says whether
/// the lane is in bounds, and `store(lane, ports)` takes the results.
///
/// A branch to a rare block in each lane would keep the lanes from overlapping, and would be
/// compiled for each. So they all skip those blocks, and if one should not have, all run again.
template <class Code, int lanes, class Load, class Store>
FW_INLINE void run_lanes(const u64* scalars, Load load, Store store) {
  Effects effects;
  Port ports[lanes][port_count];
  bool has_skipped = false;
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) {
    const bool in_bounds = load(lane, ports[lane]);
    has_skipped |=
        Code::template run<Code::has_side_exit>(ports[lane], scalars, effects, in_bounds, lane) &
        in_bounds;
    if constexpr (!Code::has_side_exit) store(lane, ports[lane]);
  }
  if constexpr (Code::has_side_exit) {
    if (__builtin_expect(has_skipped, false)) {
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        Port inputs[port_count];
        const bool in_bounds = load(lane, inputs);
        Code::run_rare(inputs, ports[lane], scalars, in_bounds);
      }
    }
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) store(lane, ports[lane]);
  }
}
