#include <fusewise/eval.hpp>
#include <fusewise/fills.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/scans.hpp>
#include <fusewise/sets.hpp>
#include <fusewise/sorting.hpp>

#include "api/data_dependent.hpp"
#include "api/lineage.hpp"
#include "core/dtype_traits.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

/// For positions that are known to be in range.
Expr at(const Expr& line, const Expr& positions) {
  return take(line, positions, 0, {TakeMode::fill});
}

/// The sorts are stable, so the second keeps the order of the first among its ties.
Expr order_of(const Expr& line) {
  if (!is_complex(line.dtype())) return argsort(line);
  const Expr by_imaginary = argsort(imag(line));
  return at(by_imaginary, argsort(at(real(line), by_imaginary)));
}

/// A flattened array in sorted order, cut into runs of equal elements.
class Runs {
 public:
  /// Without `needs_order` it has only values and counts, and sorts no positions.
  Runs(std::string_view operation, const Expr& x, bool needs_order)
      : shape_(x.shape()),
        order_and_sorted_(sorted(operation, reshape(x, {x.size()}), needs_order)),
        is_first_(eval(differs_from_previous(order_and_sorted_.back()))),
        starts_(positions_of_true(is_first_)) {}

  Expr values() const { return at(order_and_sorted_.back(), starts_); }
  Expr counts() const { return diff(starts_, 0, {.append = is_first_.size()}); }
  Expr indices() const { return at(order_and_sorted_[0], starts_); }
  Expr inverse_indices() const {
    const Tensor& order = order_and_sorted_[0];
    return reshape(
        put(zeros_like(order), order, cumulative_sum(is_first_) - 1, 0, {.mode = PutMode::drop}),
        shape_);
  }

 private:
  static std::vector<Tensor> sorted(std::string_view operation, const Expr& line,
                                    bool needs_order) {
    if (!needs_order && !is_complex(line.dtype()))
      return {evaluate_for_shape(operation, sort(line))};
    const Tensor order = evaluate_for_shape(operation, order_of(line));
    return {order, eval(at(line, order))};
  }

  static Expr differs_from_previous(const Tensor& line) {
    return concat({ones({std::min<std::int64_t>(line.size(), 1)}, {bool_, line.device()}),
                   slice(line, 0, {1}) != slice(line, 0, {0, -1})});
  }

  Shape shape_;
  std::vector<Tensor> order_and_sorted_;
  Tensor is_first_;
  Tensor starts_;
};

/// The first result is the unique values of `x`.
std::vector<Tensor> evaluated(const Expr& x, const std::vector<Expr>& results) {
  std::vector<Tensor> found = eval(results);
  note_assignment(found[0], x);
  return found;
}

}  // namespace

Tensor unique_values(const Expr& x) {
  return evaluated(x, {Runs("unique_values", x, false).values()})[0];
}

UniqueCounts unique_counts(const Expr& x) {
  const Runs runs("unique_counts", x, false);
  const std::vector<Tensor> found = evaluated(x, {runs.values(), runs.counts()});
  return {found[0], found[1]};
}

UniqueInverse unique_inverse(const Expr& x) {
  const Runs runs("unique_inverse", x, true);
  const std::vector<Tensor> found = evaluated(x, {runs.values(), runs.inverse_indices()});
  return {found[0], found[1]};
}

UniqueAll unique_all(const Expr& x) {
  const Runs runs("unique_all", x, true);
  const std::vector<Tensor> found =
      evaluated(x, {runs.values(), runs.indices(), runs.inverse_indices(), runs.counts()});
  return {found[0], found[1], found[2], found[3]};
}

Expr isin(const Expr& x, const Expr& candidates, IsinOptions options) {
  if (is_complex(x.dtype()) || is_complex(candidates.dtype()))
    fail<TypeError>("isin: does not take complex numbers.");
  // So few are quicker to compare with one by one than to search.
  constexpr std::int64_t max_compared = 32;
  const Expr line = reshape(candidates, {candidates.size()});
  Expr is_found = false;
  if (candidates.ndim() == 0 || x.ndim() == 0) {
    is_found = x.ndim() == 0 ? any(x == candidates) : x == candidates;
  } else if (line.size() <= max_compared) {
    is_found = any(expand_dims(x, -1) == line, -1);
  } else {
    const Expr sorted = sort(line);
    is_found = at(sorted, minimum(searchsorted(sorted, x), line.size() - 1)) == x;
  }
  return options.invert ? !is_found : is_found;
}

}  // namespace fusewise
