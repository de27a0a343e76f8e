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

  /// Where the left or right operand of a lane is in two halves of a tree of `count` vectors.
  /// AVX2 is quick only within 128 bits, so there the low levels keep to those.
  int source_lane(int count, int side, int lane) const {
    const int block = lanes / 2;
    const bool has_two_blocks =
        target().vector_bits == 256 && lanes * widest(tree.accumulators) == 256;
    if (!has_two_blocks || tree.radix < lanes || count > lanes) return 2 * lane + side;
    if (count == lanes) return lane / block * lanes + side * block + lane % block;
    const int within = 2 * (lane % block) + side;
    return within / block * lanes + lane / block * block + within % block;
  }

  /// Each accumulator's totals of `count` vectors, from the `first` on.
  std::vector<Typed> print(int first, int count) const {
    if (count == 1) return print_leaf(first);
    const std::array halves{print(first, count / 2), print(first + count / 2, count / 2)};
    std::vector<Typed> ports;
    for (int side = 0; side < 2; ++side) {
      for (std::size_t i = 0; i < tree.accumulators.size(); ++i) {
        ports.push_back(tree.joins_neighbours
                            ? text.shuffle(halves[0][i], halves[1][i],
                                           integer_type(tree.accumulators[i].bits), lanes,
                                           [&](int lane) { return source_lane(count, side, lane); })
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
  return TreePrinter{text, tree, print_leaf}.print(0, tree.radix);
}

}  // namespace fusewise::host
