#include "core/overlap.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace fusewise {
namespace {

/// Any multiple of `step` from 0 to `limit * step`.
struct Term {
  std::int64_t step;
  std::int64_t limit;
};

/// Searches for a sum of terms that falls in an interval.
class SumSearch {
 public:
  void add(std::int64_t step, std::int64_t limit) {
    if (step != 0 && limit > 0) terms_.push_back({std::abs(step), limit});
  }

  Overlap reaches(std::int64_t low, std::int64_t high) {
    merge_terms();
    totals_.assign(terms_.size() + 1, 0);
    divisors_.assign(terms_.size() + 1, 0);
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      totals_[i + 1] = totals_[i] + terms_[i].step * terms_[i].limit;
      divisors_[i + 1] = std::gcd(divisors_[i], terms_[i].step);
    }
    if (search(terms_.size(), low, high)) return Overlap::yes;
    return work_left_ > 0 ? Overlap::no : Overlap::undecided;
  }

 private:
  /// Sorts by step, and joins terms whose sums together leave no gaps.
  void merge_terms() {
    std::ranges::sort(terms_, {}, &Term::step);
    std::vector<Term> merged;
    for (const Term& term : terms_) {
      const auto finer = std::ranges::find_if(merged, [&](const Term& other) {
        return term.step % other.step == 0 && term.step / other.step <= other.limit + 1;
      });
      if (finer == merged.end()) {
        merged.push_back(term);
      } else {
        finer->limit += term.step / finer->step * term.limit;
      }
    }
    terms_ = std::move(merged);
  }

  /// Whether the first `count` terms reach [low, high].
  bool search(std::size_t count, std::int64_t low, std::int64_t high) {
    if (high < 0 || low > totals_[count]) return false;
    if (low <= 0) return true;
    if (high / divisors_[count] * divisors_[count] < low) return false;
    const auto [step, limit] = terms_[count - 1];
    const std::int64_t least =
        ceil_divide(std::max<std::int64_t>(low - totals_[count - 1], 0), step);
    for (std::int64_t n = std::min(limit, high / step); n >= least && --work_left_ > 0; --n) {
      if (search(count - 1, low - n * step, high - n * step)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;
  std::vector<std::int64_t> totals_;
  std::vector<std::int64_t> divisors_;
  std::int64_t work_left_ = 100'000;
};

}  // namespace

BitRange Footprint::range() const {
  BitRange range{first_element, first_element + element_bits};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {};
    const std::int64_t reach = (shape[axis] - 1) * strides[axis] * element_bits;
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

Hull Footprint::hull() const {
  Hull hull{range()};
  std::int64_t width = hull.end - hull.begin, coarser = max_size;
  for (Hull::Stripes& stripes : hull.stripes) {
    std::int64_t reach = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t period = std::abs(strides[axis]) * element_bits;
      if (shape[axis] <= 1 || period >= coarser || period <= stripes.period) continue;
      stripes.period = period;
      reach = period * (shape[axis] - 1);
    }
    if (stripes.period == 0) break;
    stripes.width = width -= reach;
    coarser = stripes.period;
  }
  return hull;
}

Overlap overlap(const Footprint& a, const Footprint& b) {
  const BitRange a_range = a.range(), b_range = b.range();
  if (!a_range.intersects(b_range)) return Overlap::no;

  // Steps up from the bottom of `a` and steps down from the top of `b` must meet.
  SumSearch sums;
  for (const Footprint* side : {&a, &b}) {
    for (std::size_t axis = 0; axis < side->shape.size(); ++axis) {
      if (side->shape[axis] == 1) continue;
      sums.add(side->strides[axis] * side->element_bits, side->shape[axis] - 1);
    }
  }
  const std::int64_t distance = b_range.end - a_range.begin;
  return sums.reaches(distance - a.element_bits - b.element_bits + 1, distance - 1);
}

Overlap self_overlap(const Footprint& footprint) {
  const Shape& shape = footprint.shape;
  if (element_count(shape) == 0) return Overlap::no;

  // Two indices differ first, in order of falling stride, at some axis. The axes with smaller
  // strides must make up for that difference.
  Overlap result = Overlap::no;
  for (std::size_t first = 0; first < shape.size(); ++first) {
    if (shape[first] == 1) continue;
    const std::int64_t stride = std::abs(footprint.strides[first]);
    const auto is_finer = [&](std::size_t axis) {
      return std::pair(std::abs(footprint.strides[axis]), axis) < std::pair(stride, first);
    };
    std::int64_t reach = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_finer(axis)) reach += std::abs(footprint.strides[axis]) * (shape[axis] - 1);
    }
    if (reach < stride) continue;

    SumSearch sums;
    sums.add(stride, shape[first] - 2);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_finer(axis)) sums.add(footprint.strides[axis], 2 * (shape[axis] - 1));
    }
    const Overlap found = sums.reaches(reach - stride, reach - stride);
    if (found == Overlap::yes) return found;
    if (found == Overlap::undecided) result = found;
  }
  return result;
}

}  // namespace fusewise
