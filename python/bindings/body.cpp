#include "body.hpp"

#include "bindings.hpp"
#include "foreign.hpp"
#include "torch.hpp"

namespace fusewise::python {
namespace {

thread_local Body* current = nullptr;

}  // namespace

Body::Body(std::span<const Argument> arguments, bool is_numpys, detail::Recording& recording,
           Captures captures)
    : arguments_(arguments),
      is_numpys_(is_numpys),
      recording_(&recording),
      captures_(captures),
      enclosing_(std::exchange(current, this)) {}

Body::~Body() {
  current = enclosing_;
  for (Membership* member : members_) member->body_ = nullptr;
}

bool Body::is_running() { return current != nullptr; }

bool Body::gives_scalars(const ExprObject& object) {
  if (current == nullptr || !current->is_numpys_) return false;
  const Tensor* own = object.variable.tensor();
  return own == nullptr || std::ranges::any_of(current->arguments_, [&](const Argument& argument) {
           const auto* tensor = std::get_if<Tensor>(&argument);
           return tensor != nullptr && detail::have_one_storage(*tensor, *own);
         });
}

bool Body::captures(nb::handle object) noexcept try {
  if (current == nullptr || current->recording_ == nullptr) return false;
  const Library* library = Library::of(object);
  return library && library->is_torch() && current->recording_->is_current() &&
         (current->captures_ == Captures::all || torch::wants_gradient(object));
} catch (const std::exception&) {
  return false;  // Importing the object will raise it again.
}

nb::handle Body::stand_in(nb::handle object) {
  if (!captures(object)) return object;
  Body& body = *current;
  for (const auto& [tensor, known] : body.captured_) {
    if (tensor.is(object)) return known;
  }
  static constinit Imported placeholder_of("fusewise._torch_operands", "placeholder_of");
  const bool has_values = body.captures_ == Captures::requiring_grad;
  if (has_values) torch::check_values(object, /*is_complex=*/true);
  const Expr parameter = body.recording_->add_parameter(load<Tensor>(
      parking([&] { return has_values ? object.attr("detach")() : placeholder_of(object); })));
  if (has_values) body.recording_->track_gradient(parameter);
  return body.captured_
      .emplace_back(nb::borrow(object), make_expr_object(detail::Variable::argument(parameter)))
      .second;
}

nb::list Body::take_captured() {
  recording_ = nullptr;
  nb::list tensors;
  for (const auto& [tensor, known] : std::exchange(captured_, {})) tensors.append(tensor);
  return tensors;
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
