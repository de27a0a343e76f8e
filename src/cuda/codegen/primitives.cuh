// The types and the native primitives that generated code uses. It includes no header, because each
// of the toolkit's would add tens of milliseconds to every compilation.

#define FW_INLINE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

/// A list of operands, by their places in the table `operands`.
template <int... id>
struct Ids {};

template <class To, class From>
FW_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

FW_INLINE u64 join_halves(u32 low, u32 high) {
  return __double_as_longlong(__hiloint2double(high, low));
}

/// With programmatic dependent launch, a kernel may start while the one before it in its stream
/// still runs. So each calls this before it touches global memory, and as late as it can.
FW_INLINE void grid_dependency_sync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#define FW_UNARY(To, name, From, instruction, to_register, from_register) \
  FW_INLINE To name(From x) {                                             \
    To y;                                                                 \
    asm(instruction " %0, %1;" : "=" to_register(y) : from_register(x));  \
    return y;                                                             \
  }

FW_UNARY(float, from_float16, u16, "cvt.f32.f16", "f", "h")
FW_UNARY(u16, to_float16, float, "cvt.rn.f16.f32", "h", "f")
FW_UNARY(u16, to_bfloat16, float, "cvt.rn.bf16.f32", "h", "f")
FW_UNARY(float, approximate_exp2, float, "ex2.approx.ftz.f32", "f", "f")
FW_UNARY(float, approximate_log2, float, "lg2.approx.f32", "f", "f")
FW_UNARY(float, approximate_reciprocal, float, "rcp.approx.ftz.f32", "f", "f")
FW_UNARY(float, approximate_rsqrt, float, "rsqrt.approx.f32", "f", "f")
FW_UNARY(float, rsqrt_of_normal, float, "rsqrt.approx.ftz.f32", "f", "f")
FW_UNARY(float, approximate_tanh, float, "tanh.approx.f32", "f", "f")

/// As the bits of a float32. The instruction for pairs is four times as quick as `to_bfloat16`.
FW_INLINE u32 round_to_bfloat16(float x) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return pair;
}

FW_INLINE u16 to_saturated_e4m3(float x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
  return pair;
}

FW_INLINE float from_e4m3(u8 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x)));
  return from_float16(pair);
}

/// The integer replaces some of a float's fraction, which is quicker than converting. Any `lane` is
/// right. If it is that of a packed vector, the bits stay where they were loaded, and need no
/// shift.
template <int bits, bool is_signed>
FW_INLINE float from_small_integer(u32 x, int lane) {
  const u32 shift = lane * bits % 16, bias = is_signed ? 1 << (bits - 1) : 0;
  const u32 origin = (127 + 23 - shift) << 23 | bias << shift;
  // An instruction has one constant. threadIdx.z is 0, but gets this one a register, so that it
  // shares the instruction of the mask.
  return bit_cast<float>(x << shift ^ (origin + threadIdx.z)) - bit_cast<float>(origin);
}

FW_INLINE float minimum(float a, float b) {
  float least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
}

FW_INLINE float maximum(float a, float b) {
  float greatest;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(greatest) : "f"(a), "f"(b));
  return greatest;
}

/// Written as a product of two u64, it would cost a second instruction that adds 0.
FW_INLINE u64 multiply_low_halves(u64 a, u64 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(u32(a)), "r"(u32(b)));
  return product;
}

/// One Newton step makes the hardware's estimate correctly rounded, away from the range's ends.
FW_INLINE float reciprocal(float x) {
  const float estimate = approximate_reciprocal(x);
  return fma(estimate, fma(-x, estimate, 1.0F), estimate);
}

/// The steps of `sqrt.rn` without its check of the range. The tiny addend keeps 0 from giving NaN.
FW_INLINE float moderate_sqrt(float x) {
  const float inverse = rsqrt_of_normal(x + 0x1p-126F), estimate = x * inverse;
  return fma(fma(-estimate, estimate, x), 0.5F * inverse, estimate);
}

/// Collects what a thread's lanes write beside their operands, so that they write it together. Its
/// destructor writes the last fault as a `Fault`, and lanes that share an index share one test.
class Effects {
 public:
  /// For each of the first scatters, the vector that the lanes are filling.
  static constexpr int max_scattered = 4;
  u32 scattered[max_scattered][4] = {};

  FW_INLINE void note_fault_if(bool is_bad, u64 address, i64 index, i64 extent) {
    has_any_ |= is_bad;
    address_ = address;
    index_ = is_bad ? index : index_;
    extent_ = is_bad ? extent : extent_;
  }

  /// Returns whether there was one.
  FW_INLINE bool forget_fault() {
    const bool had_any = has_any_;
    has_any_ = false;
    return had_any;
  }

  // The store clobbers nothing that a kernel reads, so loads and stores may move past it.
  FW_INLINE ~Effects() {
    if (!has_any_) return;
    asm volatile("st.volatile.global.v2.b64 [%0], {%1, %2};" ::"l"(address_), "l"(index_),
                 "l"(extent_));
  }

 private:
  bool has_any_ = false;
  u64 address_ = 0;
  i64 index_ = 0;
  i64 extent_ = 0;
};

template <class T>
FW_INLINE T negate(T x) {
  return -x;
}

/// Hidden from the compiler, which would narrow it to 16 bits for a 16-bit integer. CUDA 13.0's
/// assembler then negates -32768 to 32768 wherever the result is widened again.
FW_INLINE u32 negate(u32 x) {
  u32 negated;
  asm("neg.s32 %0, %1;" : "=r"(negated) : "r"(x));
  return negated;
}
