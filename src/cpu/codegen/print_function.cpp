#include "cpu/codegen/print_function.hpp"

#include "cpu/runtime/target.hpp"

namespace fusewise::host {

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
  // LLVM would spill vectors across cache lines. Reloading one then waits for earlier stores, which
  // takes long if they stream.
  text.declare(fmt::format(R"(attributes #0 = {{ nounwind alignstack={1} )"
                           R"("prefer-vector-width"="{0}" "min-legal-vector-width"="{0}" }})",
                           target().vector_bits, target().vector_bits / 8));
  text.end_function(fmt::format(
      "define void @kernel{}(ptr %addresses, ptr %scalars, ptr %steps, i64 %rows, i64 %columns, "
      "i64 %streaming, ptr %queue) #0",
      number));
}

}  // namespace fusewise::host
