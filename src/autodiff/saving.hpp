#pragma once

#include "autodiff/joint_graph.hpp"

namespace fusewise::autodiff {

/// The tensors to save, such that storing them and computing the rest again costs the least.
std::vector<Handle> cheapest_cut(const JointGraph& joint);

}  // namespace fusewise::autodiff
