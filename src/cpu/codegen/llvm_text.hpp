#pragma once

// The printers call these hundreds of times, and would be slow to compile if each call were
// inlined. So the templates only check their format strings, and all else is out of line.

#include <fmt/core.h>

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/dtype_traits.hpp"

namespace fusewise::host {

/// A value of LLVM IR. It formats as its type and then its name, as most operands are written.
struct Typed {
  Typed();
  Typed(std::string_view llvm_type, std::string_view llvm_name);
  Typed(const Typed& other);
  Typed(Typed&& other) noexcept;
  Typed& operator=(const Typed& other);
  Typed& operator=(Typed&& other) noexcept;
  ~Typed();

  std::string type;
  std::string name;
};

}  // namespace fusewise::host

template <>
struct fmt::formatter<fusewise::host::Typed> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static format_context::iterator format(const fusewise::host::Typed& value,
                                         format_context& context);
};

namespace fusewise::host {

/// The text of some functions and of the declarations that they need.
class LlvmText {
 public:
  template <class... Values>
  void line(fmt::format_string<Values...> text, Values&&... values) {
    vline(text, fmt::make_format_args(values...));
  }

  /// An instruction with a result of `type`.
  template <class... Values>
  Typed let(std::string_view type, fmt::format_string<Values...> text, Values&&... values) {
    return vlet(type, text, fmt::make_format_args(values...));
  }

  Typed binary(std::string_view opcode, const Typed& a, const Typed& b);
  Typed binary(std::string_view opcode, const Typed& a, std::int64_t b);
  Typed cast(std::string_view opcode, const Typed& x, std::string_view type);
  Typed select(const Typed& mask, const Typed& a, const Typed& b);

  /// Calls an intrinsic. LLVM's parser works out the suffix of an overloaded name, so each
  /// signature needs only some suffix of its own.
  Typed call(std::string_view type, std::string_view intrinsic,
             std::initializer_list<Typed> operands);

  /// A pointer so many bytes after a pointer or an i64 address.
  Typed offset(const Typed& address, const Typed& bytes);
  Typed offset(const Typed& address, std::int64_t bytes);
  /// These take either kind of address, with any alignment.
  Typed load(std::string_view type, const Typed& address);
  void store(const Typed& value, const Typed& address);

  /// For a read of data, into L2.
  void prefetch(const Typed& address);
  void prefetch_to_l1(const Typed& address);
  void branch_rarely(const Typed& condition, std::string_view rare, std::string_view usual);

  /// A mask of `size` bits, whose bit i says whether `lane_of(i)` is below `count`.
  Typed lanes_below(const Typed& count, int size, const std::function<int(int)>& lane_of);
  Typed splat(const Typed& scalar, int lanes);
  /// Lane i of the result is lane `choose(i)` of `a` followed by `b`.
  Typed shuffle(const Typed& a, const Typed& b, std::string_view element, int lanes,
                const std::function<int(int)>& choose);

  /// Joins a power of two of vectors, each of `lanes`, end to end.
  Typed concatenate(std::span<const Typed> parts, std::string_view element, int lanes);

  std::string fresh(std::string_view prefix);
  void begin_block(std::string_view label);
  const std::string& block() const { return block_; }
  void declare(std::string_view declaration);

  /// Makes a function of the lines so far.
  void end_function(std::string_view header);
  std::size_t function_count() const { return functions_.size(); }

  std::string finish() const;

 private:
  void vline(fmt::string_view text, fmt::format_args values);
  Typed vlet(std::string_view type, fmt::string_view text, fmt::format_args values);

  std::vector<std::string> functions_;
  std::string body_;
  std::string block_;
  std::set<std::string> declarations_;
  std::vector<std::string> signatures_;
  int serial_ = 0;
};

Typed i64(std::int64_t value);

std::string integer_type(int bits);
std::string vector_type(int lanes, std::string_view element);

/// A constant vector whose lane i is `value(i)`.
Typed constant_vector(int lanes, std::string_view element, const std::function<int(int)>& value);
Typed uniform_vector(int lanes, std::string_view element, std::uint64_t value);

}  // namespace fusewise::host
