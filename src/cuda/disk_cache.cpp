#include "cuda/disk_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusewise::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_length = 32;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<fs::path> configured_folder() {
  for (const auto& [variable, below] : {std::pair{"FUSEWISE_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/fusewise"},
                                        {"HOME", "/.cache/fusewise"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + below;
  }
  return std::nullopt;
}

/// Whoever can write to the folder can run code in this process's GPU context.
std::optional<fs::path> private_folder() {
  std::optional<fs::path> folder = configured_folder();
  if (!folder) return std::nullopt;
  std::error_code ignored;
  if (fs::create_directories(*folder, ignored))
    fs::permissions(*folder, fs::perms::owner_all, ignored);
  struct stat status{};
  const bool is_private = stat(folder->c_str(), &status) == 0 && status.st_uid == geteuid() &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? folder : std::nullopt;
}

}  // namespace

CachedFile::CachedFile(std::string_view recipe)
    : name_(digest(recipe) + ".cubin"), folder_(private_folder()) {}

// It covers the name too, so that an entry copied over another is not taken for it.
std::string CachedFile::checksum(std::string_view contents) const {
  return digest(name_ + digest(contents));
}

std::optional<std::string> CachedFile::read() const {
  if (!folder_) return std::nullopt;
  std::ostringstream bytes;
  bytes << std::ifstream(*folder_ / name_, std::ios::binary).rdbuf();
  const std::string_view entry = bytes.view();
  if (entry.size() < digest_length) return std::nullopt;
  const std::string_view contents = entry.substr(digest_length);
  return entry.starts_with(checksum(contents)) ? std::optional(std::string(contents))
                                               : std::nullopt;
}

void CachedFile::write(std::string_view contents) const {
  if (!folder_) return;
  const fs::path temporary = *folder_ / fmt::format("{}.{}", name_, gettid());
  std::ofstream file(temporary, std::ios::binary);
  file << checksum(contents) << contents;
  file.close();
  std::error_code error;
  if (file) fs::rename(temporary, *folder_ / name_, error);
  if (!file || error) fs::remove(temporary, error);
}

}  // namespace fusewise::gpu
