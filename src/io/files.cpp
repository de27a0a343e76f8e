#include "io/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <random>

#include "core/fail.hpp"
#include "core/interrupts.hpp"
#include "core/tensor_data.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::io {

namespace fs = std::filesystem;

namespace {

/// A thread reads this much at a time, and several times this much pays for another thread.
constexpr std::int64_t piece_bytes = 4 << 20, bytes_per_thread = 4 * piece_bytes;
/// More threads than this gain nothing from a disk or the page cache.
constexpr int max_readers = 8;

std::error_code last_error() { return {errno, std::generic_category()}; }

/// A symbolic link's file, since a rename would replace the link. That file need not exist.
fs::path follow_links(fs::path path) {
  constexpr int max_links = 40;
  std::error_code error;
  for (int links = 0; links < max_links && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return fs::absolute(path, error);
}

}  // namespace

std::string printable(std::string_view text, std::size_t limit) {
  std::string start(text.substr(0, limit));
  std::ranges::replace_if(start, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return start;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// Opening a pipe would wait for its writer.
InputFile::InputFile(std::string_view operation, fs::path path)
    : operation_(operation),
      path_(std::move(path)),
      file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (file_ < 0 || fstat(file_, &status_) != 0) fail_to_read(last_error());
  if (S_ISREG(status_.st_mode)) return;
  fail_to_read(make_error_code(S_ISDIR(status_.st_mode) ? std::errc::is_a_directory
                                                        : std::errc::not_supported));
}

std::string InputFile::read(std::int64_t offset, std::int64_t count) const {
  std::string bytes(std::max<std::int64_t>(std::min(count, size() - offset), 0), '\0');
  read_exactly(bytes.data(), offset, std::ssize(bytes));
  return bytes;
}

void InputFile::read(std::span<const Placement> placements, std::optional<Stream> stream) const {
  if (placements.empty()) return;
  Runtime& runtime = placements[0].tensor.internals().storage->runtime();
  const Stream queue = resolve(stream, runtime.device());
  runtime.check_may_wait(queue);

  struct Piece {
    std::byte* to;
    std::int64_t offset;
    std::int64_t bytes;
  };
  std::vector<Piece> pieces;
  std::int64_t total = 0;
  for (const auto& [tensor, offset] : placements) {
    const std::int64_t bytes = byte_count(tensor.shape(), tensor.dtype());
    for (std::int64_t done = 0; done < bytes; done += piece_bytes) {
      pieces.push_back({static_cast<std::byte*>(tensor.mutable_data()) + done, offset + done,
                        std::min(piece_bytes, bytes - done)});
    }
    total += bytes;
  }
  std::ranges::sort(pieces, {}, &Piece::offset);

  std::atomic<std::size_t> next = 0;
  const auto read_pieces = [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    const std::shared_ptr<void> staging = runtime.staging_buffer(std::min(piece_bytes, total));
    for (std::size_t i = next++; i < pieces.size(); i = next++) {
      poll_interrupts();
      const auto [to, offset, bytes] = pieces[i];
      read_exactly(staging ? staging.get() : to, offset, bytes);
      if (!staging) continue;
      runtime.copy(to, staging.get(), bytes, queue);
      runtime.synchronize(queue);
    }
  };
  const auto threads = static_cast<int>(std::min<std::int64_t>(
      total / bytes_per_thread, std::min(max_readers, host::thread_count())));
  const Interruptible interruptible;
  if (threads > 1) {
    host::run_in_parallel(threads, threads, std::cref(read_pieces));
  } else if (total > 0) {
    read_pieces(0, 1);
  }

  struct stat now{};
  if (fstat(file_, &now) != 0) fail_to_read(last_error());
  if (now.st_size != size() || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    fail_as_changed();
  }
}

std::shared_ptr<char> InputFile::map() const {
  const auto bytes = static_cast<std::size_t>(size());
  // Reserving room for every page to be written would refuse a file larger than memory.
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file_, 0);
  if (start == MAP_FAILED) fail_to_read(last_error());
  return {static_cast<char*>(start), [bytes](char* mapping) { munmap(mapping, bytes); }};
}

void InputFile::read_exactly(void* to, std::int64_t offset, std::int64_t count) const {
  for (std::int64_t done = 0; done < count;) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        pread(file_, static_cast<char*>(to) + done, count - done, offset + done));
    if (got < 0) fail_to_read(last_error());
    if (got == 0) fail_as_changed();
    done += got;
  }
}

void InputFile::fail_to_read(std::error_code error) const {
  throw FileError(
      fmt::format("{}: cannot read {}: {}.", operation_, path_.string(), error.message()), error);
}

void InputFile::fail_as_changed() const {
  throw FileError(
      fmt::format("{}: {} was rewritten while it was being read.", operation_, path_.string()),
      make_error_code(std::errc::io_error));
}

// Until it has the old file's permissions, only its owner may open the new one.
FileReplacement::FileReplacement(std::string_view operation, const fs::path& path)
    : operation_(operation),
      path_(path),
      old_(inspect_old_file()),
      target_(follow_links(path)),
      temporary_(target_.parent_path() /
                 fmt::format(".fusewise-{:08x}.tmp", std::random_device()())),
      file_(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old_ ? 0600 : 0666)) {
  check(file_ >= 0);
  if (!old_) return;
  // Only root may give a file away, but anyone may keep a group that they belong to.
  if (fchown(file_, old_->st_uid, old_->st_gid) != 0) std::ignore = fchown(file_, -1, old_->st_gid);
  fchmod(file_, old_->st_mode & ALLPERMS);
}

FileReplacement::~FileReplacement() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

std::optional<struct stat> FileReplacement::inspect_old_file() const {
  struct stat old{};
  if (stat(path_.c_str(), &old) != 0) {
    check(errno == ENOENT);
    return std::nullopt;
  }
  if (!S_ISREG(old.st_mode)) {
    fail_to_write("it is not a regular file", make_error_code(std::errc::invalid_argument));
  }
  // A rename asks only the folder's permissions, and root is asked none.
  if ((old.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0) {
    fail_to_write("it is read-only", make_error_code(std::errc::permission_denied));
  }
  check(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0);
  return old;
}

void FileReplacement::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_, bytes.data(), bytes.size()));
    check(written >= 0);
    bytes.remove_prefix(written);
  }
}

void FileReplacement::write(const Tensor& tensor, std::optional<Stream> stream) {
  const Tensor dense = contiguous(tensor.to(cpu(), stream));
  write({static_cast<const char*>(dense.data()),
         static_cast<std::size_t>(byte_count(dense.shape(), dense.dtype()))});
}

void FileReplacement::commit() {
  check(fsync(file_) == 0);
  check(rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  // A folder may be writable and not readable, and some file systems cannot sync one.
  const Descriptor folder(open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check(folder < 0 || fsync(folder) == 0 || errno == EINVAL);
}

void FileReplacement::check(bool succeeded) const {
  if (succeeded) return;
  const std::error_code error = last_error();
  fail_to_write(error.message(), error);
}

void FileReplacement::fail_to_write(std::string_view cause, std::error_code error) const {
  throw FileError(fmt::format("{}: cannot write {}: {}.", operation_, path_.string(), cause),
                  error);
}

}  // namespace fusewise::io
