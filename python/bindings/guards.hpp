#pragma once

// What must still hold for a trace to be reused. fusewise/_guards.py finds it.

#include "casters.hpp"

namespace fusewise::python {

/// `guards` is a `Guards` of _guards.py.
bool guards_hold(nb::handle guards);

/// The items of a list, or the keys and values of a dict or of a class, in one tuple.
nb::tuple contents_of(nb::handle container);
/// Whether it still holds those very objects.
bool has_contents(nb::handle container, nb::handle contents);

}  // namespace fusewise::python
