// Which values of a trace another library's autograd will want to pass through.

#include "api/recording.hpp"
#include "autodiff/backpropagate.hpp"

namespace fusewise {

void detail::Recording::track_gradient(const Expr& parameter) {
  data_->tracked.push_back(parameter);
  data_->trace.requires_grad = [&tracked = data_->tracked](const Expr& value) {
    return kind_of(value.dtype()) >= Kind::floating &&
           std::ranges::any_of(autodiff::backpropagate({&value, 1}, tracked, {&value, 1}),
                               &std::optional<Expr>::has_value);
  };
}

}  // namespace fusewise
