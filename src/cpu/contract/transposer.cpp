#include "cpu/contract/transposer.hpp"

#include "cpu/codegen/print_function.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {

std::vector<Typed> transpose_squares(LlvmText& text, std::vector<Typed> lines,
                                     std::string_view type, int words) {
  const int side = static_cast<int>(lines.size());
  for (int round = 1; round < side; round *= 2) {
    const std::vector<Typed> before = lines;
    for (int i = 0; i < side; ++i) {
      lines[i] = text.shuffle(before[i / 2], before[(i + side) / 2], type, words, [&](int word) {
        return word % 2 * words + word / side * side + (i % 2 * side + word % side) / 2;
      });
    }
  }
  return lines;
}

Transposer::Transposer(LlvmText& text, const Reading& reading, int lanes, Typed pitch)
    : text_(text),
      bits_(reading.transposed_bits),
      stage_(reading.stage),
      lanes_(lanes),
      pitch_(std::move(pitch)),
      memory_(text.let("ptr", "alloca [{} x i8], align 64", lanes * (2 * stage_bytes_ + 8))) {}

int Transposer::lines_per_stream() const {
  const int streams = target().likes_one_stream() ? 1 : 4;
  return std::max(lanes_ / streams, side());
}

/// Each stream runs through its lines one after another.
Typed Transposer::stream_distance(const Typed& done, const Typed& length) const {
  const Typed streamed = text_.binary("mul", done, lines_per_stream());
  const Typed line = text_.binary("add", text_.binary("udiv", streamed, length), lanes_);
  const Typed along = text_.binary("sub", text_.binary("urem", streamed, length), done);
  return text_.binary("add", text_.binary("mul", line, pitch_), along);
}

Typed Transposer::buffer_of(const Typed& stage_step) const {
  const Typed turn = text_.binary("and", stage_step, stage_);
  return text_.offset(memory_, text_.binary("mul", turn, lanes_ * bits_ / 8));
}

Typed Transposer::line_offset(const Typed& lane) const {
  return text_.offset(text_.offset(memory_, 2 * lanes_ * stage_bytes_),
                      text_.binary("mul", lane, 8));
}

void Transposer::set_line_count(const Typed& count) const {
  const Typed last = text_.binary("sub", count, 1);
  print_loop(text_, i64(0), i64(lanes_), 1, {}, [&](const Typed& lane, Carried&) {
    text_.store(text_.binary("mul", text_.call("i64", "smin", {lane, last}), pitch_),
                line_offset(lane));
  });
}

void Transposer::transpose(const Stage& stage, const Typed& first, const Typed& end) const {
  const int words = 8 * stage_bytes_ / word_bits_;
  const std::string type = vector_type(words, word_);
  print_loop(text_, first, end, side(), {}, [&](const Typed& lane, Carried&) {
    const Typed offsets = line_offset(lane);
    const Typed stream =
        text_.binary("mul", text_.binary("and", lane, -lines_per_stream()), pitch_);
    const Typed within =
        text_.binary("mul", text_.binary("and", lane, lines_per_stream() - 1), stage_bytes_);
    const Typed in_stream = text_.offset(text_.offset(stage.ahead, stream), within);
    std::vector<Typed> lines;
    for (int i = 0; i < side(); ++i) {
      const Typed line = text_.load("i64", text_.offset(offsets, 8 * i));
      const Typed start = text_.offset(stage.start, line);
      lines.push_back(text_.load(type, start));
      if (!stage.has_streams) {
        text_.prefetch(text_.offset(stage.ahead, line));
      } else if (target().likes_one_stream()) {
        text_.prefetch_to_l1(text_.offset(in_stream, i * stage_bytes_));
        text_.prefetch_to_l1(text_.offset(start, 3 * line_bytes));
      } else {
        text_.prefetch(text_.offset(in_stream, i * stage_bytes_));
      }
    }
    // The squares stay where they are. Loading them into the parts of a vector costs no shuffle.
    const Typed target =
        text_.offset(buffer_of(stage.step), text_.binary("mul", lane, stage_bytes_));
    for (int i = 0; const Typed& squares : transpose_squares(text_, lines, word_, words))
      text_.store(squares, text_.offset(target, i++ * stage_bytes_));
  });
}

Typed Transposer::move_to_word(const Typed& pointer, const Typed& steps) const {
  const Typed word = text_.binary("udiv", steps, word_bits_ / bits_);
  const Typed row = text_.binary("mul", text_.binary("urem", word, side()), stage_bytes_);
  const Typed square =
      text_.binary("mul", text_.binary("udiv", word, side()), Reading::square_bits / 8);
  return text_.offset(pointer, text_.binary("add", row, square));
}

Typed Transposer::load(const Typed& stage_step, const Typed& step, int later) {
  const int shift = later * bits_ % word_bits_;
  if (shift == 0) {
    const Typed first = move_to_word(move_to_word(buffer_of(stage_step), step), i64(later));
    std::vector<Typed> parts;
    for (int lane = 0; lane < lanes_; lane += side())
      parts.push_back(
          text_.load(vector_type(side(), word_), text_.offset(first, lane * stage_bytes_)));
    words_ = text_.concatenate(parts, word_, side());
  }
  if (bits_ == word_bits_) return words_;
  return text_.binary("lshr", words_, uniform_vector(lanes_, word_, shift));
}

Typed Transposer::isolate(const Typed& loaded) const {
  if (bits_ == word_bits_) return loaded;
  return text_.binary("and", loaded, uniform_vector(lanes_, word_, (1U << bits_) - 1));
}

}  // namespace fusewise::host
