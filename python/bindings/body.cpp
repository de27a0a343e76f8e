#include "body.hpp"

#include "casters.hpp"

namespace fusewise::python {
namespace {

thread_local Body* current = nullptr;

}  // namespace

Body::Body(std::span<const Argument> arguments, bool is_numpys)
    : arguments_(arguments), is_numpys_(is_numpys), enclosing_(std::exchange(current, this)) {}

Body::~Body() {
  current = enclosing_;
  for (Membership* member : members_) member->body_ = nullptr;
}

bool Body::gives_scalars(const ExprObject& object) {
  if (current == nullptr || !current->is_numpys_) return false;
  const Tensor* own = object.variable.tensor();
  return own == nullptr || std::ranges::any_of(current->arguments_, [&](const Argument& argument) {
           const auto* tensor = std::get_if<Tensor>(&argument);
           return tensor != nullptr && detail::have_one_storage(*tensor, *own);
         });
}

void Body::evaluate_survivors() {
  while (!members_.empty()) {
    Membership& member = *members_.back();
    members_.pop_back();
    member.body_ = nullptr;
    member.object_.variable.give_memory();
  }
}

Body::Membership::Membership(ExprObject& object)
    : object_(object), body_(object.variable.tensor() ? nullptr : current) {
  if (body_ == nullptr) return;
  position_ = body_->members_.size();
  body_->members_.push_back(this);
}

Body::Membership::~Membership() {
  if (body_ == nullptr) return;
  std::vector<Membership*>& members = body_->members_;
  members.back()->position_ = position_;
  members[position_] = members.back();
  members.pop_back();
}

}  // namespace fusewise::python
