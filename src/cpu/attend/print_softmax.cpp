#include "cpu/attend/print_softmax.hpp"

#include <limits>

#include "cpu/attend/functions.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/codegen/print_traced.hpp"
#include "cpu/contract/packing.hpp"
#include "ops/casts.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"

namespace fusewise::host {
namespace {

using kernel::weight_sums;
using RowVisitor = std::function<void(const Typed& row, Carried&)>;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// What belongs to a whole row is a vector of one lane.
class SoftmaxPrinter {
 public:
  SoftmaxPrinter(LlvmText& text, const kernel::Attention& attention,
                 const AttentionBlocking& blocking, const ir::Program& weight,
                 std::size_t result_port)
      : text_(text),
        attention_(attention),
        blocking_(blocking),
        weight_(weight),
        result_port_(result_port) {}

  void print_hide() {
    for_each_row({}, [&](const Typed& row, Carried&) {
      const Typed scores = scores_of(row);
      const Typed allowed = row_of(offsetof(SoftmaxCall, allowed), row, blocking_.span_keys);
      print_loop(text_, first_key_, end_key_, lanes_, {}, [&](const Typed& key, Carried&) {
        const Typed bytes = text_.load(vector_type(lanes_, "i8"), text_.offset(allowed, key));
        const Typed shows =
            text_.let(vector_type(lanes_, "i1"), "icmp ne {}, zeroinitializer", bytes);
        const Typed place = word_at(scores, key);
        text_.store(text_.select(shows, load(place, lanes_), constant(-infinity, lanes_)), place);
      });
    });
  }

  void print_raise() {
    const Typed has_sums =
        text_.let("i1", "icmp ne {}, 0", load_field(text_, offsetof(SoftmaxCall, has_sums)));
    for_each_row({}, [&](const Typed& row, Carried&) {
      const Typed sums = sums_of(row), place = word_at(sums, RowSums::reference);
      const Typed greatest =
          fold_halves(greatest_of(row, first_key_, end_key_), register_lanes_, 1);
      const Typed reference = text_.select(has_sums, load(place, 1), constant(lowest(), 1));
      const Typed moves = exceeds(greatest, reference, 1);
      text_.store(text_.select(moves, greatest, reference), place);
      text_.store(text_.select(has_sums, load(sums, weight_sums), constant(0, weight_sums)), sums);
      const Typed scales = text_.binary("and", has_sums, text_.cast("bitcast", moves, "i1"));
      print_if(text_, scales, {}, [&](Carried&) {
        const Typed factor = weight(exponent(reference, greatest, 1), 1);
        text_.store(text_.binary("fmul", load(sums, weight_sums), spread(factor, weight_sums)),
                    sums);
        for_each_vector_of_values([&](const Typed& word) {
          const Typed values = word_at(sums, word);
          text_.store(
              text_.binary("fmul", load(values, register_lanes_), spread(factor, register_lanes_)),
              values);
        });
      });
    });
  }

  void print_weigh() {
    const Typed end = find_next_move();
    text_.store(end, field_pointer(text_, offsetof(SoftmaxCall, end_key)));
    for_each_row({}, [&](const Typed& row, Carried&) {
      const Typed scores = scores_of(row), sums = sums_of(row);
      const auto exponent_of = exponents_from(load(word_at(sums, RowSums::reference), 1));
      std::optional<DropoutPrinter> dropout;
      if (attention_.has_dropout())
        dropout.emplace(text_, offsetof(SoftmaxCall, dropout), row, lanes_);
      const auto weigh_vector = [&](const Typed& key, Carried& partial) {
        Typed weights = weight(exponent_of(load(word_at(scores, key), lanes_)), lanes_);
        for (int first = 0; first < lanes_; first += weight_sums)
          partial[0] = text_.binary("fadd", partial[0], lanes_of(weights, first, weight_sums));
        if (dropout) weights = text_.select(dropout->keeps(key), weights, constant(0, lanes_));
        pack(weights, scores, text_.binary("sub", key, first_key_));
      };
      text_.store(
          print_loop(text_, first_key_, end, lanes_, {load(sums, weight_sums)}, weigh_vector)[0],
          sums);
    });
  }

  void print_merge() {
    const Typed unit = scale_field(offsetof(SoftmaxCall, unit));
    for_each_row({}, [&](const Typed& row, Carried&) {
      const Typed sums = sums_of(row);
      const Typed totals = row_of(offsetof(SoftmaxCall, totals), row, blocking_.sums_pitch);
      const Typed own = load(word_at(sums, RowSums::reference), 1);
      const Typed earlier = load(word_at(totals, RowSums::reference), 1);
      const Typed reference = greater(own, earlier, 1);
      text_.store(reference, word_at(totals, RowSums::reference));
      text_.store(text_.binary("fmul", reference, unit),
                  word_at(totals, RowSums::scaled_reference));

      const Typed both = text_.concatenate(std::array{own, earlier}, word_, 1);
      const Typed factors = weight(exponent(both, spread(reference, 2), 2), 2);
      const auto add = [&](const Typed& sum, const Typed& place, int lanes) {
        const Typed total =
            text_.binary("fmul", load(place, lanes), spread(lanes_of(factors, 1, 1), lanes));
        text_.store(text_.call(sum.type, "fma", {sum, spread(factors, lanes), total}), place);
      };
      add(add_pairwise(load(sums, weight_sums)), totals, 1);
      for_each_vector_of_values([&](const Typed& word) {
        add(load(word_at(sums, word), register_lanes_), word_at(totals, word), register_lanes_);
      });
    });
  }

 private:
  std::string vector(int lanes) const { return vector_type(lanes, word_); }
  Typed load(const Typed& pointer, int lanes) { return text_.load(vector(lanes), pointer); }

  double lowest() const {
    return word_bytes_ == 8 ? std::numeric_limits<double>::lowest()
                            : std::numeric_limits<float>::lowest();
  }

  Typed constant(double x, int lanes) const {
    return {vector(lanes),
            fmt::format("splat ({} 0x{:016X})", word_, std::bit_cast<std::uint64_t>(x))};
  }

  Typed spread(const Typed& x, int lanes) {
    return text_.shuffle(x, x, word_, lanes, [](int) { return 0; });
  }

  Typed lanes_of(const Typed& x, int first, int count) {
    return text_.shuffle(x, x, word_, count, [&](int i) { return first + i; });
  }

  Typed scale_field(std::size_t offset) {
    return text_.cast("fptrunc", text_.load("<1 x double>", field_pointer(text_, offset)),
                      vector(1));
  }

  Typed word_at(const Typed& row, const Typed& word) {
    return text_.offset(row, text_.binary("mul", word, word_bytes_));
  }
  Typed word_at(const Typed& row, std::int64_t word) {
    return text_.offset(row, word * word_bytes_);
  }

  Typed row_of(std::size_t field, const Typed& row, std::int64_t pitch) {
    return text_.offset(load_field(text_, field), text_.binary("mul", row, pitch));
  }
  Typed scores_of(const Typed& row) {
    return row_of(offsetof(SoftmaxCall, scores), row, blocking_.left_pitch);
  }
  Typed sums_of(const Typed& row) {
    return row_of(offsetof(SoftmaxCall, sums), row, blocking_.sums_pitch);
  }

  Carried for_each_row(Carried carried, const RowVisitor& visit) {
    return print_loop(text_, i64(0), rows_, 1, std::move(carried), visit);
  }

  void for_each_vector_of_values(const std::function<void(const Typed& word)>& visit) {
    print_loop(text_, i64(RowSums::values), i64(RowSums::values + blocking_.value_columns),
               register_lanes_, {}, [&](const Typed& word, Carried&) { visit(word); });
  }

  Typed is_greater(const Typed& a, const Typed& b, int lanes) {
    return text_.let(vector_type(lanes, "i1"), "fcmp ogt {}, {}", a, b.name);
  }

  /// It is `b` if `a` is NaN.
  Typed greater(const Typed& a, const Typed& b, int lanes) {
    return text_.select(is_greater(a, b, lanes), a, b);
  }

  /// Keeps the greater of each two lanes, until so many are left.
  Typed fold_halves(Typed x, int lanes, int left) {
    for (lanes /= 2; lanes >= left; lanes /= 2)
      x = greater(lanes_of(x, lanes, lanes), lanes_of(x, 0, lanes), lanes);
    return x;
  }

  Typed add_pairwise(Typed x) {
    for (int lanes = weight_sums / 2; lanes >= 1; lanes /= 2) {
      const Typed even = text_.shuffle(x, x, word_, lanes, [](int i) { return 2 * i; });
      x = text_.binary("fadd", even,
                       text_.shuffle(x, x, word_, lanes, [](int i) { return 2 * i + 1; }));
    }
    return x;
  }

  /// A register whose greatest lane is the greatest of these scores that is not NaN.
  Typed greatest_of(const Typed& row, const Typed& first, const Typed& end) {
    const Typed scores = scores_of(row);
    const auto take = [&](const Typed& key, Carried& greatest) {
      greatest[0] = greater(load(word_at(scores, key), lanes_), greatest[0], lanes_);
    };
    return fold_halves(
        print_loop(text_, first, end, lanes_, {constant(-infinity, lanes_)}, take)[0], lanes_,
        register_lanes_);
  }

  Typed exponent(const Typed& x, const Typed& reference, int lanes) {
    return text_.binary("fmul", text_.binary("fsub", x, reference), spread(rate_, lanes));
  }

  Typed exceeds(const Typed& x, const Typed& reference, int lanes) {
    return is_greater(exponent(x, reference, lanes), constant(kernel::max_log2_weight, lanes),
                      lanes);
  }

  /// The start of the first block, after the one at `first_key_`, that moves a reference. A lane
  /// exceeds the limit if and only if the greatest does, so the lanes need not be combined.
  Typed find_next_move() {
    const int block = attention_.block_keys();
    const auto test_block = [&](const Typed& first, Carried& stop) {
      const Typed end = text_.call("i64", "smin", {text_.binary("add", first, block), stop[0]});
      const auto test_row = [&](const Typed& row, Carried& any) {
        const Typed reference = load(word_at(sums_of(row), RowSums::reference), 1);
        const Typed moves = exceeds(greatest_of(row, first, end),
                                    spread(reference, register_lanes_), register_lanes_);
        any[0] = text_.binary("or", any[0], text_.cast("bitcast", moves, any[0].type));
      };
      const Typed any = for_each_row({{integer_type(register_lanes_), "0"}}, test_row)[0];
      stop[0] = text_.select(text_.let("i1", "icmp ne {}, 0", any), first, stop[0]);
    };
    const Typed second = text_.binary("add", text_.binary("and", first_key_, -block), block);
    return print_loop(text_, second, end_key_, block, {end_key_}, test_block)[0];
  }

  /// What takes a row's scores to the logarithms of their weights.
  std::function<Typed(const Typed&)> exponents_from(const Typed& reference) {
    if (attention_.dtype == attention_.compute_dtype()) {
      return [this, all = spread(reference, lanes_)](const Typed& scores) {
        return exponent(scores, all, lanes_);
      };
    }
    // One formula serves whether or not the reference is folded.
    const std::vector<Typed> terms =
        print_traced(text_, 1, {reference, rate_}, [](const Values& x) -> Values {
          const ir::Value folded = x[0] * x[1];
          const ir::Value folds = ops::abs(folded) <= kernel::max_folded_reference;
          return {select(folds, 0, x[0]), select(folds, -folded, 0)};
        });
    return [this, before = spread(terms[0], lanes_),
            after = spread(terms[1], lanes_)](const Typed& scores) {
      return text_.call(scores.type, "fma",
                        {text_.binary("fsub", scores, before), spread(rate_, lanes_), after});
    };
  }

  Typed weight(const Typed& x, int lanes) {
    std::vector<Typed> ports(result_port_ + kernel::Attention::own_ports);
    Typed& port = ports[result_port_];
    port = text_.cast("bitcast", x, vector_type(lanes, integer_type(8 * word_bytes_)));
    print_program(text_, weight_, lanes, {}, ports);
    return text_.cast("bitcast", port, x.type);
  }

  /// Only the tensor cores' steps need a weight to be rounded.
  void pack(const Typed& weights, const Typed& row, const Typed& key) {
    const DType dtype = blocking_.micro.arithmetic.dtype();
    if (dtype == attention_.compute_dtype()) return text_.store(weights, word_at(row, key));
    const Typed bits = print_traced(text_, lanes_, {weights}, [&](const Values& x) -> Values {
      return {ops::encode(ops::cast({float32, x[0]}, dtype)).bits};
    })[0];
    print_left_store(text_, blocking_.micro, dtype, bits, lanes_, row, key);
  }

  LlvmText& text_;
  const kernel::Attention& attention_;
  const AttentionBlocking& blocking_;
  const ir::Program& weight_;
  std::size_t result_port_;
  std::string_view word_ = blocking_.micro.word();
  int word_bytes_ = blocking_.word_bytes();
  int lanes_ = blocking_.lanes;
  int register_lanes_ = blocking_.register_lanes();
  Typed rows_ = load_field(text_, offsetof(SoftmaxCall, rows));
  Typed first_key_ = load_field(text_, offsetof(SoftmaxCall, first_key));
  Typed end_key_ = load_field(text_, offsetof(SoftmaxCall, end_key));
  Typed rate_ = scale_field(offsetof(SoftmaxCall, rate));
};

}  // namespace

void print_softmax(LlvmText& text, const kernel::Attention& attention,
                   const AttentionBlocking& blocking, const ir::Program& weight,
                   std::size_t result_port) {
  const auto add = [&](std::size_t number, void (SoftmaxPrinter::*print)()) {
    print_call_function(text, number, [&] {
      SoftmaxPrinter printer(text, attention, blocking, weight, result_port);
      (printer.*print)();
    });
  };
  if (attention.has(kernel::Part::mask))
    add(attention_functions::hide, &SoftmaxPrinter::print_hide);
  add(attention_functions::raise, &SoftmaxPrinter::print_raise);
  add(attention_functions::weigh, &SoftmaxPrinter::print_weigh);
  add(attention_functions::merge, &SoftmaxPrinter::print_merge);
}

}  // namespace fusewise::host
