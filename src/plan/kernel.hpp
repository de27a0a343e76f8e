#pragma once

#include "plan/backend.hpp"
#include "plan/draft.hpp"
#include "plan/row_program.hpp"

namespace fusewise::plan {

/// A formula with its loop wired and scheduled for a device.
class Kernel {
 public:
  Kernel(const KernelDraft& draft, Loop loop, const Request& request);

  const KernelDraft& draft() const { return draft_; }
  const Schedule& schedule() const { return *schedule_; }
  std::unique_ptr<Schedule> take_schedule() { return std::move(schedule_); }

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
};

/// Calls `visit` with each kernel of a draft, in the order they run. It takes the draft's loops,
/// and grows its scratch to hold their workspaces.
template <class Visit>
void for_each_kernel(Draft& draft, const Request& request, const Visit& visit) {
  for (KernelDraft& kernel : draft.kernels) {
    std::vector<Loop> ends;
    if (!kernel.product) {
      simplify(kernel.loop);
      ends = cut_to_index_groups(kernel.loop);
    }
    Kernel main(kernel, std::move(kernel.loop), request);
    draft.reserve_workspace(main.schedule().workspace_bytes());
    visit(main);
    for (Loop& end : ends) {
      Kernel cut(kernel, std::move(end), request);
      visit(cut);
    }
  }
}

}  // namespace fusewise::plan
