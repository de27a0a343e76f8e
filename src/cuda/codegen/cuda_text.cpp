#include "cuda/codegen/cuda_text.hpp"

namespace fusewise::gpu {

Cell Cell::integer(std::string_view name, std::int64_t value) {
  return {"int", name, std::to_string(value)};
}

Cell Cell::flag(std::string_view name, bool value) {
  return {"bool", name, value ? "true" : "false"};
}

Cell Cell::enumerator(std::string_view type, std::string_view name, std::string_view value) {
  return {type, name, fmt::format("{}::{}", type, value)};
}

void CudaText::vadd(fmt::string_view text, fmt::format_args values) {
  text_ += fmt::vformat(text, values);
}

void CudaText::add_table(std::string_view type, std::string_view name,
                         std::span<const std::vector<Cell>> rows) {
  add("\nstruct {} {{\n", type);
  for (const Cell& cell : rows.front()) add("  {} {};\n", cell.type, cell.name);
  add("}};\n\nconstexpr {} {}[] = {{\n", type, name);
  for (const std::vector<Cell>& row : rows) {
    for (const Cell& cell : row) add("{}{}", &cell == row.data() ? "    {" : ", ", cell.value);
    add("}},\n");
  }
  add("}};\n\n");
}

std::string print_ids(std::size_t first, std::size_t count) {
  std::string list;
  for (std::size_t i = 0; i < count; ++i)
    list += fmt::format("{}{}", i == 0 ? "" : ", ", first + i);
  return fmt::format("Ids<{}>", list);
}

}  // namespace fusewise::gpu
