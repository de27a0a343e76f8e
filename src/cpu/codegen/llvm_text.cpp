#include "cpu/codegen/llvm_text.hpp"

#include <algorithm>

namespace fusewise::host {

Typed LlvmText::call(const std::string& type, std::string_view intrinsic,
                     const std::vector<Typed>& operands) {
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

Typed constant_vector(int lanes, std::string_view element, const std::function<int(int)>& value) {
  std::string text = "<";
  for (int lane = 0; lane < lanes; ++lane) {
    text += fmt::format("{} {}{}", element, value(lane), lane + 1 < lanes ? ", " : ">");
  }
  return {vector_type(lanes, element), text};
}

}  // namespace fusewise::host
