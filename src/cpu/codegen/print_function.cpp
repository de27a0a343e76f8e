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
  end_function(text, number,
               "ptr %addresses, ptr %scalars, ptr %steps, i64 %rows, i64 %columns, "
               "i64 %streaming, ptr %queue");
}

void end_function(LlvmText& text, std::size_t number, std::string_view parameters) {
  text.line("ret void");
  // LLVM would spill vectors across cache lines. Reloading one then waits for earlier stores, which
  // takes long if they stream.
  text.declare(fmt::format(R"(attributes #0 = {{ nounwind alignstack={1} )"
                           R"("prefer-vector-width"="{0}" "min-legal-vector-width"="{0}" }})",
                           target().vector_bits, target().vector_bits / 8));
  text.end_function(fmt::format("define void @kernel{}({}) #0", number, parameters));
}

Carried print_loop(LlvmText& text, const Typed& begin, const Typed& end, std::int64_t step,
                   Carried carried, const std::function<void(const Typed&, Carried&)>& print_body) {
  const std::string loop = text.fresh("loop"), before = text.block();
  const auto phi = [&](const Typed& first, std::size_t i) {
    return text.let(first.type, "phi {0} [{1}, %{2}], [%{3}.{4}, %{3}.next]", first.type,
                    first.name, before, loop, i);
  };
  text.line("br label %{}", loop);
  text.begin_block(loop);
  const Typed position = phi(begin, carried.size());
  for (std::size_t i = 0; i < carried.size(); ++i) carried[i] = phi(carried[i], i);
  text.line("br {0}, label %{1}.body, label %{1}.end",
            text.let("i1", "icmp slt {}, {}", position, end.name), loop);

  text.begin_block(loop + ".body");
  Carried next = carried;
  print_body(position, next);
  text.line("br label %{}.next", loop);
  text.begin_block(loop + ".next");
  // The casts only give the values the names that the phis expect.
  for (std::size_t i = 0; i < next.size(); ++i)
    text.line("%{}.{} = bitcast {} to {}", loop, i, next[i], next[i].type);
  text.line("%{}.{} = add nsw {}, {}", loop, next.size(), position, step);
  text.line("br label %{}", loop);
  text.begin_block(loop + ".end");
  return carried;
}

Carried print_if(LlvmText& text, const Typed& condition, Carried carried,
                 const std::function<void(Carried&)>& print_body) {
  const std::string label = text.fresh("if"), before = text.block();
  text.line("br {0}, label %{1}, label %{1}.end", condition, label);
  text.begin_block(label);
  Carried changed = carried;
  print_body(changed);
  const std::string last = text.block();
  text.line("br label %{}.end", label);
  text.begin_block(label + ".end");
  for (std::size_t i = 0; i < carried.size(); ++i) {
    carried[i] = text.let(carried[i].type, "phi {} [{}, %{}], [{}, %{}]", carried[i].type,
                          carried[i].name, before, changed[i].name, last);
  }
  return carried;
}

}  // namespace fusewise::host
