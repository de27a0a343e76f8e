// Interval arithmetic on the mask's formula finds what it allows of a granule, at a cost that does
// not grow with the granule. Where no rule applies, the elements themselves are reduced. That is
// linear for what depends on queries alone or on keys alone, such as a document's number.

#include "api/mask_coverage.hpp"

#include <fusewise/indexing.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/views.hpp>
#include <unordered_map>

#include "graph/build.hpp"
#include "graph/graph.hpp"
#include "kernel/attention.hpp"
#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/checks.hpp"

namespace fusewise {
namespace {

using ops::Code;

/// The least and the greatest value in each granule, as int64 or as bool.
struct Bounds {
  Expr low;
  Expr high;
};

bool varies_along(const Expr& x, std::size_t from_end) {
  return x.ndim() >= from_end && x.shape()[x.ndim() - from_end] > 1;
}

/// Whether it has one value in a granule.
bool is_steady(const Expr& x) { return !varies_along(x, 1) && !varies_along(x, 2); }

bool is_bounded(DType dtype) {
  return dtype == bool_ || (kind_of(dtype) == Kind::integer && dtype != uint64);
}

Expr widened(const Expr& x) { return x.dtype() == bool_ ? x : astype(x, int64); }

/// The whole granules along an axis, and the rest, each with that axis split in two.
std::vector<Expr> cut_into_granules(const Expr& x, std::size_t axis, std::int64_t granule) {
  const std::int64_t extent = x.shape()[axis], whole = extent / granule * granule;
  std::vector<Expr> pieces;
  for (const auto& [start, count] :
       {std::pair<std::int64_t, std::int64_t>(0, whole), {whole, extent - whole}}) {
    if (count == 0) continue;
    Shape shape;
    for (std::size_t i = 0; i < x.ndim(); ++i) {
      if (i == axis) shape.push_back(ceil_divide(count, granule));
      shape.push_back(i == axis ? std::min(count, granule) : x.shape()[i]);
    }
    pieces.push_back(reshape(view_node(x, View::range(x.shape(), axis, start, count)), shape));
  }
  return pieces;
}

/// Reducing a formula of all queries and keys takes a share of their square in memory. That is fine
/// while it is small, or if the formula reads as much.
bool is_worth_reducing(const Expr& x) {
  constexpr std::int64_t max_size_of_formula = std::int64_t{1} << 28;
  if (!varies_along(x, 1) || !varies_along(x, 2)) return true;
  if (x.dtype() != bool_) return false;
  if (x.size() <= max_size_of_formula) return true;
  const Graph graph({x});
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    if (node.inputs.empty() && node.as<Node::Index>() == nullptr &&
        element_count(node.shape) >= x.size() / kernel::granule_keys)
      return true;
  }
  return false;
}

Bounds reduce_granules(Expr x) {
  if (x.ndim() == 1) x = expand_dims(x, 0);
  std::vector<Expr> lows, highs;
  for (const Expr& rows : cut_into_granules(x, x.ndim() - 2, kernel::granule_queries)) {
    std::vector<Expr> row_lows, row_highs;
    for (const Expr& piece : cut_into_granules(rows, rows.ndim() - 1, kernel::granule_keys)) {
      row_lows.push_back(min(piece, {-3, -1}));
      row_highs.push_back(max(piece, {-3, -1}));
    }
    lows.push_back(concat(row_lows, -1));
    highs.push_back(concat(row_highs, -1));
  }
  return {widened(concat(lows, -2)), widened(concat(highs, -2))};
}

Bounds whole_range(DType dtype) {
  if (dtype == bool_) return {false, true};
  return {astype(integer_min(dtype), int64),
          astype(static_cast<std::int64_t>(integer_max(dtype)), int64)};
}

Expr lies_within(const Bounds& x, DType dtype) {
  const Bounds range = whole_range(dtype);
  return (x.low >= range.low) & (x.high <= range.high);
}

Bounds either(const Expr& condition, const Bounds& a, const Bounds& b) {
  return {where(condition, a.low, b.low), where(condition, a.high, b.high)};
}

/// Integers wrap, so beyond its range a value could be anything.
Bounds wrapped(const Bounds& exact, DType dtype, const Expr& is_exact) {
  const Expr holds = dtype == int64 ? is_exact : is_exact & lies_within(exact, dtype);
  return either(holds, exact, whole_range(dtype));
}

Bounds around(const Expr& a, const Expr& b) { return {minimum(a, b), maximum(a, b)}; }

Bounds join(const Bounds& a, const Bounds& b) {
  if (a.low.dtype() == bool_) return {a.low & b.low, a.high | b.high};
  return {minimum(a.low, b.low), maximum(a.high, b.high)};
}

Bounds negation(const Bounds& x) { return {!x.high, !x.low}; }
Bounds is_less(const Bounds& a, const Bounds& b) { return {a.high < b.low, a.low < b.high}; }
Bounds is_at_most(const Bounds& a, const Bounds& b) { return {a.high <= b.low, a.low <= b.high}; }
Bounds is_equal(const Bounds& a, const Bounds& b) {
  return {(a.high <= b.low) & (b.high <= a.low), (a.low <= b.high) & (b.low <= a.high)};
}

std::optional<Bounds> of_logic(Code code, std::span<const Bounds> x) {
  switch (code) {
    case Code::logical_and:
    case Code::bitwise_and:
      return Bounds{x[0].low & x[1].low, x[0].high & x[1].high};
    case Code::logical_or:
    case Code::bitwise_or:
      return Bounds{x[0].low | x[1].low, x[0].high | x[1].high};
    case Code::logical_not:
    case Code::bitwise_invert:
      return negation(x[0]);
    default:
      return {};
  }
}

/// Also right for a NaN that is steady.
std::optional<Bounds> of_comparison(Code code, const Bounds& a, const Bounds& b) {
  // clang-format off
  switch (code) {
    case Code::less:          return is_less(a, b);
    case Code::greater:       return is_less(b, a);
    case Code::less_equal:    return is_at_most(a, b);
    case Code::greater_equal: return is_at_most(b, a);
    case Code::equal:         return is_equal(a, b);
    case Code::not_equal:     return negation(is_equal(a, b));
    default:                  return {};
  }
  // clang-format on
}

/// Without wrapping.
std::optional<Bounds> of_integers(Code code, std::span<const Bounds> x, bool is_last_steady) {
  const Bounds &a = x.front(), &b = x.back();
  // clang-format off
  switch (code) {
    case Code::add:           return Bounds{a.low + b.low, a.high + b.high};
    case Code::subtract:      return Bounds{a.low - b.high, a.high - b.low};
    case Code::negative:      return Bounds{-a.high, -a.low};
    case Code::abs:           return Bounds{maximum(maximum(a.low, -a.high), 0), maximum(-a.low, a.high)};
    case Code::minimum:       return Bounds{minimum(a.low, b.low), minimum(a.high, b.high)};
    case Code::maximum:       return Bounds{maximum(a.low, b.low), maximum(a.high, b.high)};
    case Code::multiply:      return join(around(a.low * b.low, a.low * b.high), around(a.high * b.low, a.high * b.high));
    default:                  break;
  }
  // clang-format on
  if ((code != Code::floor_divide && code != Code::remainder) || !is_last_steady) return {};
  const Expr first = floor_divide(a.low, b.low), last = floor_divide(a.high, b.low);
  if (code == Code::floor_divide) return around(first, last);
  return either(first == last, {a.low % b.low, a.high % b.low}, around(0, b.low));
}

std::optional<Code> code_of(const Node& node) {
  for (std::size_t i = 0; i < operations().size(); ++i) {
    if (node.applies(ops::row(static_cast<Code>(i)).definition)) return static_cast<Code>(i);
  }
  return {};
}

class Bounding {
 public:
  Bounding(const Shape& scores, const ScorePosition& at, const Expr& first_query) {
    const auto add = [&](const Expr& positions, std::int64_t count, int granule, bool is_column) {
      const std::int64_t granules = ceil_divide(count, granule);
      Expr first = index_node(is_column ? Shape{granules, 1} : Shape{granules}, {}) * granule;
      Expr last = minimum(first + (granule - 1), count - 1);
      if (is_column) first = first + first_query, last = last + first_query;
      known_.emplace(&node_of(positions), Bounds{first, last});
    };
    add(at.query, scores[scores.size() - 2], kernel::granule_queries, true);
    add(at.key, scores.back(), kernel::granule_keys, false);
  }

  /// Absent for numbers that have no rule. What compares them is better reduced as a whole.
  std::optional<Bounds> of(const Expr& x, int depth = 0) {
    constexpr int max_depth = 32;
    if (const auto found = known_.find(&node_of(x)); found != known_.end()) return found->second;
    if (!is_bounded(x.dtype())) return {};
    std::optional<Bounds> bounds;
    if (is_steady(x)) {
      const Expr value = widened(x);
      bounds = Bounds{value, value};
    } else if (node_of(x).as<Node::Compute>() != nullptr && depth < max_depth) {
      bounds = by_rule(node_of(x), depth);
    }
    if (!bounds && is_worth_reducing(x)) bounds = reduce_granules(x);
    if (!bounds && node_of(x).as<Node::Gather>() != nullptr) bounds = of_gather(node_of(x), depth);
    if (!bounds && x.dtype() == bool_) bounds = whole_range(bool_);
    return known_.emplace(&node_of(x), bounds).first->second;
  }

 private:
  /// A table of blocks has one entry for a whole granule.
  std::optional<Bounds> of_gather(const Node& node, int depth) {
    const Expr& table = node.inputs[1];
    const std::size_t axis = node.as<Node::Gather>()->axis;
    const std::optional<Bounds> indices = of(node.inputs[0], depth + 1);
    if (!indices || table.size() != table.shape()[axis]) return {};
    const Expr entry = widened(take(table, indices->low, {}, {.mode = TakeMode::fill}));
    return either(indices->low == indices->high, {entry, entry}, whole_range(node.dtype));
  }

  /// Of a steady number or of integers, as floats. Rounding keeps their order.
  std::optional<Bounds> as_floats(const Expr& x, DType dtype, int depth) {
    const Node& node = node_of(x);
    std::optional<Bounds> bounds;
    if (is_steady(x)) {
      bounds = Bounds{x, x};
    } else if (is_bounded(node.dtype)) {
      bounds = of(x, depth + 1);
    } else if (node.applies(ops::astype_definition) && is_bounded(node.inputs[0].dtype()) &&
               bit_width(node.dtype) >= 32) {
      bounds = as_floats(node.inputs[0], node.dtype, depth + 1);
    }
    if (!bounds) return {};
    return Bounds{astype(bounds->low, dtype), astype(bounds->high, dtype)};
  }

  std::optional<Bounds> of_selection(const Node& node, int depth) {
    const std::optional<Bounds> condition = of(node.inputs[0], depth + 1);
    const std::optional<Bounds> a = of(node.inputs[1], depth + 1),
                                b = of(node.inputs[2], depth + 1);
    if (!condition || !a || !b || a->low.dtype() != b->low.dtype()) return {};
    return either(condition->low, *a, either(condition->high, join(*a, *b), *b));
  }

  std::optional<Bounds> by_rule(const Node& node, int depth) {
    const Node::Compute& compute = *node.as<Node::Compute>();
    if (compute.definition == &ops::check_index_definition) return of(node.inputs[0], depth + 1);
    const std::optional<Code> code = code_of(node);
    if (code == Code::where) return of_selection(node, depth);
    const DType read = compute.operand_dtypes[0];
    if (code && (read == float32 || read == float64)) {
      const std::optional<Bounds> a = as_floats(node.inputs.front(), read, depth);
      const std::optional<Bounds> b = as_floats(node.inputs.back(), read, depth);
      return a && b ? of_comparison(*code, *a, *b) : std::nullopt;
    }
    std::vector<Bounds> operands;
    for (const Expr& input : node.inputs) {
      const std::optional<Bounds> bounds = of(input, depth + 1);
      if (!bounds || (input.dtype() == bool_) != (read == bool_)) return {};
      operands.push_back(*bounds);
    }
    if (!is_bounded(read)) return {};
    if (compute.definition == &ops::astype_definition) {
      if (read == bool_ || node.dtype == bool_) return {};
      return wrapped(operands[0], node.dtype, true);
    }
    if (!code) return {};
    if (read == bool_) return of_logic(*code, operands);
    if (node.dtype == bool_) return of_comparison(*code, operands.front(), operands.back());

    const std::optional<Bounds> exact = of_integers(*code, operands, is_steady(node.inputs.back()));
    if (!exact) return {};
    // The bounds' own arithmetic is exact for operands that an int32 holds.
    Expr is_exact = true;
    for (const Bounds& operand : operands) {
      if (read == int64 || read == uint32) is_exact = is_exact & lies_within(operand, int32);
    }
    return wrapped(*exact, node.dtype, is_exact);
  }

  std::unordered_map<const Node*, std::optional<Bounds>> known_;
};

}  // namespace

Expr coverage_of(const Expr& mask, const Shape& scores, const ScorePosition& at,
                 const Expr& first_query) {
  const auto [allows_all, allows_any] = Bounding(scores, at, first_query).of(mask).value();
  return astype(allows_all, int32) + astype(allows_any, int32);
}

}  // namespace fusewise
