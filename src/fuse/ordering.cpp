#include "fuse/ordering.hpp"

#include <set>

#include "fuse/scratch.hpp"

namespace fusewise::fuse {
namespace {

void for_each_operand(auto& kernel, const auto& visit) {
  for (auto& operand : kernel.loop.operands) visit(operand);
  for (auto& indexed : kernel.indexed) visit(indexed.memory);
}

/// What a kernel touches, and what must wait for it.
struct Task {
  std::set<Handle> temporaries;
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
  /// Scatters into outputs stay last.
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
      if (kernel.loop.checks && request.checks_first && request.backend.raises_faults_at_once())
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

/// Of the kernels that are ready, the first that needs no more memory than it frees, or else the
/// first.
std::vector<Pick> choose_order(Tasks tasks, std::span<const Temporary> temporaries) {
  std::vector<std::size_t> users_done(temporaries.size());
  const auto growth = [&](Handle id) {
    std::int64_t bytes = 0;
    for (const Handle temporary : tasks.all[id].temporaries) {
      if (users_done[temporary] == 0) bytes += temporaries[temporary].bytes();
      if (users_done[temporary] + 1 == tasks.users[temporary].size())
        bytes -= temporaries[temporary].bytes();
    }
    return bytes;
  };
  std::set<Handle> ready;
  for (Handle id = 0; id < std::ssize(tasks.all); ++id) {
    if (tasks.all[id].predecessors_left == 0) ready.insert(id);
  }
  std::vector<Pick> order;
  while (!ready.empty()) {
    const auto shrinking = std::ranges::find_if(ready, [&](Handle id) { return growth(id) <= 0; });
    Pick pick{ready.extract(shrinking != ready.end() ? shrinking : ready.begin()).value(), false};
    for (const Handle temporary : tasks.all[pick.kernel].temporaries)
      pick.allocates = users_done[temporary]++ == 0 || pick.allocates;
    for (const Handle next : tasks.all[pick.kernel].successors) {
      if (--tasks.all[next].predecessors_left == 0) ready.insert(next);
    }
    order.push_back(pick);
  }
  return order;
}

}  // namespace

bool order_for_memory(Sequence& sequence, std::span<const Temporary> temporaries,
                      const Request& request) {
  // The choice takes quadratic time at worst.
  constexpr std::int64_t min_saving = 16 << 20, max_kernels = 8192;
  if (sequence.scratch_bytes < 2 * min_saving || std::ssize(sequence.kernels) > max_kernels)
    return false;
  const Tasks tasks(sequence, temporaries.size(), request);
  const std::vector<Pick> order = choose_order(tasks, temporaries);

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
  const ScratchLayout before = lay_out_scratch(temporaries), after = lay_out_scratch(moved);
  if (before.bytes - after.bytes < std::max(min_saving, before.bytes / 4)) return false;

  std::vector<Kernel> kernels;
  sequence.output_level = 0;
  for (const Pick& pick : order) {
    Kernel& kernel = kernels.emplace_back(std::move(sequence.kernels[pick.kernel]));
    kernel.level = levels[pick.kernel];
    for_each_operand(kernel, [&](Operand& operand) {
      if (operand.temporary != none) {
        operand.address +=
            8 * (after.offsets[operand.temporary] - before.offsets[operand.temporary]);
      } else if (operand.is_written()) {
        sequence.output_level = std::max(sequence.output_level, kernel.level);
      }
    });
  }
  sequence.kernels = std::move(kernels);
  sequence.workspace_offset = sequence.scratch_bytes = after.bytes;
  return true;
}

}  // namespace fusewise::fuse
