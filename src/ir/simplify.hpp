#pragma once

#include "ir/builder.hpp"

namespace fusewise::ir {

/// A simpler instruction with exactly the same value, or `no_id`. Only what lets later
/// instructions merge or disappear belongs here: the back ends' compilers do the rest.
Id simplify(Builder& builder, const Instruction& instruction);

}  // namespace fusewise::ir
