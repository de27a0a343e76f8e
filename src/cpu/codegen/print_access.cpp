#include "cpu/codegen/print_access.hpp"

#include <bit>
#include <numeric>

#include "cpu/runtime/target.hpp"

namespace fusewise::host {

using kernel::Role;

namespace {

/// The lane of an element that belongs to none.
constexpr int no_lane = 255;

/// In elements, or 0 if the access has none that is constant.
int rising_step(Access access) {
  if (access == Access::contiguous) return 1;
  if (access < Access::every_second || access > Access::every_fourth) return 0;
  return 2 + static_cast<int>(access) - static_cast<int>(Access::every_second);
}

}  // namespace

RowAccess::RowAccess(LlvmText& text, const kernel::Operand& operand, Access access, Typed row,
                     Typed step)
    : text_(text),
      operand_(operand),
      access_(access == Access::staged ? Access::contiguous : access),
      row_(std::move(row)),
      step_(std::move(step)) {
  if (operand.role == Role::index) return;
  start_ = access == Access::broadcast ? load_one(row_) : text_.cast("inttoptr", row_, "ptr");
}

bool RowAccess::can_mask(const kernel::Operand& operand, Access access) {
  if (!target().has_masks) return false;
  return operand.role != Role::store || (operand.bits != 4 && access != Access::strided);
}

int RowAccess::vector_alignment(int lanes) const {
  return std::gcd(lanes * bytes_per_column(), target().vector_bits / 8);
}

void RowAccess::allow_streaming(const Typed& wanted, const Typed& first, int lanes) {
  if (access_ != Access::contiguous || is_nibbles() || vector_alignment(lanes) < 8) return;
  const Typed address = text_.binary("add", row_, text_.binary("mul", first, bytes_per_column()));
  const Typed excess = text_.binary("and", address, vector_alignment(lanes) - 1);
  streams_ = text_.binary("and", wanted, text_.let("i1", "icmp eq {}, 0", excess));
  streaming_lanes_ = lanes;
}

Typed RowAccess::pointer_at(const Typed& column, int bytes_apart, int bytes_before) {
  const Typed offset = text_.binary("sub", text_.binary("mul", column, bytes_apart), bytes_before);
  return text_.let("ptr", "getelementptr i8, {}, {}", start_, offset);
}

Typed RowAccess::lane_mask(const Columns& columns, int count, const LaneOf& lane_of) {
  return text_.lanes_below(columns.count.value(), count, lane_of);
}

/// Masked accesses fill whole registers. LLVM 19 would widen a shorter one itself, but it loses
/// the zeros at the end of the mask when it spills it, and the access then passes its end.
int RowAccess::masked_length(int count) const {
  return std::max<int>(std::bit_ceil(static_cast<unsigned>(count)), 128 / operand_.bits);
}

std::optional<Typed> RowAccess::access_mask(const Columns& columns, int count,
                                            const LaneOf& lane_of) {
  if (!columns.count) return std::nullopt;
  return lane_mask(columns, masked_length(count),
                   [&](int i) { return i < count ? lane_of(i) : no_lane; });
}

std::optional<Typed> RowAccess::contiguous_mask(const Columns& columns) {
  return access_mask(columns, columns.lanes * operand_.fields, [&](int i) {
    return access_ == Access::reversed ? columns.lanes - 1 - i : i / operand_.fields;
  });
}

Typed RowAccess::resize(const Typed& vector, int from, int to) {
  if (from == to) return vector;
  return text_.shuffle(vector, vector, element(), to, [&](int i) { return i % from; });
}

Typed RowAccess::reverse(const Typed& vector, int lanes) {
  return text_.shuffle(vector, vector, element(), lanes, [&](int i) { return lanes - 1 - i; });
}

/// Visits the address of each lane. Lanes past the end repeat the last address.
void RowAccess::for_each_lane(const Columns& columns,
                              const std::function<void(int, const Typed&)>& visit) {
  Typed address = text_.binary("add", row_, text_.binary("mul", columns.first, step_));
  for (int lane = 0; lane < columns.lanes; ++lane) {
    if (lane > 0) {
      const Typed next = text_.binary("add", address, step_);
      address = columns.count
                    ? text_.select(text_.let("i1", "icmp ugt {}, {}", *columns.count, lane), next,
                                   address)
                    : next;
    }
    visit(lane, address);
  }
}

std::vector<Typed> RowAccess::lines(const Columns& columns) {
  const int bytes_apart = bytes_per_column() * rising_step(access_);
  const Typed first = text_.binary("add", row_, text_.binary("mul", columns.first, bytes_apart));
  std::vector<Typed> addresses;
  for (int offset = 0; offset < columns.lanes * bytes_apart; offset += line_bytes) {
    addresses.push_back(text_.binary("add", first, offset));
  }
  return addresses;
}

void RowAccess::load(const Columns& columns, std::span<Typed> fields) {
  const int lanes = columns.lanes, bytes = bytes_per_column();
  if (operand_.role == Role::index) {
    fields[0] = load_index(columns);
  } else if (access_ == Access::broadcast) {
    fields[0] = text_.splat(start_, lanes);
  } else if (access_ == Access::strided || (is_nibbles() && (lanes == 1 || columns.count))) {
    fields[0] = gather(columns);
  } else if (is_nibbles()) {
    fields[0] = load_packed_nibbles(columns);
  } else if (access_ == Access::reversed) {
    const Typed pointer = pointer_at(columns.first, -bytes, (lanes - 1) * bytes);
    fields[0] = reverse(load_vector(pointer, lanes, contiguous_mask(columns)), lanes);
  } else if (access_ != Access::contiguous) {
    fields[0] = load_stepped(columns, rising_step(access_));
  } else {
    const Typed all = load_vector(pointer_at(columns.first, bytes), lanes * operand_.fields,
                                  contiguous_mask(columns));
    for (int field = 0; field < operand_.fields; ++field)
      fields[field] = deinterleave(all, lanes, field);
  }
}

Typed RowAccess::load_where(const Columns& columns, const Typed& mask) {
  const bool is_reversed = access_ == Access::reversed;
  const int lanes = columns.lanes, bytes = bytes_per_column();
  const int step = is_reversed ? 1 : rising_step(access_), count = lanes * step;
  const auto turned = [&](int lane) { return is_reversed ? lanes - 1 - lane : lane; };
  const Typed spread =
      text_.shuffle(mask, {mask.type, "zeroinitializer"}, "i1", masked_length(count),
                    [&](int i) { return i < count && i % step == 0 ? turned(i / step) : lanes; });
  const Typed pointer = is_reversed ? pointer_at(columns.first, -bytes, (lanes - 1) * bytes)
                                    : pointer_at(columns.first, step * bytes);
  const Typed all = load_vector(pointer, count, spread);
  return text_.shuffle(all, all, element(), lanes, [&](int i) { return turned(i) * step; });
}

Typed RowAccess::deinterleave(const Typed& all, int lanes, int field) {
  const int count = operand_.fields;
  if (count == 1) return all;
  if (operand_.bits != 16 || count % 2 != 0) {
    return text_.shuffle(all, all, element(), lanes, [&](int i) { return i * count + field; });
  }
  // Shuffles of 16 bits are slow, and most programs widen their result again.
  const Typed pairs = text_.cast("bitcast", all, vector_type(lanes * count / 2, "i32"));
  const Typed pair =
      text_.shuffle(pairs, pairs, "i32", lanes, [&](int i) { return (i * count + field) / 2; });
  return text_.cast("trunc",
                    text_.binary("lshr", pair, uniform_vector(lanes, "i32", field % 2 * 16)),
                    vector_type(lanes, element()));
}

Typed RowAccess::load_one(const Typed& address) {
  if (!is_nibbles()) {
    return text_.let(element(), "load {}, {}, align 1", element(),
                     text_.cast("inttoptr", address, "ptr"));
  }
  const Typed pointer = text_.cast("inttoptr", text_.binary("lshr", address, 1), "ptr");
  const Typed shift =
      text_.binary("shl", text_.binary("and", text_.cast("trunc", address, "i8"), 1), 2);
  return text_.binary("and", text_.binary("lshr", text_.let("i8", "load i8, {}", pointer), shift),
                      15);
}

Typed RowAccess::load_vector(const Typed& pointer, int count, const std::optional<Typed>& mask) {
  const int length = mask ? masked_length(count) : count;
  const std::string type = vector_type(length, element());
  if (!mask) return text_.let(type, "load {}, {}, align 1", type, pointer);
  return resize(
      text_.call(type, "masked.load", {pointer, {"i32", "1"}, *mask, {type, "zeroinitializer"}}),
      length, count);
}

Typed RowAccess::load_index(const Columns& columns) {
  const Typed first = text_.binary("add", row_, text_.binary("mul", columns.first, step_));
  const Typed lanes = constant_vector(columns.lanes, "i64", [](int i) { return i; });
  Typed indices = text_.binary("add", text_.splat(first, columns.lanes),
                               text_.binary("mul", text_.splat(step_, columns.lanes), lanes));
  if (!columns.count) return indices;
  return text_.select(lane_mask(columns, columns.lanes, std::identity{}), indices,
                      {indices.type, "zeroinitializer"});
}

/// Loads the gaps too, but not the one after the last element, which may be past the memory's end.
Typed RowAccess::load_stepped(const Columns& columns, int step) {
  const int count = columns.lanes * step;
  const auto lane_of = [&](int i) { return i % step == 0 ? i / step : no_lane; };
  const Typed mask = access_mask(columns, count, lane_of)
                         .value_or(constant_vector(masked_length(count), "i1", [&](int i) {
                           return i <= count - step ? 1 : 0;
                         }));
  const Typed all = load_vector(pointer_at(columns.first, step * bytes_per_column()), count, mask);
  return text_.shuffle(all, all, element(), columns.lanes, [&](int i) { return i * step; });
}

Typed RowAccess::load_packed_nibbles(const Columns& columns) {
  const int bytes = columns.lanes / 2;
  const Typed address = text_.binary("lshr", text_.binary("add", row_, columns.first), 1);
  const Typed packed = load_vector(text_.cast("inttoptr", address, "ptr"), bytes, std::nullopt);
  const std::array halves{text_.binary("and", packed, uniform_vector(bytes, "i8", 15)),
                          text_.binary("lshr", packed, uniform_vector(bytes, "i8", 4))};
  return interleave(halves, bytes);
}

Typed RowAccess::gather(const Columns& columns) {
  Typed vector{vector_type(columns.lanes, element()), "poison"};
  for_each_lane(columns, [&](int lane, const Typed& address) {
    vector =
        text_.let(vector.type, "insertelement {}, {}, i32 {}", vector, load_one(address), lane);
  });
  return vector;
}

void RowAccess::store(const Columns& columns, std::span<const Typed> fields) {
  const int lanes = columns.lanes, bytes = bytes_per_column();
  if (access_ == Access::strided || (is_nibbles() && lanes == 1)) {
    for_each_lane(columns, [&](int lane, const Typed& address) {
      store_one(address, text_.let(element(), "extractelement {}, i32 {}", fields[0], lane));
    });
  } else if (is_nibbles()) {
    store_packed_nibbles(columns, fields[0]);
  } else if (access_ == Access::reversed) {
    store_vector(pointer_at(columns.first, -bytes, (lanes - 1) * bytes), reverse(fields[0], lanes),
                 columns);
  } else {
    store_vector(pointer_at(columns.first, bytes), interleave(fields, lanes), columns);
  }
}

void RowAccess::store_one(const Typed& address, const Typed& value) {
  if (!is_nibbles()) {
    text_.line("store {}, {}, align 1", value, text_.cast("inttoptr", address, "ptr"));
    return;
  }
  // Another thread may be writing the other half of the byte.
  const Typed pointer = text_.cast("inttoptr", text_.binary("lshr", address, 1), "ptr");
  const Typed shift =
      text_.binary("shl", text_.binary("and", text_.cast("trunc", address, "i8"), 1), 2);
  const Typed change = text_.binary("shl", text_.binary("xor", load_one(address), value), shift);
  text_.let("i8", "atomicrmw xor {}, {} monotonic", pointer, change);
}

void RowAccess::store_vector(const Typed& pointer, const Typed& vector, const Columns& columns) {
  const int lanes = columns.lanes;
  if (const auto mask = contiguous_mask(columns)) {
    const int count = lanes * operand_.fields;
    text_.call("void", "masked.store",
               {resize(vector, count, masked_length(count)), pointer, {"i32", "1"}, *mask});
    return;
  }
  if (columns.active) return store_active_lanes(pointer, vector, lanes, *columns.active);
  if (lanes != streaming_lanes_) {
    text_.line("store {}, {}, align 1", vector, pointer);
    return;
  }
  const std::string past_cache = text_.fresh("stream"), into_cache = text_.fresh("keep"),
                    stored = text_.fresh("stored");
  text_.declare("!0 = !{i32 1}");
  text_.line("br {}, label %{}, label %{}", streams_, past_cache, into_cache);
  text_.begin_block(past_cache);
  text_.line("store {}, {}, align {}, !nontemporal !0", vector, pointer, vector_alignment(lanes));
  text_.line("br label %{}", stored);
  text_.begin_block(into_cache);
  text_.line("store {}, {}, align 1", vector, pointer);
  text_.line("br label %{}", stored);
  text_.begin_block(stored);
}

void RowAccess::store_active_lanes(const Typed& pointer, const Typed& vector, int lanes,
                                   const ActiveLanes& active) {
  const std::string whole = text_.fresh("whole"), some = text_.fresh("some"),
                    stored = text_.fresh("stored");
  const bool may_stream = streaming_lanes_ != 0;
  const Typed needs_care =
      may_stream ? text_.binary("or", active.is_in_place, streams_) : active.is_in_place;
  const Typed is_partial = text_.let("i1", "icmp ne {}, {}", active.count, lanes);
  text_.line("br {}, label %{}, label %{}", text_.binary("and", needs_care, is_partial), some,
             whole);
  text_.begin_block(whole);
  text_.line("store {}, {}, align 1", vector, pointer);
  text_.line("br label %{}", stored);

  text_.begin_block(some);
  if (may_stream) {
    const std::string copy = text_.fresh("copy"), blend = text_.fresh("blend");
    text_.line("br {}, label %{}, label %{}", streams_, copy, blend);
    text_.begin_block(copy);
    copy_active_lanes(pointer, vector, active);
    text_.line("br label %{}", stored);
    text_.begin_block(blend);
  }
  blend_active_lanes(pointer, vector, lanes, active);
  text_.line("br label %{}", stored);
  text_.begin_block(stored);
}

/// Reading back what has just bypassed the cache would wait for memory.
void RowAccess::copy_active_lanes(const Typed& pointer, const Typed& vector,
                                  const ActiveLanes& active) {
  const Typed offset = text_.binary("mul", active.first, bytes_per_column());
  const auto within = [&](const Typed& start) {
    return text_.let("ptr", "getelementptr i8, {}, {}", start, offset);
  };
  text_.line("store {}, {}, align 1", vector, active.buffer);
  text_.call("void", "memcpy",
             {within(pointer),
              within(active.buffer),
              text_.binary("mul", active.count, bytes_per_column()),
              {"i1", "false"}});
}

/// The other lanes belong to this thread too, so they may be written back as they are.
void RowAccess::blend_active_lanes(const Typed& pointer, const Typed& vector, int lanes,
                                   const ActiveLanes& active) {
  const int count = lanes * operand_.fields;
  const Typed numbers = constant_vector(count, element(), [&](int i) {
    return access_ == Access::reversed ? lanes - 1 - i : i / operand_.fields;
  });
  const auto spread = [&](const Typed& x) {
    return text_.splat(text_.cast("trunc", x, element()), count);
  };
  const Typed is_active =
      text_.let(vector_type(count, "i1"), "icmp ult {}, {}",
                text_.binary("sub", numbers, spread(active.first)), spread(active.count).name);
  text_.line("store {}, {}, align 1",
             text_.select(is_active, vector, load_vector(pointer, count, std::nullopt)), pointer);
}

void RowAccess::store_packed_nibbles(const Columns& columns, const Typed& nibbles) {
  const int bytes = columns.lanes / 2;
  const Typed pairs = text_.cast("bitcast", nibbles, vector_type(bytes, "i16"));
  const Typed joined =
      text_.binary("or", pairs, text_.binary("lshr", pairs, uniform_vector(bytes, "i16", 4)));
  const Typed address = text_.binary("lshr", text_.binary("add", row_, columns.first), 1);
  text_.line("store {}, {}, align 1", text_.cast("trunc", joined, vector_type(bytes, "i8")),
             text_.cast("inttoptr", address, "ptr"));
}

Typed RowAccess::interleave(std::span<const Typed> fields, int lanes) {
  const int count = static_cast<int>(fields.size());
  if (count == 1) return fields[0];
  // Joins the fields end to end, two at a time; this is the form that LLVM lowers best.
  std::vector<Typed> parts(fields.begin(), fields.end());
  for (int length = lanes; parts.size() > 2; length *= 2) {
    std::vector<Typed> joined;
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      joined.push_back(text_.shuffle(parts[i], parts[std::min(i + 1, parts.size() - 1)], element(),
                                     2 * length, [](int lane) { return lane; }));
    }
    parts = std::move(joined);
  }
  return text_.shuffle(parts[0], parts[1], element(), lanes * count,
                       [&](int i) { return i % count * lanes + i / count; });
}

}  // namespace fusewise::host
