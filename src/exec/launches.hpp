#pragma once

#include "kernel/backend.hpp"
#include "kernel/nesting.hpp"

namespace fusewise::exec {

using namespace kernel;

struct Target {
  Device device;
  Precision precision;
  const Backend& backend;
};

/// A kernel that is scheduled for a device, with any others that share its launch.
class Launch {
 public:
  struct Part {
    const Kernel* kernel;
    const Schedule* schedule;
    /// From the sequence's `workspace_offset`.
    std::int64_t workspace_offset = 0;
  };

  Launch(const Kernel& kernel, Loop loop, const Target& target);

  /// Takes over the loops of launches that have its key.
  void share_with(std::span<Launch* const> others);
  /// Its own comes first.
  std::span<const Part> parts() const { return parts_; }
  const Schedule& schedule() const { return *schedule_; }
  std::unique_ptr<Schedule> take_schedule() { return std::move(schedule_); }
  std::int64_t workspace_bytes() const;

  Key key() const;
  std::string formula() const { return nesting_.to_string(); }
  /// Lowers and prints it, which only a miss in the kernel cache needs.
  std::string source() const;

 private:
  const Kernel& kernel_;
  const Target& target_;
  PortMap ports_;
  Nesting nesting_;
  std::unique_ptr<Schedule> schedule_;
  std::vector<Part> parts_;
};

/// Calls `visit` with each launch of a sequence, in order. It takes the kernels' loops, and grows
/// the scratch to hold their workspaces.
void for_each_launch(Sequence& sequence, const Target& target,
                     const std::function<void(Launch&)>& visit);

}  // namespace fusewise::exec
