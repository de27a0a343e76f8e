// Arithmetic on two 16-bit floats in one word, for the prologues that print_pairs.hpp describes.

template <bool is_bfloat16>
struct Pairs {
  static constexpr u32 one = is_bfloat16 ? 0x3F803F80 : 0x3C003C00, sign = 0x80008000;

  static FW_INLINE u32 multiply_add(u32 a, u32 b, u32 c) {
    u32 result;
    if constexpr (is_bfloat16) {
      asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    }
    return result;
  }

  static FW_INLINE u32 multiply(u32 a, u32 b) { return multiply_add(a, b, sign); }
  static FW_INLINE u32 add(u32 a, u32 b) { return multiply_add(b, one, a); }
  static FW_INLINE u32 subtract(u32 a, u32 b) { return multiply_add(b, one | sign, a); }

  /// Of the lowest `bits` of each half, which replace the fraction of a float whose last place
  /// is 1.
  template <int bits, bool is_signed>
  static FW_INLINE u32 from_small_integer(u32 x) {
    constexpr u32 both = 0x10001, origin = (is_bfloat16 ? 0x4300 : 0x6400) * both;
    constexpr u32 top = (1 << (bits - 1)) * both, mask = ((1 << bits) - 1) * both;
    if constexpr (is_bfloat16 && bits == 8) {
      // The fraction has no room for the top bit, which makes 256 of 128.
      const u32 low = mask_and_flip(x, mask - top, origin);
      if (is_signed) return subtract(low, mask_and_flip(x, top, origin));
      return add(low, subtract(mask_and_flip(x, top, origin), origin + top));
    } else {
      constexpr u32 biased = is_signed ? origin + top : origin;
      return subtract(mask_and_flip(x, mask, biased), biased);
    }
  }

  /// Of the low byte of each half.
  static FW_INLINE u32 from_e4m3(u32 x) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(__byte_perm(x, 0, 0x20))));
    if constexpr (is_bfloat16) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
          : "=r"(pair)
          : "f"(from_float16(pair >> 16)), "f"(from_float16(pair)));
    }
    return pair;
  }

 private:
  /// `(x & mask) ^ flipped` in one instruction.
  static FW_INLINE u32 mask_and_flip(u32 x, u32 mask, u32 flipped) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(x), "r"(mask), "r"(flipped));
    return result;
  }
};
