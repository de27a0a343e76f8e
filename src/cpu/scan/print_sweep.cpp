#include "cpu/scan/print_sweep.hpp"

#include "cpu/codegen/print_function.hpp"
#include "cpu/codegen/print_program.hpp"

namespace fusewise::host {
namespace {

/// A vector for each accumulator.
using Vectors = std::vector<Typed>;

class SweepPrinter {
 public:
  SweepPrinter(LlvmText& text, const Tree& tree)
      : text_(text),
        tree_(tree),
        count_(tree.accumulators.size()),
        addresses_(load_words(text, "%addresses", 3 * count_)),
        pitch_(load_words(text, "%steps", 1)[0]) {}

  int lanes() const { return lanes_; }

  void print_vector(Sweep sweep, const Typed& row, const Typed& column) {
    const Typed start = text_.binary("mul", row, pitch_);
    const Typed parent = text_.binary("add", start, column);
    const Typed first = text_.binary("add", parent, tree_.joins_neighbours ? column : start);
    const Place left{0, first}, parents{2, parent};
    const Place right =
        tree_.joins_neighbours ? Place{0, text_.binary("add", first, lanes_)} : Place{1, first};

    if (sweep == Sweep::up) {
      return store(parents,
                   print_tree(text_, tree_, [&](int i) { return load(i == 0 ? left : right); }));
    }
    std::array children{load(left), load(right)};
    if (tree_.joins_neighbours)
      children = shuffled(children, [](int half, int lane) { return 2 * lane + half; });
    const Vectors before = load(parents), between = combine(before, children[0]);
    children = sweep == Sweep::down ? std::array{before, between}
                                    : std::array{between, combine(between, children[1])};
    if (tree_.joins_neighbours) {
      children = shuffled(children, [&](int half, int lane) {
        return lane % 2 * lanes_ + (half * lanes_ + lane) / 2;
      });
    }
    store(left, children[0]);
    store(right, children[1]);
  }

 private:
  struct Place {
    /// Among the three sets of addresses.
    std::size_t set;
    Typed position;
  };

  Typed address_of(const Place& place, std::size_t i) {
    return text_.offset(addresses_[place.set * count_ + i],
                        text_.binary("mul", place.position, tree_.accumulators[i].bits / 8));
  }

  std::string element(std::size_t i) const { return integer_type(tree_.accumulators[i].bits); }

  Vectors load(const Place& place) {
    Vectors values(count_);
    for (std::size_t i = 0; i < count_; ++i)
      values[i] = text_.load(vector_type(lanes_, element(i)), address_of(place, i));
    return values;
  }

  void store(const Place& place, const Vectors& values) {
    for (std::size_t i = 0; i < count_; ++i) text_.store(values[i], address_of(place, i));
  }

  Vectors combine(Vectors a, const Vectors& b) {
    a.insert(a.end(), b.begin(), b.end());
    print_program(text_, tree_.combining, lanes_, {}, a);
    a.resize(count_);
    return a;
  }

  std::array<Vectors, 2> shuffled(const std::array<Vectors, 2>& halves,
                                  const std::function<int(int half, int lane)>& source) {
    std::array<Vectors, 2> results;
    for (const int half : {0, 1}) {
      for (std::size_t i = 0; i < count_; ++i) {
        results[half].push_back(text_.shuffle(halves[0][i], halves[1][i], element(i), lanes_,
                                              std::bind_front(source, half)));
      }
    }
    return results;
  }

  LlvmText& text_;
  const Tree& tree_;
  std::size_t count_;
  int lanes_ = accumulator_lanes(tree_.accumulators);
  std::vector<Typed> addresses_;
  Typed pitch_;
};

}  // namespace

void print_sweep(LlvmText& text, std::size_t number, const Tree& tree, Sweep sweep) {
  text.begin_block("entry");
  SweepPrinter printer(text, tree);
  print_rows(text, 1, [&](const Typed& row) {
    print_columns(text, printer.lanes(),
                  [&](const Typed& column) { printer.print_vector(sweep, row, column); });
  });
  end_block_function(text, number);
}

}  // namespace fusewise::host
