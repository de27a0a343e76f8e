#include "cpu/print_fold.hpp"

#include "cpu/print_kernel.hpp"
#include "cpu/print_program.hpp"
#include "cpu/target.hpp"

namespace fusewise::host {
namespace {

class FoldPrinter {
 public:
  FoldPrinter(LlvmText& text, const ir::Program& combining, std::span<const plan::Slot> folds,
              int radix, bool is_across)
      : text_(text),
        combining_(combining),
        folds_(folds),
        radix_(radix),
        is_across_(is_across),
        lanes_(target().vector_bits / std::ranges::max(folds, {}, &plan::Slot::bits).bits) {}

  void print() {
    text_.begin_block("entry");
    for (const Typed& address : load_words(text_, "%addresses", folds_.size())) {
      planes_.push_back(text_.cast("inttoptr", address, "ptr"));
    }
    const Typed pitch = load_words(text_, "%steps", 1)[0];
    distance_ = is_across_ ? pitch : Typed{"i64", std::to_string(lanes_)};
    text_.line("br label %row");

    text_.begin_block("row");
    const Typed row = text_.let("i64", "phi i64 [0, %entry], [%row.next, %row.end]");
    const Typed start = text_.binary("mul", row, pitch);
    text_.line("br label %vector");

    text_.begin_block("vector");
    const Typed column = text_.let("i64", "phi i64 [0, %row], [%column.next, %vector]");
    const Typed result = text_.binary("add", start, column);
    first_ = is_across_ ? text_.binary("add", text_.binary("mul", start, radix_), column)
                        : text_.binary("mul", column, radix_);
    const std::vector<Typed> totals = print_tree(0, radix_);
    for (std::size_t i = 0; i < folds_.size(); ++i) {
      text_.line("store {}, {}, align 4", totals[i], pointer_to(i, result));
    }
    text_.line("%column.next = add {}, {}", column, lanes_);
    text_.line("br {}, label %vector, label %row.end",
               text_.let("i1", "icmp slt i64 %column.next, %columns"));

    text_.begin_block("row.end");
    text_.line("%row.next = add {}, 1", row);
    text_.line("br {}, label %row, label %done", text_.let("i1", "icmp slt i64 %row.next, %rows"));
  }

 private:
  std::string element(std::size_t fold) const { return integer_type(folds_[fold].bits); }

  Typed pointer_to(std::size_t fold, const Typed& position) {
    return text_.let("ptr", "getelementptr {}, {}, {}", element(fold), planes_[fold], position);
  }

  /// Where the left or right operand of a lane is in two halves of a tree of `count` vectors.
  /// AVX2 is quick only within 128 bits, so there the low levels keep to those.
  int source_lane(int count, int side, int lane) const {
    const int block = lanes_ / 2;
    if (target().vector_bits != 256 || radix_ < lanes_ || count > lanes_) return 2 * lane + side;
    if (count == lanes_) return lane / block * lanes_ + side * block + lane % block;
    const int within = 2 * (lane % block) + side;
    return within / block * lanes_ + lane / block * block + within % block;
  }

  /// Each fold's totals of `count` vectors, from the `first` on.
  std::vector<Typed> print_tree(int first, int count) {
    const std::size_t folds = folds_.size();
    std::vector<Typed> ports(2 * folds);
    if (count == 1) {
      const Typed position = text_.binary("add", first_, text_.binary("mul", distance_, first));
      for (std::size_t i = 0; i < folds; ++i) {
        const std::string type = vector_type(lanes_, element(i));
        ports[i] = text_.let(type, "load {}, {}, align 4", type, pointer_to(i, position));
      }
      return ports;
    }
    const std::array halves{print_tree(first, count / 2), print_tree(first + count / 2, count / 2)};
    for (int side = 0; side < 2; ++side) {
      for (std::size_t i = 0; i < folds; ++i) {
        ports[side * folds + i] =
            is_across_ ? halves[side][i]
                       : text_.shuffle(halves[0][i], halves[1][i], element(i), lanes_,
                                       [&](int lane) { return source_lane(count, side, lane); });
      }
    }
    print_program(text_, combining_, lanes_, {}, ports);
    return ports;
  }

  LlvmText& text_;
  const ir::Program& combining_;
  std::span<const plan::Slot> folds_;
  int radix_;
  bool is_across_;
  int lanes_;
  std::vector<Typed> planes_;
  /// The position of the first vector that is being combined, and the distance to the next.
  Typed first_;
  Typed distance_;
};

}  // namespace

void print_fold(LlvmText& text, std::size_t number, const ir::Program& combining,
                std::span<const plan::Slot> folds, int radix, bool is_across) {
  FoldPrinter(text, combining, folds, radix, is_across).print();
  end_block_function(text, number);
}

}  // namespace fusewise::host
