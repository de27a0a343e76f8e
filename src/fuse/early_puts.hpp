#pragma once

#include "fuse/placement.hpp"

namespace fusewise::fuse {

/// The puts that update a caller's tensor in place, and whose result a product needs, as attention
/// needs its cache. Writing those first lets the product read plain memory.
std::vector<Piece> find_early_puts(const Request& request);

}  // namespace fusewise::fuse
