#pragma once

#include "cpu/codegen/llvm_text.hpp"
#include "cpu/contract/reading.hpp"

namespace fusewise::host {

/// The lines are vectors of so many words of a type, and hold squares of them side by side.
std::vector<Typed> transpose_squares(LlvmText& text, std::vector<Typed> lines,
                                     std::string_view type, int words);

/// Prints how an operand that is contiguous along the steps of a `Reading` gets a line in each
/// lane.
///
/// A stage takes up to a cache line from each line. It takes that at once, because lines are often
/// a power of two apart, and would push each other out of the cache between two reads. Its words
/// are transposed in squares and wait on the stack, where two stages are filled and read in turns.
class Transposer {
 public:
  /// In the function's entry block. `pitch` is in bytes.
  Transposer(LlvmText& text, const Reading& reading, int lanes, Typed pitch);

  struct Stage {
    /// A multiple of the stage's length.
    Typed step;
    /// Where it starts in the first line, and what to prefetch for that line.
    Typed start;
    Typed ahead;
    /// If so, it prefetches in the order of `stream_distance`. If not, in that of its own lines.
    bool has_streams;
  };

  /// Memory is quicker with a few streams than with one for each lane. This is the distance to
  /// prefetch at, after `done` of each line's `length` bytes, to fetch the next vector's lines in
  /// such streams.
  Typed stream_distance(const Typed& done, const Typed& length) const;

  /// For a vector that has so many lines. The other lanes read the last one.
  void set_line_count(const Typed& count) const;
  /// Takes the lines from lane `first` up to `end`, which are multiples of `side`.
  void transpose(const Stage& stage, const Typed& first, const Typed& end) const;
  /// The elements of the stage at `stage_step`, `later` steps after its own step `step`. It is
  /// called for each `later` from 0 up to a power of two that divides `step`. Later elements
  /// lie above them in their words, until `isolate` clears those.
  Typed load(const Typed& stage_step, const Typed& step, int later);
  Typed isolate(const Typed& loaded) const;

  /// The words along a side of a square.
  int side() const { return Reading::square_bits / word_bits_; }

 private:
  int lines_per_stream() const;
  Typed buffer_of(const Typed& stage_step) const;
  Typed line_offset(const Typed& lane) const;
  Typed move_to_word(const Typed& pointer, const Typed& steps) const;

  LlvmText& text_;
  int bits_;
  int word_bits_ = std::max(bits_, 32);
  std::string word_ = integer_type(word_bits_);
  int stage_;
  /// What a stage takes from each line.
  int stage_bytes_ = stage_ * bits_ / 8;
  int lanes_;
  Typed pitch_;
  /// The two stages, and then each lane's distance from the first line.
  Typed memory_;
  /// Those that `load` last read.
  Typed words_;
};

}  // namespace fusewise::host
