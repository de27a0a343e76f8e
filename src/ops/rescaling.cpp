#include "ops/rescaling.hpp"

#include <limits>

#include "ops/definitions.hpp"

namespace fusewise::ops {
namespace {

/// With these, a scaled square is a normal number, and 2^32 of them have a finite sum.
struct Range {
  double least_mean_square;
  /// From a centre as large as this, any deviation has a normal square.
  double safe_centre;
  double up;
  double down;
};

constexpr Range single{0x1p-100, 0x1p-30, 0x1p90, 0x1p-82};
constexpr Range twice{0x1p-900, 0x1p-200, 0x1p600, 0x1p-600};

Element trace_rescale(std::span<const Element> operands, Attributes attributes) {
  const Value mean_square = operands[0].value, centre = operands[1].value;
  const Range& range = attributes.result == float64 ? twice : single;
  const Value is_tiny = (mean_square < range.least_mean_square) & (abs(centre) < range.safe_centre);
  const Value finite = select(is_tiny, constant(attributes.result, range.up), 1);
  return {attributes.result,
          select(mean_square < std::numeric_limits<double>::infinity(), finite, range.down)};
}

Element trace_where_rarely(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, select(operands[0].value, operands[1].value, operands[2].value)};
}

Element trace_scaled_eps(std::span<const Element> operands, Attributes attributes) {
  const Value eps = operands[0].value, scale = operands[1].value;
  const double least = attributes.result == float64 ? 0x1p-1022 : 0x1p-126;
  return {attributes.result, maximum(eps * scale * scale, minimum(eps, least))};
}

Element trace_if_needed(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, select(operands[0].value, operands[1].value, 0)};
}

Element trace_deviation(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value, centre = operands[1].value, scale = operands[2].value;
  const Value down = select(scale < 1, scale, 1), up = select(scale < 1, 1, scale);
  return {attributes.result, (x * down - centre * down) * up};
}

}  // namespace

// They run once for a row or in the fallback, so they cost an element nothing.
constinit const Definition rescale_definition{"rescale", 0, trace_rescale};
constinit const Definition where_rarely_definition{"where_rarely", 0, trace_where_rarely};
constinit const Definition scaled_eps_definition{"scaled_eps", 0, trace_scaled_eps};
constinit const Definition if_needed_definition{"if_needed", 0, trace_if_needed};
constinit const Definition deviation_definition{"deviation", 0, trace_deviation};

}  // namespace fusewise::ops
