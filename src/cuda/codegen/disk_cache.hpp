#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fusewise::gpu {

/// One entry in the folder `FUSEWISE_CACHE_DIR`, by default `fusewise` in the user's cache folder.
/// The cache is disposable: whatever goes wrong with it only costs a compilation. Past
/// `FUSEWISE_CACHE_BYTES`, it drops the entries that were used longest ago.
class CachedFile {
 public:
  /// `key` is everything that the contents depend on.
  explicit CachedFile(std::string_view key);

  /// Absent unless the entry is there and whole.
  std::optional<std::string> read() const;
  void write(std::string_view contents) const;

 private:
  std::string checksum(std::string_view contents) const;

  std::string name_;
  /// Absent if there is no folder that only this user can write to.
  std::optional<std::filesystem::path> folder_;
};

}  // namespace fusewise::gpu
