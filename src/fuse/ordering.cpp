#include "fuse/ordering.hpp"

#include <map>
#include <set>

#include "fuse/scratch.hpp"

namespace fusewise::fuse {
namespace {

/// What a kernel touches, and what must wait for it.
struct Task {
  std::set<Handle> temporaries;
  std::vector<Handle> predecessors;
  std::vector<Handle> successors;
  int predecessors_left = 0;
};

class Tasks {
 public:
  Tasks(const Sequence& sequence, std::size_t temporaries, const Request& request)
      : all(sequence.kernels.size()), users(temporaries), kernels_(sequence.kernels) {
    order_temporaries();
    order_outputs(request);
  }

  std::vector<Task> all;
  /// Of each temporary.
  std::vector<std::vector<Handle>> users;

 private:
  void require(Handle first, Handle second) {
    if (first >= second) return;
    all[first].successors.push_back(second);
    all[second].predecessors.push_back(first);
    ++all[second].predecessors_left;
  }

  void order_temporaries() {
    std::vector<std::set<Handle>> writers(users.size());
    for (Handle id = 0; id < std::ssize(all); ++id) {
      for_each_operand(kernels_[id], [&](const Operand& operand) {
        if (operand.temporary == none) return;
        if (all[id].temporaries.insert(operand.temporary).second)
          users[operand.temporary].push_back(id);
        if (operand.is_written()) writers[operand.temporary].insert(id);
      });
    }
    for (std::size_t temporary = 0; temporary < users.size(); ++temporary) {
      for (const Handle writer : writers[temporary]) {
        for (const Handle user : users[temporary])
          require(std::min(writer, user), std::max(writer, user));
      }
    }
  }

  /// An output waits for the reads of the memory that it overwrites, and for the checks of indices.
  /// A scatter into an output stays after all that came before it.
  void order_outputs(const Request& request) {
    std::vector<Hull> writes, reads;
    std::vector<Handle> writers, readers, checkers;
    for (Handle id = 0; id < std::ssize(all); ++id) {
      const Kernel& kernel = kernels_[id];
      const std::size_t written_before = writers.size();
      const auto add = [&](const Operand& operand, const Footprint& footprint) {
        if (operand.role == Role::index || operand.buffer == scratch_buffer) return;
        const bool is_given = operand.buffer < output_buffer(request.given);
        (operand.is_written() ? writes : reads)
            .push_back(operand.is_written() && !is_given ? Hull() : footprint.hull());
        (operand.is_written() ? writers : readers).push_back(id);
      };
      for (const Operand& operand : kernel.loop.operands)
        add(operand, kernel.footprint_of(operand));
      for (const IndexedOperand& indexed : kernel.indexed) add(indexed.memory, indexed.footprint());
      if (writers.size() > written_before) {
        for (const Handle checker : checkers) require(checker, id);
        for (Handle other = 0; kernel.loop.scatters && other < id; ++other) require(other, id);
      }
      if (kernel.loop.checks && request.callers_outputs > 0 &&
          request.backend.raises_faults_at_once())
        checkers.push_back(id);
    }
    for_each_intersection(writes, reads, [&](std::size_t write, std::size_t read) {
      require(readers[read], writers[write]);
    });
  }

  std::span<const Kernel> kernels_;
};

struct Pick {
  Handle kernel;
  /// Whether it is the first to touch some temporary.
  bool allocates;
};

class Chooser {
 public:
  Chooser(Tasks tasks, std::span<const Temporary> temporaries, bool looks_ahead)
      : tasks_(std::move(tasks)), temporaries_(temporaries), looks_ahead_(looks_ahead) {
    for (const std::vector<Handle>& users : tasks_.users) users_left_.push_back(std::ssize(users));
    for (Handle id = 0; id < std::ssize(tasks_.all); ++id) {
      if (tasks_.all[id].predecessors_left == 0) ready_.insert(id);
    }
  }

  std::vector<Pick> order() {
    std::vector<Pick> picks;
    while (!ready_.empty()) picks.push_back(run(choose()));
    return picks;
  }

 private:
  /// A kernel that needs no more memory than it frees, or one of a few that together do, or else
  /// the first.
  Handle choose() const {
    for (const Handle id : ready_) {
      if (growth(id) <= 0) return id;
    }
    for (const Handle temporary : latest_) {
      const std::vector<Handle> needed = needed_to_free(temporary);
      if (!needed.empty() && growth(needed) < 0) return std::ranges::min(needed);
    }
    return *ready_.begin();
  }

  std::int64_t growth(Handle id) const {
    std::int64_t total = 0;
    for (const Handle temporary : tasks_.all[id].temporaries) {
      if (!is_live_[temporary]) total += temporaries_[temporary].bytes();
      if (users_left_[temporary] == 1) total -= temporaries_[temporary].bytes();
    }
    return total;
  }

  /// A new temporary that many later kernels need too counts only in part.
  std::int64_t growth(std::span<const Handle> kernels) const {
    std::map<Handle, std::int64_t> uses;
    for (const Handle id : kernels) {
      for (const Handle temporary : tasks_.all[id].temporaries) ++uses[temporary];
    }
    std::int64_t total = 0;
    for (const auto& [temporary, count] : uses) {
      const std::int64_t bytes = temporaries_[temporary].bytes();
      const std::int64_t later = users_left_[temporary] - count;
      if (!is_live_[temporary] && later > 0) total += bytes / later;
      if (is_live_[temporary] && later == 0) total -= bytes;
    }
    return total;
  }

  /// Its remaining users, and all that they wait for. Empty if those are many.
  std::vector<Handle> needed_to_free(Handle temporary) const {
    std::vector<Handle> needed;
    const auto add = [&](std::span<const Handle> kernels) {
      for (const Handle id : kernels) {
        if (!is_done_[id] && std::ranges::count(needed, id) == 0) needed.push_back(id);
        if (std::ssize(needed) > max_steps_ahead) return false;
      }
      return true;
    };
    bool are_few = add(tasks_.users[temporary]);
    for (std::size_t i = 0; are_few && i < needed.size(); ++i)
      are_few = add(tasks_.all[needed[i]].predecessors);
    return are_few ? needed : std::vector<Handle>();
  }

  Pick run(Handle id) {
    ready_.erase(id);
    is_done_[id] = true;
    Pick pick{id, false};
    for (const Handle temporary : tasks_.all[id].temporaries) {
      pick.allocates = pick.allocates || !is_live_[temporary];
      is_live_[temporary] = --users_left_[temporary] > 0;
      std::erase(latest_, temporary);
      if (looks_ahead_ && is_live_[temporary] && users_left_[temporary] <= max_steps_ahead &&
          temporaries_[temporary].bytes() >= min_watched_bytes) {
        latest_.push_back(temporary);
        if (latest_.size() > max_watched) latest_.erase(latest_.begin());
      }
    }
    for (const Handle next : tasks_.all[id].successors) {
      if (--tasks_.all[next].predecessors_left == 0) ready_.insert(next);
    }
    return pick;
  }

  static constexpr std::int64_t max_steps_ahead = 8, min_watched_bytes = 1 << 20;
  static constexpr std::size_t max_watched = 4;

  Tasks tasks_;
  std::span<const Temporary> temporaries_;
  bool looks_ahead_;
  std::vector<std::int64_t> users_left_;
  std::vector<bool> is_live_ = std::vector<bool>(temporaries_.size());
  std::vector<bool> is_done_ = std::vector<bool>(tasks_.all.size());
  std::set<Handle> ready_;
  /// The large, live temporaries that were used last, if it looks ahead.
  std::vector<Handle> latest_;
};

struct Arrangement {
  std::vector<Pick> order;
  /// For each kernel.
  std::vector<int> levels;
  ScratchLayout scratch;
};

Arrangement arrange(const Sequence& sequence, const Tasks& tasks,
                    std::span<const Temporary> temporaries, bool looks_ahead) {
  std::vector<Pick> order = Chooser(tasks, temporaries, looks_ahead).order();
  // Neighbours that did not wait for each other still share a level, and so may share a launch.
  std::vector<int> levels(order.size());
  for (std::size_t i = order.size() - 1; i-- > 0;) {
    const Kernel &own = sequence.kernels[order[i].kernel],
                 &next = sequence.kernels[order[i + 1].kernel];
    const bool shares = own.level == next.level && own.turn == next.turn && !order[i + 1].allocates;
    levels[order[i].kernel] = levels[order[i + 1].kernel] + (shares ? 0 : 1);
  }
  std::vector<Temporary> moved(temporaries.begin(), temporaries.end());
  for (std::size_t i = 0; i < moved.size(); ++i) {
    moved[i].written_at_level = 0;
    moved[i].last_read_at_level = std::numeric_limits<int>::max();
    for (const Handle user : tasks.users[i]) {
      moved[i].written_at_level = std::max(moved[i].written_at_level, levels[user]);
      moved[i].last_read_at_level = std::min(moved[i].last_read_at_level, levels[user]);
    }
  }
  return {std::move(order), std::move(levels), lay_out_scratch(moved)};
}

}  // namespace

void order_for_memory(Sequence& sequence, std::span<const Temporary> temporaries,
                      const Request& request) {
  // The choice takes quadratic time at worst.
  constexpr std::int64_t min_saving = 16 << 20, max_kernels = 8192;
  if (sequence.scratch_bytes < 2 * min_saving || std::ssize(sequence.kernels) > max_kernels) return;
  const Tasks tasks(sequence, temporaries.size(), request);
  // Both are greedy, and either may need less.
  const std::array both{arrange(sequence, tasks, temporaries, /*looks_ahead=*/false),
                        arrange(sequence, tasks, temporaries, /*looks_ahead=*/true)};
  const auto& [order, levels, after] = both[both[1].scratch.bytes < both[0].scratch.bytes ? 1 : 0];
  const ScratchLayout before = lay_out_scratch(temporaries);
  if (before.bytes - after.bytes < std::max(min_saving, before.bytes / 4)) return;

  std::vector<Kernel> kernels;
  sequence.output_level = 0;
  for (const Pick& pick : order) {
    Kernel& kernel = kernels.emplace_back(std::move(sequence.kernels[pick.kernel]));
    kernel.level = levels[pick.kernel];
    for_each_operand(kernel, [&](Operand& operand) {
      if (operand.temporary != none && operand.buffer == scratch_buffer) {
        operand.address +=
            8 * (after.offsets[operand.temporary] - before.offsets[operand.temporary]);
      } else if (operand.is_written()) {
        sequence.output_level = std::max(sequence.output_level, kernel.level);
      }
    });
  }
  sequence.kernels = std::move(kernels);
  sequence.workspace_offset = sequence.scratch_bytes = after.bytes;
}

}  // namespace fusewise::fuse
