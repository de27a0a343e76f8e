#include "exec/launches.hpp"

#include <list>
#include <map>

#include "kernel/unrolling.hpp"

namespace fusewise::exec {
namespace {

/// Fewer would save too little to be worth compiling another kernel.
constexpr std::size_t min_sharing = 4;
/// Smaller loops neither outgrow a cache nor push much out of it.
constexpr std::int64_t min_bytes_to_turn_back = 16 << 20;

/// For launches that do not wait for each other. Returns those that remain.
std::vector<Launch*> share_launches(std::list<Launch>& launches) {
  std::vector<std::vector<Launch*>> sets;
  std::map<std::pair<int, std::string>, std::size_t> set_of;
  for (Launch& launch : launches) {
    std::size_t set = sets.size();
    if (const int kind = launch.schedule().sharing_class();
        kind != 0 && launches.size() >= min_sharing) {
      set = set_of.try_emplace({kind, std::string(launch.key().bytes())}, set).first->second;
    }
    if (set == sets.size()) sets.emplace_back();
    sets[set].push_back(&launch);
  }

  std::vector<Launch*> remaining;
  for (const std::span<Launch* const> set : sets) {
    const bool shares = set.size() >= min_sharing;
    if (shares) set[0]->share_with(set.subspan(1));
    remaining.insert(remaining.end(), set.begin(), shares ? set.begin() + 1 : set.end());
  }
  return remaining;
}

}  // namespace

Launch::Launch(const Kernel& kernel, Loop loop, const Target& target)
    : kernel_(kernel),
      target_(target),
      ports_(kernel.has_fixed_loop()
                 ? one_port_each(loop)
                 : assign_ports(loop, kernel.formula, target.backend.sharing())),
      nesting_(kernel, loop, ports_, target.backend.min_slot_bits()) {
  if (loop.reduced) loop.cost = nesting_.cost_per_element(loop);
  schedule_ = target.backend.schedule(std::move(loop), nesting_.nest());
  parts_.push_back({&kernel, schedule_.get()});
}

void Launch::share_with(std::span<Launch* const> others) {
  std::vector<std::unique_ptr<Schedule>> schedules;
  for (Launch* other : others) {
    constexpr std::int64_t alignment = 256;
    parts_.push_back({&other->kernel_, &other->schedule(), round_up(workspace_bytes(), alignment)});
    schedules.push_back(other->take_schedule());
  }
  schedule_->share_with(std::move(schedules), kernel_.scalar_words);
}

std::int64_t Launch::workspace_bytes() const {
  return parts_.back().workspace_offset + parts_.back().schedule->workspace_bytes();
}

Key Launch::key() const {
  Key key;
  key.add(target_.device.type, target_.device.index, target_.precision);
  kernel_.formula.add_to(key);
  key.add(ports_.copies, nesting_.nest().kind());
  if (kernel_.product) kernel_.product->add_to(key);
  if (kernel_.attention) kernel_.attention->add_to(key);
  if (kernel_.sort) kernel_.sort->add_to(key);
  for (const PortMap::Entry entry : ports_.entries) key.add(entry);
  const Loop& loop = schedule_->loop();
  for (const Operand& operand : loop.operands) {
    key.add(static_cast<std::uint8_t>(operand.fields), loop.is_per_row(operand), operand.repeat,
            operand.row_repeat, operand.column_repeat);
  }
  schedule_->add_class(key);
  return key;
}

std::string Launch::source() const {
  const ir::Natives natives = target_.backend.natives(target_.precision);
  return schedule_->print(nesting_.lower(ports_, natives, schedule_->keeping()),
                          kernel_.scalar_words);
}

void for_each_launch(Sequence& sequence, const Target& target,
                     const std::function<void(Launch&)>& visit) {
  std::list<Launch> independent;
  bool cache_holds_ends = false;
  for (auto kernel = sequence.kernels.begin(); kernel != sequence.kernels.end(); ++kernel) {
    std::vector<Loop> ends;
    if (!kernel->has_fixed_loop()) {
      simplify(kernel->loop);
      ends = cut_for_unrolling(kernel->loop, kernel->formula, target.backend.sharing());
    }
    const bool is_large =
        !kernel->has_fixed_loop() && kernel->loop.bytes() >= min_bytes_to_turn_back;
    kernel->loop.runs_backwards = is_large && cache_holds_ends;
    const Launch& own = independent.emplace_back(*kernel, std::move(kernel->loop), target);
    if (is_large) cache_holds_ends = !own.schedule().ends_backwards();
    for (Loop& end : ends) independent.emplace_back(*kernel, std::move(end), target);

    const auto next = std::next(kernel);
    if (next != sequence.kernels.end() && next->level == kernel->level &&
        next->turn == kernel->turn)
      continue;
    for (Launch* launch : share_launches(independent)) {
      sequence.reserve_workspace(launch->workspace_bytes());
      visit(*launch);
    }
    independent.clear();
  }
}

}  // namespace fusewise::exec
