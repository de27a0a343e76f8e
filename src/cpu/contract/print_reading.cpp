// For each vector of lanes, a reading runs
//
//   stages, whose steps and loads are all in bounds;
//   an edge loop, which masks or clamps each load.
//
// Stages may take a shortcut through the prologue. From one whose guard fails, the edge loop does
// the rest.

#include "cpu/contract/print_reading.hpp"

#include <utility>

#include "cpu/codegen/print_access.hpp"
#include "cpu/codegen/print_indirect.hpp"
#include "cpu/codegen/print_program.hpp"
#include "cpu/codegen/widening.hpp"
#include "cpu/contract/code_table.hpp"
#include "cpu/contract/transposer.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;
using Source = Reading::Source;

class ReadingPrinter {
 public:
  ReadingPrinter(LlvmText& text, const FactorCode& factor, const Consumer& consumer)
      : text_(text),
        reading_(factor.reading),
        operands_(factor.operands),
        prologue_(widen_integers(factor.prologue)),
        consumer_(consumer),
        scalars_(load_array(offsetof(Call, scalars), factor.scalar_words)) {
    if (reading_.is_left) std::swap(lanes_along_, steps_along_);
    if (factor.shortcut && loads_only_steady(factor.shortcut->guard)) {
      stage_prologue_ = widen_integers(factor.shortcut->prologue);
      guard_ = widen_integers(factor.shortcut->guard);
    }
    for (const Source& source : reading_.sources) {
      if (!source.is_transposed) continue;
      const Typed pitch = in_bytes(source, lanes_along_.steps[source.position]);
      transposed_.push_back({source, Transposer(text, reading_, lanes_, pitch)});
      if (reading_.transposed_bits == 4 && CodeTable::is_available() && lanes_ % 16 == 0)
        transposed_.back().table.emplace(text, stage_prologue_, scalars_, source.position);
    }
    if (!consumer.take_quads || reading_.sources.size() != 1 || !reading_.transposes()) return;
    if (reading_.transposed_bits == 4 && ByteTable::is_available() && prologue_.reports.empty())
      byte_table_.emplace(text, prologue_, scalars_, reading_.sources[0].position);
    takes_quads_ = byte_table_ || factor.is_plain;
  }

  void print() {
    print_loop(text_, i64(0), lanes_along_.count, lanes_, {}, [&](const Typed& lane, Carried&) {
      lane_ = lane;
      count_ = minimum(text_.binary("sub", lanes_along_.count, lane), i64(lanes_));
      const Typed streamed = text_.binary("mul", lane, consumer_.k_multiple / streams);
      stream_row_ = text_.binary("udiv", streamed, lanes_along_.count);
      stream_lane_ = text_.binary("urem", streamed, lanes_along_.count);
      // A transposing stage clamps its lanes, so it can take the last vector too.
      const Typed whole = text_.binary("and", steps_along_.count, -unrolling());
      const Typed has_stages =
          reading_.transposes()
              ? text_.let("i1", "icmp sge {}, {}", text_.binary("add", steps_along_.first, whole),
                          reading_.stage)
              : text_.let("i1", "icmp eq {}, {}", count_, lanes_);
      end_ = text_.select(has_stages, whole, i64(0));
      for (const Transposed& each : transposed_) each.transposer.set_line_count(count_);
      transpose(find_stages(i64(0)), i64(0), 1);
      Carried carried = consumer_.start(lane);
      const Typed done = print_stages(carried);
      consumer_.finish(lane, print_edge(done, carried));
    });
  }

 private:
  static constexpr int streams = 4;

  struct Axis {
    Typed first;
    Typed count;
    Typed ahead;
    /// For each operand.
    std::vector<Typed> steps;
  };

  struct Transposed {
    const Source& source;
    Transposer transposer;
    std::optional<CodeTable> table = {};
  };

  bool loads_only_steady(const ir::Program& program) const {
    return std::ranges::all_of(reading_.sources, [&](const Source& source) {
      return source.is_steady || !program.loads(source.position);
    });
  }

  std::vector<Typed> load_array(std::size_t field, std::size_t count) {
    return load_words(text_, text_.load("ptr", field_pointer(text_, field)).name, count);
  }

  Axis load_axis(std::size_t first, std::size_t count, std::size_t ahead, std::size_t steps) {
    return {load_field(text_, first), load_field(text_, count), load_field(text_, ahead),
            load_array(steps, operands_.size())};
  }

  Typed minimum(const Typed& a, const Typed& b) { return text_.call("i64", "smin", {a, b}); }

  int unrolling() const {
    constexpr int enough = 8;
    if (!reading_.transposes()) return group_;
    return std::max(group_, std::min(Reading::square_bits / reading_.transposed_bits, enough));
  }

  /// What an operand's address gains at a position of the call.
  Typed distance(const Axis& axis, const Source& source, const Typed& position, int repeat) {
    Typed index = text_.binary("add", axis.first, position);
    if (repeat > 1) index = text_.binary("udiv", index, repeat);
    return text_.binary("mul", index, axis.steps[source.position]);
  }

  Typed address_of(const Source& source, const Typed& lane, const Typed& step) {
    const Typed start = text_.binary("add", addresses_[source.position],
                                     distance(lanes_along_, source, lane, source.lane_repeat));
    return text_.binary("add", start, distance(steps_along_, source, step, source.step_repeat));
  }

  Typed in_bytes(const Source& source, const Typed& address) {
    return operands_[source.position].bits == 4 ? text_.binary("ashr", address, 1) : address;
  }

  Typed bytes_ahead(const Source& source) {
    const auto along = [&](const Axis& axis) {
      return text_.binary("mul", axis.ahead, axis.steps[source.position]);
    };
    return in_bytes(source, text_.binary("add", along(lanes_along_), along(steps_along_)));
  }

  /// A lane that is out of bounds reads the last one's elements.
  Typed clamped(const Typed& lane) { return minimum(lane, text_.binary("sub", count_, 1)); }

  Typed load(const Source& source, const Typed& step, bool is_whole) {
    const Operand& operand = operands_[source.position];
    const bool has_masks =
        target().has_masks || (target().vector_bits == 256 && operand.bits >= 32);
    const Access access = source.access == Access::contiguous && !is_whole && !has_masks
                              ? Access::strided
                              : source.access;
    const int lanes = source.lane_repeat > 1 ? std::min(lanes_, kernel::repeat_unit) : lanes_;
    const std::string element = integer_type(std::max(operand.bits, 32));
    std::vector<Typed> parts;
    for (int first = 0; first < lanes_; first += lanes) {
      const Typed lane = first == 0 ? lane_ : text_.binary("add", lane_, clamped(i64(first)));
      const Typed address = address_of(source, lane, step);
      RowAccess row(text_, operand, access, address, lanes_along_.steps[source.position]);
      Typed part;
      row.load({i64(0), lanes, is_whole ? std::nullopt : std::optional(count_)}, {&part, 1});
      parts.push_back(operand.role == kernel::Role::index
                          ? part
                          : text_.cast("zext", part, vector_type(lanes, element)));
      if (!is_whole || access != Access::contiguous || reading_.is_left || source.is_steady)
        continue;
      if (!consumer_.reads_whole_lines) {
        prefetch(source, address);
      } else if (consumer_.k_multiple > Reading::max_streams) {
        prefetch(source, address_in_streams(source, step));
      }
    }
    return text_.concatenate(parts, element, lanes);
  }

  /// A call of `k_multiple` steps reads more rows at a time than a processor follows. This visits
  /// the same elements in a few streams, each of which takes its rows one after another.
  Typed address_in_streams(const Source& source, const Typed& step) {
    const int rows = consumer_.k_multiple / streams;
    const Typed first_row = text_.binary("mul", text_.binary("urem", step, streams), rows);
    const Typed later = text_.binary("mul", text_.binary("udiv", step, streams), lanes_);
    return address_of(source, text_.binary("add", stream_lane_, later),
                      text_.binary("add", first_row, stream_row_));
  }

  void prefetch(const Source& source, const Typed& address) {
    const Typed ahead = text_.offset(in_bytes(source, address), bytes_ahead(source));
    for (int byte = 0; 8 * byte < lanes_ * operands_[source.position].bits; byte += line_bytes)
      text_.prefetch(text_.offset(ahead, byte));
  }

  /// A last stage that is short starts earlier, and skips the steps that it has in common.
  Typed start_of_stage(const Typed& first) {
    return minimum(first, text_.binary("sub", end_, reading_.stage));
  }

  /// The stage at `first` of each transposed operand.
  std::vector<Transposer::Stage> find_stages(const Typed& first) {
    std::vector<Transposer::Stage> stages;
    for (const auto& [source, transposer, table] : transposed_) {
      const Typed step = start_of_stage(first);
      const Typed start = in_bytes(source, address_of(source, lane_, step));
      const auto bytes_of = [&](const Typed& steps) {
        const Typed bits = text_.binary("mul", steps, reading_.transposed_bits);
        return text_.binary("ashr", text_.binary("add", bits, 7), 3);
      };
      const bool has_streams = consumer_.reads_whole_lines;
      const Typed ahead =
          has_streams ? transposer.stream_distance(bytes_of(step), bytes_of(steps_along_.count))
                      : bytes_ahead(source);
      stages.push_back({first, start, text_.offset(start, ahead), has_streams});
    }
    return stages;
  }

  /// One of so many equal parts of each stage, unless it is past the end.
  void transpose(std::span<const Transposer::Stage> stages, const Typed& part, int parts) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const Transposer& transposer = transposed_[i].transposer;
      const int lanes = std::max(transposer.side(), lanes_ / parts);
      const Typed first = text_.binary("mul", part, lanes);
      const Typed end = minimum(text_.binary("add", first, lanes), i64(lanes_));
      const Typed exists = text_.let("i1", "icmp slt {}, {}", stages[i].step, end_.name);
      transposer.transpose(stages[i], first, text_.select(exists, end, i64(0)));
    }
  }

  Typed print_element(std::vector<Typed>& ports, bool is_whole, const ir::Program& program,
                      std::span<const Typed> known = {}) {
    print_program(text_, program, lanes_, scalars_, ports, known);
    const Typed& bits = ports.back();
    if (is_whole || !reading_.is_left || consumer_.k_multiple == 1) return bits;
    return text_.select(text_.lanes_below(count_, lanes_, std::identity()), bits,
                        {bits.type, "zeroinitializer"});
  }

  Typed gather_narrow(const Source& source, const Typed& step) {
    const auto all = [&](const Typed& x) { return text_.splat(x, lanes_); };
    const Typed last = all(text_.binary("sub", count_, 1));
    const Typed lanes =
        text_.call(last.type, "smin", {constant_vector(lanes_, "i64", std::identity()), last});
    const Typed offsets = text_.binary("mul", lanes, all(lanes_along_.steps[source.position]));
    return print_narrow_gather(text_,
                               text_.binary("add", all(address_of(source, lane_, step)), offsets),
                               operands_[source.position].bits, lanes_);
  }

  Typed load_steady(const Source& source, const Typed& step) {
    const Operand& operand = operands_[source.position];
    const bool is_narrow =
        operand.role == kernel::Role::load && (operand.bits == 8 || operand.bits == 16);
    if (source.access == Access::strided && is_narrow && target().has_masks)
      return gather_narrow(source, step);
    return load(source, step, !reading_.transposes());
  }

  /// The scales of the next vector's lines, as one stream.
  void prefetch_steady(const Source& source, const Typed& step) {
    const Typed next = text_.binary("add", text_.binary("add", lanes_along_.first, lane_), lanes_);
    const Typed start =
        text_.binary("add", addresses_[source.position],
                     text_.binary("mul", next, lanes_along_.steps[source.position]));
    const Typed done =
        text_.binary("mul", distance(steps_along_, source, step, source.step_repeat), lanes_);
    const Typed ahead = in_bytes(source, text_.binary("add", start, done));
    for (int byte = 0; 8 * byte < lanes_ * operands_[source.position].bits; byte += line_bytes)
      text_.prefetch(text_.offset(ahead, byte));
  }

  /// Returns the step at which they stopped.
  Typed print_stages(Carried& carried) {
    const std::size_t own_count = carried.size();
    const auto print_all = [&](Carried& outer) {
      // Each stage loads the next one's scales, so that no stage starts by waiting for its own.
      std::vector<Typed> ports(operands_.size() + 1);
      std::vector<const Source*> changing;
      for (const Source& source : reading_.sources) {
        if (!source.is_steady) continue;
        ports[source.position] = load_steady(source, i64(0));
        if (source.step_repeat == 1) continue;
        changing.push_back(&source);
        outer.push_back(ports[source.position]);
      }
      const auto print_one = [&](const Typed& first, Carried& all) {
        const Typed next =
            minimum(text_.binary("add", first, reading_.stage), text_.binary("sub", end_, 1));
        for (std::size_t i = own_count + 1; const Source* source : changing) {
          ports[source->position] = std::exchange(all[i++], load_steady(*source, next));
          if (consumer_.reads_whole_lines && source->access == Access::strided)
            prefetch_steady(*source, first);
        }
        Carried own(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(own_count));
        all[own_count] = print_stage(first, all[own_count], ports, own);
        std::ranges::copy(own, all.begin());
      };
      outer = print_loop(text_, i64(0), end_, reading_.stage, outer, print_one);
      outer.resize(own_count + 1);
    };
    carried.push_back(i64(0));
    carried = print_if(text_, text_.let("i1", "icmp sgt {}, 0", end_), carried, print_all);
    const Typed done = carried.back();
    carried.pop_back();
    return guard_ ? done : end_;
  }

  /// Whether the guard holds in every lane.
  Typed is_safe(const ir::Program& guard, std::vector<Typed> ports) {
    print_program(text_, guard, lanes_, scalars_, ports);
    return text_.let("i1", "icmp eq {}, 0",
                     text_.cast("bitcast", ports.back(), integer_type(lanes_)));
  }

  /// One round of the stage at `first`, from its own step `step`, which is the call's `position`.
  void print_elements(const Typed& first, const Typed& step, const Typed& position,
                      std::vector<Typed>& ports, const std::vector<Typed>& steady,
                      Carried& carried) {
    const bool is_whole = !reading_.transposes();
    std::vector<Typed> elements;
    for (int i = 0; i < unrolling(); ++i) {
      std::vector<Typed> known = steady;
      for (auto& [source, transposer, table] : transposed_) {
        const Typed loaded = transposer.load(first, step, i);
        ports[source.position] = transposer.isolate(loaded);
        if (table) table->look_up(loaded, lanes_, known);
      }
      for (const Source& source : reading_.sources) {
        if (source.is_steady || source.is_transposed) continue;
        ports[source.position] = load(source, text_.binary("add", position, i), is_whole);
      }
      elements.push_back(print_element(ports, is_whole, stage_prologue_, known));
      if (std::ssize(elements) < group_) continue;
      consumer_.take(lane_, text_.binary("add", position, i + 1 - group_), elements, carried);
      elements.clear();
    }
  }

  /// The same for integers that can stay side by side in their words.
  void print_quads(const Typed& first, const Typed& step, const Typed& position, Carried& carried) {
    for (int i = 0; i < unrolling();) {
      const Typed words = transposed_[0].transposer.load(first, step, i);
      for (const Typed& quads :
           byte_table_ ? byte_table_->look_up(words, lanes_) : Carried{words}) {
        consumer_.take_quads(text_.binary("add", position, i), quads, carried);
        i += 4;
      }
    }
  }

  Typed print_stage(const Typed& first, const Typed& done, std::vector<Typed> ports,
                    Carried& carried) {
    const Typed start = start_of_stage(first);
    Typed runs{"i1", "true"};
    if (guard_) {
      runs = text_.binary("and", text_.let("i1", "icmp eq {}, {}", done, first.name),
                          is_safe(*guard_, ports));
    }
    const std::vector<Typed> steady =
        print_available(text_, stage_prologue_, lanes_, scalars_, ports);
    // The next stage is transposed bit by bit, while a chain of FMAs leaves the processor idle.
    const std::vector<Transposer::Stage> next =
        find_stages(text_.binary("add", first, reading_.stage));
    const auto print_steps = [&](const Typed& step, Carried& own) {
      transpose(next, text_.binary("udiv", step, unrolling()), reading_.stage / unrolling());
      const Typed position = text_.binary("add", start, step);
      takes_quads_ ? print_quads(first, step, position, own)
                   : print_elements(first, step, position, ports, steady, own);
      consumer_.reach(lane_, text_.binary("add", position, unrolling()), own);
    };
    const Typed begin = text_.select(runs, text_.binary("sub", first, start), i64(reading_.stage));
    carried = print_loop(text_, begin, i64(reading_.stage), unrolling(), carried, print_steps);
    return text_.select(runs, text_.binary("add", start, reading_.stage), done);
  }

  Carried print_edge(const Typed& first, const Carried& carried) {
    const int multiple = reading_.is_left ? 1 : consumer_.k_multiple;
    const Typed last = text_.binary("sub", steps_along_.count, 1);
    const Typed end = text_.binary("and", text_.binary("add", last, multiple), -multiple);
    return print_loop(text_, first, end, group_, carried, [&](const Typed& step, Carried& own) {
      std::vector<Typed> ports(operands_.size() + 1), elements;
      for (int i = 0; i < group_; ++i) {
        const Typed position = text_.binary("add", step, i);
        const Typed in_bounds = multiple == 1 ? position : minimum(position, last);
        for (const Source& source : reading_.sources)
          ports[source.position] = load(source, in_bounds, /*is_whole=*/false);
        Typed& bits = elements.emplace_back(print_element(ports, /*is_whole=*/false, prologue_));
        if (multiple == 1) continue;
        bits = text_.select(text_.let("i1", "icmp sle {}, {}", position, last.name), bits,
                            {bits.type, "zeroinitializer"});
      }
      consumer_.take(lane_, step, elements, own);
      consumer_.reach(lane_, text_.binary("add", step, group_), own);
    });
  }

  LlvmText& text_;
  const Reading& reading_;
  std::span<const Operand> operands_;
  ir::Program prologue_;
  ir::Program stage_prologue_ = prologue_;
  std::optional<ir::Program> guard_;
  const Consumer& consumer_;
  int lanes_ = consumer_.lanes;
  int group_ = consumer_.group;
  std::vector<Typed> scalars_;
  std::vector<Typed> addresses_ = load_array(offsetof(Call, addresses), operands_.size());
  Axis lanes_along_ = load_axis(offsetof(Call, first_line), offsetof(Call, lines),
                                offsetof(Call, lines_ahead), offsetof(Call, line_steps));
  Axis steps_along_ = load_axis(offsetof(Call, first_k), offsetof(Call, k), offsetof(Call, k_ahead),
                                offsetof(Call, k_steps));
  std::vector<Transposed> transposed_;
  std::optional<ByteTable> byte_table_;
  bool takes_quads_ = false;
  /// The vector's first lane, and how many of its lanes are in bounds.
  Typed lane_;
  Typed count_;
  /// Where the first stream has got to by then.
  Typed stream_row_;
  Typed stream_lane_;
  /// The step at which its stages end.
  Typed end_;
};

}  // namespace

void print_reading(LlvmText& text, const FactorCode& factor, const Consumer& consumer) {
  ReadingPrinter(text, factor, consumer).print();
}

}  // namespace fusewise::host
