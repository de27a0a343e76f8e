// The CPU's main skeleton. For each row it runs
//
//   a peel loop, in parts, up to where the first output is aligned;
//   whole vectors;
//   a tail, in parts.
//
// A part is one register, masked where the processor has masks. Elsewhere it moves back to fit in
// the row, and computes some columns again. Failing that, a part is one element.

#include "cpu/codegen/print_kernel.hpp"

#include <algorithm>
#include <bit>

#include "core/layout.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/print_function.hpp"
#include "cpu/codegen/print_indirect.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;
using kernel::Role;

class KernelPrinter {
 public:
  KernelPrinter(LlvmText& text, const ir::Program& program, std::span<const Operand> operands,
                std::span<const Access> accesses, ReadAhead read_ahead, int most_lanes)
      : text_(text),
        values_(program, operands, accesses),
        read_ahead_(read_ahead),
        operand_count_(operands.size()),
        has_short_rows_(most_lanes < Lanes::unlimited) {
    for (std::size_t i = 0; i < operands.size(); ++i) add_if_used(i, operands[i], accesses[i]);
    direct_count_ = operands_.size();
    for (const UniformValues::IndexedRow& indexed : values_.indexed_rows)
      add_if_used(indexed.offset_operand, indexed.operand, accesses[indexed.offset_operand]);
    lanes_ = Lanes(values_, operands_, accesses_, most_lanes);
  }

  void print(std::size_t scalar_words) {
    text_.begin_block("entry");
    scalars_ = load_words(text_, "%scalars", scalar_words);
    const std::vector<Typed> addresses = load_words(text_, "%addresses", operand_count_);
    const std::vector<Typed> steps = load_words(text_, "%steps", 2 * operand_count_);
    queue_end_ =
        text_.let("ptr", "load ptr, {}", text_.let("ptr", "getelementptr ptr, ptr %queue, i64 1"));
    spare_vector_ = text_.let("ptr", "alloca [512 x i8], align 64");
    if (!can_mask()) is_in_place_ = print_is_in_place(addresses);
    text_.line("br label %row");

    text_.begin_block("row");
    const Typed row = text_.let("i64", "phi i64 [0, %entry], [%row.next, %row.end]");
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const std::size_t at = uses_[i].position;
      starts_.push_back(text_.binary("add", addresses[at], text_.binary("mul", row, steps[at])));
      if (i >= direct_count_) continue;
      rows_.emplace_back(text_, operands_[i], accesses_[i], starts_[i], steps[operand_count_ + at]);
    }
    print_uniform_values();
    for (const UniformValues::IndexedRow& indexed : values_.indexed_rows) add_indexed_row(indexed);
    const Typed peel = print_peel_length();
    allow_streaming(peel);
    print_parts(peel);
    print_whole_vectors();

    text_.begin_block("row.end");
    text_.line("%row.next = add {}, 1", row);
    text_.line("br {}, label %row, label %done", text_.let("i1", "icmp slt i64 %row.next, %rows"));
  }

 private:
  struct Use {
    /// Among all the operands.
    std::size_t position;
    std::size_t first_port;
    bool is_loaded;
  };

  void add_if_used(std::size_t position, const Operand& operand, Access access) {
    const Use use{position, port_count_, program_.loads(port_count_, operand.fields)};
    const bool is_stored = program_.stores_to(port_count_);
    port_count_ += operand.fields;
    if (!use.is_loaded && !is_stored) return;
    uses_.push_back(use);
    operands_.push_back(operand);
    accesses_.push_back(access);
    if (is_stored) operands_.back().role = Role::store;
  }

  /// A store overlaps a load only if they move in step, and so start within the same fields.
  Typed print_is_in_place(std::span<const Typed> addresses) {
    Typed any{"i1", "false"};
    for (std::size_t store = 0; store < direct_count_; ++store) {
      for (std::size_t load = 0; load < direct_count_; ++load) {
        if (operands_[store].role != Role::store || !uses_[load].is_loaded ||
            operands_[load].bits != operands_[store].bits)
          continue;
        const Typed distance =
            text_.binary("sub", addresses[uses_[store].position], addresses[uses_[load].position]);
        any = text_.binary(
            "or", any,
            text_.let("i1", "icmp ult {}, {}", text_.binary("add", distance, line_bytes - 1),
                      2 * line_bytes - 1));
      }
    }
    return any;
  }

  void print_uniform_values() {
    std::vector<Typed> ports(port_count_);
    for (std::size_t i = 0; i < direct_count_; ++i) {
      if (uses_[i].is_loaded && accesses_[i] == Access::broadcast)
        rows_[i].load({{"i64", "0"}, 1}, ports_of(i, ports));
    }
    uniforms_ = print_chosen(text_, program_, values_.is_uniform, scalars_, ports);
    wide_bools_.resize(uniforms_.size());
    // Often only a rare block needs 64 bits.
    const std::string wide = integer_type(std::min(values_.widest(), 32));
    for (std::size_t i = 0; i < uniforms_.size(); ++i) {
      if (!values_.is_uniform[i] || program_.instructions[i].type != bool_) continue;
      wide_bools_[i] =
          text_.cast("sext", text_.let("i1", "extractelement {}, i32 0", uniforms_[i]), wide);
    }
    std::erase_if(values_.program.reports, [&](const ir::Report& report) {
      const auto [condition, address, index, extent] = report;
      if (!values_.is_uniform[condition] || !values_.is_uniform[index]) return false;
      print_report(text_, uniforms_[condition], uniforms_[address], uniforms_[index],
                   uniforms_[extent], 1);
      return true;
    });
  }

  /// If its index is out of range, every vector of the row lies at one harmless address.
  void add_indexed_row(const UniformValues::IndexedRow& indexed) {
    const Typed slice = text_.let("i64", "extractelement {}, i32 0", uniforms_[indexed.slice]);
    Typed& start = starts_[rows_.size()];
    if (indexed.is_masked) {
      start = text_.binary("add", slice, start);
      rows_.emplace_back(text_, indexed.operand, accesses_[rows_.size()], start, Typed{"i64", "0"});
      column_masks_.emplace_back();
      return;
    }
    const Typed exists = text_.let("i1", "icmp ne {}, 0", slice);
    text_.declare(zeros_declaration);
    const Typed harmless =
        indexed.operand.role == Role::load ? Typed{"ptr", "@zeros"} : spare_vector_;
    start = text_.select(exists, text_.binary("add", slice, start),
                         text_.cast("ptrtoint", harmless, "i64"));
    rows_.emplace_back(text_, indexed.operand, Access::contiguous, start, Typed{"i64", "0"});
    column_masks_.push_back(text_.cast("sext", exists, "i64"));
  }

  bool is_masked(std::size_t operand) const {
    return operand >= direct_count_ && values_.indexed_rows[operand - direct_count_].is_masked;
  }

  Columns columns_of(std::size_t operand, Columns columns) {
    if (operand >= direct_count_)
      columns.first = text_.binary("and", columns.first, column_masks_[operand - direct_count_]);
    return columns;
  }

  /// Adds the uniform values that `known` lacks. LLVM keeps masks poorly from one block to the
  /// next, so each block makes its own.
  std::vector<Typed> spread_uniforms(std::vector<Typed> known, int lanes, bool with_masks) {
    known.resize(uniforms_.size());
    for (std::size_t i = 0; i < known.size(); ++i) {
      const ir::Instruction& instruction = program_.instructions[i];
      if (!values_.is_uniform[i] || !known[i].name.empty() ||
          instruction.primitive == ir::Primitive::constant) {
        continue;
      }
      if (instruction.type != bool_) {
        const std::string_view type = uniforms_[i].type;  // Such as <1 x float>.
        const std::string_view element = type.substr(5, type.size() - 6);
        known[i] = text_.shuffle(uniforms_[i], uniforms_[i], element, lanes, [](int) { return 0; });
      } else if (with_masks) {
        known[i] = text_.let(vector_type(lanes, "i1"), "icmp slt {}, zeroinitializer",
                             text_.splat(wide_bools_[i], lanes));
      }
    }
    return known;
  }

  std::span<Typed> ports_of(std::size_t operand, std::span<Typed> ports) const {
    return ports.subspan(uses_[operand].first_port, operands_[operand].fields);
  }

  bool can_mask() const {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!RowAccess::can_mask(operands_[i], accesses_[i])) return false;
    }
    return true;
  }

  bool can_discard_lanes() const {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const bool scatters = operands_[i].role == Role::store && accesses_[i] == Access::strided;
      if (scatters || operands_[i].bits == 4) return false;
    }
    return program_.scatters.empty();
  }

  Typed print_peel_length() {
    Typed no_peel{"i64", "0"};
    // Packed nibbles must start on a whole byte.
    if (std::ranges::find(operands_, 4, &Operand::bits) != operands_.end()) return no_peel;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const auto bytes = static_cast<unsigned>(operands_[i].bits / 8 * operands_[i].fields);
      if (operands_[i].role != Role::store || accesses_[i] != Access::contiguous ||
          !std::has_single_bit(bytes)) {
        continue;
      }
      const Typed gap =
          text_.binary("and", text_.binary("sub", no_peel, starts_[i]), line_bytes - 1);
      // Only a store that streams needs alignment badly enough to pay for it in a short row.
      constexpr int lines_to_stream = 4, lines_to_keep = 32;
      const Typed lines = text_.select(text_.let("i1", "icmp ne i64 %streaming, 0"),
                                       {"i64", std::to_string(lines_to_stream)},
                                       {"i64", std::to_string(lines_to_keep)});
      const Typed least = text_.call("i64", "smax",
                                     {text_.binary("mul", lines, line_bytes / bytes),
                                      {"i64", std::to_string(2 * lanes_.in_vector)}});
      const Typed is_long = text_.let("i1", "icmp sge i64 %columns, {}", least.name);
      return text_.select(is_long, text_.binary("lshr", gap, std::countr_zero(bytes)), no_peel);
    }
    return no_peel;
  }

  void allow_streaming(const Typed& peel) {
    for (std::size_t i = 0; i < operands_.size() && uses_[i].position < 64; ++i) {
      if (!lanes_.may_stream(operands_[i])) continue;
      const Typed bit = text_.let("i64", "lshr i64 %streaming, {}", uses_[i].position);
      rows_[i].allow_streaming(text_.cast("trunc", bit, "i1"), peel, lanes_.in_vector);
    }
  }

  /// Runs from `%from` to `%to`: the peel loop, a vector that takes the side exit, or the tail.
  void print_parts(const Typed& peel) {
    const std::string before = text_.block();
    text_.line("br label %parts");
    text_.begin_block("parts");
    text_.line("%from = phi i64 [0, %{}], [%part.next, %part.end], [%tail, %vectors.end]{}", before,
               lanes_.has_side_exit ? ", [%column, %side_exit]" : "");
    text_.line("%to = phi i64 [{}, %{}], [%to, %part.end], [%columns, %vectors.end]{}", peel.name,
               before, lanes_.has_side_exit ? ", [%side_exit.next, %side_exit]" : "");
    const Typed left = text_.let("i64", "sub i64 %to, %from");
    text_.line("br {}, label %part, label %vectors", text_.let("i1", "icmp sgt {}, 0", left));

    text_.begin_block("part");
    const Typed count = can_mask() ? print_masked_part(left) : print_unmasked_part(left);
    text_.line("br label %part.end");
    text_.begin_block("part.end");
    text_.line("%part.next = add i64 %from, {}", count.name);
    text_.line("br label %parts");
  }

  /// These return how many columns they take.
  Typed print_masked_part(const Typed& left) {
    if (has_short_rows_) print_prefetches_of_part();
    Typed count = in_one_register(left);
    print_body({{"i64", "%from"}, lanes_.in_register, count});
    return count;
  }

  /// Zen 5's prefetcher does not learn from masked loads, and short rows have few others.
  void print_prefetches_of_part() {
    for (std::size_t i = 0; i < direct_count_; ++i) {
      const bool is_in_buffer = accesses_[i] == Access::staged || operands_[i].strides.empty();
      if (operands_[i].role != Role::load || is_in_buffer) continue;
      for (const Typed& line : rows_[i].lines({{"i64", "%from"}, lanes_.in_register}))
        text_.prefetch(line);
    }
  }

  Typed print_unmasked_part(const Typed& left) {
    const Typed from{"i64", "%from"};
    Typed count{"i64", "1"};
    if (can_discard_lanes()) {
      const Typed last = text_.binary("sub", {"i64", "%columns"}, lanes_.in_register);
      const Typed fits = text_.let("i1", "icmp sge {}, 0", last);
      const Typed first = text_.call("i64", "smin", {from, last});
      const ActiveLanes active{text_.binary("sub", from, first), in_one_register(left),
                               is_in_place_, spare_vector_};
      count = text_.select(fits, active.count, count);
      text_.line("br {}, label %register, label %element", fits);
      text_.begin_block("register");
      print_body({.first = first, .lanes = lanes_.in_register, .active = active});
      text_.line("br label %part.end");
      text_.begin_block("element");
    }
    print_body({from, 1});
    return count;
  }

  Typed in_one_register(const Typed& columns) {
    return text_.call("i64", "smin", {columns, {"i64", std::to_string(lanes_.in_register)}});
  }

  void print_whole_vectors() {
    text_.begin_block("vectors");
    const Columns whole{{"i64", "%column"}, lanes_.in_vector};
    const std::vector<Typed> invariants =
        spread_uniforms({}, lanes_.in_vector, /*with_masks=*/false);
    const Typed last = text_.let("i64", "sub i64 %columns, {}", lanes_.in_vector);
    text_.line("br {}, label %vector, label %vectors.end",
               text_.let("i1", "icmp sle i64 %from, {}", last.name));

    text_.begin_block("vector");
    text_.line("%column = phi i64 [%from, %vectors], [%column.next, %vector.end]");
    print_prefetches();
    for (std::size_t i = 0; i < direct_count_; ++i) {
      if (accesses_[i] == Access::staged || !read_ahead_.has(uses_[i].position)) continue;
      for (const Typed& line : rows_[i].lines(whole)) read_ahead_.print(text_, line);
    }
    print_body(whole, invariants, lanes_.has_side_exit ? "side_exit" : "");
    text_.line("br label %vector.end");
    text_.begin_block("vector.end");
    text_.line("%column.next = add nuw nsw i64 %column, {}", lanes_.in_vector);
    text_.line("br {}, label %vector, label %vectors.end",
               text_.let("i1", "icmp sle i64 %column.next, {}", last.name));
    if (lanes_.has_side_exit) {
      text_.begin_block("side_exit");
      text_.line("%side_exit.next = add i64 %column, {}", lanes_.in_vector);
      text_.line("br label %parts");
    }

    text_.begin_block("vectors.end");
    text_.line("%tail = phi i64 [%from, %vectors], [%column.next, %vector.end]");
    text_.line("br {}, label %parts, label %row.end",
               text_.let("i1", "icmp slt i64 %tail, %columns"));
  }

  /// Takes as many lines from the queue as one pass through the body moves.
  void print_prefetches() {
    int bits = 0;
    for (const Operand& operand : operands_)
      bits += operand.bits * operand.fields * lanes_.in_vector;
    const int lines = std::min<int>(ceil_divide(bits, 8 * line_bytes), PrefetchQueue::slack);

    Typed next = text_.let("ptr", "load ptr, ptr %queue");
    text_.line("br {}, label %prefetch, label %body",
               text_.let("i1", "icmp ult {}, {}", next, queue_end_.name));
    text_.begin_block("prefetch");
    for (int line = 0; line < lines; ++line) {
      text_.prefetch(text_.let("ptr", "load ptr, {}", next));
      next = text_.let("ptr", "getelementptr ptr, {}, i64 1", next);
    }
    text_.line("store {}, ptr %queue", next);
    text_.line("br label %body");
    text_.begin_block("body");
  }

  void print_body(const Columns& columns, const std::vector<Typed>& invariants = {},
                  std::string_view side_exit = {}) {
    std::vector<Typed> ports(port_count_);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (uses_[i].is_loaded && !is_masked(i))
        rows_[i].load(columns_of(i, columns), ports_of(i, ports));
    }
    const auto masked_load = [&](std::size_t port, const Typed& mask) {
      const auto use = std::ranges::find(uses_, port, &Use::first_port);
      return rows_[use - uses_.begin()].load_where(columns, mask);
    };
    print_program(text_, program_, columns.lanes, scalars_, ports,
                  spread_uniforms(invariants, columns.lanes, /*with_masks=*/true), side_exit,
                  columns.count, masked_load);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].role == Role::store)
        rows_[i].store(columns_of(i, columns), ports_of(i, ports));
    }
  }

  LlvmText& text_;
  UniformValues values_;
  const ir::Program& program_ = values_.program;
  ReadAhead read_ahead_;
  std::size_t operand_count_;
  bool has_short_rows_;
  std::size_t port_count_ = 0;
  /// One of each for each operand that the program uses.
  std::vector<Use> uses_;
  std::vector<Operand> operands_;
  std::vector<Access> accesses_;
  /// The rest are indexed rows.
  std::size_t direct_count_ = 0;
  Lanes lanes_;
  std::vector<Typed> scalars_;
  Typed queue_end_;
  Typed is_in_place_;
  std::vector<Typed> starts_;
  std::vector<RowAccess> rows_;
  /// For each instruction that is uniform, its value in one lane.
  std::vector<Typed> uniforms_;
  /// The bools among those, as all ones or 0. LLVM spreads a single bit very slowly.
  std::vector<Typed> wide_bools_;
  /// For each indexed row, all ones, or 0 if it is out of range.
  std::vector<Typed> column_masks_;
  /// Room for any vector, whose contents nothing needs for long.
  Typed spare_vector_;
};

}  // namespace

void print_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                  std::span<const Operand> operands, std::span<const Access> accesses,
                  ReadAhead read_ahead, std::size_t scalar_words, int most_lanes) {
  KernelPrinter(text, program, operands, accesses, read_ahead, most_lanes).print(scalar_words);
  end_block_function(text, number);
}

}  // namespace fusewise::host
