#pragma once

#include <concepts>

namespace fusewise {

/// A visitor made of lambdas. A variant with an alternative that none of them takes fails to
/// compile, so a catch-all names its types with `OneOf`.
template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <class... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

}  // namespace fusewise
