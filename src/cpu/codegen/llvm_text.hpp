#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype_traits.hpp"

namespace fusewise::host {

/// A value of LLVM IR. It formats as its type and then its name, as most operands are written.
struct Typed {
  std::string type;
  std::string name;
};

}  // namespace fusewise::host

template <>
struct fmt::formatter<fusewise::host::Typed> : fmt::formatter<std::string> {
  auto format(const fusewise::host::Typed& value, format_context& context) const {
    return fmt::format_to(context.out(), "{} {}", value.type, value.name);
  }
};

namespace fusewise::host {

/// The text of some functions and of the declarations that they need.
class LlvmText {
 public:
  template <class... Values>
  void line(fmt::format_string<Values...> text, Values&&... values) {
    body_ += "  ";
    fmt::format_to(std::back_inserter(body_), text, std::forward<Values>(values)...);
    body_ += '\n';
  }

  /// An instruction with a result of `type`.
  template <class... Values>
  Typed let(std::string type, fmt::format_string<Values...> text, Values&&... values) {
    Typed result{std::move(type), fresh("%t")};
    line("{} = {}", result.name, fmt::format(text, std::forward<Values>(values)...));
    return result;
  }

  Typed binary(std::string_view opcode, const Typed& a, const Typed& b) {
    return let(a.type, "{} {}, {}", opcode, a, b.name);
  }
  Typed binary(std::string_view opcode, const Typed& a, std::int64_t b) {
    return let(a.type, "{} {}, {}", opcode, a, b);
  }
  Typed cast(std::string_view opcode, const Typed& x, const std::string& type) {
    return x.type == type ? x : let(type, "{} {} to {}", opcode, x, type);
  }
  Typed select(const Typed& mask, const Typed& a, const Typed& b) {
    return let(a.type, "select {}, {}, {}", mask, a, b);
  }

  /// Calls an intrinsic. LLVM's parser works out the suffix of an overloaded name, so each
  /// signature needs only some suffix of its own.
  Typed call(const std::string& type, std::string_view intrinsic,
             const std::vector<Typed>& operands);

  /// For a read of data, into L2.
  void prefetch(const Typed& address) {
    const Typed pointer = cast("inttoptr", address, "ptr");
    call("void", "prefetch", {pointer, {"i32", "0"}, {"i32", "2"}, {"i32", "1"}});
  }

  void branch_rarely(const Typed& condition, std::string_view rare, std::string_view usual) {
    declare("!1 = !{!\"branch_weights\", i32 1, i32 1000}");
    line("br {}, label %{}, label %{}, !prof !1", condition, rare, usual);
  }

  /// A mask of `size` bits, whose bit i says whether `lane_of(i)` is below `count`.
  Typed lanes_below(const Typed& count, int size, const std::function<int(int)>& lane_of);
  Typed splat(const Typed& scalar, int lanes);
  /// Lane i of the result is lane `choose(i)` of `a` followed by `b`.
  Typed shuffle(const Typed& a, const Typed& b, std::string_view element, int lanes,
                const std::function<int(int)>& choose);

  std::string fresh(std::string_view prefix) { return fmt::format("{}{}", prefix, serial_++); }
  void begin_block(const std::string& label) {
    body_ += label + ":\n";
    block_ = label;
  }
  const std::string& block() const { return block_; }
  void declare(std::string declaration) { declarations_.insert(std::move(declaration)); }

  /// Makes a function of the lines so far.
  void end_function(std::string_view header) {
    functions_.push_back(fmt::format("{} {{\n{}}}\n", header, std::exchange(body_, {})));
  }
  std::size_t function_count() const { return functions_.size(); }

  std::string finish() const {
    return fmt::format("{}\n{}\n", fmt::join(functions_, "\n"), fmt::join(declarations_, "\n"));
  }

 private:
  std::vector<std::string> functions_;
  std::string body_;
  std::string block_;
  std::set<std::string> declarations_;
  std::vector<std::string> signatures_;
  int serial_ = 0;
};

inline std::string integer_type(int bits) { return fmt::format("i{}", bits); }

inline std::string vector_type(int lanes, std::string_view element) {
  return fmt::format("<{} x {}>", lanes, element);
}

/// A constant vector whose lane i is `value(i)`.
Typed constant_vector(int lanes, std::string_view element, const std::function<int(int)>& value);

inline Typed uniform_vector(int lanes, std::string_view element, auto value) {
  return {vector_type(lanes, element), fmt::format("splat ({} {})", element, value)};
}

}  // namespace fusewise::host
