#include "cpu/reduce/print_tree.hpp"

#include "cpu/codegen/print_program.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

int widest(std::span<const kernel::Slot> accumulators) {
  return std::ranges::max(accumulators, {}, &kernel::Slot::bits).bits;
}

struct TreePrinter {
  LlvmText& text;
  const Tree& tree;
  const std::function<std::vector<Typed>(int)>& print_leaf;
  int lanes = accumulator_lanes(tree.accumulators);

  /// AVX2 is quick only within each block of 128 bits, so there the low levels keep to those.
  bool has_two_blocks = target().vector_bits == 256 && lanes * widest(tree.accumulators) == 256;
  int block = lanes / 2;

  /// Where the left or right operand of a lane is in two halves of a tree of `count` vectors.
  int source_lane(int count, int side, int lane) const {
    if (!has_two_blocks || count > lanes) return 2 * lane + side;
    if (count == lanes) return lane / block * lanes + side * block + lane % block;
    const int within = 2 * (lane % block) + side;
    return within / block * lanes + lane / block * block + within % block;
  }

  /// A tree that has only low levels leaves each vector's totals divided between the blocks.
  std::vector<Typed> in_order(std::vector<Typed> totals) const {
    if (!tree.joins_neighbours || !has_two_blocks || tree.radix >= lanes) return totals;
    const int run = block / tree.radix;
    for (std::size_t i = 0; i < totals.size(); ++i) {
      totals[i] = text.shuffle(
          totals[i], totals[i], integer_type(tree.accumulators[i].bits), lanes,
          [&](int lane) { return lane / run % 2 * block + lane / (2 * run) * run + lane % run; });
    }
    return totals;
  }

  /// LLVM would join two shuffles and a sum into a horizontal add, which takes twice as long.
  Typed fenced(const Typed& vector, int bits) const {
    if (bits < 32) return vector;
    const std::string floats = vector_type(lanes, bits == 32 ? "float" : "double");
    return text.cast("bitcast",
                     text.call(floats, "arithmetic.fence", {text.cast("bitcast", vector, floats)}),
                     vector.type);
  }

  /// Each accumulator's totals of `count` vectors, from the `first` on.
  std::vector<Typed> print(int first, int count) const {
    if (count == 1) return print_leaf(first);
    const std::array halves{print(first, count / 2), print(first + count / 2, count / 2)};
    std::vector<Typed> ports;
    for (int side = 0; side < 2; ++side) {
      for (std::size_t i = 0; i < tree.accumulators.size(); ++i) {
        const int bits = tree.accumulators[i].bits;
        const auto source = [&](int lane) { return source_lane(count, side, lane); };
        ports.push_back(tree.joins_neighbours
                            ? fenced(text.shuffle(halves[0][i], halves[1][i], integer_type(bits),
                                                  lanes, source),
                                     bits)
                            : halves[side][i]);
      }
    }
    print_program(text, tree.combining, lanes, {}, ports);
    ports.resize(tree.accumulators.size());
    return ports;
  }
};

}  // namespace

int accumulator_lanes(std::span<const kernel::Slot> accumulators) {
  // A single accumulator leaves registers to spare, so it may take two. Narrower work before it
  // then fills a whole register.
  const int bits = std::min(widest(accumulators), accumulators.size() == 1 ? 32 : 64);
  return std::min<int>(target().vector_bits / bits, max_lanes);
}

std::vector<Typed> print_tree(LlvmText& text, const Tree& tree,
                              const std::function<std::vector<Typed>(int)>& print_leaf) {
  const TreePrinter printer{text, tree, print_leaf};
  return printer.in_order(printer.print(0, tree.radix));
}

}  // namespace fusewise::host
