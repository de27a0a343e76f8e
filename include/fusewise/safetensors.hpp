#pragma once

#include <filesystem>
#include <fusewise/tensor.hpp>
#include <map>
#include <string>

namespace fusewise {

struct LoadOptions {
  Device device = cpu();
  /// Maps the file instead of reading it. The tensors then follow the file if it is rewritten in
  /// place, and touching a page past its new end kills the process.
  bool mmap = false;
  std::optional<Stream> stream = {};
};

/// Checks a safetensors file, and reads its tensors. Writing to them never changes the file.
FUSEWISE_API std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path,
                                                            const LoadOptions& options = {});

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
