#pragma once

// What a torch tensor holds beside its elements, which DLPack passes over. The slow paths are in
// fusewise/_torch.py.

#include "casters.hpp"

namespace fusewise::python::torch {

/// Whether torch is recording its operations. It comes first in each call that takes its tensors.
bool is_tracing();
/// The same, but it throws if so.
void check_modes();
/// Whether autograd needs to see the tensor used.
bool wants_gradient(nb::handle tensor);
/// Throws unless the tensor's memory holds its values.
void check_values(nb::handle tensor, bool is_complex);
/// A tensor whose memory does. Autograd's cotangents are often not such.
nb::object resolved(nb::handle tensor);
/// Tells autograd about a list or a tuple of tensors.
void note_writes(nb::handle tensors);
/// For a detached tensor.
std::shared_ptr<detail::Lender> lender_of(nb::handle tensor);

}  // namespace fusewise::python::torch
