#include "plan/kernel.hpp"

#include <deque>
#include <map>

namespace fusewise::kernel {
namespace {

/// Fewer would save too little to be worth compiling another kernel.
constexpr std::size_t min_sharing = 4;

/// Calls `visit` with a draft's loop, or with each of the pieces that it is cut into.
void for_each_loop(KernelDraft& kernel, const auto& visit) {
  std::vector<Loop> ends;
  if (!kernel.product) {
    simplify(kernel.loop);
    ends = cut_to_index_groups(kernel.loop);
  }
  visit(std::move(kernel.loop));
  for (Loop& end : ends) visit(std::move(end));
}

/// For kernels that do not wait for each other. Returns those that still launch.
std::vector<Kernel*> share_launches(std::deque<Kernel>& kernels) {
  std::vector<std::vector<Kernel*>> parties;
  std::map<std::pair<int, std::string>, std::size_t> party_of;
  for (Kernel& kernel : kernels) {
    std::size_t party = parties.size();
    if (const int kind = kernel.schedule().sharing_class(); kind != 0) {
      party = party_of.try_emplace({kind, std::string(kernel.key().bytes())}, party).first->second;
    }
    if (party == parties.size()) parties.emplace_back();
    parties[party].push_back(&kernel);
  }

  std::vector<Kernel*> hosts;
  for (const std::span<Kernel* const> party : parties) {
    const bool shares = party.size() >= min_sharing;
    if (shares) party[0]->share_with(party.subspan(1));
    hosts.insert(hosts.end(), party.begin(), shares ? party.begin() + 1 : party.end());
  }
  return hosts;
}

}  // namespace

Kernel::Kernel(const KernelDraft& draft, Loop loop, const Request& request)
    : draft_(draft), request_(request), wiring_(draft.product ? wire_straight(loop) : wire(loop)) {
  const Backend& backend = *request.backend;
  if (draft.product) {
    schedule_ = backend.schedule(std::move(loop),
                                 {{{.kind = Region::Kind::contract, .product = draft.product}}});
  } else if (loop.reduced) {
    const Nest& passes =
        rows_.emplace(draft.formula, loop, wiring_, backend.min_slot_bits()).passes();
    loop.cost = std::max(loop.cost - rows_->fallback_cost(), 1);
    schedule_ = backend.schedule(std::move(loop), passes);
  } else {
    schedule_ = backend.schedule(std::move(loop), {});
  }
  own_ = {&draft, schedule_.get()};
}

void Kernel::share_with(std::span<Kernel* const> guests) {
  std::vector<std::unique_ptr<Schedule>> schedules;
  shared_ = {own_};
  for (Kernel* guest : guests) {
    constexpr std::int64_t alignment = 256;
    shared_.push_back({&guest->draft_, &guest->schedule(), round_up(workspace_bytes(), alignment)});
    schedules.push_back(guest->take_schedule());
  }
  schedule_->share_with(std::move(schedules), draft_.scalar_words);
}

std::int64_t Kernel::workspace_bytes() const {
  const Member& last = members().back();
  return last.workspace_offset + last.schedule->workspace_bytes();
}

Key Kernel::key() const {
  Key key;
  key.add(request_.device.type, request_.device.index, request_.precision);
  draft_.formula.add_to(key);
  key.add(wiring_.copies);
  for (const Wiring::Wire wire : wiring_.wires) key.add(wire);
  const Loop& loop = schedule_->loop();
  key.add(rows_.has_value());
  for (const Operand& operand : loop.operands) {
    key.add(static_cast<std::uint8_t>(operand.fields), loop.is_per_row(operand));
    if (rows_) key.add(operand.repeat);
  }
  schedule_->add_class(key);
  return key;
}

std::string Kernel::source() const {
  const ir::Natives natives = (*request_.backend).natives(request_.precision);
  return schedule_->print(rows_ ? rows_->lower(wiring_, natives, schedule_->keeping())
                                : std::vector{draft_.formula.lower(wiring_, natives)},
                          draft_.scalar_words);
}

std::shared_ptr<const Code> Kernel::build() const {
  if (const auto* call = dynamic_cast<const LibraryCall*>(schedule_.get()))
    return call->configure();
  return (*request_.backend).compile(source());
}

void for_each_kernel(Draft& draft, const Request& request,
                     const std::function<void(Kernel&)>& visit) {
  const auto finish = [&](Kernel& kernel) {
    draft.reserve_workspace(kernel.workspace_bytes());
    visit(kernel);
  };
  for (std::span<KernelDraft> rest = draft.kernels; !rest.empty();) {
    const auto end = std::ranges::find_if(rest, [&](const KernelDraft& kernel) {
      return kernel.level != rest[0].level || kernel.turn != rest[0].turn;
    });
    const std::span level(rest.begin(), end);
    rest = rest.subspan(level.size());

    if (level.size() < min_sharing) {
      for (KernelDraft& drafted : level) {
        for_each_loop(drafted, [&](Loop loop) {
          Kernel kernel(drafted, std::move(loop), request);
          finish(kernel);
        });
      }
      continue;
    }
    std::deque<Kernel> kernels;
    for (KernelDraft& drafted : level) {
      for_each_loop(drafted,
                    [&](Loop loop) { kernels.emplace_back(drafted, std::move(loop), request); });
    }
    for (Kernel* host : share_launches(kernels)) finish(*host);
  }
}

}  // namespace fusewise::kernel
