#include "cpu/contract/code_table.hpp"

#include "cpu/codegen/print_program.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

constexpr int code_count = 16;

std::vector<Typed> ports_with_all_codes(const ir::Program& program, std::size_t port) {
  std::vector<Typed> ports(program.stores.front().port + 1);
  ports[port] = constant_vector(code_count, "i32", std::identity());
  return ports;
}

}  // namespace

bool CodeTable::is_available() { return target().vector_bits == 32 * code_count; }

CodeTable::CodeTable(LlvmText& text, const ir::Program& program, std::span<const Typed> scalars,
                     std::size_t port)
    : text_(text) {
  std::vector<Typed> ports = ports_with_all_codes(program, port);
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

bool ByteTable::is_available() { return target().vector_bits >= 256; }

ByteTable::ByteTable(LlvmText& text, const ir::Program& program, std::span<const Typed> scalars,
                     std::size_t port)
    : text_(text) {
  std::vector<Typed> ports = ports_with_all_codes(program, port);
  print_program(text, program, code_count, scalars, ports);
  const Typed bytes = text.cast("trunc", ports.back(), vector_type(code_count, "i8"));
  table_ = text.shuffle(bytes, bytes, "i8", target().vector_bits / 8,
                        [](int i) { return i % code_count; });
}

std::vector<Typed> ByteTable::look_up(const Typed& codes, int lanes) const {
  const int words = target().vector_bits / 32, bytes = 4 * words;
  const std::string callee = fmt::format("{} @llvm.x86.{}", table_.type,
                                         bytes == 64 ? "avx512.pshuf.b.512" : "avx2.pshuf.b");
  text_.declare(fmt::format("declare {0}({1}, {1})", callee, table_.type));
  std::array<std::vector<Typed>, 2> halves;
  for (int first = 0; first < lanes; first += words) {
    const Typed part = text_.shuffle(codes, codes, "i32", words, [&](int i) { return first + i; });
    const auto of_nibbles = [&](int shift) {
      const Typed shifted = text_.binary("lshr", part, uniform_vector(words, "i32", shift));
      const Typed low = text_.binary("and", shifted, uniform_vector(words, "i32", 0x0f0f0f0f));
      return text_.let(table_.type, "call {}({}, {})", callee, table_,
                       text_.cast("bitcast", low, table_.type));
    };
    const Typed even = of_nibbles(0), odd = of_nibbles(4);
    for (const int half : {0, 1}) {
      const Typed in_order = text_.shuffle(even, odd, "i8", bytes, [&](int i) {
        return i % 2 * bytes + i / 4 * 4 + 2 * half + i % 4 / 2;
      });
      halves.at(half).push_back(text_.cast("bitcast", in_order, part.type));
    }
  }
  return {text_.concatenate(halves[0], "i32", words), text_.concatenate(halves[1], "i32", words)};
}

}  // namespace fusewise::host
