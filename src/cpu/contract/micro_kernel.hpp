// A micro-kernel keeps a tile of sums in registers, and multiplies packed matrices into it.
//
// A packed matrix is made of words as wide as an accumulator. An element has a part in each plane,
// and neighbours along K share a word if their parts are narrower than it.
//
//   The left matrix is packed by rows. A row holds its planes one after another, each along K.
//   The right matrix is packed in panels as wide as a tile. For each group of positions along K, a
//   panel holds one vector of words after another, plane by plane, with a lane for each column.
#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "kernel/product.hpp"

namespace fusewise::host {

struct MicroKernel {
  enum class Kind : std::uint8_t {
    fma,
    int16_pairs,
    /// The instruction takes one side unsigned, so the right one is packed with 128 added. At the
    /// end of each left row, a word for each chunk takes that excess away again.
    int8_quads,
    /// The instruction gives the bits of two FMAs, but flushes subnormals. So blocks that have tiny
    /// values take `careful_bfloat16_pairs`, which runs the FMAs themselves.
    bfloat16_pairs,
    careful_bfloat16_pairs,
    /// For int8 and bfloat16, as amx.hpp describes. It flushes subnormals too.
    amx,
    /// Its planes are the values and their exponents.
    tensor_core,
  };

  /// For packed matrices on both sides.
  explicit MicroKernel(const kernel::Arithmetic& sums);
  /// For so few rows that the right matrix is better multiplied as it is read.
  static MicroKernel of_few_rows(const kernel::Arithmetic& sums, std::int64_t rows,
                                 std::int64_t columns, std::int64_t k, int transposed_bits);
  static int max_few_rows(const kernel::Arithmetic& sums);
  /// Whether it would flush subnormals, and the kernel that takes the same packed matrices then.
  bool flushes() const;
  MicroKernel careful() const;

  int word_bytes() const { return traits(arithmetic.accumulator()).bits / 8; }
  int vector_bytes() const { return columns * word_bytes(); }
  /// LLVM's type for an accumulator's lane, and for a word.
  std::string_view word() const;
  std::string vector() const { return vector_type(columns, word()); }

  /// The bits of an element's part in each plane.
  std::span<const int> planes() const;
  /// The positions along K that fill a whole word in every plane.
  int group() const { return 8 * word_bytes() / planes().back(); }
  /// K is padded with zeros to a multiple of it.
  int k_multiple() const;
  /// Of so many elements, in all the planes.
  std::int64_t packed_bytes(std::int64_t elements) const;
  /// Where a plane starts in a left row. After the last one come spare cache lines.
  std::int64_t plane_offset(std::size_t plane) const;
  std::int64_t left_pitch() const;

  /// Whether one call sums several chunks, and adds each to the totals itself.
  bool spans_chunks() const { return chunks_in_block() > 1; }
  int chunks_in_block() const { return std::max(k_block / arithmetic.chunk_length(), 1); }

  /// A last tile may be shorter than `rows`, by multiples of this.
  int row_unit() const { return kind == Kind::amx ? rows / 2 : rows % 3 == 0 ? rows / 3 : rows; }

  kernel::Arithmetic arithmetic;
  Kind kind = Kind::fma;
  /// Where AMX multiplies bfloat16, every other kind must sum it in the same order.
  bool has_amx_order = false;
  /// If not, `Call::totals` is always 0, and a result may be -0.
  bool has_totals = true;
  /// Whether its tile functions prefetch from `Call::queue`.
  bool has_queue = true;
  int rows = 0;
  int columns = 0;
  /// The most positions along K that are packed at a time. It divides a chunk, unless it
  /// `spans_chunks`.
  int k_block = 0;
};

/// For `explain`.
std::string_view name_of(MicroKernel::Kind kind);

/// The part in each plane of elements of `dtype`. All are integers of at least 32 bits.
std::vector<Typed> print_planes(LlvmText& text, const MicroKernel& micro, DType dtype,
                                const Typed& bits, int lanes);

/// One group of a right panel, from the bits of its elements.
std::vector<Typed> print_right_words(LlvmText& text, const MicroKernel& micro, DType dtype,
                                     std::span<const Typed> elements);
/// The groups that hold four int8 along K, from an i32 that has them in each lane.
std::vector<Typed> print_words_of_quads(LlvmText& text, const MicroKernel& micro,
                                        const Typed& quads);

}  // namespace fusewise::host
