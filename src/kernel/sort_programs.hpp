#pragma once

#include "kernel/formula.hpp"
#include "kernel/ports.hpp"
#include "kernel/sort.hpp"

namespace fusewise::kernel {

/// The programs that `Sort` lists.
std::vector<ir::Program> lower_sort(const Formula& formula, const Sort& sort, const PortMap& ports,
                                    ir::Natives natives);
/// For `explain`.
std::string describe_sort(const Formula& formula, const Sort& sort);

}  // namespace fusewise::kernel
