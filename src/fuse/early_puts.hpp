#pragma once

#include "fuse/placement.hpp"

namespace fusewise::fuse {

/// The puts that update a caller's tensor in place, and whose result a product needs, as attention
/// needs its cache. Writing those first lets the product read plain memory.
std::vector<Piece> find_early_puts(const Request& request);

/// The checks of those puts' indices, and of the lengths in use. If these run before the first put,
/// a full cache is an error that leaves every layer's cache as it was.
std::vector<Handle> find_checks_of(std::span<const Piece> puts, const Graph& graph);

}  // namespace fusewise::fuse
