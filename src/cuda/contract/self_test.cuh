// Compares a chip's tensor cores with the arithmetic that fusewise promises. Each block is one
// warp, and tries one step on values of its own.

struct Arguments {
  /// For 16-bit floats and for float64. They are set to 1 if a sum differs.
  u32* differs;
};

FW_INLINE u32 hash(u32 stream, u32 line, u32 k) {
  u32 x = ((blockIdx.x * 4 + stream) * 16 + line) * 16 + k;
  for (int round = 0; round < 3; ++round) x = (x ^ x >> 15) * 0x9E3779B1;
  return x;
}

/// The bits of a float. The blocks try exponents throughout its range, infinities and NaN included.
template <int exponent_bits, int fraction_bits>
FW_INLINE u32 sample(u32 stream, u32 line, u32 k) {
  const u32 x = hash(stream, line, k), top = (1 << exponent_bits) - 1;
  const u32 centre = blockIdx.x % 2 == 0 ? top / 2 : hash(stream, 0, 0) % top;
  const u32 exponent = min(max(centre + x % 8, 4U) - 4, top);
  const u32 fraction = exponent == top && x % 5 != 0 ? 0 : x >> 8 & (1 << fraction_bits) - 1;
  const u32 magnitude = x % 7 == 0 ? 0 : exponent << fraction_bits | fraction;
  return x >> 31 << (exponent_bits + fraction_bits) | magnitude;
}

template <class T>
FW_INLINE bool is_same(T a, T b) {
  return (a != a && b != b) || (a == b && 1 / a == 1 / b);
}

FW_INLINE u32 row_of(int sum) { return threadIdx.x / 4 + sum / 2 * 8; }
FW_INLINE u32 column_of(int sum) { return threadIdx.x % 4 * 2 + sum % 2; }

template <int exponent_bits>
FW_INLINE bool halves_agree() {
  const auto element = [](u32 stream, u32 line, u32 k) {
    return sample<exponent_bits, 15 - exponent_bits>(stream, line, k);
  };
  const auto pair = [&](u32 stream, u32 line, u32 k) {
    k += threadIdx.x % 4 * 2;
    return element(stream, line, k) | element(stream, line, k + 1) << 16;
  };
  const auto unpacked = [&](u32 stream, u32 line, u32 k) {
    const u32 bits = element(stream, line, k);
    return Unpacked::of(exponent_bits == 8 ? bit_cast<float>(bits << 16) : from_float16(bits),
                        2 - (1 << (exponent_bits - 1)));
  };
  const u32 line = threadIdx.x / 4;
  const u32 a[] = {pair(0, line, 0), pair(0, line + 8, 0), pair(0, line, 8), pair(0, line + 8, 8)};
  const u32 b[] = {pair(1, line, 0), pair(1, line, 8)};
  float before[4], sums[4];
  for (int i = 0; i < 4; ++i)
    sums[i] = before[i] =
        blockIdx.x % 3 == 0 ? 0 : bit_cast<float>(sample<8, 23>(2, row_of(i), column_of(i)));
  exponent_bits == 8 ? mma_bf16(sums, a, b) : mma_f16(sums, a, b);

  bool agrees = true;
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    Unpacked left[16], right[16];
    for (int k = 0; k < 16; ++k)
      left[k] = unpacked(0, row_of(i), k), right[k] = unpacked(1, column_of(i), k);
    agrees &= is_same(sums[i], replay_step<step_products, aligned_bits, kept_bits, least_exponent>(
                                   before[i], left, right));
  }
  return agrees;
}

FW_INLINE bool doubles_agree() {
  const auto element = [](u32 stream, u32 line, u32 k) {
    return __hiloint2double(sample<11, 20>(stream, line, k), hash(3, line, stream * 4 + k));
  };
  const u32 line = threadIdx.x / 4, own_k = threadIdx.x % 4;
  const double a[] = {element(0, line, own_k), element(0, line + 8, own_k)},
               b = element(1, line, own_k);
  double chains[4], sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = chains[i] = element(2, row_of(i), column_of(i));
  mma_f64(sums, a, &b);

  bool agrees = true;
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 4; ++k)
      chains[i] = fma(element(0, row_of(i), k), element(1, column_of(i), k), chains[i]);
    agrees &= is_same(sums[i], chains[i]);
  }
  return agrees;
}

extern "C" __global__ void kernel(const Arguments arguments) {
  if (!halves_agree<5>()) arguments.differs[0] = 1;
  if (!halves_agree<8>()) arguments.differs[0] = 1;
  if (!doubles_agree()) arguments.differs[1] = 1;
}
