#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fusewise/shape.hpp>
#include <ostream>

#include "core/fail.hpp"

namespace fusewise {

void Dims::refuse_rank() {
  fail<ValueError>("a tensor has at most {} axes. Merge some with reshape.", max_rank);
}

std::string to_string(const Dims& dims) {
  return fmt::format("({}{})", fmt::join(dims, ", "), dims.size() == 1 ? "," : "");
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  return stream << to_string(dims);
}

}  // namespace fusewise
