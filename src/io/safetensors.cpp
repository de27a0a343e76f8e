// Where a safetensors file keeps each tensor's bytes.

#include <algorithm>
#include <bit>
#include <cstring>
#include <fusewise/safetensors.hpp>
#include <tuple>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "io/files.hpp"
#include "io/safetensors_header.hpp"

namespace fusewise {
namespace {

static_assert(std::endian::native == std::endian::little, "The format's bytes are used in place.");

using Length = std::uint64_t;
using NamedEntry = std::pair<const std::string, io::SafetensorsEntry>;

/// The format's own limit.
constexpr Length max_header_bytes = 100'000'000;
constexpr std::int64_t data_alignment = 64;

/// The commonest files to be mistaken for one.
std::string_view guess_contents(std::string_view file) {
  if (file.starts_with("version https://git-lfs"))
    return " It is a Git LFS pointer: fetch the file.";
  if (file.starts_with("PK\3\4")) return " It is a zip archive, such as torch.save writes.";
  return "";
}

std::string header_text(const io::InputFile& file, std::string_view source) {
  const std::string start = file.read(0, 64);
  Length length = 0;
  if (start.size() < sizeof length) {
    fail<ValueError>("{}: the file is truncated: it has only {} bytes.", source, file.size());
  }
  std::memcpy(&length, start.data(), sizeof length);
  if (length > max_header_bytes) {
    fail<ValueError>("{}: not a safetensors file: its header would be {} bytes; the limit is {}.{}",
                     source, length, max_header_bytes, guess_contents(start));
  }
  if (length > file.size() - sizeof length) {
    fail<ValueError>("{}: the file is truncated: it ends inside its header of {} bytes.{}", source,
                     length, guess_contents(start));
  }
  return file.read(sizeof length, static_cast<std::int64_t>(length));
}

void check_size(const NamedEntry& named, std::string_view source) {
  const auto& [name, entry] = named;
  const std::string subject = fmt::format("{}: {}", source, io::describe_tensor(name));
  check_shape(subject, entry.shape);
  const std::int64_t bytes = element_count(entry.shape) * (bit_width(entry.dtype) / 8);
  if (entry.end - entry.begin != bytes) {
    fail<ValueError>("{} has the data_offsets [{}, {}], but {} of shape {} takes {} bytes.",
                     subject, entry.begin, entry.end, to_string(entry.dtype),
                     to_string(entry.shape), bytes);
  }
}

/// Each byte after the header must belong to exactly one tensor.
void check_offsets(const io::SafetensorsHeader& header, std::int64_t available,
                   std::string_view source) {
  std::vector<const NamedEntry*> in_order;
  for (const NamedEntry& named : header.entries) {
    check_size(named, source);
    in_order.push_back(&named);
  }
  std::ranges::stable_sort(in_order, {}, [](const NamedEntry* named) {
    return std::tie(named->second.begin, named->second.end);
  });

  std::int64_t end = 0;
  std::string_view previous;
  for (const NamedEntry* named : in_order) {
    const auto& [name, entry] = *named;
    if (entry.begin < end) {
      fail<ValueError>("{}: {} overlaps {}.", source, io::describe_tensor(name),
                       io::describe_tensor(previous));
    }
    if (entry.begin > end) {
      fail<ValueError>("{}: the {} bytes before {} belong to no tensor.", source, entry.begin - end,
                       io::describe_tensor(name));
    }
    end = entry.end;
    previous = name;
  }
  if (end > available) {
    fail<ValueError>("{}: the file is truncated: its header promises {} bytes, and {} follow.",
                     source, end, available);
  }
  if (end < available) {
    fail<ValueError>("{}: the last {} bytes belong to no tensor.", source, available - end);
  }
}

/// A file that has passed every check.
struct Contents {
  Contents(std::string_view operation, const std::filesystem::path& path) : file(operation, path) {
    const std::string source = fmt::format("{}: {}", operation, path.string());
    const std::string text = header_text(file, source);
    header = io::parse_safetensors_header(text, source);
    data_offset = static_cast<std::int64_t>(sizeof(Length) + text.size());
    check_offsets(header, file.size() - data_offset, source);
  }

  io::InputFile file;
  io::SafetensorsHeader header;
  std::int64_t data_offset = 0;
};

/// With its length before it, and spaces after it that align the data.
std::string framed(std::string text) {
  text.resize(round_up(sizeof(Length) + text.size(), data_alignment) - sizeof(Length), ' ');
  const Length length = text.size();
  if (length > max_header_bytes) {
    fail<ValueError>("save_safetensors: the names and metadata take {} bytes; the limit is {}.",
                     length, max_header_bytes);
  }
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

}  // namespace

std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path,
                                               const LoadOptions& options) {
  if (options.mmap && options.device != cpu()) {
    fail<ValueError>("load_safetensors: a file can be mapped only on the CPU, not on {}.",
                     to_string(options.device));
  }
  const Contents contents("load_safetensors", path);
  const std::shared_ptr<char> mapping = options.mmap ? contents.file.map() : nullptr;
  std::map<std::string, Tensor> tensors;
  std::vector<io::InputFile::Placement> unread;
  for (const auto& [name, entry] : contents.header.entries) {
    const std::int64_t offset = contents.data_offset + entry.begin;
    const bool is_mapped = mapping && entry.begin != entry.end;
    const Tensor tensor =
        is_mapped
            ? wrap(mapping.get() + offset, entry.shape, entry.dtype, cpu(), {.owner = mapping})
            : empty(entry.shape, entry.dtype, options.device, options.stream);
    if (!is_mapped) unread.push_back({tensor, offset});
    tensors.emplace_hint(tensors.end(), name, tensor);
  }
  contents.file.read(unread, options.stream);
  return tensors;
}

std::map<std::string, std::string> load_safetensors_metadata(const std::filesystem::path& path) {
  return Contents("load_safetensors_metadata", path).header.metadata;
}

void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors,
                      const std::map<std::string, std::string>& metadata,
                      std::optional<Stream> stream) {
  // No gaps are allowed, so only putting the widest elements first aligns them all.
  std::vector<std::pair<std::string, Tensor>> in_order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(in_order, std::greater(),
                           [](const auto& named) { return bit_width(named.second.dtype()); });
  io::SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::int64_t end = 0;
  for (const auto& [name, tensor] : in_order) {
    const std::int64_t begin = end;
    if (__builtin_add_overflow(begin, byte_count(tensor.shape(), tensor.dtype()), &end)) {
      fail<ValueError>("save_safetensors: the tensors take more bytes than a file can have.");
    }
    header.entries[name] = {tensor.dtype(), tensor.shape(), begin, end};
  }

  const std::string start = framed(io::format_safetensors_header(header));
  io::FileReplacement file("save_safetensors", path);
  file.write(start);
  for (const auto& [name, tensor] : in_order) file.write(tensor, stream);
  file.commit();
}

}  // namespace fusewise
