#pragma once

#include "kernel/backend.hpp"
#include "plan/draft.hpp"
#include "plan/row_program.hpp"

namespace fusewise::kernel {

/// A formula with its loop wired and scheduled for a device.
class Kernel {
 public:
  /// One of the loops that it runs.
  struct Member {
    const KernelDraft* draft;
    const Schedule* schedule;
    /// From the draft's `workspace_offset`.
    std::int64_t workspace_offset = 0;
  };

  Kernel(const KernelDraft& draft, Loop loop, const Request& request);

  const KernelDraft& draft() const { return draft_; }
  const Schedule& schedule() const { return *schedule_; }
  std::unique_ptr<Schedule> take_schedule() { return std::move(schedule_); }

  /// Takes over the loops of kernels that can share its launch.
  void share_with(std::span<Kernel* const> guests);
  /// Its own loop, and then those of its guests.
  std::span<const Member> members() const {
    return shared_.empty() ? std::span(&own_, 1) : std::span(shared_);
  }
  std::int64_t workspace_bytes() const;

  Key key() const;
  /// Lowers and prints it, which only a cache miss needs.
  std::string source() const;
  std::shared_ptr<const Code> build() const;

 private:
  const KernelDraft& draft_;
  const Request& request_;
  Wiring wiring_;
  std::optional<RowProgram> rows_;
  std::unique_ptr<Schedule> schedule_;
  Member own_;
  std::vector<Member> shared_;
};

/// Calls `visit` with each kernel of a draft, in the order they run. It takes the draft's loops,
/// and grows its scratch to hold their workspaces.
void for_each_kernel(Draft& draft, const Request& request,
                     const std::function<void(Kernel&)>& visit);

}  // namespace fusewise::kernel
