#pragma once

#include <filesystem>
#include <fusewise/tensor.hpp>

namespace fusewise {

/// Reads a NumPy file of version 1, 2 or 3 into a new CPU tensor. A Fortran-ordered file keeps its
/// order, and a big-endian one is swapped.
FUSEWISE_API Tensor load_npy(const std::filesystem::path& path);

/// Writes a NumPy file under a temporary name and renames it, so `path` is never half written.
FUSEWISE_API void save_npy(const std::filesystem::path& path, const Tensor& tensor,
                           std::optional<Stream> stream = {});

}  // namespace fusewise
