#pragma once

#include <filesystem>
#include <fusewise/tensor.hpp>
#include <map>
#include <string>

namespace fusewise {

/// Checks a safetensors file and maps it into memory. The CPU tensors keep the mapping alive, and
/// writing to them never changes the file. While they live, the file may be replaced or removed,
/// but not rewritten in place.
FUSEWISE_API std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path);

/// The text that a safetensors file holds beside its tensors.
FUSEWISE_API std::map<std::string, std::string> load_safetensors_metadata(
    const std::filesystem::path& path);

/// Writes tensors of any layout and device under a temporary name and renames it, so `path` is
/// never half written.
FUSEWISE_API void save_safetensors(const std::filesystem::path& path,
                                   const std::map<std::string, Tensor>& tensors,
                                   const std::map<std::string, std::string>& metadata = {},
                                   std::optional<Stream> stream = {});

}  // namespace fusewise
