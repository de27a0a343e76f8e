#include "cpu/reduce/print_reducing_kernel.hpp"

#include <bit>

#include "cpu/codegen/print_function.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/reduce/unrolling.hpp"

namespace fusewise::host {
namespace {

/// Each leaf is a copy of both programs. A longer element program is also quicker in the ordinary
/// kernel, which interleaves several registers.
constexpr std::size_t max_instructions = 32;

class ReducingPrinter {
 public:
  ReducingPrinter(LlvmText& text, const ir::Program& program, const Tree& tree,
                  const Batching& batching, std::span<const kernel::Operand> operands,
                  std::span<const Access> accesses)
      : text_(text),
        program_(program),
        tree_(tree),
        batching_(batching),
        is_across_(batching.is_across),
        operands_(operands),
        accesses_(accesses),
        lanes_(accumulator_lanes(tree.accumulators)),
        chunk_(is_across_ ? tree.radix : tree.radix * lanes_) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (program.loads(port_count_, operands[i].fields)) loads_.push_back({i, port_count_});
      if (program.stores_to(port_count_)) accumulators_.push_back({i, port_count_});
      port_count_ += operands[i].fields;
    }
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

  RowAccess access(std::size_t operand, const Typed& row) {
    const Typed start =
        text_.binary("add", addresses_[operand], text_.binary("mul", row, steps_[operand]));
    return {text_, operands_[operand], accesses_[operand], start,
            steps_[operands_.size() + operand]};
  }

  void print_prefetches(std::size_t operand, const Typed& row, const Typed& column,
                        const Typed& left) {
    const int rows = is_across_ ? chunk_ : 1;
    const Columns columns{column, is_across_ ? lanes_ : chunk_};
    for (int i = 0; i < rows; ++i) {
      if (batching_.read_ahead.has(operand)) {
        for (const Typed& line : access(operand, row_below(row, i, {})).lines(columns)) {
          batching_.read_ahead.print(text_, line);
        }
      } else if (is_across_ && batching_.is_large) {
        // The processor cannot foresee the runs of the next chunk.
        for (const Typed& line : access(operand, row_below(row, rows + i, left)).lines(columns)) {
          text_.prefetch(line);
        }
      }
    }
  }

  /// In the tail, `left` counts the elements that remain.
  void print_chunk(const Typed& row, const Typed& column, const std::optional<Typed>& left) {
    const std::vector<Typed> totals = print_tree(text_, tree_, [&](int leaf) {
      std::vector<Typed> values =
          is_across_ ? print_values(row_below(row, leaf, left), column)
                     : print_values(row, text_.binary("add", column, std::int64_t{leaf} * lanes_));
      if (left) pad(values, leaf, *left);
      return values;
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

  std::vector<Typed> print_values(const Typed& row, const Typed& column) {
    std::vector<Typed> ports(port_count_);
    for (const auto [operand, port] : loads_) {
      access(operand, row)
          .load({column, lanes_}, std::span(ports).subspan(port, operands_[operand].fields));
    }
    print_program(text_, program_, lanes_, scalars_, ports);
    std::vector<Typed> values(accumulators_.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = ports[accumulators_[i].port];
    return values;
  }

  /// Puts identities in the lanes of a leaf that are past the end.
  void pad(std::span<Typed> values, int leaf, const Typed& left) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string element = integer_type(tree_.accumulators[i].bits);
      const Typed positions = constant_vector(
          lanes_, element, [&](int lane) { return is_across_ ? leaf : leaf * lanes_ + lane; });
      const Typed limit = text_.splat(text_.cast("trunc", left, element), lanes_);
      const Typed in_bounds =
          text_.let(vector_type(lanes_, "i1"), "icmp slt {}, {}", positions, limit.name);
      values[i] = text_.select(in_bounds, values[i],
                               uniform_vector(lanes_, element, tree_.accumulators[i].identity));
    }
  }

  LlvmText& text_;
  const ir::Program& program_;
  const Tree& tree_;
  const Batching& batching_;
  bool is_across_;
  std::span<const kernel::Operand> operands_;
  std::span<const Access> accesses_;
  int lanes_;
  /// The elements of a row that one trip through the tree takes.
  int chunk_;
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
  return std::max(elements.instructions.size(), combining.instructions.size()) <=
             max_instructions &&
         std::ranges::all_of(elements.stores, is_accumulator) && elements.scatters.empty() &&
         elements.reports.empty() &&
         std::ranges::count(elements.instructions, ir::Primitive::fetch,
                            &ir::Instruction::primitive) == 0 &&
         !elements.loads(nest.port_of(nest.first_kept), nest.kept().size());
}

void print_reducing_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                           const Tree& tree, const Batching& batching,
                           std::span<const kernel::Operand> operands,
                           std::span<const Access> accesses, std::size_t scalar_words) {
  ReducingPrinter(text, program, tree, batching, operands, accesses).print(scalar_words);
  end_block_function(text, number);
}

}  // namespace fusewise::host
