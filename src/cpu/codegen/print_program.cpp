#include "cpu/codegen/print_program.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/fail.hpp"
#include "cpu/codegen/print_indirect.hpp"

namespace fusewise::host {
namespace {

using ir::Instruction;
using ir::Primitive;

bool is_float(DType type) { return traits(type).kind == Kind::floating; }
int width(DType type) { return type == bool_ ? 1 : traits(type).bits; }

std::string element_type(DType type) {
  return type == float32 ? "float" : type == float64 ? "double" : integer_type(width(type));
}

/// One of three spellings, for floats, signed and unsigned integers.
std::string_view by_type(DType type, std::string_view floating, std::string_view with_sign,
                         std::string_view without_sign) {
  return is_float(type) ? floating : traits(type).is_signed ? with_sign : without_sign;
}

class ProgramPrinter {
 public:
  ProgramPrinter(LlvmText& text, const ir::Program& program, int lanes,
                 std::span<const Typed> scalars, std::span<Typed> ports)
      : text_(text), program_(program), lanes_(lanes), scalars_(scalars), ports_(ports) {}

  std::vector<Typed> print_chosen(const std::vector<bool>& is_chosen) && {
    for (std::size_t i = 0; i < is_chosen.size(); ++i)
      values_.push_back(is_chosen[i] ? print(program_.instructions[i]) : Typed{});
    return std::move(values_);
  }

  void print_rest(std::span<const Typed> known, std::string_view side_exit,
                  const std::optional<Typed>& count, const MaskedLoad& masked_load) {
    count_ = count;
    masked_load_ = masked_load;
    values_.assign(known.begin(), known.end());
    values_.resize(program_.instructions.size());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (!side_exit.empty() && program_.instructions[i].begins_side_exit()) {
        i = print_side_exit(i, side_exit);
      } else if (values_[i].name.empty()) {
        values_[i] = print(program_.instructions[i]);
      }
    }
    for (const ir::Store& store : program_.stores) ports_[store.port] = values_[store.value];
    for (const auto [kind, address, offset, value] : program_.scatters) {
      print_scatter(text_, kind, text_.binary("add", values_[address], values_[offset]),
                    where_in_bounds(is_non_null(values_[address])), values_[value], lanes_);
    }
    for (const auto [condition, address, index, extent] : program_.reports) {
      print_report(text_, where_in_bounds(values_[condition]), values_[address], values_[index],
                   values_[extent], lanes_);
    }
  }

 private:
  /// An open rare block: the block that branches to it or past it, and the one where both paths
  /// merge.
  struct RareBranch {
    std::string predecessor;
    std::string merge_block;
  };

  std::string vector_of(DType type) const { return vector_type(lanes_, element_type(type)); }

  Typed where_in_bounds(const Typed& mask) {
    return count_ ? text_.binary("and", mask, text_.lanes_below(*count_, lanes_, std::identity()))
                  : mask;
  }

  Typed constant(DType type, std::uint64_t bits) const {
    Typed integers = uniform_vector(lanes_, integer_type(width(type)), bits);
    if (!is_float(type)) return integers;
    return {vector_of(type), fmt::format("bitcast ({} to {})", integers, vector_of(type))};
  }

  Typed print(const Instruction& instruction) {
    const auto input = [&](std::size_t i) -> const Typed& {
      return values_[instruction.inputs[i]];
    };
    const auto has_input = [&](std::size_t i) { return instruction.inputs[i] != ir::no_id; };
    const DType type = instruction.type;
    const DType source = instruction.inputs[0] == ir::no_id
                             ? type
                             : program_.instructions[instruction.inputs[0]].type;
    const auto binary = [&](std::string_view opcode) {
      return text_.binary(opcode, input(0), input(1));
    };
    const auto compare = [&](std::string_view opcode) {
      return text_.let(vector_of(bool_), "{} {}, {}", opcode, input(0), input(1).name);
    };
    const auto intrinsic = [&](std::string_view name) {
      return text_.call(vector_of(type), name, {input(0)});
    };

    switch (instruction.primitive) {
        // clang-format off
      case Primitive::constant:    return constant(type, instruction.immediate);
      case Primitive::argument:    return argument(type, instruction.immediate);
      case Primitive::load:        return has_input(0) ? masked_load_(instruction.immediate, where_in_bounds(input(0))) : ports_[instruction.immediate];
      case Primitive::lookup:      return lookup(instruction.immediate, input(0));
      case Primitive::fetch:       return print_fetch(text_, binary("add"), has_input(2) ? where_in_bounds(input(2)) : is_non_null(input(0)), width(type), lanes_);
      case Primitive::add:         return binary(is_float(type) ? "fadd" : "add");
      case Primitive::subtract:    return binary(is_float(type) ? "fsub" : "sub");
      case Primitive::multiply:    return binary(is_float(type) ? "fmul" : "mul");
      case Primitive::divide:      return binary(by_type(type, "fdiv", "sdiv", "udiv"));
      case Primitive::remainder:   return binary(traits(type).is_signed ? "srem" : "urem");
      case Primitive::negate:      return negate(type, input(0));
      case Primitive::fma:         return text_.call(vector_of(type), "fma", {input(0), input(1), input(2)});
      case Primitive::sqrt:        return intrinsic("sqrt");
      case Primitive::abs:         return intrinsic("fabs");
      case Primitive::floor:       return intrinsic("floor");
      case Primitive::ceil:        return intrinsic("ceil");
      case Primitive::trunc:       return intrinsic("trunc");
      case Primitive::round:       return intrinsic("roundeven");
      case Primitive::less:        return compare(by_type(source, "fcmp olt", "icmp slt", "icmp ult"));
      case Primitive::less_equal:  return compare(by_type(source, "fcmp ole", "icmp sle", "icmp ule"));
      case Primitive::equal:       return compare(is_float(source) ? "fcmp oeq" : "icmp eq");
      case Primitive::not_equal:   return compare(is_float(source) ? "fcmp une" : "icmp ne");
      case Primitive::select:      return text_.select(input(0), input(1), input(2));
      case Primitive::bit_and:     return binary("and");
      case Primitive::bit_or:      return binary("or");
      case Primitive::bit_xor:     return binary("xor");
      case Primitive::shift_left:  return binary("shl");
      case Primitive::shift_right: return binary(traits(type).is_signed ? "ashr" : "lshr");
      case Primitive::convert:     return convert(input(0), source, type);
      case Primitive::reinterpret: return text_.cast("bitcast", input(0), vector_of(type));
      case Primitive::begin_rare:  return begin_rare(input(0));
      case Primitive::end_rare:    return end_rare(input(0), input(1), input(2));
      case Primitive::from_float16: return from_float16(input(0));
      case Primitive::from_e4m3:   return from_e4m3(input(0));
      case Primitive::to_float16:  return to_float16(input(0));
      case Primitive::ldexp:       return ldexp(input(0), input(1));
      // clang-format on
      default:
        fail<std::logic_error>("the CPU lacks primitive {}",
                               static_cast<int>(instruction.primitive));
    }
  }

  Typed is_non_null(const Typed& addresses) {
    return text_.let(vector_of(bool_), "icmp ne {}, zeroinitializer", addresses);
  }

  Typed argument(DType type, std::uint64_t word) {
    return text_.splat(text_.cast("trunc", scalars_[word], element_type(type)), lanes_);
  }

  Typed lookup(std::uint64_t index, const Typed& positions) {
    const ir::Table& table = program_.tables[index];
    const std::string entry = integer_type(width(table.type));
    const std::string name = fmt::format("@table{}.{}", text_.function_count(), index);
    std::string values;
    for (const std::uint64_t value : table.entries) {
      values += fmt::format("{}{} {}", values.empty() ? "" : ", ", entry, value);
    }
    text_.declare(fmt::format("{} = private constant [{} x {}] [{}]", name, table.entries.size(),
                              entry, values));
    const std::string entries = vector_type(lanes_, entry);
    const Typed pointers = text_.let(vector_type(lanes_, "ptr"), "getelementptr {}, ptr {}, {}",
                                     entry, name, positions);
    const Typed gathered =
        text_.call(entries, fmt::format("masked.gather.{}", entry),
                   {pointers, {"i32", "1"}, constant(bool_, 1), {entries, "poison"}});
    return text_.cast("bitcast", gathered, vector_of(table.type));
  }

  Typed negate(DType type, const Typed& x) {
    return is_float(type) ? text_.let(x.type, "fneg {}", x)
                          : text_.binary("sub", constant(type, 0), x);
  }

  Typed convert(const Typed& x, DType from, DType to) {
    const bool narrows = width(to) < width(from);
    if (is_float(to)) {
      return text_.cast(by_type(from, narrows ? "fptrunc" : "fpext", "sitofp", "uitofp"), x,
                        vector_of(to));
    }
    if (!is_float(from)) {
      return text_.cast(narrows                  ? "trunc"
                        : traits(from).is_signed ? "sext"
                                                 : "zext",
                        x, vector_of(to));
    }
    // Out of range it is poison to LLVM, which would spread further than one lane's value.
    const Typed whole = text_.cast(traits(to).is_signed ? "fptosi" : "fptoui", x, vector_of(to));
    return text_.let(whole.type, "freeze {}", whole);
  }

  Typed from_float16(const Typed& bits) {
    return text_.cast("fpext", text_.cast("bitcast", bits, vector_type(lanes_, "half")),
                      vector_of(float32));
  }

  /// Its bits, moved into those of a float16, are 2^-8 times its value, subnormals included.
  Typed from_e4m3(const Typed& bits) {
    constexpr std::uint64_t sign = 0x8000, magnitude = 0x7f << 7;
    const auto mask = [&](const Typed& x, std::uint64_t kept) {
      return text_.binary("and", x, constant(uint16, kept));
    };
    const Typed moved =
        text_.binary("shl", text_.cast("sext", bits, vector_of(uint16)), constant(uint16, 7));
    const Typed is_nan = text_.let(vector_of(bool_), "icmp eq {}, {}", mask(moved, magnitude),
                                   constant(uint16, magnitude).name);
    const Typed half =
        text_.binary("or", mask(moved, sign | magnitude), text_.cast("sext", is_nan, moved.type));
    return text_.binary("fmul", from_float16(half),
                        constant(float32, std::bit_cast<std::uint32_t>(0x1p8F)));
  }

  Typed to_float16(const Typed& x) {
    const Typed is_nan = text_.let(vector_of(bool_), "fcmp uno {}, {}", x, x.name);
    const Typed canonical =
        text_.select(is_nan, constant(float32, traits(float32).format.canonical_nan()), x);
    return text_.cast("bitcast", text_.cast("fptrunc", canonical, vector_type(lanes_, "half")),
                      vector_of(uint16));
  }

  /// LLVM would split its own `ldexp` into library calls, so this uses AVX-512's, a register at a
  /// time.
  Typed ldexp(const Typed& x, const Typed& exponent) {
    constexpr int register_lanes = 16;
    const std::string type = vector_type(register_lanes, "float");
    const std::string callee = type + " @llvm.x86.avx512.mask.scalef.ps.512";
    text_.declare(fmt::format("declare {0}({1}, {1}, {1}, i16, i32)", callee, type));
    Typed result = x;
    for (int first = 0; first < lanes_; first += register_lanes) {
      const auto part = [&](const Typed& whole) {
        return text_.shuffle(whole, whole, "float", register_lanes,
                             [&](int i) { return (first + i) % lanes_; });
      };
      const Typed scaled = text_.let(type, "call {}({}, {}, {} poison, i16 -1, i32 4)", callee,
                                     part(x), part(exponent), type);
      const Typed spread =
          text_.shuffle(scaled, scaled, "float", lanes_, [&](int i) { return i % register_lanes; });
      result = text_.shuffle(result, spread, "float", lanes_,
                             [&](int i) { return i < first ? i : lanes_ + i; });
    }
    return result;
  }

  void branch_if_any(const Typed& mask, std::string_view rare, std::string_view usual) {
    const Typed any =
        text_.let("i1", "icmp ne {}, 0", text_.cast("bitcast", mask, integer_type(lanes_)));
    text_.branch_rarely(any, rare, usual);
  }

  /// Prints a branch in place of the rare block that starts at instruction `begin`, and returns
  /// where that block ends.
  std::size_t print_side_exit(std::size_t begin, std::string_view side_exit) {
    const std::string usual = text_.fresh("usual");
    branch_if_any(values_[program_.instructions[begin].inputs[0]], side_exit, usual);
    text_.begin_block(usual);
    for (std::size_t end = begin;; ++end) {
      const Instruction& last = program_.instructions[end];
      if (last.primitive != Primitive::end_rare || !std::cmp_equal(last.inputs[0], begin)) continue;
      values_[end] = values_[last.inputs[2]];
      return end;
    }
  }

  Typed begin_rare(const Typed& mask) {
    const std::string rare = text_.fresh("rare");
    rare_branches_.push_back({text_.block(), text_.fresh("usual")});
    branch_if_any(mask, rare, rare_branches_.back().merge_block);
    text_.begin_block(rare);
    return mask;
  }

  Typed end_rare(const Typed& mask, const Typed& rare, const Typed& usual) {
    const RareBranch branch = std::move(rare_branches_.back());
    rare_branches_.pop_back();
    const Typed merged = text_.select(mask, rare, usual);
    const std::string last = text_.block();
    text_.line("br label %{}", branch.merge_block);
    text_.begin_block(branch.merge_block);
    return text_.let(usual.type, "phi {} [{}, %{}], [{}, %{}]", usual.type, merged.name, last,
                     usual.name, branch.predecessor);
  }

  LlvmText& text_;
  const ir::Program& program_;
  int lanes_;
  std::span<const Typed> scalars_;
  std::span<Typed> ports_;
  std::optional<Typed> count_;
  MaskedLoad masked_load_;
  std::vector<Typed> values_;
  std::vector<RareBranch> rare_branches_;
};

}  // namespace

std::vector<Typed> print_chosen(LlvmText& text, const ir::Program& program,
                                const std::vector<bool>& is_chosen, std::span<const Typed> scalars,
                                std::span<Typed> ports) {
  return ProgramPrinter(text, program, 1, scalars, ports).print_chosen(is_chosen);
}

std::vector<Typed> print_available(LlvmText& text, const ir::Program& program, int lanes,
                                   std::span<const Typed> scalars, std::span<Typed> ports) {
  std::vector<bool> is_chosen;
  const auto is_known = [&](ir::Id id) { return id == ir::no_id || is_chosen[id]; };
  for (int rare_depth = 0; const Instruction& instruction : program.instructions) {
    if (instruction.primitive == Primitive::begin_rare) ++rare_depth;
    const bool lacks_port =
        instruction.primitive == Primitive::load && ports[instruction.immediate].name.empty();
    is_chosen.push_back(rare_depth == 0 && !lacks_port &&
                        std::ranges::all_of(instruction.inputs, is_known));
    if (instruction.primitive == Primitive::end_rare) --rare_depth;
  }
  return ProgramPrinter(text, program, lanes, scalars, ports).print_chosen(is_chosen);
}

void print_program(LlvmText& text, const ir::Program& program, int lanes,
                   std::span<const Typed> scalars, std::span<Typed> ports,
                   std::span<const Typed> known, std::string_view side_exit,
                   const std::optional<Typed>& count, const MaskedLoad& masked_load) {
  ProgramPrinter(text, program, lanes, scalars, ports)
      .print_rest(known, side_exit, count, masked_load);
}

}  // namespace fusewise::host
