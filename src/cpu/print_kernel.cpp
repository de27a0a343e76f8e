// The CPU's main skeleton. For each row it runs
//
//   a head, in parts, up to where the first output is aligned;
//   whole vectors;
//   a tail, in parts.
//
// A part is a masked vector where the processor has masks, and one element elsewhere.

#include "cpu/print_kernel.hpp"

#include <algorithm>
#include <bit>

#include "core/layout.hpp"
#include "cpu/jit.hpp"
#include "cpu/print_program.hpp"
#include "cpu/target.hpp"

namespace fusewise::host {
namespace {

using plan::Operand;
using plan::Role;

class KernelPrinter {
 public:
  KernelPrinter(LlvmText& text, const ir::Program& program, std::span<const Operand> operands,
                std::span<const Access> accesses, ReadAhead read_ahead)
      : text_(text), program_(program), read_ahead_(read_ahead), operand_count_(operands.size()) {
    for (std::size_t i = 0; i < operands.size(); ++i) add_if_used(i, operands[i], accesses[i]);
    choose_lanes();
  }

  void print(std::size_t scalar_words) {
    text_.begin_block("entry");
    scalars_ = load_words(text_, "%scalars", scalar_words);
    const std::vector<Typed> addresses = load_words(text_, "%addresses", operand_count_);
    const std::vector<Typed> steps = load_words(text_, "%steps", 2 * operand_count_);
    queue_end_ =
        text_.let("ptr", "load ptr, {}", text_.let("ptr", "getelementptr ptr, ptr %queue, i64 1"));
    text_.line("br label %row");

    text_.begin_block("row");
    const Typed row = text_.let("i64", "phi i64 [0, %entry], [%row.next, %row.end]");
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const std::size_t at = uses_[i].position;
      starts_.push_back(text_.binary("add", addresses[at], text_.binary("mul", row, steps[at])));
      rows_.emplace_back(text_, operands_[i], accesses_[i], starts_[i], steps[operand_count_ + at]);
    }
    const Typed head = print_head_length();
    allow_streaming(head);
    print_parts(head);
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

  std::span<Typed> ports_of(std::size_t operand, std::span<Typed> ports) const {
    return ports.subspan(uses_[operand].first_port, operands_[operand].fields);
  }

  void choose_lanes() {
    int widest = 8;
    for (const ir::Instruction& instruction : program_.instructions) {
      widest = std::max(widest, traits(instruction.type).bits);
    }
    bool can_mask = true, gathers = false;
    int most_fields = 1;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      can_mask = can_mask && RowAccess::can_mask(operands_[i], accesses_[i]);
      gathers = gathers || (accesses_[i] == Access::strided && operands_[i].role != Role::index);
      most_fields = std::max(most_fields, operands_[i].fields);
    }
    const int register_lanes = std::min(target().vector_bits / widest, gathers ? 16 : 64);
    // Two registers at once hide the latency of a chain, while the values still fit in them.
    const bool doubles =
        widest >= 32 && !gathers && most_fields <= 2 && program_.instructions.size() <= 400;
    // A polynomial is one long chain, and AVX-512 has the registers to run four at once.
    const bool quadruples = doubles && target().vector_bits == 512 && operands_.size() <= 4 &&
                            program_.instructions.size() >= 24 &&
                            program_.instructions.size() <= 200;
    // So is a block of random bits, and it has few enough values for any instruction set.
    const bool draws = !gathers && program_.instructions.size() <= 600 &&
                       std::ranges::any_of(operands_, [](const Operand& operand) {
                         return operand.index_group > 1;
                       });
    lanes_ = (quadruples || draws ? 4 : doubles ? 2 : 1) * register_lanes;
    part_lanes_ = can_mask ? register_lanes : 1;
  }

  Typed print_head_length() {
    Typed no_head{"i64", "0"};
    // Packed nibbles must start on a whole byte.
    if (std::ranges::find(operands_, 4, &Operand::bits) != operands_.end()) return no_head;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const auto bytes = static_cast<unsigned>(operands_[i].bits / 8 * operands_[i].fields);
      if (operands_[i].role != Role::store || accesses_[i] != Access::contiguous ||
          !std::has_single_bit(bytes)) {
        continue;
      }
      const Typed gap =
          text_.binary("and", text_.binary("sub", no_head, starts_[i]), line_bytes - 1);
      const Typed is_long = text_.let("i1", "icmp sge i64 %columns, {}",
                                      std::max<int>(2 * lanes_, 4 * line_bytes / bytes));
      return text_.select(is_long, text_.binary("lshr", gap, std::countr_zero(bytes)), no_head);
    }
    return no_head;
  }

  void allow_streaming(const Typed& head) {
    for (std::size_t i = 0; i < operands_.size() && uses_[i].position < 64; ++i) {
      // A buffer, which has no strides, is about to be read.
      if (operands_[i].role != Role::store || operands_[i].strides.empty()) continue;
      const Typed bit = text_.let("i64", "lshr i64 %streaming, {}", uses_[i].position);
      rows_[i].allow_streaming(text_.cast("trunc", bit, "i1"), head, lanes_);
    }
  }

  /// Runs from `%from` to `%to`: first for the head, and again for the tail.
  void print_parts(const Typed& head) {
    text_.line("br label %parts");
    text_.begin_block("parts");
    text_.line("%from = phi i64 [0, %row], [%part.next, %part.end], [%tail, %vectors.end]");
    text_.line("%to = phi i64 [{}, %row], [%to, %part.end], [%columns, %vectors.end]", head.name);
    const Typed left = text_.let("i64", "sub i64 %to, %from");
    text_.line("br {}, label %part, label %vectors", text_.let("i1", "icmp sgt {}, 0", left));

    text_.begin_block("part");
    const Typed count = text_.call("i64", "smin", {left, {"i64", std::to_string(part_lanes_)}});
    print_body(
        {{"i64", "%from"}, part_lanes_, part_lanes_ > 1 ? std::optional(count) : std::nullopt});
    text_.line("br label %part.end");
    text_.begin_block("part.end");
    text_.line("%part.next = add i64 %from, {}", count.name);
    text_.line("br label %parts");
  }

  void print_whole_vectors() {
    text_.begin_block("vectors");
    const Columns whole{{"i64", "%column"}, lanes_};
    std::vector<Typed> ports = print_loads(whole, /*only_broadcasts=*/true);
    const std::vector<Typed> invariants =
        print_invariants(text_, program_, lanes_, scalars_, ports);
    const Typed last = text_.let("i64", "sub i64 %columns, {}", lanes_);
    text_.line("br {}, label %vector, label %vectors.end",
               text_.let("i1", "icmp sle i64 %from, {}", last.name));

    text_.begin_block("vector");
    text_.line("%column = phi i64 [%from, %vectors], [%column.next, %vector.end]");
    print_prefetches();
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (accesses_[i] == Access::staged || !read_ahead_.has(uses_[i].position)) continue;
      for (const Typed& line : rows_[i].lines(whole)) print_read_ahead(text_, line);
    }
    print_body(whole, invariants);
    text_.line("br label %vector.end");
    text_.begin_block("vector.end");
    text_.line("%column.next = add nuw nsw i64 %column, {}", lanes_);
    text_.line("br {}, label %vector, label %vectors.end",
               text_.let("i1", "icmp sle i64 %column.next, {}", last.name));

    text_.begin_block("vectors.end");
    text_.line("%tail = phi i64 [%from, %vectors], [%column.next, %vector.end]");
    text_.line("br {}, label %parts, label %row.end",
               text_.let("i1", "icmp slt i64 %tail, %columns"));
  }

  /// Takes as many lines from the queue as one pass through the body moves.
  void print_prefetches() {
    int bits = 0;
    for (const Operand& operand : operands_) bits += operand.bits * operand.fields * lanes_;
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

  /// Returns the program's ports.
  std::vector<Typed> print_loads(const Columns& columns, bool only_broadcasts) {
    std::vector<Typed> ports(port_count_);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (uses_[i].is_loaded && (!only_broadcasts || accesses_[i] == Access::broadcast)) {
        rows_[i].load(columns, ports_of(i, ports));
      }
    }
    return ports;
  }

  void print_body(const Columns& columns, std::span<const Typed> invariants = {}) {
    std::vector<Typed> ports = print_loads(columns, /*only_broadcasts=*/false);
    print_program(text_, program_, columns.lanes, scalars_, ports, invariants);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].role == Role::store) rows_[i].store(columns, ports_of(i, ports));
    }
  }

  LlvmText& text_;
  const ir::Program& program_;
  ReadAhead read_ahead_;
  std::size_t operand_count_;
  std::size_t port_count_ = 0;
  /// One of each for each operand that the program uses.
  std::vector<Use> uses_;
  std::vector<Operand> operands_;
  std::vector<Access> accesses_;
  int lanes_ = 1;
  int part_lanes_ = 1;
  std::vector<Typed> scalars_;
  Typed queue_end_;
  std::vector<Typed> starts_;
  std::vector<RowAccess> rows_;
};

}  // namespace

void print_kernel(LlvmText& text, std::size_t number, const ir::Program& program,
                  std::span<const Operand> operands, std::span<const Access> accesses,
                  ReadAhead read_ahead, std::size_t scalar_words) {
  KernelPrinter(text, program, operands, accesses, read_ahead).print(scalar_words);
  end_block_function(text, number);
}

std::vector<Typed> load_words(LlvmText& text, std::string_view array, std::size_t count) {
  std::vector<Typed> words;
  words.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Typed pointer = text.let("ptr", "getelementptr i64, ptr {}, i64 {}", array, i);
    words.push_back(text.let("i64", "load i64, {}", pointer));
  }
  return words;
}

void print_rows(LlvmText& text, int step, const std::function<void(const Typed& row)>& print_body) {
  text.line("br label %row");
  text.begin_block("row");
  const Typed row = text.let("i64", "phi i64 [0, %entry], [%row.next, %row.end]");
  print_body(row);
  text.line("br label %row.end");
  text.begin_block("row.end");
  text.line("%row.next = add {}, {}", row, step);
  text.line("br {}, label %row, label %done", text.let("i1", "icmp slt i64 %row.next, %rows"));
}

void print_columns(LlvmText& text, int step,
                   const std::function<void(const Typed& column)>& print_body) {
  text.line("br label %vector");
  text.begin_block("vector");
  const Typed column = text.let("i64", "phi i64 [0, %row], [%column.next, %vector.end]");
  print_body(column);
  text.line("br label %vector.end");
  text.begin_block("vector.end");
  text.line("%column.next = add {}, {}", column, step);
  text.line("br {}, label %vector, label %vectors.end",
            text.let("i1", "icmp slt i64 %column.next, %columns"));
  text.begin_block("vectors.end");
}

void end_block_function(LlvmText& text, std::size_t number) {
  text.begin_block("done");
  text.line("ret void");
  text.declare(fmt::format(
      R"(attributes #0 = {{ nounwind "prefer-vector-width"="{0}" "min-legal-vector-width"="{0}" }})",
      target().vector_bits));
  text.end_function(fmt::format(
      "define void @kernel{}(ptr %addresses, ptr %scalars, ptr %steps, i64 %rows, i64 %columns, "
      "i64 %streaming, ptr %queue) #0",
      number));
}

}  // namespace fusewise::host
