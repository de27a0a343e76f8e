#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace fusewise::gpu {

/// One member of a struct in a table of constants.
struct Cell {
  static Cell integer(std::string_view name, std::int64_t value);
  static Cell flag(std::string_view name, bool value);
  static Cell enumerator(std::string_view type, std::string_view name, std::string_view value);

  std::string_view type;
  std::string_view name;
  std::string value;
};

/// The type that lists so many numbers from `first` on.
std::string print_ids(std::size_t first, std::size_t count);

/// The source of a kernel, as it is printed.
class CudaText {
 public:
  /// The format string is checked at compile time, but formatting is out of line.
  template <class... Values>
  void add(fmt::format_string<Values...> text, Values&&... values) {
    vadd(text, fmt::make_format_args(values...));
  }

  /// Defines the struct `type`, and a constant array of it. Both come from the same cells, so their
  /// members cannot differ in order. There is at least one row.
  void add_table(std::string_view type, std::string_view name,
                 std::span<const std::vector<Cell>> rows);

  std::string finish() && { return std::move(text_); }

 private:
  void vadd(fmt::string_view text, fmt::format_args values);

  std::string text_;
};

}  // namespace fusewise::gpu
