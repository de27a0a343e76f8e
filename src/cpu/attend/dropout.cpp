#include "cpu/attend/dropout.hpp"

#include "cpu/contract/call.hpp"
#include "cpu/contract/packing.hpp"

namespace fusewise::host {
namespace {

using kernel::Part;

Typed word_at(LlvmText& text, const Typed& words, const Typed& index) {
  return text.offset(words, text.binary("mul", index, sizeof(std::uint32_t)));
}

}  // namespace

void DropoutCall::move_to(const PartKernels& kernels, const HeadContext& head, const TileRows& tile,
                          Interval strip, std::int64_t first_key) {
  for (std::int64_t row = 0; row < strip.size(); ++row) {
    const Rows own = kernels[Part::query_word].find(head, {tile.position(strip.first + row)});
    query_words.at(row) = *pointer_to<const std::uint32_t>(own.address);
  }
  key_words = kernels[Part::key_word].find(head, {{{0, 0, first_key, 0}}}).address;
}

DropoutPrinter::DropoutPrinter(LlvmText& text, std::size_t offset, const Typed& row, int lanes)
    : text_(text),
      lanes_(lanes),
      key_words_(load_field(text, offset + offsetof(DropoutCall, key_words))) {
  const auto spread = [&](const Typed& place) {
    return text.splat(text.load("i32", place), lanes);
  };
  threshold_ = spread(field_pointer(text, offset + offsetof(DropoutCall, threshold)));
  query_word_ =
      spread(word_at(text, field_pointer(text, offset + offsetof(DropoutCall, query_words)), row));
}

Typed DropoutPrinter::keeps(const Typed& key) const {
  const Typed key_words = text_.load(vector_type(lanes_, "i32"), word_at(text_, key_words_, key));
  return text_.let(vector_type(lanes_, "i1"), "icmp ugt {}, {}",
                   text_.binary("mul", query_word_, key_words), threshold_.name);
}

}  // namespace fusewise::host
