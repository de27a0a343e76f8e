#include "cpu/contract/tile.hpp"

#include "cpu/codegen/print_indirect.hpp"
#include "cpu/contract/multiply_add.hpp"
#include "cpu/contract/tensor_core_step.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using Kind = MicroKernel::Kind;

bool unrolls(const MicroKernel& micro, int rows) {
  return rows >= 4 && micro.kind != Kind::careful_bfloat16_pairs;
}

class PanelPrinter {
 public:
  /// The tiles may have fewer columns than the panels.
  PanelPrinter(LlvmText& text, const MicroKernel& micro, int rows, int panel_columns)
      : text_(text),
        micro_(micro),
        rows_(rows),
        panel_columns_(panel_columns),
        tile_(text, micro, rows) {}

  /// It carries the column, the panel, and the place in the prefetch queue.
  Carried print_panels(const Typed& end, const Carried& first) {
    const Typed panel_bytes = load_field(text_, offsetof(Call, panel_bytes));
    const auto print_panel = [&](const Typed& column, Carried& outer) {
      column_ = column;
      Carried carried = tile_.start(column);
      carried.insert(carried.end(), outer.begin() + 1, outer.end());
      carried = print_steps(std::move(carried));
      tile_.finish(column, sums_of(carried));
      outer = {text_.binary("add", column, panel_columns_), text_.offset(outer[1], panel_bytes),
               carried.back()};
    };
    return print_loop(text_, first[0], end, panel_columns_, first, print_panel);
  }

 private:
  /// The inner loops carry the sums, the place in the panel, and the place in the prefetch queue.
  std::span<Typed> sums_of(Carried& carried) const {
    return std::span(carried).first(tile_.vector_count());
  }

  Carried print_steps(Carried carried) {
    constexpr int unrolling = Call::words_per_prefetch;
    Typed first = i64(0);
    if (unrolls(micro_, rows_)) {
      first = text_.binary("and", k_, -unrolling * micro_.k_multiple());
      carried = print_steps(i64(0), first, unrolling, std::move(carried));
    }
    return print_steps(first, k_, 1, std::move(carried));
  }

  Carried print_steps(const Typed& begin, const Typed& end, int count, Carried first) {
    const int length = micro_.has_amx_order ? micro_.group() : micro_.k_multiple();
    const std::int64_t step_bytes = micro_.packed_bytes(length) * panel_columns_;
    const auto print_body = [&](const Typed& k, Carried& carried) {
      Typed& right = carried[tile_.vector_count()];
      if (micro_.has_queue) prefetch_from_queue(carried.back());
      if (micro_.kind == Kind::tensor_core) {
        print_tensor_core_step(text_, micro_, tile_.left_at(i64(0)), k, right, sums_of(carried));
      } else {
        const Typed left = tile_.left_at(k);
        for (int step = 0; step < count; ++step) {
          const Typed words = text_.offset(right, step * step_bytes);
          prefetch_panel(words, step_bytes);
          tile_.multiply_add(text_.offset(left, step * micro_.word_bytes()),
                             text_.load(micro_.vector(), words), sums_of(carried));
        }
        tile_.reach(column_, text_.binary("add", k, count * length), sums_of(carried));
      }
      right = text_.offset(right, count * step_bytes);
    };
    return print_loop(text_, begin, end, count * length, std::move(first), print_body);
  }

  void prefetch_from_queue(Typed& next) {
    const auto prefetch_two = [&](const Typed& first) {
      for (int i = 0; i < 2; ++i) text_.prefetch(text_.load("ptr", text_.offset(first, 8 * i)));
    };
    const Typed end = text_.binary("add", next, queue_step_);
    prefetch_two(next);
    print_loop(text_, text_.binary("add", next, 16), end, 16, {},
               [&](const Typed& more, Carried&) { prefetch_two(more); });
    next = text_.call("i64", "umin", {end, queue_end_});
  }

  /// From L2 into L1, which Zen cores do well enough by themselves.
  void prefetch_panel(const Typed& words, std::int64_t step_bytes) {
    constexpr int steps_ahead = 8;
    if (target().is_zen()) return;
    for (int offset = 0; offset < micro_.vector_bytes(); offset += line_bytes)
      text_.prefetch_to_l1(text_.offset(words, steps_ahead * step_bytes + offset));
  }

  LlvmText& text_;
  const MicroKernel& micro_;
  int rows_;
  int panel_columns_;
  Tile tile_;
  Typed column_;
  Typed k_ = load_field(text_, offsetof(Call, k));
  Typed queue_step_ = text_.binary("mul", load_field(text_, offsetof(Call, prefetches)), 8);
  Typed queue_end_ = load_field(text_, offsetof(Call, queue.end));
};

}  // namespace

Tile::Tile(LlvmText& text, const MicroKernel& micro, int rows)
    : text_(text),
      micro_(micro),
      rows_(rows),
      left_(text.load("ptr", field_pointer(text, offsetof(Call, left)))) {}

Typed Tile::left_at(const Typed& k) const {
  return text_.offset(left_, text_.binary("mul", k, micro_.planes().front() / 8));
}

Typed Tile::left_word(const Typed& first_row, int row) const {
  const Typed pointer = text_.offset(first_row, row * micro_.left_pitch());
  return text_.splat(text_.load(micro_.word(), pointer), micro_.columns);
}

std::vector<Typed> Tile::rows_or_zeros(std::size_t field, const Typed& column) const {
  text_.declare(zeros_declaration);
  const Typed start = load_field(text_, field), exists = text_.let("i1", "icmp ne {}, 0", start);
  const Typed pitch = text_.select(exists, load_field(text_, offsetof(Call, pitch)), i64(0));
  const Typed first =
      text_.select(exists, text_.offset(start, text_.binary("mul", column, micro_.word_bytes())),
                   {"ptr", "@zeros"});
  std::vector<Typed> pointers{first};
  while (std::ssize(pointers) < rows_) pointers.push_back(text_.offset(pointers.back(), pitch));
  return pointers;
}

Carried Tile::start(const Typed& column) const {
  if (micro_.spans_chunks()) {
    const std::vector<Typed> totals = rows_or_zeros(offsetof(Call, totals), column);
    const std::vector<Typed> results = rows_or_zeros(offsetof(Call, results), column);
    for (int row = 0; row < rows_; ++row)
      text_.store(text_.load(micro_.vector(), totals[row]), results[row]);
  }
  const Typed resumed = load_field(text_, offsetof(Call, resumed));
  const auto resume = [&](Carried& sums) {
    const Typed pitch = load_field(text_, offsetof(Call, pitch));
    Typed row = text_.offset(resumed, text_.binary("mul", column, micro_.word_bytes()));
    for (Typed& sum : sums)
      sum = text_.load(micro_.vector(), std::exchange(row, text_.offset(row, pitch)));
  };
  Carried sums = print_if(text_, text_.let("i1", "icmp ne {}, 0", resumed),
                          Carried(rows_, {micro_.vector(), "zeroinitializer"}), resume);
  sums.resize(vector_count(), {micro_.vector(), "zeroinitializer"});
  return sums;
}

Carried Tile::add_chains(std::span<const Typed> sums) const {
  Carried added(sums.size(), {micro_.vector(), "zeroinitializer"});
  for (int row = 0; row < rows_; ++row) {
    const Typed step = text_.binary("fadd", sums[rows_ + row], sums[2 * rows_ + row]);
    added[row] = text_.binary("fadd", sums[row], step);
  }
  return added;
}

void Tile::reach(const Typed& column, const Typed& k, std::span<Typed> sums) const {
  const auto at_multiples = [&](int length, const std::function<void(Carried&)>& print_body) {
    const Typed ends = text_.let("i1", "icmp eq {}, 0", text_.binary("and", k, length - 1));
    std::ranges::copy(print_if(text_, ends, Carried(sums.begin(), sums.end()), print_body),
                      sums.begin());
  };
  if (micro_.has_amx_order)
    at_multiples(micro_.k_multiple(), [&](Carried& own) { own = add_chains(own); });
  if (!micro_.spans_chunks()) return;
  at_multiples(micro_.arithmetic.chunk_length(), [&](Carried& own) {
    add_to_totals(column, text_.binary("sub", k, 1), own);
    std::ranges::fill(own, Typed{micro_.vector(), "zeroinitializer"});
  });
}

void Tile::multiply_add(const Typed& left, const Typed& right_words, std::span<Typed> sums) const {
  for (int row = 0; row < rows_; ++row) {
    const Typed word = left_word(left, row);
    if (micro_.has_amx_order) {
      print_multiply_add(text_, micro_, word, right_words, sums[rows_ + row],
                         sums[2 * rows_ + row]);
      continue;
    }
    sums[row] = print_multiply_add(text_, micro_, word, right_words, sums[row]);
    if (rows_ > 2) sums[row] = pin_in_registers(text_, micro_, sums[row]);
  }
}

void Tile::finish(const Typed& column, std::span<const Typed> vectors) const {
  if (!micro_.spans_chunks()) return add_to_totals(column, i64(0), vectors);
  const Typed last = text_.binary(
      "or", text_.binary("sub", load_field(text_, offsetof(Call, k)), 1), micro_.k_multiple() - 1);
  const int mask = micro_.arithmetic.chunk_length() - 1;
  const Typed is_open = text_.let("i1", "icmp ne {}, {}", text_.binary("and", last, mask), mask);
  print_if(text_, is_open, {}, [&](Carried&) { add_to_totals(column, last, vectors); });
}

void Tile::add_to_totals(const Typed& column, const Typed& k,
                         std::span<const Typed> vectors) const {
  Carried sums =
      micro_.has_amx_order ? add_chains(vectors) : Carried(vectors.begin(), vectors.end());
  const kernel::Arithmetic& arithmetic = micro_.arithmetic;
  const Typed chunk = text_.binary("udiv", k, arithmetic.chunk_length());
  const auto of_chunk = [&](const Typed& first, const Typed& step) {
    return text_.offset(first, text_.binary("mul", chunk, step));
  };
  for (int row = 0; row < rows_ && micro_.kind == Kind::int8_quads; ++row) {
    const Typed excess = of_chunk(text_.offset(left_, micro_.plane_offset(1)), i64(4));
    sums[row] = text_.binary("sub", sums[row], left_word(excess, row));
  }
  const std::string floats = vector_type(micro_.columns, "float");
  const Typed offset = text_.binary("mul", column, micro_.word_bytes());
  const Typed pitch = load_field(text_, offsetof(Call, pitch));
  const std::vector<Typed> totals = rows_or_zeros(
      micro_.spans_chunks() ? offsetof(Call, results) : offsetof(Call, totals), column);
  Typed result = text_.offset(load_field(text_, offsetof(Call, results)), offset);
  Typed left_scales, right_scales;
  if (arithmetic.is_scaled) {
    left_scales = of_chunk(load_field(text_, offsetof(Call, left_scales)), i64(4L * rows_));
    right_scales = of_chunk(text_.offset(load_field(text_, offsetof(Call, right_scales)), offset),
                            load_field(text_, offsetof(Call, scales_pitch)));
    // They lie in more streams than the processor follows.
    constexpr int tiles_ahead = 2;
    for (int byte = 0; micro_.spans_chunks() && byte < micro_.vector_bytes(); byte += line_bytes)
      text_.prefetch(text_.offset(right_scales, tiles_ahead * micro_.vector_bytes() + byte));
  }
  const auto add_to_total = [&](int row) {
    if (!arithmetic.is_scaled) {
      return text_.binary(arithmetic.sums() == int32 ? "add" : "fadd", sums[row],
                          text_.load(micro_.vector(), totals[row]));
    }
    const Typed left = text_.load("float", text_.offset(left_scales, 4 * row));
    const Typed scale =
        text_.binary("fmul", text_.splat(left, micro_.columns), text_.load(floats, right_scales));
    return text_.call(
        floats, "fma",
        {text_.cast("sitofp", sums[row], floats), scale, text_.load(floats, totals[row])});
  };
  for (int row = 0; row < rows_; ++row) {
    text_.store(micro_.has_totals ? add_to_total(row) : sums[row], result);
    result = text_.offset(result, pitch);
  }
}

void print_tile_function(LlvmText& text, std::size_t number, const MicroKernel& micro, int rows) {
  print_call_function(text, number, [&] {
    // Only the usual height repays the code for a last panel that is at most half full.
    const bool has_narrow = rows == micro.rows && unrolls(micro, rows);
    MicroKernel narrow = micro;
    narrow.columns /= 2;
    const Typed columns = load_field(text, offsetof(Call, lines));
    const Carried first{i64(0), text.load("ptr", field_pointer(text, offsetof(Call, right))),
                        load_field(text, offsetof(Call, queue.next))};
    const Typed end = text.binary("sub", columns, has_narrow ? narrow.columns : 0);
    const Carried rest = PanelPrinter(text, micro, rows, micro.columns).print_panels(end, first);
    if (has_narrow) PanelPrinter(text, narrow, rows, micro.columns).print_panels(columns, rest);
  });
}

void print_tile_functions(LlvmText& text, std::size_t first_number, const MicroKernel& micro) {
  for (int rows = micro.row_unit(); rows <= micro.rows; rows += micro.row_unit())
    print_tile_function(text, first_number++, micro, rows);
}

}  // namespace fusewise::host
