#include "cpu/codegen/llvm_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

fmt::format_context::iterator fmt::formatter<fusewise::host::Typed>::format(
    const fusewise::host::Typed& value, format_context& context) {
  return fmt::format_to(context.out(), "{} {}", value.type, value.name);
}

namespace fusewise::host {

Typed::Typed() = default;
Typed::Typed(std::string_view llvm_type, std::string_view llvm_name)
    : type(llvm_type), name(llvm_name) {}
Typed::Typed(const Typed& other) = default;
Typed::Typed(Typed&& other) noexcept = default;
Typed& Typed::operator=(const Typed& other) = default;
Typed& Typed::operator=(Typed&& other) noexcept = default;
Typed::~Typed() = default;

void LlvmText::vline(fmt::string_view text, fmt::format_args values) {
  body_.append("  ").append(fmt::vformat(text, values)) += '\n';
}

Typed LlvmText::vlet(std::string_view type, fmt::string_view text, fmt::format_args values) {
  Typed result{type, fresh("%t")};
  line("{} = {}", result.name, fmt::vformat(text, values));
  return result;
}

Typed LlvmText::binary(std::string_view opcode, const Typed& a, const Typed& b) {
  return let(a.type, "{} {}, {}", opcode, a, b.name);
}

Typed LlvmText::binary(std::string_view opcode, const Typed& a, std::int64_t b) {
  return let(a.type, "{} {}, {}", opcode, a, b);
}

Typed LlvmText::cast(std::string_view opcode, const Typed& x, std::string_view type) {
  return x.type == type ? x : let(type, "{} {} to {}", opcode, x, type);
}

Typed LlvmText::select(const Typed& mask, const Typed& a, const Typed& b) {
  return let(a.type, "select {}, {}, {}", mask, a, b);
}

Typed LlvmText::call(std::string_view type, std::string_view intrinsic,
                     std::initializer_list<Typed> operands) {
  std::vector<std::string_view> types;
  types.reserve(operands.size());
  for (const Typed& operand : operands) types.emplace_back(operand.type);
  const std::string signature = fmt::format("{}", fmt::join(types, ", "));
  const auto found = std::ranges::find(signatures_, signature);
  const std::string name = fmt::format("@llvm.{}.{}", intrinsic, found - signatures_.begin());
  if (found == signatures_.end()) signatures_.push_back(signature);

  declare(fmt::format("declare {} {}({})", type, name, signature));
  const std::string text = fmt::format("call {} {}({})", type, name, fmt::join(operands, ", "));
  if (type != "void") return let(type, "{}", text);
  line("{}", text);
  return {};
}

Typed LlvmText::offset(const Typed& address, const Typed& bytes) {
  return let("ptr", "getelementptr i8, {}, {}", cast("inttoptr", address, "ptr"), bytes);
}

Typed LlvmText::offset(const Typed& address, std::int64_t bytes) {
  return offset(address, i64(bytes));
}

Typed LlvmText::load(std::string_view type, const Typed& address) {
  return let(type, "load {}, {}, align 1", type, cast("inttoptr", address, "ptr"));
}

void LlvmText::store(const Typed& value, const Typed& address) {
  line("store {}, {}, align 1", value, cast("inttoptr", address, "ptr"));
}

void LlvmText::prefetch(const Typed& address) {
  const Typed pointer = cast("inttoptr", address, "ptr");
  call("void", "prefetch", {pointer, {"i32", "0"}, {"i32", "2"}, {"i32", "1"}});
}

void LlvmText::prefetch_to_l1(const Typed& address) {
  const Typed pointer = cast("inttoptr", address, "ptr");
  call("void", "prefetch", {pointer, {"i32", "0"}, {"i32", "3"}, {"i32", "1"}});
}

void LlvmText::branch_rarely(const Typed& condition, std::string_view rare,
                             std::string_view usual) {
  declare("!1 = !{!\"branch_weights\", i32 1, i32 1000}");
  line("br {}, label %{}, label %{}, !prof !1", condition, rare, usual);
}

Typed LlvmText::lanes_below(const Typed& count, int size, const std::function<int(int)>& lane_of) {
  const Typed limit = splat(cast("trunc", count, "i8"), size);
  return let(vector_type(size, "i1"), "icmp ult {}, {}", constant_vector(size, "i8", lane_of),
             limit.name);
}

Typed LlvmText::splat(const Typed& scalar, int lanes) {
  const std::string type = vector_type(lanes, scalar.type);
  const Typed first = let(type, "insertelement {} poison, {}, i32 0", type, scalar);
  return let(type, "shufflevector {}, {} poison, <{} x i32> zeroinitializer", first, type, lanes);
}

Typed LlvmText::shuffle(const Typed& a, const Typed& b, std::string_view element, int lanes,
                        const std::function<int(int)>& choose) {
  return let(vector_type(lanes, element), "shufflevector {}, {}, {}", a, b,
             constant_vector(lanes, "i32", choose));
}

Typed LlvmText::concatenate(std::span<const Typed> parts, std::string_view element, int lanes) {
  if (parts.size() == 1) return parts[0];
  const std::size_t half = parts.size() / 2;
  const Typed first = concatenate(parts.first(half), element, lanes);
  return shuffle(first, concatenate(parts.last(half), element, lanes), element,
                 lanes * static_cast<int>(parts.size()), std::identity());
}

std::string LlvmText::fresh(std::string_view prefix) {
  return fmt::format("{}{}", prefix, serial_++);
}

void LlvmText::begin_block(std::string_view label) {
  body_.append(label).append(":\n");
  block_ = label;
}

void LlvmText::declare(std::string_view declaration) { declarations_.emplace(declaration); }

void LlvmText::end_function(std::string_view header) {
  functions_.push_back(fmt::format("{} {{\n{}}}\n", header, std::exchange(body_, {})));
}

std::string LlvmText::finish() const {
  return fmt::format("{}\n{}\n", fmt::join(functions_, "\n"), fmt::join(declarations_, "\n"));
}

Typed i64(std::int64_t value) { return {"i64", std::to_string(value)}; }

std::string integer_type(int bits) { return fmt::format("i{}", bits); }

std::string vector_type(int lanes, std::string_view element) {
  return fmt::format("<{} x {}>", lanes, element);
}

Typed constant_vector(int lanes, std::string_view element, const std::function<int(int)>& value) {
  std::string text = "<";
  for (int lane = 0; lane < lanes; ++lane) {
    text += fmt::format("{} {}{}", element, value(lane), lane + 1 < lanes ? ", " : ">");
  }
  return {vector_type(lanes, element), text};
}

Typed uniform_vector(int lanes, std::string_view element, std::uint64_t value) {
  return {vector_type(lanes, element), fmt::format("splat ({} {})", element, value)};
}

}  // namespace fusewise::host
