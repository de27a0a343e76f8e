#pragma once

#include <concepts>
#include <cstdint>
#include <fusewise/export.hpp>
#include <initializer_list>
#include <optional>
#include <variant>

namespace fusewise {

/// Python's `start:stop:step`.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};

/// One item between Python's brackets: `x(2, {1, -1}, {})` is `x[2, 1:-1, :]`.
struct FUSEWISE_API Subscript {
  struct NewAxis {};
  struct Ellipsis {};
  /// Stands for an argument that was left out.
  struct Absent {};

  /// The whole axis.
  Subscript() = default;
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Subscript(T index) : item(static_cast<std::int64_t>(index)) {}
  /// `{start}`, `{start, stop}` or `{start, stop, step}`, with `{}` for one that is left out.
  Subscript(std::initializer_list<std::optional<std::int64_t>> bounds);
  constexpr Subscript(Slice range) : item(range) {}
  constexpr Subscript(NewAxis mark) : item(mark) {}
  constexpr Subscript(Ellipsis mark) : item(mark) {}
  constexpr Subscript(Absent mark) : item(mark) {}

  std::variant<Slice, std::int64_t, NewAxis, Ellipsis, Absent> item = Slice{};
};

/// Python's `None`, which inserts an axis of extent 1.
inline constexpr Subscript::NewAxis newaxis;
/// Python's `...`, which stands for all the axes that the other items leave.
inline constexpr Subscript::Ellipsis ellipsis;

namespace detail {

/// Gives `Tensor` and `Expr` their subscripts. A variadic template could not take braces.
template <class T>
class Subscripted {  // NOLINT(bugprone-crtp-constructor-accessibility)
  static constexpr Subscript::Absent absent{};
  using Item = const Subscript&;

 public:
  /// A view, by NumPy's basic indexing.
  FUSEWISE_API T operator()(Item a, Item b = absent, Item c = absent, Item d = absent,
                            Item e = absent, Item f = absent, Item g = absent,
                            Item h = absent) const;
};

}  // namespace detail

}  // namespace fusewise
