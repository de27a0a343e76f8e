#include "cuda/codegen/print_program.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/dtype_traits.hpp"

namespace fusewise::gpu {
namespace {

using ir::Instruction;
using ir::Primitive;

std::string type_name(DType type) {
  if (type == bool_) return "bool";
  if (type == float32) return "float";
  if (type == float64) return "double";
  return fmt::format("{}{}", traits(type).is_signed ? 'i' : 'u', traits(type).bits);
}

std::string bits_name(DType type) { return fmt::format("u{}", traits(type).bits); }

/// The expression of each primitive that needs only its inputs: {0}, {1} and {2}. {3} is its type,
/// and {4} the type in which its arithmetic wraps rather than overflows.
std::string_view pattern(Primitive primitive) {
  switch (primitive) {
      // clang-format off
    case Primitive::add:           return "{4}({0}) + {4}({1})";
    case Primitive::subtract:      return "{4}({0}) - {4}({1})";
    case Primitive::multiply:      return "{4}({0}) * {4}({1})";
    case Primitive::divide:        return "{0} / {1}";
    case Primitive::remainder:     return "{0} % {1}";
    case Primitive::negate:        return "negate({4}({0}))";
    case Primitive::fma:           return "fma({0}, {1}, {2})";
    case Primitive::sqrt:          return "sqrt({0})";
    case Primitive::abs:           return "fabs({0})";
    case Primitive::floor:         return "floor({0})";
    case Primitive::ceil:          return "ceil({0})";
    case Primitive::trunc:         return "trunc({0})";
    case Primitive::round:         return "rint({0})";
    case Primitive::less:          return "{0} < {1}";
    case Primitive::less_equal:    return "{0} <= {1}";
    case Primitive::equal:         return "{0} == {1}";
    case Primitive::not_equal:     return "{0} != {1}";
    case Primitive::select:        return "{0} ? {1} : {2}";
    case Primitive::bit_and:       return "{0} & {1}";
    case Primitive::bit_or:        return "{0} | {1}";
    case Primitive::bit_xor:       return "{0} ^ {1}";
    case Primitive::shift_left:    return "{4}({0}) << {1}";
    case Primitive::shift_right:   return "{0} >> {1}";
    case Primitive::convert:       return "{3}({0})";
    case Primitive::reinterpret:   return "bit_cast<{3}>({0})";
    case Primitive::from_float16:  return "from_float16({0})";
    case Primitive::to_float16:    return "to_float16({0})";
    case Primitive::to_bfloat16:   return "to_bfloat16({0})";
    case Primitive::to_saturated_e4m3: return "to_saturated_e4m3({0})";
    case Primitive::from_e4m3:     return "from_e4m3({0})";
    case Primitive::minimum:       return "minimum({0}, {1})";
    case Primitive::maximum:       return "maximum({0}, {1})";
    case Primitive::reciprocal:    return "reciprocal({0})";
    case Primitive::moderate_sqrt: return "moderate_sqrt({0})";
    case Primitive::multiply_low_halves: return "multiply_low_halves({0}, {1})";
    case Primitive::approximate_exp2:       return "approximate_exp2({0})";
    case Primitive::approximate_log2:       return "approximate_log2({0})";
    case Primitive::approximate_reciprocal: return "approximate_reciprocal({0})";
    case Primitive::approximate_rsqrt:      return "approximate_rsqrt({0})";
    case Primitive::approximate_tanh:       return "approximate_tanh({0})";
    // clang-format on
    default:
      return {};
  }
}

int port_or_none(const ir::Program& program, ir::Id value) {
  return static_cast<int>(program.port_of(value).value_or(-1));
}

std::string expression(const ir::Program& program, const Instruction& instruction) {
  const DType type = instruction.type;
  const auto input = [&](std::size_t i) { return fmt::format("v{}", instruction.inputs[i]); };
  const auto from_bits = [&](const std::string& bits) {
    return fmt::format("bit_cast<{}>({}({}))", type_name(type), bits_name(type), bits);
  };
  if (const std::optional<ir::Id> bits = widened_bfloat16(program, instruction);
      bits && program.instructions[*bits].primitive == Primitive::to_bfloat16) {
    return fmt::format("round_to_bfloat16(v{})", program.instructions[*bits].inputs[0]);
  }
  switch (instruction.primitive) {
    case Primitive::constant:
      return from_bits(fmt::format("{:#x}", instruction.immediate));
    case Primitive::stored_constant:
      return from_bits(fmt::format("constant_{:x}", instruction.immediate));
    case Primitive::argument:
      return fmt::format("scalars[{}]", instruction.immediate);
    case Primitive::load:
      return fmt::format("ports[{}]", instruction.immediate);
    case Primitive::fetch:
      return fmt::format("fetch<{}, {}>({}, {}, in_bounds && {})", type_name(type),
                         port_or_none(program, instruction.inputs[1]), input(0), input(1),
                         instruction.inputs[2] != ir::no_id ? input(2) : input(0) + " != 0");
    case Primitive::from_small_integer: {
      const DTypeTraits& source = traits(static_cast<DType>(instruction.immediate));
      return fmt::format("from_small_integer<{}, {}>({}, lane)", source.bits, source.is_signed,
                         input(0));
    }
    case Primitive::lookup:
      return from_bits(fmt::format("table{}[{}]", instruction.immediate, input(0)));
    default:
      const bool is_integer = traits(type).kind == Kind::integer;
      const std::string wrapping = !is_integer ? "" : traits(type).bits == 64 ? "u64" : "u32";
      return fmt::format(fmt::runtime(pattern(instruction.primitive)), input(0), input(1), input(2),
                         type_name(type), wrapping);
  }
}

/// A vector that is computed twice must have had no effect the first time.
bool has_side_exit(const ir::Program& program) {
  return program.scatters.empty() && program.reports.empty() &&
         std::ranges::any_of(program.instructions, &Instruction::begins_side_exit);
}

void print_code(CudaText& text, const ir::Program& program) {
  std::string parameters, arguments, inputs, results, outputs;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.primitive != Primitive::load) continue;
    parameters += fmt::format(", Port port{}", instruction.immediate);
    arguments += fmt::format(", from[{}]", instruction.immediate);
    inputs += fmt::format("  ports[{0}] = port{0};\n", instruction.immediate);
  }
  for (std::size_t i = 0; i < program.stores.size(); ++i) {
    results += fmt::format("ports[{}], ", program.stores[i].port);
    outputs += fmt::format("    to[{}] = results.ports[{}];\n", program.stores[i].port, i);
  }
  if (has_side_exit(program)) {
    text.add(R"(
struct Results {{
  Port ports[{}];
}};
static __device__ __noinline__ Results compute_rare(const u64* scalars, bool in_bounds{}) {{
  Port ports[port_count];
{}  Effects none;
  compute(ports, scalars, none, in_bounds, 0, false);
  return {{{{{}}}}};
}}
)",
             program.stores.size(), parameters, inputs, results);
  }
  text.add(R"(
struct Code {{
  static constexpr bool has_side_exit = {};
  template <bool skips_rare = false>
  static FW_INLINE bool run(Port* ports, const u64* scalars, Effects& effects, bool in_bounds,
                            int lane = 0) {{
    return compute(ports, scalars, effects, in_bounds, lane, skips_rare);
  }}
)",
           has_side_exit(program));
  if (has_side_exit(program)) {
    text.add(
        R"(  static FW_INLINE void run_rare(const Port* from, Port* to, const u64* scalars, bool in_bounds) {{
    const Results results = compute_rare(scalars, in_bounds{});
{}  }}
)",
        arguments, outputs);
  }
  text.add("}};\n");
}

}  // namespace

std::optional<ir::Id> widened_bfloat16(const ir::Program& program, const Instruction& shifted) {
  if (shifted.primitive != Primitive::shift_left || bit_width(shifted.type) != 32) return {};
  const Instruction& word = program.instructions[shifted.inputs[0]];
  const Instruction& count = program.instructions[shifted.inputs[1]];
  const bool widens = word.primitive == Primitive::convert &&
                      count.primitive == Primitive::constant && count.immediate == 16;
  return widens ? std::optional(word.inputs[0]) : std::nullopt;
}

void print_program(CudaText& text, const ir::Program& program) {
  for (std::size_t i = 0; i < program.tables.size(); ++i) {
    text.add("__device__ const {} table{}[] = {{", bits_name(program.tables[i].type), i);
    for (const std::uint64_t entry : program.tables[i].entries) text.add("{:#x}, ", entry);
    text.add("}};\n");
  }
  std::set<std::uint64_t> stored;
  for (const Instruction& instruction : program.instructions) {
    // Were it const, the compiler would put it back into the instructions.
    if (instruction.primitive == Primitive::stored_constant &&
        stored.insert(instruction.immediate).second)
      text.add("__constant__ u64 constant_{0:x} = {0:#x};\n", instruction.immediate);
  }

  // In a template, NVRTC would take exponential time over the constants.
  text.add(R"(
FW_INLINE bool compute(Port* ports, const u64* scalars, Effects& effects, bool in_bounds,
                       int lane, bool skips_rare) {{
  bool has_skipped = false;
)");
  const std::vector<Instruction>& instructions = program.instructions;
  for (std::size_t id = 0; id < instructions.size(); ++id) {
    const Instruction& instruction = instructions[id];
    const auto [a, b, c] = instruction.inputs;
    if (instruction.primitive == Primitive::begin_rare) {
      const auto end = std::ranges::find_if(instructions, [&](const Instruction& other) {
        return other.primitive == Primitive::end_rare && std::cmp_equal(other.inputs[0], id);
      });
      text.add("  {} v{} = v{};\n", type_name(end->type), end - instructions.begin(),
               end->inputs[2]);
      const bool may_skip = instruction.begins_side_exit();
      if (may_skip) text.add("  has_skipped |= skips_rare && v{};\n", a);
      text.add("  if ({}__builtin_expect(v{}, false)) {{\n", may_skip ? "!skips_rare && " : "", a);
    } else if (instruction.primitive == Primitive::end_rare) {
      text.add("  v{} = v{};\n  }}\n", id, b);
    } else {
      text.add("  const {} v{} = {};\n", type_name(instruction.type), id,
               expression(program, instruction));
    }
  }
  for (const ir::Store& store : program.stores) {
    text.add("  ports[{}] = v{};\n", store.port, store.value);
  }
  for (int number = 0; const auto [kind, address, offset, value] : program.scatters) {
    if (kind == ir::Scatter::Kind::store) {
      text.add("  scatter<{}, {}>(v{}, v{}, v{}, effects, in_bounds);\n",
               port_or_none(program, offset), number++, address, offset, value);
    } else {
      text.add("  if (in_bounds && v{0} != 0) {1}(reinterpret_cast<u32*>(v{0} + v{2}), v{3});\n",
               address, kind == ir::Scatter::Kind::maximum ? "atomicMax" : "atomicXor", offset,
               value);
    }
  }
  for (const auto [condition, address, index, extent] : program.reports) {
    text.add("  effects.note_fault_if(in_bounds & v{}, v{}, v{}, v{});\n", condition, address,
             index, extent);
  }
  text.add("  return has_skipped;\n}}\n");
  print_code(text, program);
}

}  // namespace fusewise::gpu
