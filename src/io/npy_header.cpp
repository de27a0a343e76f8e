#include "io/npy_header.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "io/files.hpp"

namespace fusewise::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// NumPy's own limit. The header of a tensor of 16 axes needs about 400 bytes.
constexpr std::size_t max_header_bytes = 10'000;
constexpr std::size_t data_alignment = 64;
constexpr std::size_t max_quoted = 24;

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr char foreign_order = std::endian::native == std::endian::little ? '>' : '<';

/// Such as `f4`. Absent if NumPy has no such dtype.
std::optional<std::string> type_code(DType dtype) {
  if (dtype == bfloat16 || read_dtype(dtype) != dtype) return std::nullopt;
  // The names of the other dtypes begin with NumPy's letter for their kind.
  return fmt::format("{}{}", traits(dtype).name.front(), traits(dtype).bits / 8);
}

/// The other ways in which NumPy spells a dtype on 64-bit Linux, with a space on each side.
constexpr auto spellings = std::to_array<std::pair<DType, std::string_view>>({
    {bool_, " ? bool_ "},
    {int8, " b byte "},
    {int16, " h short "},
    {int32, " i intc "},
    {int64, " l q p n int int_ intp long longlong "},
    {uint8, " B ubyte "},
    {uint16, " H ushort "},
    {uint32, " I uintc "},
    {uint64, " L Q P N uint uintp ulong ulonglong "},
    {float16, " e half "},
    {float32, " f single "},
    {float64, " d double float "},
    {complex64, " F csingle "},
    {complex128, " D cdouble complex "},
});

/// Reads the Python dictionary `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class DictionaryParser {
 public:
  DictionaryParser(std::string_view text, std::string_view name) : rest_(text), name_(name) {}

  NpyHeader parse() {
    std::optional<std::string_view> description;
    std::optional<bool> is_fortran_order;
    std::optional<Shape> shape;
    items("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) refuse_dtype("records");
        description = string();
      } else if (key == "fortran_order") {
        is_fortran_order = boolean();
      } else if (key == "shape") {
        shape = tuple();
      } else {
        malformed("only the keys descr, fortran_order and shape");
      }
    });
    if (!description || !is_fortran_order || !shape)
      malformed("all of descr, fortran_order and shape");
    skip_spaces();
    if (!rest_.empty()) malformed("nothing after the dictionary");
    return {dtype(*description), *shape, *is_fortran_order,
            description->starts_with(foreign_order)};
  }

 private:
  DType dtype(std::string_view description) const {
    const std::string_view code =
        description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [candidate, others] : spellings) {
      if (type_code(candidate) == code || to_string(candidate) == code ||
          (code.find(' ') == std::string_view::npos &&
           others.find(fmt::format(" {} ", code)) != std::string_view::npos)) {
        return candidate;
      }
    }
    refuse_dtype(code.starts_with('O')
                     ? "Python objects"
                     : fmt::format("elements of type '{}'", printable(description, max_quoted)));
  }

  template <class ReadItem>
  void items(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  Shape tuple() {
    Shape shape;
    items("(", ")", [&] {
      if (shape.size() == max_rank)
        fail<ValueError>("load_npy: {} has more than {} axes, the most that a tensor can have.",
                         name_, max_rank);
      shape.push_back(extent());
    });
    return shape;
  }

  std::int64_t extent() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) malformed("an extent from 0 to 2^63 - 1");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 marked its long integers.
    return value;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) malformed("True or False");
    return false;
  }

  std::string_view string() {
    accept("u");  // Python 2 marked its Unicode strings.
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) malformed("a quoted string");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(fmt::format("'{}'", token));
  }

  [[noreturn]] void malformed(std::string_view expected) const {
    fail<ValueError>("load_npy: the header of {} is malformed: expected {} at \"{}\".", name_,
                     expected, printable(rest_, max_quoted));
  }

  [[noreturn]] void refuse_dtype(std::string_view contents) const {
    fail<TypeError>(
        "load_npy: {} holds {}. Save an array of bool, integers, floats of up to 64 bits or "
        "complex numbers.",
        name_, contents);
  }

  std::string_view rest_;
  std::string_view name_;
};

}  // namespace

NpyHeader read_npy_header(const InputFile& file, const std::string& name) {
  std::int64_t offset = 0;
  const auto read = [&](std::size_t count) {
    std::string bytes = file.read(offset, static_cast<std::int64_t>(count));
    if (bytes.size() != count) {
      fail<ValueError>("load_npy: {} is truncated: it ends inside its header.", name);
    }
    offset += std::ssize(bytes);
    return bytes;
  };
  if (const std::string start = read(magic.size()); start != magic) {
    fail<ValueError>("load_npy: {} is not a .npy file.{}", name,
                     start.starts_with("PK") ? " If it is a .npz archive, unzip it first." : "");
  }
  const int major = static_cast<unsigned char>(read(2).front());
  if (major < 1 || major > 3) {
    fail<ValueError>("load_npy: {} has format version {}; versions 1, 2 and 3 can be read.", name,
                     major);
  }
  std::size_t length = 0;
  for (int byte = 0; byte < (major == 1 ? 2 : 4); ++byte) {
    length |= std::size_t{static_cast<unsigned char>(read(1).front())} << 8 * byte;
  }
  if (length > max_header_bytes) {
    fail<ValueError>("load_npy: the header of {} is {} bytes long; the limit is {}.", name, length,
                     max_header_bytes);
  }
  NpyHeader header = DictionaryParser(read(length), name).parse();
  header.data_offset = offset;
  return header;
}

std::string format_npy_header(DType dtype, const Shape& shape) {
  const std::optional<std::string> code = type_code(dtype);
  if (!code) {
    fail<TypeError>("save_npy: NumPy has no {}. Convert it with astype(x, {}) first.",
                    to_string(dtype), to_string(traits(dtype).compute));
  }
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                  traits(dtype).bits == 8 ? '|' : native_order, *code, to_string(shape));
  const std::size_t unpadded = magic.size() + 4 + text.size() + 1;
  text.append(data_alignment - unpadded % data_alignment, ' ').push_back('\n');
  return std::string(magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace fusewise::io
