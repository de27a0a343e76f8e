#pragma once

#include <cstdio>
#include <functional>
#include <string>

namespace fusewise::test {

/// The current test, started again in a new process, for what a process reads or does only once.
class ChildProcess {
 public:
  /// `environment` is `NAME=value` pairs as a shell reads them.
  explicit ChildProcess(const std::string& environment);
  ~ChildProcess() { output(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Waits for it and returns what it printed. If it failed, so does the current test.
  std::string output();

 private:
  std::FILE* pipe_;
};

bool is_child_process();

/// Runs `body` in a forked copy of this process. If it fails, throws or hangs, the test fails.
void run_forked(const std::function<void()>& body);

}  // namespace fusewise::test
