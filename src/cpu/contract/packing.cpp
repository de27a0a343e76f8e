#include "cpu/contract/packing.hpp"

#include "cpu/contract/multiply_add.hpp"
#include "cpu/contract/tile.hpp"
#include "cpu/runtime/runs.hpp"

namespace fusewise::host {
namespace {

using Kind = MicroKernel::Kind;

/// A survey reads whole cache lines, so their padding must be zeros too.
int left_lanes(const MicroKernel& micro) {
  return std::max(8 * line_bytes / micro.planes().front(), micro.k_multiple());
}

/// Folds the cache lines of a run of bytes.
Typed print_fold(LlvmText& text, const Typed& run, const Typed& bytes, const Typed& first,
                 const std::function<Typed(const Typed&, const Typed&)>& combine) {
  return print_loop(text, i64(0), bytes, line_bytes, {first},
                    [&](const Typed& byte, Carried& total) {
                      total[0] = combine(total[0], text.load(first.type, text.offset(run, byte)));
                    })[0];
}

/// What the sums of each chunk of a row gain from the 128 that the right matrix is packed with.
void print_excess(LlvmText& text, MicroKernel micro, const Typed& row) {
  micro.columns = line_bytes / micro.word_bytes();
  const Typed zeros = uniform_vector(micro.columns, "i32", 0);
  const Typed packed_zeros =
      print_right_words(text, micro, int8, std::vector(micro.group(), zeros))[0];
  const auto add = [&](const Typed& total, const Typed& words) {
    return print_multiply_add(text, micro, words, packed_zeros, total);
  };
  const Typed k = load_field(text, offsetof(Call, k));
  const int chunk = micro.arithmetic.chunk_length();
  print_loop(text, i64(0), k, chunk, {text.offset(row, micro.plane_offset(1))},
             [&](const Typed& first, Carried& excess) {
               const Typed bytes =
                   text.call("i64", "smin", {text.binary("sub", k, first), i64(chunk)});
               const Typed sums = print_fold(text, text.offset(row, first), bytes, zeros, add);
               text.store(text.call("i32", "vector.reduce.add", {sums}), excess[0]);
               excess[0] = text.offset(excess[0], micro.word_bytes());
             });
}

void print_search_for_tiny(LlvmText& text, const Typed& run) {
  // Products of values from 2^-56 up are multiples of 2^-126, and so are their rounded sums.
  constexpr FloatFormat format = traits(bfloat16).format;
  constexpr int least_exponent = (1 - format.bias()) / 2 + format.fraction_bits;
  constexpr int least_usual = (least_exponent + format.bias()) << format.fraction_bits;
  const auto constant = [](std::uint64_t x) { return uniform_vector(line_bytes / 2, "i16", x); };
  // Doubling drops the sign, and subtracting 1 makes zero the greatest.
  const Typed least = print_fold(text, run, load_field(text, offsetof(Call, k)), constant(0xffff),
                                 [&](const Typed& total, const Typed& x) {
                                   const Typed rank =
                                       text.binary("sub", text.binary("add", x, x), constant(1));
                                   return text.call(x.type, "umin", {total, rank});
                                 });
  const Typed is_tiny =
      text.let("i1", "icmp ult {}, {}", text.call("i16", "vector.reduce.umin", {least}),
               2 * least_usual - 1);
  const Typed flag = field_pointer(text, offsetof(Call, has_tiny_values));
  text.store(text.binary("or", text.load("i64", flag), text.cast("zext", is_tiny, "i64")), flag);
}

/// It gives `take` the words of each group of a right factor, with their position along K.
Consumer consumer_of_words(
    LlvmText& text, const MicroKernel& micro, DType dtype,
    const std::function<void(const Typed& k, const Typed& words, Carried&)>& take) {
  Consumer consumer{micro.columns, micro.group(), micro.k_multiple()};
  consumer.take = [=, &text](const Typed&, const Typed& k, std::span<const Typed> bits,
                             Carried& carried) {
    for (const Typed& words : print_right_words(text, micro, dtype, bits)) take(k, words, carried);
  };
  if (dtype != int8) return consumer;
  consumer.take_quads = [=, &text](const Typed& k, const Typed& quads, Carried& carried) {
    for (int i = 0; const Typed& words : print_words_of_quads(text, micro, quads))
      take(text.binary("add", k, i++ * micro.group()), words, carried);
  };
  return consumer;
}

}  // namespace

void print_left_store(LlvmText& text, const MicroKernel& micro, DType dtype, const Typed& bits,
                      int lanes, const Typed& row, const Typed& k) {
  const std::vector parts = print_planes(text, micro, dtype, bits, lanes);
  for (std::size_t plane = 0; plane < parts.size(); ++plane) {
    const int width = micro.planes()[plane];
    Typed part = text.cast("trunc", parts[plane], vector_type(lanes, integer_type(width)));
    if (micro.kind == Kind::bfloat16_pairs)
      part = text.shuffle(part, part, "i16", lanes, [](int lane) { return lane ^ 1; });
    text.store(part, text.offset(text.offset(row, micro.plane_offset(plane)),
                                 text.binary("mul", k, width / 8)));
  }
}

void print_left_packing(LlvmText& text, std::size_t number, const MicroKernel& micro,
                        const FactorCode& factor) {
  print_call_function(text, number, [&] {
    const int lanes = left_lanes(micro);
    const Typed left = load_field(text, offsetof(Call, left));
    const auto store = [&](const Typed& k, const Typed& row, std::span<const Typed> bits,
                           Carried&) {
      const Typed start = text.offset(left, text.binary("mul", row, micro.left_pitch()));
      print_left_store(text, micro, factor.dtype, bits[0], lanes, start, k);
    };
    print_reading(text, factor, {lanes, 1, micro.k_multiple(), store});
  });
}

void print_right_packing(LlvmText& text, std::size_t number, const MicroKernel& micro,
                         const FactorCode& factor) {
  print_call_function(text, number, [&] {
    const Typed right = load_field(text, offsetof(Call, right));
    const Typed panel_bytes = load_field(text, offsetof(Call, panel_bytes));
    const auto store = [&](const Typed&, const Typed& words, Carried& next) {
      text.store(words, next[0]);
      next[0] = text.offset(next[0], micro.vector_bytes());
    };
    Consumer consumer = consumer_of_words(text, micro, factor.dtype, store);
    consumer.start = [&](const Typed& column) {
      const Typed panel = text.binary("udiv", column, micro.columns);
      return Carried{text.offset(right, text.binary("mul", panel, panel_bytes))};
    };
    print_reading(text, factor, consumer);
  });
}

void print_few_rows(LlvmText& text, std::size_t number, const MicroKernel& micro,
                    const FactorCode& factor) {
  print_call_function(text, number, [&] {
    const Tile tile(text, micro, micro.rows);
    const auto add = [&](const Typed& k, const Typed& words, Carried& sums) {
      tile.multiply_add(tile.left_at(k), words, sums);
    };
    Consumer consumer = consumer_of_words(text, micro, factor.dtype, add);
    consumer.start = std::bind_front(&Tile::start, &tile);
    consumer.finish = std::bind_front(&Tile::finish, &tile);
    consumer.reach = std::bind_front(&Tile::reach, &tile);
    consumer.reads_whole_lines = true;
    print_reading(text, factor, consumer);
  });
}

bool needs_survey(const MicroKernel& micro, kernel::Side side) {
  return micro.flushes() || (micro.kind == Kind::int8_quads && side == kernel::Side::left);
}

void print_survey(LlvmText& text, std::size_t number, const MicroKernel& micro) {
  print_call_function(text, number, [&] {
    const Typed first = load_field(text, offsetof(Call, left));
    const Typed pitch = load_field(text, offsetof(Call, panel_bytes));
    print_loop(text, i64(0), load_field(text, offsetof(Call, lines)), 1, {},
               [&](const Typed& line, Carried&) {
                 const Typed run = text.offset(first, text.binary("mul", line, pitch));
                 if (micro.kind == Kind::int8_quads) return print_excess(text, micro, run);
                 print_search_for_tiny(text, run);
               });
  });
}

}  // namespace fusewise::host
