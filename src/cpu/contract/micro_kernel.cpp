#include "cpu/contract/micro_kernel.hpp"

#include <bit>

#include "cpu/codegen/print_traced.hpp"
#include "cpu/contract/amx.hpp"
#include "cpu/contract/tensor_core_step.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"
#include "ops/encoding.hpp"

namespace fusewise::host {
namespace {

using Kind = MicroKernel::Kind;

/// A left tile of this many words for each row stays in L1.
constexpr int block_words = 256;
/// AMX is so quick that sums which wait in memory between blocks would hold it up.
constexpr int amx_block_words = 512;
/// In AMX's order a row has three vectors: its sums and two chains.
constexpr int max_rows_in_amx_order = 4;

int choose_k_block(const MicroKernel& micro) {
  const int words = micro.kind == Kind::amx ? amx_block_words : block_words;
  return std::min(words * 8 * micro.word_bytes() / micro.planes().front(),
                  micro.arithmetic.chunk_length());
}

Kind choose_kind(const kernel::Arithmetic& sums) {
  if (sums.needs_tensor_core_bits()) return Kind::tensor_core;
  if (!sums.is_scaled && can_use_amx(sums.dtype())) return Kind::amx;
  if (sums.dtype() == int8) return target().has_int8_dot ? Kind::int8_quads : Kind::int16_pairs;
  // A Xeon takes twice as long over the instruction for pairs as over its two FMAs.
  const bool has_quick_pairs = target().has_bfloat16_dot && target().is_zen();
  return sums.dtype() == bfloat16 && has_quick_pairs ? Kind::bfloat16_pairs : Kind::fma;
}

/// Three quarters of the registers hold the sums. Without a vector FMA, a taller tile gains
/// nothing.
int choose_rows(Kind kind) {
  if (kind == Kind::amx) return 2 * amx_rows;
  if (kind == Kind::tensor_core || (kind == Kind::fma && target().vector_bits == 128)) return 2;
  if (target().vector_bits == 512) return 12;
  // The products of pairs need registers of their own.
  return kind == Kind::int16_pairs ? 4 : 6;
}

}  // namespace

MicroKernel::MicroKernel(const kernel::Arithmetic& sums)
    : arithmetic(sums),
      kind(choose_kind(sums)),
      has_amx_order(kind == Kind::amx && sums.dtype() == bfloat16),
      rows(choose_rows(kind)),
      columns(2 * target().vector_bits / 8 / word_bytes()),
      k_block(choose_k_block(*this)) {}

MicroKernel MicroKernel::of_few_rows(const kernel::Arithmetic& sums, std::int64_t rows,
                                     std::int64_t columns, std::int64_t k, int transposed_bits) {
  const bool transposes = transposed_bits != 0;
  MicroKernel micro(sums);
  micro.kind = sums.dtype() != int8                  ? Kind::fma
               : transposes && target().has_int8_dot ? Kind::int8_quads
                                                     : Kind::int16_pairs;
  micro.rows = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  // More chains hide an FMA's latency, but a transposed column is one more stream from memory.
  if (!transposes && micro.rows <= 2) micro.columns *= 2;
  // Transposing takes a while to get going, which a short chunk would not repay. But a block of
  // the next columns is prefetched meanwhile, and must fit in L2.
  constexpr int max_column_bits = 8 * 4096, max_row_bits = 8 * 16384;
  micro.k_block = transposes ? std::min(max_column_bits / transposed_bits,
                                        max_row_bits / micro.planes().front())
                             : sums.chunk_length();
  // Where that block is prefetched into L1, half as many long columns come quicker from memory.
  // One chain of FMAs keeps up with it, unless the elements are bytes.
  constexpr std::int64_t max_cached_bits = 8 * (std::int64_t{8} << 20);
  const std::int64_t column_bits = k * transposed_bits;
  if (target().likes_one_stream() && micro.rows <= 2 && transposed_bits >= 16 &&
      column_bits >= max_column_bits && columns >= max_cached_bits / column_bits)
    micro.columns /= 2;
  return micro;
}

int MicroKernel::max_few_rows(const kernel::Arithmetic& sums) {
  if (sums.needs_tensor_core_bits()) return 0;
  return choose_kind(sums) == Kind::amx ? max_rows_in_amx_order : target().vector_bits / 64;
}

bool MicroKernel::flushes() const {
  return kind == Kind::bfloat16_pairs || (kind == Kind::amx && has_amx_order);
}

MicroKernel MicroKernel::careful() const {
  MicroKernel micro = *this;
  micro.kind = Kind::careful_bfloat16_pairs;
  if (has_amx_order) micro.rows = max_rows_in_amx_order;
  return micro;
}

std::string_view MicroKernel::word() const {
  const DType type = arithmetic.accumulator();
  return type == int32 ? "i32" : type == float32 ? "float" : "double";
}

std::span<const int> MicroKernel::planes() const {
  static constexpr std::array bits{64, 32, 16, 8};
  const std::span all(bits);
  if (kind == Kind::fma) return all.subspan(word_bytes() == 8 ? 0 : 1, 1);
  if (kind == Kind::tensor_core) return all.subspan(1, 2);
  const bool has_bytes = kind == Kind::int8_quads || (kind == Kind::amx && !has_amx_order);
  return all.subspan(has_bytes ? 3 : 2, 1);
}

int MicroKernel::k_multiple() const {
  if (kind == Kind::amx || has_amx_order)
    return 8 * amx_row_bytes / traits(arithmetic.dtype()).bits;
  return kind == Kind::tensor_core ? kernel::tensor_core_step(arithmetic.dtype()).products
                                   : group();
}

std::int64_t MicroKernel::packed_bytes(std::int64_t elements) const {
  std::int64_t bytes = 0;
  for (const int bits : planes()) bytes += elements * bits / 8;
  return bytes;
}

std::int64_t MicroKernel::plane_offset(std::size_t plane) const {
  std::int64_t bytes = 0;
  for (const int bits : planes().first(plane)) bytes += k_block * bits / 8;
  return bytes;
}

std::int64_t MicroKernel::left_pitch() const {
  const int excess_bytes = kind == Kind::int8_quads ? chunks_in_block() * word_bytes() : 0;
  return packed_bytes(k_block) + std::max<std::int64_t>(excess_bytes, line_bytes);
}

std::string_view name_of(Kind kind) {
  if (kind == Kind::fma) return "FMA";
  if (kind == Kind::amx) return "AMX";
  return kind == Kind::tensor_core ? "tensor-core steps" : "dot products";
}

std::vector<Typed> print_planes(LlvmText& text, const MicroKernel& micro, DType dtype,
                                const Typed& bits, int lanes) {
  if (traits(dtype).bits == micro.planes().front()) return {bits};
  return print_traced(text, lanes, {bits}, [&](const Values& inputs) -> Values {
    const ir::Value x = ops::decode(dtype, convert(inputs[0], ops::bits_dtype(dtype))).value;
    if (dtype == int8) return {convert(x, uint16)};
    if (micro.kind == Kind::fma) return {unsigned_bits(x)};
    return {unsigned_bits(x), convert(operand_exponent(x, dtype), uint16)};
  });
}

std::vector<Typed> print_right_words(LlvmText& text, const MicroKernel& micro, DType dtype,
                                     std::span<const Typed> elements) {
  const auto constant = [&](std::uint64_t x) { return uniform_vector(micro.columns, "i32", x); };
  std::vector<std::vector<Typed>> parts;
  for (const Typed& bits : elements)
    parts.push_back(print_planes(text, micro, dtype, bits, micro.columns));

  std::vector<Typed> words;
  for (std::size_t plane = 0; plane < micro.planes().size(); ++plane) {
    const int bits = micro.planes()[plane];
    for (std::size_t k = 0; k < parts.size(); ++k) {
      const std::size_t shift = k * bits % (8 * micro.word_bytes());
      const Typed& part = parts[k][plane];
      if (shift == 0) {
        words.push_back(part);
      } else if (micro.kind == Kind::bfloat16_pairs) {  // It adds the high halves' product first.
        words.back() = text.binary("or", text.binary("shl", words.back(), constant(shift)), part);
      } else {
        words.back() = text.binary("or", words.back(), text.binary("shl", part, constant(shift)));
      }
    }
  }
  if (micro.group() == 4) return print_words_of_quads(text, micro, words[0]);
  for (Typed& word : words) word = text.cast("bitcast", word, micro.vector());
  return words;
}

std::vector<Typed> print_words_of_quads(LlvmText& text, const MicroKernel& micro,
                                        const Typed& quads) {
  if (micro.kind == Kind::amx) return {quads};
  if (micro.kind == Kind::int8_quads)
    return {text.binary("xor", quads, uniform_vector(micro.columns, "i32", 0x80808080))};
  const int lanes = micro.columns;
  const Typed bytes = text.cast("bitcast", quads, vector_type(4 * lanes, "i8"));
  std::vector<Typed> words;
  for (const int first : {0, 2}) {
    const Typed doubled = text.shuffle(bytes, bytes, "i8", 4 * lanes,
                                       [&](int i) { return i / 4 * 4 + first + i % 4 / 2; });
    const Typed pairs =
        text.binary("ashr", text.cast("bitcast", doubled, vector_type(2 * lanes, "i16")),
                    uniform_vector(2 * lanes, "i16", 8));
    words.push_back(text.cast("bitcast", pairs, micro.vector()));
  }
  return words;
}

}  // namespace fusewise::host
