#include "oracle/sorts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusewise::oracle {

std::vector<std::int64_t> sorted_positions(const std::vector<Real>& numbers, bool is_descending) {
  std::vector<std::int64_t> positions(numbers.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, [&](std::int64_t a, std::int64_t b) {
    const Real low = numbers[is_descending ? b : a], high = numbers[is_descending ? a : b];
    return low < high || (std::isnan(high) && !std::isnan(low));
  });
  return positions;
}

SortedTerms sort(const Term& x, std::size_t axis, bool is_descending, std::int64_t count) {
  const auto rows =
      std::make_shared<std::map<std::vector<std::int64_t>, std::vector<std::int64_t>>>();
  const auto source_of = [=](Dims index) {
    const std::int64_t place = std::exchange(index[axis], 0);
    std::vector<std::int64_t>& positions = (*rows)[{index.begin(), index.end()}];
    if (positions.empty()) {
      std::vector<Real> numbers;
      for (; index[axis] < x->shape[axis]; ++index[axis])
        numbers.push_back(decode(stored_bits(x, index, x->dtype), x->dtype).real);
      positions = sorted_positions(numbers, is_descending);
    }
    index[axis] = positions[place];
    return index;
  };
  const auto call_library = [=](const std::vector<Built>& built) {
    const Expr operand = as_expr(built[0]);
    const auto along = static_cast<std::int64_t>(axis);
    if (count < x->shape[axis]) return top_k(operand, count, along, {is_descending});
    return TopK{fusewise::sort(operand, along, {is_descending}),
                argsort(operand, along, {is_descending})};
  };

  Shape shape = x->shape;
  shape[axis] = count;
  const auto value_at = [=](const Dims& index) {
    const Dims source = source_of(index);
    const Bits bits = stored_bits(x, source, x->dtype);
    return Element{decode(bits, x->dtype), bits, x->at(source).precise};
  };
  const auto position_at = [=](const Dims& index) {
    return Element{{static_cast<Real>(source_of(index)[axis])}};
  };
  const auto text = [&](std::string_view name) {
    return call_text(name, {x}, axis, is_descending ? "descending" : "ascending", count);
  };
  return {std::make_shared<const TermData>(
              TermData{.text = text("sort"),
                       .dtype = x->dtype,
                       .shape = shape,
                       .at = value_at,
                       .operands = {x},
                       .build = [=](const auto& built) { return call_library(built).values; },
                       .keeps_bits = !x->is_untyped,
                       .is_untyped = x->is_untyped}),
          std::make_shared<const TermData>(
              TermData{.text = text("argsort"),
                       .dtype = int64,
                       .shape = shape,
                       .at = position_at,
                       .operands = {x},
                       .build = [=](const auto& built) { return call_library(built).indices; }})};
}

}  // namespace fusewise::oracle
