#pragma once

#include <fusewise/detail/variable.hpp>
#include <variant>

#include "graph/build.hpp"

namespace fusewise {

using detail::ViewChain;

/// Views and reshapes, in the order that they apply.
class detail::ViewChain {
 public:
  ViewChain() = default;
  /// Those between `x` and the first node beneath it that is neither.
  explicit ViewChain(const Expr& x);

  bool is_empty() const { return steps_.empty(); }
  /// Null unless it is just one view.
  const View* as_view() const {
    return steps_.size() == 1 ? std::get_if<View>(steps_.data()) : nullptr;
  }

  /// This chain, and after it `outer`.
  ViewChain then(const ViewChain& outer) const;
  /// One step, and after it this chain.
  ViewChain after(const std::variant<View, Shape>& step) const;

  Expr of(Expr x) const;
  /// Absent if strides cannot follow a reshape.
  std::optional<Layout> of(Layout layout) const;

 private:
  void add(const std::variant<View, Shape>& step);

  /// A shape stands for a reshape to it.
  std::vector<std::variant<View, Shape>> steps_;
};

}  // namespace fusewise
