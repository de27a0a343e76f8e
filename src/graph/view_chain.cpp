#include "graph/view_chain.hpp"

namespace fusewise {

ViewChain::ViewChain(const Expr& x) {
  for (const Node* node = &node_of(x);; node = &node_of(node->inputs[0])) {
    if (const View* view = node->as_view()) {
      *this = after(*view);
    } else if (node->as<Node::Reshape>() != nullptr) {
      *this = after(node->shape);
    } else {
      break;
    }
  }
}

void ViewChain::add(const std::variant<View, Shape>& step) {
  if (steps_.empty() || steps_.back().index() != step.index()) return steps_.push_back(step);
  const auto* view = std::get_if<View>(&step);
  steps_.back() = view != nullptr ? view->of(std::get<View>(steps_.back())) : step;
}

ViewChain ViewChain::then(const ViewChain& outer) const {
  ViewChain chain = *this;
  for (const auto& step : outer.steps_) chain.add(step);
  return chain;
}

ViewChain ViewChain::after(const std::variant<View, Shape>& step) const {
  ViewChain first;
  first.add(step);
  return first.then(*this);
}

Expr ViewChain::of(Expr x) const {
  for (const auto& step : steps_) {
    const auto* view = std::get_if<View>(&step);
    x = view != nullptr ? view_node(x, *view) : reshape_node(x, std::get<Shape>(step));
  }
  return x;
}

std::optional<Layout> ViewChain::of(Layout layout) const {
  for (const auto& step : steps_) {
    const auto* view = std::get_if<View>(&step);
    const std::optional<Layout> next =
        view != nullptr ? view->of(layout) : try_reshape(layout, std::get<Shape>(step));
    if (!next) return std::nullopt;
    layout = *next;
  }
  return layout;
}

}  // namespace fusewise
