#include "support/child_process.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace fusewise::test {

ChildProcess::ChildProcess(const std::string& environment) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string command =
      "env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX FUSEWISE_TEST_CHILD=1 " + environment +
      " /proc/" + std::to_string(getpid()) + "/exe --gtest_filter=" + test.test_suite_name() + "." +
      test.name() + " 2>&1";
  pipe_ = popen(command.c_str(), "r");
}

std::string ChildProcess::output() {
  std::string text;
  if (pipe_ == nullptr) return text;
  for (int letter = 0; (letter = std::fgetc(pipe_)) != EOF;) text += static_cast<char>(letter);
  EXPECT_EQ(pclose(std::exchange(pipe_, nullptr)), 0) << text;
  return text;
}

bool is_child_process() { return std::getenv("FUSEWISE_TEST_CHILD") != nullptr; }

void run_forked(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(120);
    EXPECT_NO_THROW(body());
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0) << (WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "The child failed.");
}

}  // namespace fusewise::test
