// Finds the pairs of hulls that may overlap, without trying all of them.

#include <algorithm>
#include <vector>

#include "core/overlap.hpp"

namespace fusewise {
namespace {

using Visit = std::function<void(std::size_t, std::size_t)>;

/// A hull, seen modulo the periods of some of its stripes.
struct Item {
  BitRange folded;
  const Hull* hull;
  std::size_t position;
  bool is_left;
  /// Whether it has had the period of its neighbours at every level so far.
  bool is_striped = true;
};

constexpr std::size_t few_items = 16;

/// The items are sorted by where they begin.
void visit_pairs(std::span<const Item> items, const Visit& visit) {
  std::array<std::vector<const Item*>, 2> open;
  for (const Item& item : items) {
    std::vector<const Item*>& others = open[item.is_left ? 0 : 1];
    std::erase_if(others,
                  [&](const Item* other) { return other->folded.end <= item.folded.begin; });
    for (const Item* other : others) {
      if (!item.hull->intersects(*other->hull)) continue;
      item.is_left ? visit(item.position, other->position) : visit(other->position, item.position);
    }
    open[item.is_left ? 1 : 0].push_back(&item);
  }
}

/// Takes a cluster modulo the period that most of it has. The rest may be anywhere in the period.
void fold(std::span<Item> cluster, std::size_t level) {
  const BitAddress origin = cluster.front().folded.begin;
  const auto period_of = [&](const Item& item) {
    return item.is_striped ? item.hull->stripes[level].period : 0;
  };
  Item* const median = &cluster[cluster.size() / 2];
  std::ranges::nth_element(cluster.data(), median, cluster.data() + cluster.size(), {}, period_of);
  const std::int64_t period = std::max<std::int64_t>(period_of(*median), 1);
  for (Item& item : cluster) {
    const std::int64_t begin = (item.folded.begin - origin) % period;
    const std::int64_t end = begin + item.hull->stripes[level].width;
    item.is_striped = period_of(item) == period && end <= period;
    item.folded = item.is_striped ? BitRange{begin, end} : BitRange{0, period};
  }
}

void search(std::span<Item> items, std::size_t level, const Visit& visit) {
  std::ranges::sort(items, {}, [](const Item& item) { return item.folded.begin; });
  while (!items.empty()) {
    // A cluster is a run of items with no gap between them.
    std::size_t count = 1, striped = 0;
    for (BitAddress end = items[0].folded.end;
         count < items.size() && items[count].folded.begin < end; ++count) {
      end = std::max(end, items[count].folded.end);
    }
    const std::span cluster = items.first(count);
    items = items.subspan(count);
    for (const Item& item : cluster) {
      if (count <= few_items || level == item.hull->stripes.size() || !item.is_striped) continue;
      const Hull::Stripes stripes = item.hull->stripes[level];
      if (stripes.width < stripes.period) ++striped;
    }
    if (2 * striped > count) {
      fold(cluster, level);
      search(cluster, level + 1, visit);
    } else if (count > 1) {
      visit_pairs(cluster, visit);
    }
  }
}

}  // namespace

void for_each_intersection(std::span<const Hull> a, std::span<const Hull> b, const Visit& visit) {
  if (a.size() * b.size() <= few_items * few_items) {
    for (std::size_t i = 0; i < a.size(); ++i) {
      for (std::size_t j = 0; j < b.size(); ++j) {
        if (a[i].intersects(b[j])) visit(i, j);
      }
    }
    return;
  }
  std::vector<Item> items;
  items.reserve(a.size() + b.size());
  for (std::size_t i = 0; i < a.size(); ++i) items.push_back({a[i], &a[i], i, true});
  for (std::size_t j = 0; j < b.size(); ++j) items.push_back({b[j], &b[j], j, false});
  search(items, 0, visit);
}

}  // namespace fusewise
