#include "cpu/runtime/cpu_quota.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/layout.hpp"

namespace fusewise::host {
namespace {

namespace fs = std::filesystem;

/// Without a limit, version 2 says "max" and version 1 says -1.
std::optional<int> quota_of(const fs::path& cgroup) {
  std::int64_t quota = 0, period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(ceil_divide(quota, period), 1 << 20));
}

}  // namespace

std::optional<int> cores_in_quota() {
  std::optional<int> least;
  std::ifstream cgroups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(cgroups, id, ':') &&
                                          std::getline(cgroups, controllers, ':') &&
                                          std::getline(cgroups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const fs::path root = is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    // Each ancestor's limit holds too. In a container, the root may be the only one that is
    // visible.
    for (fs::path cgroup = fs::path(path).relative_path();; cgroup = cgroup.parent_path()) {
      if (const std::optional<int> cores = quota_of(root / cgroup))
        least = std::min(*cores, least.value_or(*cores));
      if (cgroup.empty()) break;
    }
  }
  return least;
}

}  // namespace fusewise::host
