#pragma once

#include <fmt/core.h>

#include <fusewise/error.hpp>
#include <utility>

namespace fusewise {

/// Throws `E` with a formatted message: "operation: what is wrong. What to do about it."
template <class E, class... Values>
[[noreturn, gnu::cold]] void fail(fmt::format_string<Values...> message, Values&&... values) {
  throw E(fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace fusewise
