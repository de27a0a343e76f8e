// NumPy's basic indexing, as a chain of views.

#include <fusewise/views.hpp>

#include "core/fail.hpp"
#include "core/overloaded.hpp"

namespace fusewise {
namespace {

template <class T>
T subscript(const T& whole, std::span<const Subscript> items) {
  const auto count = [&]<class Item>(Item /*kind*/) {
    return std::ranges::count_if(
        items, [](const Subscript& each) { return std::holds_alternative<Item>(each.item); });
  };
  const Shape& shape = whole.shape();
  const std::int64_t indexed = count(Slice{}) + count(std::int64_t{});
  if (count(ellipsis) > 1) fail<IndexError>("index: there can be only one ellipsis.");
  if (indexed > std::ssize(shape))
    fail<IndexError>("index: {} indices are too many for shape {}.", indexed, to_string(shape));

  T x = whole;
  std::int64_t axis = 0;
  const auto choose = [&](std::int64_t index) {
    const std::size_t original = shape.size() - (x.ndim() - axis);
    if (index < -shape[original] || index >= shape[original]) {
      fail<IndexError>("index: {} is out of range for axis {} of shape {}.", index, original,
                       to_string(shape));
    }
    x = select(x, axis, index);
  };
  for (const Subscript& each : items) {
    std::visit(Overloaded{choose, [&](Slice range) { x = slice(x, axis++, range); },
                          [&](Subscript::NewAxis) { x = expand_dims(x, axis++); },
                          [&](Subscript::Ellipsis) { axis += std::ssize(shape) - indexed; },
                          [](Subscript::Absent) {}},
               each.item);
  }
  return x;
}

}  // namespace

Subscript::Subscript(std::initializer_list<std::optional<std::int64_t>> bounds) {
  std::array<std::optional<std::int64_t>, 3> given;
  if (bounds.size() > given.size())
    fail<IndexError>("index: a slice has a start, a stop and a step, not {} numbers.",
                     bounds.size());
  std::ranges::copy(bounds, given.begin());
  item = Slice{given[0], given[1], given[2].value_or(1)};
}

template <class T>
T detail::Subscripted<T>::operator()(Item a, Item b, Item c, Item d, Item e, Item f, Item g,
                                     Item h) const {
  return subscript(static_cast<const T&>(*this), std::array{a, b, c, d, e, f, g, h});
}

template class detail::Subscripted<Tensor>;
template class detail::Subscripted<Expr>;

}  // namespace fusewise
