// The tensor cores' `mma.sync`, and the same bits without them.

/// One step of 16 rows, 8 columns and 32 bytes of K.
#define FW_MMA(name, Accumulator, shape_and_types, constraint)                       \
  FW_INLINE void name(Accumulator* sums, const u32* a, const u32* b) {               \
    asm("mma.sync.aligned." shape_and_types                                          \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
        : "+" constraint(sums[0]), "+" constraint(sums[1]), "+" constraint(sums[2]), \
          "+" constraint(sums[3])                                                    \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));         \
  }

FW_MMA(mma_f16, float, "m16n8k16.row.col.f32.f16.f16.f32", "f")
FW_MMA(mma_bf16, float, "m16n8k16.row.col.f32.bf16.bf16.f32", "f")
FW_MMA(mma_tf32, float, "m16n8k8.row.col.f32.tf32.tf32.f32", "f")
FW_MMA(mma_s8, i32, "m16n8k32.row.col.s32.s8.s8.s32", "r")

FW_INLINE void mma_f64(double* sums, const double* a, const double* b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(b[0]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(a[half]), "d"(b[0]));
  }
#endif
}

/// Loads four matrices of 8 lines and 16 bytes. Each thread says where one of those lines lies.
template <bool transposes>
FW_INLINE void load_matrices(u32* words, const char* line) {
#define FW_LOAD_MATRICES(modifier)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])               \
               : "r"(u32(__cvta_generic_to_shared(line)))                                     \
               : "memory")
  if constexpr (transposes) {
    FW_LOAD_MATRICES(".trans");
  } else {
    FW_LOAD_MATRICES("");
  }
}

/// `fraction * 2^exponent`, as the tensor cores see a float whose dtype has normal exponents from
/// `least` on. An infinity or a NaN is its own fraction.
struct Unpacked {
  static constexpr int exponent_of_zero = -1000;

  float fraction;
  int exponent;

  static FW_INLINE float power_of_two(int exponent) {
    return bit_cast<float>((exponent + 127) << 23);
  }

  static FW_INLINE Unpacked of(float x, int least) {
    const int exponent = max(int(bit_cast<u32>(x) >> 23 & 255) - 127, least);
    const float fraction =
        x * power_of_two(-exponent / 2) * power_of_two(-exponent - -exponent / 2);
    return {fraction, x == 0 ? exponent_of_zero : exponent};
  }
};

/// `TensorCoreStep` of kernel/summation.hpp.
template <int products, int aligned_bits, int kept_bits, int least_exponent>
FW_INLINE float replay_step(float accumulator, const Unpacked* a, const Unpacked* b) {
  const Unpacked before = Unpacked::of(accumulator, -126);
  int greatest = max(before.exponent, least_exponent);
#pragma unroll
  for (int k = 0; k < products; ++k) greatest = max(greatest, a[k].exponent + b[k].exponent);

  const auto aligned = [&](float fraction, int exponent) -> i64 {
    return __float2int_rz(fraction *
                          Unpacked::power_of_two(max(exponent - greatest + aligned_bits, -8)));
  };
  i64 sum = aligned(before.fraction, before.exponent);
  float special = before.fraction;
#pragma unroll
  for (int k = 0; k < products; ++k) {
    const float product = a[k].fraction * b[k].fraction;
    sum += aligned(product, a[k].exponent + b[k].exponent);
    special += product;
  }
  if (special - special != 0) return special;

  const float truncated =
      bit_cast<float>(bit_cast<u32>(__ll2float_rz(sum)) & ~0U << (23 - kept_bits));
  const int exponent = greatest - aligned_bits;
  const float halfway = truncated * Unpacked::power_of_two(exponent / 2);
  const float rest = Unpacked::power_of_two(exponent - exponent / 2);
  // Only a large result is exact unless it overflows, and only a small one can be subnormal.
  return (exponent > 0 ? halfway * rest : __fmul_rz(halfway, rest)) + 0.0F;
}
