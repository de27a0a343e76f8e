#include "cpu/attend/print_backward.hpp"

#include "cpu/attend/functions.hpp"
#include "cpu/codegen/print_traced.hpp"
#include "cpu/contract/packing.hpp"
#include "ops/attention.hpp"
#include "ops/casts.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"

namespace fusewise::host {
namespace {

class BackwardPrinter {
 public:
  BackwardPrinter(LlvmText& text, const kernel::Attention& attention,
                  const BackwardBlocking& blocking, bool is_partial)
      : text_(text), attention_(attention), blocking_(blocking), is_partial_(is_partial) {}

  void print() {
    const Typed factor = scale_field(offsetof(BackwardCall, factor));
    const Typed rate = scale_field(offsetof(BackwardCall, rate));
    print_loop(text_, i64(0), field(offsetof(BackwardCall, rows)), 1, {},
               [&](const Typed& row, Carried&) {
                 const std::vector constants{factor, rate, statistic(0, row), statistic(1, row),
                                             statistic(2, row)};
                 if (attention_.has_dropout())
                   dropout_.emplace(text_, offsetof(BackwardCall, dropout), row, lanes_);
                 print_loop(text_, i64(0), keys_, lanes_, {},
                            [&](const Typed& key, Carried&) { print_vector(row, key, constants); });
               });
  }

 private:
  Typed field(std::size_t offset) { return load_field(text_, offset); }

  Typed scale_field(std::size_t offset) {
    const Typed wide = text_.load("double", field_pointer(text_, offset));
    return text_.splat(text_.cast("fptrunc", wide, micro_.word()), lanes_);
  }

  Typed statistic(std::size_t number, const Typed& row) {
    const std::size_t rows = offsetof(BackwardCall, statistics) + number * sizeof(Rows);
    const Typed place =
        text_.offset(field(rows), text_.binary("mul", row, field(rows + offsetof(Rows, pitch))));
    return text_.splat(text_.load(micro_.word(), place), lanes_);
  }

  Typed at(const Typed& first, const Typed& row, std::int64_t pitch, const Typed& key,
           std::int64_t step) {
    return text_.offset(text_.offset(first, text_.binary("mul", row, pitch)),
                        text_.binary("mul", key, step));
  }

  Values compute(const Values& x) const {
    const ir::Value factor = x[0], rate = x[1], shift = x[2], offset = x[3], delta = x[4];
    const bool has_score = attention_.has(kernel::Part::score);
    const ir::Value weight = ops::attention_weight(
        ops::fma((has_score ? x[5] : x[5] * factor) - shift, rate, -offset), attention_.dtype);
    const auto if_kept = [&](ir::Value y) {
      return dropout_ ? select(x[has_score ? 8 : 7] != 0, y, 0) : y;
    };
    const ir::Value excess = if_kept(x[6]) - delta;
    Values results{if_kept(weight), (has_score ? weight * x[7] : weight) * excess};
    for (ir::Value& result : results) {
      if (is_partial_) result = select(x.back() != 0, result, 0);
      result = blocking_.rounds() ? ops::encode(ops::cast({float32, result}, attention_.dtype)).bits
                                  : unsigned_bits(result);
    }
    if (attention_.has_gradient(kernel::Part::score)) results.push_back(weight * excess);
    return results;
  }

  void print_vector(const Typed& row, const Typed& key, std::vector<Typed> inputs) {
    const auto load = [&](const Typed& first) {
      inputs.push_back(text_.load(micro_.vector(),
                                  at(first, row, micro_.left_pitch(), key, micro_.word_bytes())));
    };
    load(scores_);
    load(products_);
    if (attention_.has(kernel::Part::score)) load(slopes_);
    if (dropout_)
      inputs.push_back(text_.cast("sext", dropout_->keeps(key), vector_type(lanes_, "i32")));
    if (is_partial_) {
      const Typed bytes = text_.load(vector_type(lanes_, "i8"),
                                     at(allowed_, row, BackwardBlocking::span_keys, key, 1));
      inputs.push_back(text_.cast("zext", bytes, vector_type(lanes_, "i32")));
    }
    const std::vector<Typed> bits =
        print_traced(text_, lanes_, inputs, [&](const Values& x) { return compute(x); });
    if (attention_.has_gradient(kernel::Part::score))
      text_.store(bits[2], at(slopes_, row, micro_.left_pitch(), key, micro_.word_bytes()));
    store_right(bits[0], weights_, row, key);
    store_right(bits[1], gradients_, row, key);
    const Typed left = text_.offset(scores_, text_.binary("mul", row, micro_.left_pitch()));
    print_left_store(text_, micro_, micro_.arithmetic.dtype(), bits[1], lanes_, left, key);
  }

  void store_right(const Typed& bits, const Typed& first, const Typed& row, const Typed& key) {
    if (blocking_.rounds()) {
      return text_.store(text_.cast("trunc", bits, vector_type(lanes_, "i16")),
                         at(first, row, 2 * BackwardBlocking::span_keys, key, 2));
    }
    text_.store(
        bits, at(first, row, micro_.vector_bytes(), key, blocking_.weights_panel_bytes() / lanes_));
  }

  LlvmText& text_;
  const kernel::Attention& attention_;
  const BackwardBlocking& blocking_;
  bool is_partial_;
  const MicroKernel& micro_ = blocking_.micro;
  int lanes_ = micro_.columns;
  Typed scores_ = field(offsetof(BackwardCall, scores));
  Typed slopes_ = field(offsetof(BackwardCall, slopes));
  Typed products_ = field(offsetof(BackwardCall, products));
  Typed allowed_ = field(offsetof(BackwardCall, allowed));
  Typed weights_ = field(offsetof(BackwardCall, weights));
  Typed gradients_ = field(offsetof(BackwardCall, gradients));
  Typed keys_ = field(offsetof(BackwardCall, keys));
  /// Of the row that is being printed.
  std::optional<DropoutPrinter> dropout_;
};

}  // namespace

void print_backward(LlvmText& text, const kernel::Attention& attention,
                    const BackwardBlocking& blocking) {
  for (const bool is_partial : {false, true}) {
    print_call_function(
        text,
        is_partial ? attention_functions::differentiate_partly : attention_functions::differentiate,
        [&] { BackwardPrinter(text, attention, blocking, is_partial).print(); });
  }
}

}  // namespace fusewise::host
