#include "graph/input.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

#include "core/arena.hpp"
#include "core/fail.hpp"
#include "core/fork_safe_mutex.hpp"
#include "graph/graph.hpp"

namespace fusewise {

/// Most inputs die before the next write, so they wait in a list and are sorted only if many do
/// not.
class Input::Index {
 public:
  static Index& instance() {
    static auto& index = *new Index;
    return index;
  }
  static std::unique_lock<std::mutex> lock() { return std::unique_lock(fork_safe_mutex<Index>()); }

  bool is_empty() const { return size_.load(std::memory_order_relaxed) == 0; }

  // The rest need the lock.

  void add(Input& input) {
    recent_.push_back(&input);
    input.place_ = recent_.size() - 1;
    input.serial_ = ++serials_;
    size_.store(recent_.size() + sorted_.size(), std::memory_order_relaxed);
  }

  void remove(const Input& input) {
    if (input.place_ == in_sorted) {
      sorted_.erase(entry_of(input));
    } else if (input.place_ != absent) {
      recent_.back()->place_ = input.place_;
      recent_[input.place_] = recent_.back();
      recent_.pop_back();
    }
    input.place_ = absent;
    size_.store(recent_.size() + sorted_.size(), std::memory_order_relaxed);
  }

  /// The inputs that read an element of any of `targets`, in order of their serials.
  std::vector<const Input*> find(std::span<const Tensor> targets) {
    std::vector<const Input*> near;
    if (targets.size() == 1) {
      add_near(targets[0].internals().footprint().range(), near);
    } else {
      for (const BitRange range : merged_ranges(targets)) add_near(range, near);
    }
    if (near.empty()) return near;
    std::ranges::sort(near, {}, &Input::serial_);
    near.erase(std::ranges::unique(near).begin(), near.end());

    std::vector<Hull> hulls;
    hulls.reserve(targets.size() + near.size());
    for (const Tensor& target : targets) hulls.push_back(target.internals().footprint().hull());
    for (const Input* input : near)
      hulls.push_back(input->original_.internals().footprint().hull());
    std::vector<bool> is_reached(near.size());
    const auto check = [&](std::size_t target, std::size_t i) {
      is_reached[i] =
          is_reached[i] || overlap(targets[target].internals().footprint(),
                                   near[i]->original_.internals().footprint()) != Overlap::no;
    };
    const std::span all(hulls);
    for_each_intersection(all.first(targets.size()), all.subspan(targets.size()), std::cref(check));
    std::size_t position = 0;
    std::erase_if(near, [&](const Input* /*input*/) { return !is_reached[position++]; });
    return near;
  }

  static constexpr std::size_t absent = SIZE_MAX, in_sorted = absent - 1;

 private:
  /// Inputs of about one length are together, so a search of each length looks back only so far.
  using Entry = std::tuple<int, BitAddress, const Input*>;

  static Entry entry_of(const Input& input) {
    const auto bits = static_cast<std::uint64_t>(input.range_.end - input.range_.begin);
    return {std::bit_width(bits), input.range_.begin, &input};
  }

  static std::vector<BitRange> merged_ranges(std::span<const Tensor> tensors) {
    std::vector<BitRange> ranges, merged;
    ranges.reserve(tensors.size());
    for (const Tensor& tensor : tensors) ranges.push_back(tensor.internals().footprint().range());
    std::ranges::sort(ranges, {}, &BitRange::begin);
    for (const BitRange range : ranges) {
      if (merged.empty() || merged.back().end < range.begin) merged.push_back(range);
      merged.back().end = std::max(merged.back().end, range.end);
    }
    return merged;
  }

  void add_near(BitRange range, std::vector<const Input*>& near) {
    constexpr std::size_t most_recent = 16;
    for (const bool sorts = recent_.size() > most_recent; sorts && !recent_.empty();
         recent_.pop_back()) {
      sorted_.insert(entry_of(*recent_.back()));
      recent_.back()->place_ = in_sorted;
    }
    for (const Input* input : recent_) {
      if (input->range_.intersects(range)) near.push_back(input);
    }
    for (auto next = sorted_.begin(); next != sorted_.end();) {
      const int width = std::get<0>(*next);
      const auto last = sorted_.lower_bound({width, range.end, nullptr});
      next = sorted_.lower_bound({width, range.begin - (std::int64_t{1} << width), nullptr});
      for (; next != last; ++next) {
        if (std::get<2>(*next)->range_.intersects(range)) near.push_back(std::get<2>(*next));
      }
      next = sorted_.lower_bound({width + 1, INT64_MIN, nullptr});
    }
  }

  std::vector<const Input*> recent_;
  std::set<Entry> sorted_;
  std::atomic<std::size_t> size_ = 0;
  std::uint64_t serials_ = 0;
};

Input::Input(Tensor tensor)
    : original_(std::move(tensor)),
      lender_state_(original_.internals().storage->follow_lender()),
      range_(original_.internals().footprint().range()) {
  const std::unique_lock lock = Index::lock();
  Index::instance().add(*this);
}

Input::~Input() {
  const std::unique_lock lock = Index::lock();
  Index::instance().remove(*this);
}

const Tensor& Input::tensor(std::uint64_t trace) const {
  Storage& storage = *original_.internals().storage;
  if (trace == trace_ && trace != 0 && is_followed_) {
    storage.follow_lender();
    return original_;
  }
  const State state = state_;
  if (state == State::copied) return copy_.value();
  if (state == State::intact && storage.follow_lender() == lender_state_) return original_;
  fail<ValueError>(
      "an expression reads a {} tensor of shape {} that has since been overwritten {}. For its "
      "old value, evaluate the expression before that write. To run a formula again on the new "
      "values, build it in a function under fuse or prepare.",
      to_string(original_.dtype()), to_string(original_.shape()),
      state == State::lost ? "as the output of a call" : "by the library that owns it");
}

void Input::follow_for(std::uint64_t trace, bool is_private) const {
  if (trace != trace_ || state_ != State::intact ||
      original_.internals().storage->follow_lender() != lender_state_) {
    return;
  }
  is_followed_ = true;
  if (!is_private) return;
  const std::unique_lock lock = Index::lock();
  Index::instance().remove(*this);
}

std::vector<Input::Reader> Input::find_readers(const Tensor& target,
                                               std::span<const Input* const> exempt) {
  std::vector<Reader> readers;
  const std::unique_lock lock = Index::lock();
  for (const Input* input : Index::instance().find({&target, 1})) {
    if (!std::ranges::binary_search(exempt, input))
      readers.push_back({input->serial_, input->original_});
  }
  return readers;
}

void Input::redirect(const Tensor& target, std::span<const Reader> readers) {
  const std::unique_lock lock = Index::lock();
  for (const Input* input : Index::instance().find({&target, 1})) {
    const auto reader = std::ranges::lower_bound(readers, input->serial_, {}, &Reader::serial);
    if (reader == readers.end() || reader->serial != input->serial_) continue;
    // If the lender wrote first, the copy came too late.
    if (reader->lender_state == input->lender_state_) {
      input->copy_ = reader->copy;
      input->state_ = State::copied;
    }
    Index::instance().remove(*input);
  }
}

void Input::note_writes(std::span<const Tensor> targets) {
  if (Index& index = Index::instance(); !index.is_empty()) {
    const std::unique_lock lock = Index::lock();
    for (const Input* input : index.find(targets)) {
      input->state_ = State::lost;
      index.remove(*input);
    }
  }
  for (const Tensor& target : targets) {
    Storage& storage = *target.internals().storage;
    storage.is_copy.store(false, std::memory_order_relaxed);
    if (const auto& lender = storage.memory().lender) lender->note_write();
  }
}

// A node is private if every reference to it comes from `exprs` or from a private node.
std::vector<std::pair<const Input*, bool>> find_inputs(std::span<const Expr> exprs) {
  Arena<2048> arena;
  const Graph graph({exprs.begin(), exprs.end(), &arena});
  std::pmr::vector<std::int64_t> private_references(static_cast<std::size_t>(graph.size()), &arena);
  for (const Handle root : graph.roots()) private_references[root] += 2;  // The graph has one too.
  std::vector<std::pair<const Input*, bool>> inputs;
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const bool is_private =
        private_references[vertex] == graph.expr(vertex).internals().use_count();
    for (const Handle input : graph.inputs(vertex)) private_references[input] += is_private ? 1 : 0;
    if (const Input* input = graph.node(vertex).as_input()) inputs.emplace_back(input, is_private);
  }
  return inputs;
}

}  // namespace fusewise
