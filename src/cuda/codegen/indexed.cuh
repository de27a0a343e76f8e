// Loads and stores at computed addresses. `port` is that of the offset, or -1 if it has none.
//
// A program is written for one lane. Where whole rows are indexed, each lane loads the aligned
// vector that holds its element, and the compiler merges those loads. The last lane stores for all.

/// Stands in for a slice that is out of range, so that no lane has to branch.
__device__ const uint4 zero_vector = {};

__device__ constexpr int vector_bytes_at(int port, int id = 0) {
  if (id == operand_count) return 0;
  return operands[id].first_port == port ? operands[id].indexed_vector_bytes
                                         : vector_bytes_at(port, id + 1);
}

template <class T, int port>
FW_INLINE T fetch(u64 slice, u64 offset, bool exists) {
  constexpr int bytes = vector_bytes_at(port);
  if constexpr (bytes == 0) {
    return exists ? __ldg(reinterpret_cast<const T*>(slice + offset)) : 0;
  } else {
    const u64 address = exists ? slice + (offset & -bytes) : u64(&zero_vector);
    const int byte = offset & (bytes - 1);
    u64 half;
    if constexpr (bytes == 16) {
      const uint4 words = __ldg(reinterpret_cast<const uint4*>(address));
      if (sizeof(T) < 8)
        return (byte < 4    ? words.x
                : byte < 8  ? words.y
                : byte < 12 ? words.z
                            : words.w) >>
               byte % 4 * 8;
      half = byte < 8 ? u64(words.y) << 32 | words.x : u64(words.w) << 32 | words.z;
    } else if constexpr (bytes == 8) {
      half = __ldg(reinterpret_cast<const u64*>(address));
    } else if constexpr (bytes == 4) {
      half = __ldg(reinterpret_cast<const u32*>(address));
    } else {
      half = __ldg(reinterpret_cast<const u16*>(address));
    }
    return half >> byte % 8 * 8;
  }
}

/// It is the program's scatter of that `number`.
template <int port, int number, class T>
FW_INLINE void scatter(u64 slice, u64 offset, T value, Effects& effects, bool in_bounds) {
  constexpr int bytes = vector_bytes_at(port);
  const bool exists = in_bounds && slice != 0;
  if constexpr (bytes < 8 || sizeof(T) > 4 || number >= Effects::max_scattered) {
    if (exists) *reinterpret_cast<T*>(slice + offset) = value;
  } else {
    const int byte = offset & (bytes - 1);
    u32* words = effects.scattered[number];
#pragma unroll
    for (int i = 0; i < bytes / 4; ++i) words[i] |= i == byte / 4 ? u32(value) << byte % 4 * 8 : 0;
    if (!exists || byte + sizeof(T) != bytes) return;
    const u64 address = slice + (offset & -bytes);
    if constexpr (bytes == 8) *reinterpret_cast<uint2*>(address) = {words[0], words[1]};
    if constexpr (bytes == 16)
      *reinterpret_cast<uint4*>(address) = {words[0], words[1], words[2], words[3]};
  }
}
