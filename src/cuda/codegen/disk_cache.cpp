#include "cuda/codegen/disk_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

#include "core/fail.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusewise::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_length = 32;
constexpr std::string_view extension = ".cubin";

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

std::uintmax_t limit_bytes() {
  const char* variable = std::getenv("FUSEWISE_CACHE_BYTES");
  const std::string_view text = variable != nullptr ? variable : "";
  std::uintmax_t bytes = 256 << 20;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bytes);
  if (!text.empty() && (error != std::errc() || end != text.end())) {
    fail<ValueError>("FUSEWISE_CACHE_BYTES is '{}'. Set it to a whole number.", text);
  }
  return bytes;
}

/// The folder may hold the user's own files too. A temporary that a crash has left is ours.
bool is_ours(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == digest_length &&
         name.substr(digest_length).starts_with(extension);
}

/// Removes the entries that were used longest ago, until the rest take at most `limit` bytes.
void shrink(const fs::path& folder, std::uintmax_t limit) {
  struct Entry {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error, gone;
  for (fs::directory_iterator file(folder, error); file != fs::directory_iterator();
       file.increment(error)) {
    if (!is_ours(file->path().filename().native())) continue;
    const Entry entry{file->last_write_time(gone), file->file_size(gone), file->path()};
    if (!gone) entries.push_back(entry);
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (std::uintmax_t total = 0; const Entry& entry : entries) {
    total += entry.bytes;
    if (total > limit) fs::remove(entry.path, error);
  }
}

/// Listing the folder can take as long as a compilation, so each listing makes room for many.
void keep_within_limit(const fs::path& folder, std::size_t added_bytes) {
  static std::atomic<std::intmax_t> budget = 0;
  const auto added = static_cast<std::intmax_t>(added_bytes);
  if (budget.fetch_sub(added) >= added) return;
  const std::uintmax_t limit = limit_bytes(), slack = limit / 16;
  budget = static_cast<std::intmax_t>(slack);
  shrink(folder, limit - slack);
}

}  // namespace

CachedFile::CachedFile(std::string_view key)
    : name_(digest(key).append(extension)), folder_(private_folder()) {}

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
  if (!entry.starts_with(checksum(contents))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(*folder_ / name_, fs::file_time_type::clock::now(), ignored);
  return std::string(contents);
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
  keep_within_limit(*folder_, digest_length + contents.size());
}

}  // namespace fusewise::gpu
