#include "cpu/attend/print_streaming.hpp"

#include <bit>

#include "cpu/contract/call.hpp"
#include "cpu/contract/multiply_add.hpp"
#include "cpu/contract/transposer.hpp"
#include "cpu/runtime/runs.hpp"

namespace fusewise::host {
namespace {

/// Each register of keys takes so many features in turn.
constexpr int features_in_turn = 8;
/// Values are summed a few registers wide, over so many keys at a time, whose rows stay in L1.
constexpr int keys_in_pass = 16;

/// The sums that a loop carries are those of one register of columns after another, by rows.
class StreamingPrinter {
 public:
  StreamingPrinter(LlvmText& text, const kernel::Attention& attention,
                   const AttentionBlocking& blocking, int ahead_bytes)
      : text_(text),
        attention_(attention),
        blocking_(blocking),
        ahead_lines_(static_cast<int>(ceil_divide(ahead_bytes, line_bytes))) {
    micro_.columns = lanes_;
  }

  /// The lanes run along the keys.
  void print_scores() {
    const int registers = std::min(AttentionBlocking::max_streamed_sums() / rows_, 2);
    const int turns = attention_.head_size / features_in_turn;
    const int rest = attention_.head_size % features_in_turn;
    print_loop(text_, i64(0), keys_, registers * lanes_, {}, [&](const Typed& key, Carried&) {
      const auto take_turn = [&](const Typed& turn, int features, Carried& sums) {
        const Typed first = text_.binary("mul", turn, features_in_turn);
        for (int i = 0; i < registers; ++i)
          add_features(text_.binary("add", key, i * lanes_), first, features, sums_at(sums, i));
      };
      Carried sums(static_cast<std::size_t>(registers) * rows_, {vector_, "zeroinitializer"});
      sums = print_loop(text_, i64(0), i64(turns), 1, sums, [&](const Typed& turn, Carried& own) {
        prefetch(key, registers * lanes_, turn, turns);
        take_turn(turn, features_in_turn, own);
      });
      if (rest > 0) take_turn(i64(turns), rest, sums);
      for_each_result(sums, key, blocking_.left_pitch,
                      [&](const Typed& sum, const Typed& place) { text_.store(sum, place); });
    });
  }

  /// The lanes run along the features.
  void print_values() {
    // Without transposing, more registers are free.
    const unsigned registers = std::min(AttentionBlocking::max_streamed_sums() * 3 / 2 / rows_, 8);
    const int most = static_cast<int>(std::bit_floor(registers)) * lanes_;
    const int passes = static_cast<int>(ceil_divide(attention_.value_size, most));
    const int width =
        static_cast<int>(round_up(ceil_divide(attention_.value_size, passes), lanes_));
    const int rest = attention_.value_size % width;
    print_loop(text_, i64(0), keys_, keys_in_pass, {}, [&](const Typed& first, Carried&) {
      const Typed end =
          text_.call("i64", "smin", {text_.binary("add", first, keys_in_pass), keys_});
      const auto take_pass = [&](const Typed& pass, int features) {
        const Typed column = text_.binary("mul", pass, width);
        const Typed origin = text_.binary("sub", text_.binary("mul", pass, keys_in_pass), first);
        Carried sums(ceil_divide(features, lanes_) * rows_);
        for_each_result(sums, column, blocking_.sums_pitch,
                        [&](Typed& sum, const Typed& place) { sum = text_.load(vector_, place); });
        sums = print_loop(text_, first, end, 1, sums, [&](const Typed& key, Carried& own) {
          prefetch(first, keys_in_pass, text_.binary("add", origin, key), passes * keys_in_pass);
          add_key(key, column, features, own);
        });
        for_each_result(sums, column, blocking_.sums_pitch,
                        [&](const Typed& sum, const Typed& place) { text_.store(sum, place); });
      };
      const Typed whole = i64(attention_.value_size / width);
      print_loop(text_, i64(0), whole, 1, {},
                 [&](const Typed& pass, Carried&) { take_pass(pass, width); });
      if (rest > 0) take_pass(whole, rest);
    });
  }

 private:
  std::span<Typed> sums_at(Carried& sums, int number) const {
    return std::span(sums).subspan(static_cast<std::size_t>(number) * rows_, rows_);
  }

  void for_each_result(Carried& sums, const Typed& column, std::int64_t pitch, const auto& visit) {
    const Typed first = text_.offset(results_, text_.binary("mul", column, word_bytes_));
    for (std::int64_t i = 0; i < std::ssize(sums); ++i)
      visit(sums[i], text_.offset(first, i % rows_ * pitch + i / rows_ * lanes_ * word_bytes_));
  }

  Typed entry(const Typed& table, const Typed& key, std::int64_t later = 0) {
    return text_.load("ptr",
                      text_.offset(text_.offset(table, text_.binary("mul", key, 8)), 8 * later));
  }

  /// One turn's share of the rows ahead of some keys. All the turns together go through them in
  /// order, which is how memory is quickest.
  void prefetch(const Typed& first_key, int keys, const Typed& turn, int turns) {
    if (turns == 0) return;
    const auto pieces = static_cast<int>(std::bit_floor<unsigned>(std::max(turns / keys, 1)));
    const auto rows = static_cast<int>(ceil_divide(keys, turns));
    const auto lines = static_cast<int>(ceil_divide(ahead_lines_, pieces));
    const Typed row = pieces > 1 ? text_.binary("udiv", turn, pieces)
                                 : text_.binary("udiv", text_.binary("mul", turn, keys), turns);
    const Typed start = text_.binary("mul", text_.binary("urem", turn, pieces), lines * line_bytes);
    for (int i = 0; i < rows && lines > 0; ++i) {
      const Typed piece =
          text_.offset(entry(ahead_, text_.binary("add", first_key, row), i), start);
      for (std::int64_t line = 0; line < lines; ++line)
        text_.prefetch(text_.offset(piece, line * line_bytes));
    }
  }

  /// A vector of `lanes` elements, of which only `count` are read.
  Typed load_elements(const Typed& row, const Typed& feature, int count, int lanes) {
    const std::string element = integer_type(element_bits_);
    const Typed place = text_.offset(row, text_.binary("mul", feature, element_bits_ / 8));
    Typed loaded = text_.load(vector_type(count, element), place);
    if (count == lanes) return loaded;
    return text_.shuffle(loaded, {loaded.type, "zeroinitializer"}, element, lanes,
                         [&](int i) { return std::min(i, count); });
  }

  /// Of elements in the low bits of a register's words.
  Typed decode(const Typed& words) {
    return text_.cast("bitcast", print_planes(text_, micro_, attention_.dtype, words, lanes_)[0],
                      vector_);
  }

  Typed left_word(const Typed& first_row, int row) {
    return text_.splat(
        text_.load(micro_.word(), text_.offset(first_row, row * blocking_.left_pitch)), lanes_);
  }

  void multiply_add(const Typed& left, const Typed& right, Typed& sum) {
    sum = pin_in_registers(text_, micro_, print_multiply_add(text_, micro_, left, right, sum));
  }

  /// Each 128 bits of a register hold a square of words. Loading them there costs no shuffle.
  void add_features(const Typed& key, const Typed& first, int features, std::span<Typed> sums) {
    const int side = Reading::square_bits / 8 / word_bytes_,
              in_word = 8 * word_bytes_ / element_bits_;
    const int in_square = side * in_word;
    // Otherwise LLVM would spill the queries' words, to keep them for the next register of keys.
    const Typed queries = text_.let("ptr", R"(call ptr asm sideeffect "", "=r,0"({}))", left_);
    std::vector<Typed> rows;
    rows.reserve(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) rows.push_back(entry(rows_table_, key, lane));
    for (int done = 0; done < features; done += in_square) {
      const int count = std::min(in_square, features - done);
      const Typed feature = text_.binary("add", first, done);
      std::vector<Typed> lines;
      for (int line = 0; line < side; ++line) {
        std::vector<Typed> parts;
        for (int lane = line; lane < lanes_; lane += side) {
          parts.push_back(text_.cast("bitcast",
                                     load_elements(rows[lane], feature, count, in_square),
                                     vector_type(side, integer_)));
        }
        lines.push_back(text_.concatenate(parts, integer_, side));
      }
      lines = transpose_squares(text_, lines, integer_, lanes_);
      for (int i = 0; i < count; ++i) {
        const Typed shift = uniform_vector(lanes_, integer_, i % in_word * element_bits_);
        const Typed right = decode(text_.binary("lshr", lines[i / in_word], shift));
        const Typed left =
            text_.offset(text_.offset(queries, text_.binary("mul", feature, word_bytes_)),
                         std::int64_t{i} * word_bytes_);
        for (int row = 0; row < rows_; ++row) multiply_add(left_word(left, row), right, sums[row]);
      }
    }
  }

  void add_key(const Typed& key, const Typed& first, int features, Carried& sums) {
    const Typed values = entry(rows_table_, key);
    const Typed weights = text_.offset(left_, text_.binary("mul", key, word_bytes_));
    const int registers = static_cast<int>(sums.size()) / rows_;
    // The side that has fewer vectors stays in registers, and each is loaded when it is first used.
    std::vector<Typed> left(rows_), right(registers);
    for (int n = 0; n < std::ssize(sums); ++n) {
      const int row = rows_ <= registers ? n % rows_ : n / registers;
      const int i = rows_ <= registers ? n / rows_ : n % registers;
      if (i == 0) left[row] = left_word(weights, row);
      if (row == 0) {
        const Typed elements = load_elements(values, text_.binary("add", first, i * lanes_),
                                             std::min(lanes_, features - i * lanes_), lanes_);
        right[i] = decode(text_.cast("zext", elements, vector_type(lanes_, integer_)));
      }
      multiply_add(left[row], right[i], sums_at(sums, i)[row]);
    }
  }

  Typed pointer_field(std::size_t offset) {
    return text_.load("ptr", field_pointer(text_, offset));
  }

  LlvmText& text_;
  const kernel::Attention& attention_;
  const AttentionBlocking& blocking_;
  int ahead_lines_;
  /// One register wide.
  MicroKernel micro_ = blocking_.micro;
  int rows_ = blocking_.strip_rows;
  int lanes_ = blocking_.register_lanes();
  int word_bytes_ = blocking_.word_bytes();
  int element_bits_ = traits(attention_.dtype).bits;
  std::string integer_ = integer_type(8 * word_bytes_);
  std::string vector_ = vector_type(lanes_, blocking_.micro.word());
  Typed rows_table_ = pointer_field(offsetof(StreamingCall, rows));
  Typed ahead_ = pointer_field(offsetof(StreamingCall, ahead));
  Typed keys_ = load_field(text_, offsetof(StreamingCall, keys));
  Typed left_ = pointer_field(offsetof(StreamingCall, left));
  Typed results_ = pointer_field(offsetof(StreamingCall, results));
};

}  // namespace

void print_streaming(LlvmText& text, std::size_t number, const kernel::Attention& attention,
                     const AttentionBlocking& blocking, kernel::Part part, int ahead_bytes) {
  print_call_function(text, number, [&] {
    StreamingPrinter printer(text, attention, blocking, ahead_bytes);
    part == kernel::Part::key ? printer.print_scores() : printer.print_values();
  });
}

}  // namespace fusewise::host
