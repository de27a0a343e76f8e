#include "io/safetensors_header.hpp"

#include <algorithm>
#include <bitset>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/fail.hpp"
#include "io/files.hpp"

namespace fusewise::io {
namespace {

using Json = nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";
/// The format needs 3. The rest is for fields that it may gain, which are skipped.
constexpr int max_depth = 32;
constexpr std::size_t max_quoted = 200;

struct DTypeCode {
  std::string_view code;
  DType dtype;
};

constexpr auto dtype_codes = std::to_array<DTypeCode>({
    {"BOOL", bool_},
    {"I8", int8},
    {"I16", int16},
    {"I32", int32},
    {"I64", int64},
    {"U8", uint8},
    {"U16", uint16},
    {"U32", uint32},
    {"U64", uint64},
    {"F16", float16},
    {"BF16", bfloat16},
    {"F32", float32},
    {"F64", float64},
    {"C64", complex64},
    {"F8_E4M3", float8_e4m3fn},
    {"F8_E5M2", float8_e5m2},
    {"F8_E8M0", float8_e8m0fnu},
});

enum Field : std::uint8_t { dtype_field, shape_field, offsets_field, unknown_field };
constexpr std::array<std::string_view, 3> field_names{"dtype", "shape", "data_offsets"};

/// Takes the parser's events. A tree of the whole text would hide repeated keys, and could take
/// gigabytes before any of it was checked.
class HeaderReader final : public Json::json_sax_t {
 public:
  HeaderReader(SafetensorsHeader& header, std::string_view source)
      : header_(header), source_(source) {}

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 1) skip();
    return descend();
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ != 2 || !is_in_list_field()) skip();
    return descend();
  }

  bool end_array() override {
    if (--depth_ == 2 && field_ == offsets_field && offsets_read_ != 2) refuse_value();
    return true;
  }

  bool end_object() override {
    if (--depth_ != 1 || entry_ == nullptr) return true;
    for (std::size_t field = 0; field < field_names.size(); ++field) {
      if (!seen_[field]) refuse("{} has no {}", describe_tensor(name_), field_names[field]);
    }
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) {
      begin_item(text);
    } else if (depth_ == 2 && entry_ == nullptr) {
      const auto [item, is_new] = header_.metadata.try_emplace(text);
      if (!is_new) refuse("the metadata key '{}' appears twice", printable(text, max_quoted));
      metadata_value_ = &item->second;
    } else if (depth_ == 2) {
      field_ = static_cast<Field>(std::ranges::find(field_names, text) - field_names.begin());
      if (field_ == unknown_field) return true;
      if (seen_[field_]) refuse("the {} of {} appears twice", text, describe_tensor(name_));
      seen_.set(field_);
    }
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && entry_ == nullptr) {
      *metadata_value_ = text;
    } else if (depth_ == 2 && field_ == dtype_field) {
      entry_->dtype = dtype_named(text);
    } else {
      skip();
    }
    return true;
  }

  bool number_unsigned(std::uint64_t number) override {
    if (depth_ != 3 || !is_in_list_field() || !std::in_range<std::int64_t>(number)) return skip();
    if (field_ == offsets_field) {
      (offsets_read_++ == 0 ? entry_->begin : entry_->end) = static_cast<std::int64_t>(number);
    } else if (entry_->shape.size() < max_rank) {
      entry_->shape.push_back(static_cast<std::int64_t>(number));
    } else {
      refuse("{} has more than {} axes, the most that a tensor can have", describe_tensor(name_),
             max_rank);
    }
    return true;
  }

  bool null() override { return (depth_ == 1 && entry_ == nullptr) || skip(); }
  bool boolean(bool /*value*/) override { return skip(); }
  bool number_integer(std::int64_t /*negative*/) override { return skip(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return skip(); }
  bool binary(Json::binary_t& /*value*/) override { return skip(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    refuse("the header is not valid JSON at its byte {}: {}", position,
           printable(error.what(), max_quoted));
  }

 private:
  void begin_item(const std::string& name) {
    entry_ = nullptr;
    field_ = unknown_field;
    seen_.reset();
    offsets_read_ = 0;
    if (name == metadata_key) {
      if (std::exchange(has_metadata_, true)) refuse("{} appears twice", name);
      return;
    }
    const auto [item, is_new] = header_.entries.try_emplace(name);
    if (!is_new) refuse("{} appears twice", describe_tensor(name));
    name_ = item->first;
    entry_ = &item->second;
  }

  DType dtype_named(std::string_view code) const {
    const auto* found = std::ranges::find(dtype_codes, code, &DTypeCode::code);
    if (found != dtype_codes.end()) return found->dtype;
    fail<TypeError>("{}: {} has the dtype '{}', which fusewise lacks. Save its bytes as U8.",
                    source_, describe_tensor(name_), printable(code, max_quoted));
  }

  bool is_in_list_field() const { return field_ == shape_field || field_ == offsets_field; }

  bool descend() {
    if (++depth_ > max_depth) refuse("the header nests more than {} deep", max_depth);
    return true;
  }

  /// For a value that has no meaning where it stands. Only an unknown field may hold one.
  bool skip() const {
    if (depth_ < 2 || entry_ == nullptr || field_ != unknown_field) refuse_value();
    return true;
  }

  [[noreturn]] void refuse_value() const {
    if (depth_ == 0) refuse("the header must be a JSON object");
    if (entry_ == nullptr) refuse("{} must map strings to strings", metadata_key);
    if (depth_ == 1) refuse("{} must be a JSON object", describe_tensor(name_));
    constexpr std::array forms{"a string", "a list of whole numbers from 0 to 2^63 - 1",
                               "two whole numbers from 0 to 2^63 - 1"};
    refuse("the {} of {} must be {}", field_names[field_], describe_tensor(name_), forms[field_]);
  }

  template <class... Values>
  [[noreturn]] void refuse(fmt::format_string<Values...> cause, Values&&... values) const {
    fail<ValueError>("{}: {}.", source_, fmt::format(cause, std::forward<Values>(values)...));
  }

  SafetensorsHeader& header_;
  std::string_view source_;
  /// The objects and lists that are open.
  int depth_ = 0;
  bool has_metadata_ = false;
  std::string* metadata_value_ = nullptr;

  /// The tensor being read; null within the metadata.
  SafetensorsEntry* entry_ = nullptr;
  std::string_view name_;
  Field field_ = unknown_field;
  std::bitset<field_names.size()> seen_;
  std::size_t offsets_read_ = 0;
};

/// The parser would take a zero byte for the end of the text. And its errors quote all that it read
/// since the last string, at eight bytes for each control character: gigabytes, for a long run.
void check_control_characters(std::string_view json, std::string_view source) {
  constexpr int max_run = 1 << 16;
  int run = 0;
  for (const unsigned char letter : json) {
    if (letter == 0)
      fail<ValueError>("{}: the header is not valid JSON: it has a zero byte.", source);
    if (letter == '"') run = 0;
    if (letter < ' ' && ++run > max_run) {
      fail<ValueError>("{}: the header has over {} control characters between two strings.", source,
                       max_run);
    }
  }
}

std::string_view code_of(const std::string& name, DType dtype) {
  const auto* found = std::ranges::find(dtype_codes, dtype, &DTypeCode::dtype);
  if (found != dtype_codes.end()) return found->code;
  fail<TypeError>(
      "save_safetensors: {} is {}, which the format lacks. Convert it with astype(x, {}) first.",
      describe_tensor(name), to_string(dtype), to_string(dtype == complex128 ? complex64 : int8));
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view json, std::string_view source) {
  SafetensorsHeader header;
  HeaderReader reader(header, source);
  json = json.substr(0, json.find_last_not_of(" \t\r\n") + 1);
  check_control_characters(json, source);
  Json::sax_parse(json, &reader);
  return header;
}

std::string format_safetensors_header(const SafetensorsHeader& header) {
  Json json = Json::object();
  if (!header.metadata.empty()) json[metadata_key] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    if (name == metadata_key) {
      fail<ValueError>("save_safetensors: the format reserves the name {}. Choose another.", name);
    }
    json[name] = {{field_names[dtype_field], code_of(name, entry.dtype)},
                  {field_names[shape_field], std::vector(entry.shape.begin(), entry.shape.end())},
                  {field_names[offsets_field], {entry.begin, entry.end}}};
  }
  try {
    return json.dump();
  } catch (const Json::type_error& error) {
    fail<ValueError>("save_safetensors: names and metadata must be UTF-8: {}.", error.what());
  }
}

std::string describe_tensor(std::string_view name) {
  return fmt::format("the tensor '{}'", printable(name, max_quoted));
}

}  // namespace fusewise::io
