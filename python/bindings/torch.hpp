#pragma once

// What a torch tensor holds beside its elements, which DLPack passes over. The slow paths are in
// fusewise/_torch.py.

#include "casters.hpp"

namespace fusewise::python::torch {

/// Throws if torch is tracing. It comes first in each call that takes torch's tensors.
void check_modes();
/// Throws unless the tensor's memory holds its values, and autograd does not need to see it used.
void check_plain(nb::handle tensor, bool is_complex);
/// Tells autograd about a list or a tuple of tensors.
void note_writes(nb::handle tensors);
/// For a detached tensor.
std::shared_ptr<detail::Lender> lender_of(nb::handle tensor);

}  // namespace fusewise::python::torch
