#include "cpu/reduce/print_reducing_kernel.hpp"

#include <bit>

#include "cpu/codegen/print_function.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/reduce/unrolling.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

/// Each leaf is a copy of both programs. A longer element program is also quicker in the ordinary
/// kernel, which interleaves several registers.
constexpr std::size_t max_instructions = 32;

class ReducingPrinter {
 public:
  ReducingPrinter(LlvmText& text, const ir::Program& program, const Tree& tree,
                  const Batching& batching, ReadAhead read_ahead,
                  std::span<const kernel::Operand> operands, std::span<const Access> accesses)
      : text_(text),
        program_(program),
        tree_(tree),
        batching_(batching),
        read_ahead_(read_ahead),
        is_across_(batching.is_across),
        operands_(operands),
        accesses_(accesses),
        lanes_(accumulator_lanes(tree.accumulators)),
        chunk_(is_across_ ? tree.radix : tree.radix * lanes_),
        short_length_(Unrolling::short_length(batching)) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (program.loads(port_count_, operands[i].fields)) loads_.push_back({i, port_count_});
      if (program.stores_to(port_count_)) accumulators_.push_back({i, port_count_});
      port_count_ += operands[i].fields;
    }
    takes_pairs_ = can_take_pairs();
  }

  void print(std::size_t scalar_words) {
    text_.begin_block("entry");
    scalars_ = load_words(text_, "%scalars", scalar_words);
    addresses_ = load_words(text_, "%addresses", operands_.size());
    steps_ = load_words(text_, "%steps", 2 * operands_.size());
    const auto print_either_chunk = [&](const Typed& row, const Typed& column) {
      const Typed left = is_across_ ? text_.binary("sub", {"i64", "%rows"}, row)
                                    : text_.binary("sub", {"i64", "%columns"}, column);
      for (const Use& load : loads_) print_prefetches(load.operand, row, column, left);
      if (short_length_ != 0) return print_chunk(row, column, std::nullopt);
      text_.line("br {}, label %whole, label %tail",
                 text_.let("i1", "icmp sge {}, {}", left, chunk_));
      for (const bool is_whole : {true, false}) {
        text_.begin_block(is_whole ? "whole" : "tail");
        print_chunk(row, column, is_whole ? std::nullopt : std::optional(left));
        text_.line("br label %stored");
      }
      text_.begin_block("stored");
    };
    print_rows(text_, is_across_ ? chunk_ : 1, [&](const Typed& row) {
      // A small radix means that a row is one chunk. Without a loop, its masks are found once.
      if (!is_across_ && tree_.radix < Unrolling::max_radix)
        return print_either_chunk(row, {"i64", "0"});
      print_columns(text_, is_across_ ? lanes_ : chunk_, std::bind_front(print_either_chunk, row));
    });
  }

 private:
  struct Use {
    std::size_t operand;
    std::size_t port;
  };

  /// Of a vector's lanes, among the elements of a chunk.
  struct Positions {
    int first;
    int step;
  };

  /// A shift or a mask takes the even or the odd elements of bfloat16 out of their 32-bit words, so
  /// the tree's lowest level needs no shuffles. Converting float16 would need them after all.
  bool can_take_pairs() const {
    // With AVX-512 a large loop waits for memory either way, and measures slower in pairs.
    if (batching_.is_large && target().vector_bits == 512) return false;
    const auto is_in_pairs = [&](const Use& load) {
      const kernel::Operand& operand = operands_[load.operand];
      return accesses_[load.operand] == Access::broadcast ||
             (accesses_[load.operand] == Access::contiguous && operand.bits == 16 &&
              operand.fields == 1);
    };
    return tree_.joins_neighbours && tree_.radix > 1 && std::ranges::all_of(loads_, is_in_pairs) &&
           std::ranges::count(program_.instructions, ir::Primitive::from_float16,
                              &ir::Instruction::primitive) == 0;
  }

  Typed start_of(std::size_t operand, const Typed& row) {
    return text_.binary("add", addresses_[operand], text_.binary("mul", row, steps_[operand]));
  }

  RowAccess access(std::size_t operand, const Typed& row) {
    return {text_, operands_[operand], accesses_[operand], start_of(operand, row),
            steps_[operands_.size() + operand]};
  }

  void print_prefetches(std::size_t operand, const Typed& row, const Typed& column,
                        const Typed& left) {
    const int rows = short_length_ != 0 ? short_length_ : is_across_ ? chunk_ : 1;
    const Columns columns{column, is_across_ ? lanes_ : chunk_};
    for (int i = 0; i < rows; ++i) {
      if (read_ahead_.has(operand)) {
        for (const Typed& line : access(operand, row_below(row, i, {})).lines(columns)) {
          read_ahead_.print(text_, line);
        }
      } else if (is_across_ && batching_.is_large && short_length_ == 0) {
        // The processor cannot foresee the runs of the next chunk.
        for (const Typed& line : access(operand, row_below(row, rows + i, left)).lines(columns)) {
          text_.prefetch(line);
        }
      }
    }
  }

  /// In the tail, `left` counts the elements that remain.
  void print_chunk(const Typed& row, const Typed& column, const std::optional<Typed>& left) {
    Tree tree = tree_;
    if (takes_pairs_) tree.radix /= 2;
    const std::vector<Typed> totals = print_tree(text_, tree, [&](int leaf) {
      if (short_length_ != 0 && leaf >= short_length_) return identities();
      if (is_across_)
        return print_values(load(row_below(row, leaf, left), column), {leaf, 0}, left);
      if (takes_pairs_) return print_pair_totals(row, column, 2 * leaf * lanes_, left);
      const int first = leaf * lanes_;
      return print_values(load(row, text_.binary("add", column, first)), {first, 1}, left);
    });
    const auto shrink = [&](const Typed& position) {
      return text_.binary("lshr", position, std::countr_zero(static_cast<unsigned>(tree_.radix)));
    };
    for (std::size_t i = 0; i < accumulators_.size(); ++i) {
      access(accumulators_[i].operand, is_across_ ? shrink(row) : row)
          .store({is_across_ ? column : shrink(column), lanes_}, {&totals[i], 1});
    }
  }

  /// Rows past the end read the last row.
  Typed row_below(const Typed& row, int distance, const std::optional<Typed>& left) {
    if (!left) return text_.binary("add", row, distance);
    const Typed last = text_.binary("sub", *left, 1);
    return text_.binary("add", row,
                        text_.call("i64", "smin", {last, {"i64", std::to_string(distance)}}));
  }

  std::vector<Typed> load(const Typed& row, const Typed& column) {
    std::vector<Typed> ports(port_count_);
    for (const auto [operand, port] : loads_) {
      access(operand, row)
          .load({column, lanes_}, std::span(ports).subspan(port, operands_[operand].fields));
    }
    return ports;
  }

  std::vector<Typed> print_pair_totals(const Typed& row, const Typed& column, int first,
                                       const std::optional<Typed>& left) {
    const Typed pair = text_.binary("add", text_.binary("lshr", column, 1), first / 2);
    const kernel::Operand in_pairs{.bits = 16, .fields = 2, .strides = {}};
    std::vector sides(2, std::vector<Typed>(port_count_));
    for (const auto [operand, port] : loads_) {
      std::array<Typed, 2> fields;
      const bool is_shared = accesses_[operand] == Access::broadcast;
      RowAccess(text_, is_shared ? operands_[operand] : in_pairs, accesses_[operand],
                start_of(operand, row), {})
          .load({pair, lanes_}, fields);
      sides[0][port] = fields[0];
      sides[1][port] = fields[is_shared ? 0 : 1];
    }
    return print_tree(text_, {tree_.combining, tree_.accumulators, 2, false}, [&](int side) {
      return print_values(std::move(sides[side]), {first + side, 2}, left);
    });
  }

  std::vector<Typed> identities() const {
    std::vector<Typed> values;
    values.reserve(tree_.accumulators.size());
    for (const kernel::Slot& slot : tree_.accumulators)
      values.push_back(uniform_vector(lanes_, integer_type(slot.bits), slot.identity));
    return values;
  }

  /// Runs the program. Lanes that are past the end get identities.
  std::vector<Typed> print_values(std::vector<Typed> ports, Positions positions,
                                  const std::optional<Typed>& left) {
    print_program(text_, program_, lanes_, scalars_, ports);
    std::vector<Typed> values;
    values.reserve(accumulators_.size());
    for (const Use& accumulator : accumulators_) values.push_back(ports[accumulator.port]);
    for (std::size_t i = 0; left && i < values.size(); ++i) {
      const std::string element = integer_type(tree_.accumulators[i].bits);
      const Typed in_chunk = constant_vector(
          lanes_, element, [&](int lane) { return positions.first + lane * positions.step; });
      const Typed limit = text_.splat(text_.cast("trunc", *left, element), lanes_);
      const Typed in_bounds =
          text_.let(vector_type(lanes_, "i1"), "icmp slt {}, {}", in_chunk, limit.name);
      values[i] = text_.select(in_bounds, values[i], identities()[i]);
    }
    return values;
  }

  LlvmText& text_;
  const ir::Program& program_;
  const Tree& tree_;
  const Batching& batching_;
  ReadAhead read_ahead_;
  bool is_across_;
  std::span<const kernel::Operand> operands_;
  std::span<const Access> accesses_;
  int lanes_;
  /// The elements of a row that one trip through the tree takes.
  int chunk_;
  int short_length_;
  bool takes_pairs_ = false;
  std::size_t port_count_ = 0;
  std::vector<Use> loads_;
  std::vector<Use> accumulators_;
  std::vector<Typed> scalars_;
  std::vector<Typed> addresses_;
  std::vector<Typed> steps_;
};

}  // namespace

bool suits_reducing_kernel(const ir::Program& elements, const ir::Program& combining,
                           const kernel::Nest& nest) {
  // What it computes past the end of a row must have no effect, and no address.
  const auto is_accumulator = [&](const ir::Store& store) {
    return store.port >= nest.port_of(0) && store.port < nest.port_of(nest.first_row_value);
  };
  // Each accumulator is one more store that it saves.
  return elements.instructions.size() <= max_instructions * elements.stores.size() &&
         combining.instructions.size() <= max_instructions &&
         std::ranges::all_of(elements.stores, is_accumulator) && elements.scatters.empty() &&
         elements.reports.empty() &&
         std::ranges::count(elements.instructions, ir::Primitive::fetch,
                            &ir::Instruction::primitive) == 0 &&
         !elements.loads(nest.port_of(nest.first_kept), nest.kept().size());
}

void print_reducing_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                           const Tree& tree, const Batching& batching, ReadAhead read_ahead,
                           std::span<const kernel::Operand> operands,
                           std::span<const Access> accesses, std::size_t scalar_words) {
  ReducingPrinter(text, program, tree, batching, read_ahead, operands, accesses)
      .print(scalar_words);
  end_block_function(text, number);
}

}  // namespace fusewise::host
