#include "io/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace fusewise::io {

namespace fs = std::filesystem;

namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

}  // namespace

void fail_to_read(std::string_view operation, const fs::path& path, const std::error_code& error) {
  throw FileError(fmt::format("{}: cannot read {}: {}.", operation, path.string(), error.message()),
                  error);
}

std::string printable(std::string_view text, std::size_t limit) {
  std::string start(text.substr(0, limit));
  std::ranges::replace_if(start, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return start;
}

MappedFile::MappedFile(std::string_view operation, const fs::path& path) {
  // This refuses folders and pipes. The size comes from the open file, which no rename can change.
  std::error_code error;
  std::ignore = fs::file_size(path, error);
  if (error) fail_to_read(operation, path, error);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_read(operation, path, last_error());
  const auto size = static_cast<std::size_t>(lseek(descriptor, 0, SEEK_END));
  // Reserving room for every page to be written would refuse a file larger than memory.
  void* const start = size == 0 ? nullptr
                                : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  error = last_error();
  close(descriptor);
  if (start == MAP_FAILED) fail_to_read(operation, path, error);
  if (start == nullptr) return;
  bytes = {static_cast<char*>(start), size};
  owner = {start, [size](void* mapping) { munmap(mapping, size); }};
}

FileReplacement::FileReplacement(std::string_view operation, const fs::path& path)
    : operation_(operation), path_(path) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    fail_to_write("it is not a regular file", make_error_code(std::errc::invalid_argument));
  }
  // A rename would replace a symbolic link, not the file that it names.
  target_ = fs::exists(old) ? fs::canonical(path, ignored) : path;
  temporary_ = target_.parent_path() / fmt::format(".fusewise-{:08x}.tmp", std::random_device()());
  file_.open(temporary_, std::ios::binary);
  check_stream();
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), ignored);
}

FileReplacement::~FileReplacement() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void FileReplacement::write(std::string_view bytes) {
  file_ << bytes;
  check_stream();
}

void FileReplacement::write(const Tensor& tensor, std::optional<Stream> stream) {
  const Tensor dense = contiguous(tensor.to(cpu(), stream));
  write({static_cast<const char*>(dense.data()),
         static_cast<std::size_t>(byte_count(dense.shape(), dense.dtype()))});
}

void FileReplacement::commit() {
  file_.close();
  check_stream();
  std::error_code error;
  fs::rename(temporary_, target_, error);
  if (error) fail_to_write(error.message(), error);
  temporary_.clear();
}

void FileReplacement::check_stream() const {
  if (file_) return;
  const std::error_code error = last_error();
  fail_to_write(error.message(), error);
}

void FileReplacement::fail_to_write(std::string_view cause, std::error_code error) const {
  throw FileError(fmt::format("{}: cannot write {}: {}.", operation_, path_.string(), cause),
                  error);
}

}  // namespace fusewise::io
