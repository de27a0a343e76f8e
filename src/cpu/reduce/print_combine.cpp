#include "cpu/reduce/print_combine.hpp"

#include "cpu/codegen/print_function.hpp"

namespace fusewise::host {

void print_combine(LlvmText& text, std::size_t number, const Tree& tree) {
  const int lanes = accumulator_lanes(tree.accumulators);
  text.begin_block("entry");
  std::vector<Typed> planes = load_words(text, "%addresses", tree.accumulators.size());
  for (Typed& plane : planes) plane = text.cast("inttoptr", plane, "ptr");
  const auto pointer_to = [&](std::size_t accumulator, const Typed& position) {
    return text.let("ptr", "getelementptr i{}, {}, {}", tree.accumulators[accumulator].bits,
                    planes[accumulator], position);
  };
  const Typed pitch = load_words(text, "%steps", 1)[0];
  const Typed distance = tree.joins_neighbours ? Typed{"i64", std::to_string(lanes)} : pitch;

  const auto print_vector = [&](const Typed& row, const Typed& column) {
    const Typed start = text.binary("mul", row, pitch);
    const Typed first = tree.joins_neighbours
                            ? text.binary("mul", column, tree.radix)
                            : text.binary("add", text.binary("mul", start, tree.radix), column);
    const std::vector<Typed> totals = print_tree(text, tree, [&](int leaf) {
      const Typed position = text.binary("add", first, text.binary("mul", distance, leaf));
      std::vector<Typed> values(planes.size());
      for (std::size_t i = 0; i < values.size(); ++i) {
        const std::string type = vector_type(lanes, integer_type(tree.accumulators[i].bits));
        values[i] = text.let(type, "load {}, {}, align 1", type, pointer_to(i, position));
      }
      return values;
    });
    const Typed result = text.binary("add", start, column);
    for (std::size_t i = 0; i < totals.size(); ++i) {
      text.line("store {}, {}, align 1", totals[i], pointer_to(i, result));
    }
  };
  print_rows(text, 1, [&](const Typed& row) {
    print_columns(text, lanes, std::bind_front(print_vector, row));
  });
  end_block_function(text, number);
}

}  // namespace fusewise::host
