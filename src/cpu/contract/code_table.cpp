#include "cpu/contract/code_table.hpp"

#include "cpu/codegen/print_program.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

constexpr int code_count = 16;

}  // namespace

bool CodeTable::is_available() { return target().vector_bits == 32 * code_count; }

CodeTable::CodeTable(LlvmText& text, const ir::Program& program, std::span<const Typed> scalars,
                     std::size_t port)
    : text_(text) {
  std::vector<Typed> ports(program.stores.front().port);
  ports[port] = constant_vector(code_count, "i32", std::identity());
  const std::vector<Typed> values = print_available(text, program, code_count, scalars, ports);
  std::vector<bool> varies;
  for (const ir::Instruction& instruction : program.instructions) {
    const std::size_t i = varies.size();
    varies.push_back(instruction.primitive == ir::Primitive::load ||
                     std::ranges::any_of(instruction.inputs,
                                         [&](ir::Id id) { return id != ir::no_id && varies[id]; }));
    if (varies[i] && instruction.type == float32 && !values[i].name.empty())
      tables_.emplace_back(i, values[i]);
  }
}

void CodeTable::look_up(const Typed& codes, int lanes, std::span<Typed> known) const {
  constexpr std::string_view callee = "<16 x float> @llvm.x86.avx512.permvar.sf.512";
  text_.declare(fmt::format("declare {}(<16 x float>, <16 x i32>)", callee));
  for (const auto& [instruction, table] : tables_) {
    std::vector<Typed> parts;
    for (int first = 0; first < lanes; first += code_count) {
      const Typed part =
          text_.shuffle(codes, codes, "i32", code_count, [&](int i) { return first + i; });
      parts.push_back(text_.let(table.type, "call {}({}, {})", callee, table, part));
    }
    known[instruction] = text_.concatenate(parts, "float", code_count);
  }
}

}  // namespace fusewise::host
