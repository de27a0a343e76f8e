// Whatever happens to the folder of compiled GPU kernels, results are right.

#include <fstream>

#include "support/child_process.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

namespace fs = std::filesystem;

/// Each test spoils the folder, and child processes then compute with it.
class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNLESS_PRESENT(cuda(0));
    if (!is_child_process()) return;
    const Tensor x = from_vector<float>({-1, 2}, {}, cuda(0));
    EXPECT_THAT(values(relu(x) * 3), ElementsAre(0, 6));
    EXPECT_THAT(values(x - 1), ElementsAre(-2, 1));
    EXPECT_THAT(values(x * x), ElementsAre(1, 4));
    std::cout << computed << '\n';
    GTEST_SKIP() << "The rest is for the parent.";
  }

  static std::string setting(const fs::path& path) {
    return "FUSEWISE_CACHE_DIR='" + path.string() + "'";
  }

  static void compute_with(const fs::path& path) {
    EXPECT_THAT(ChildProcess(setting(path)).output(), HasSubstr(computed));
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  static constexpr const char* computed = "Three kernels ran.";
  const TemporaryFolder folder;
};

TEST_F(DiskCache, IsFilledByRacingProcessesAndThenOnlyRead_cuda) {
  {
    const ChildProcess one(setting(folder.path())), other(setting(folder.path()));
  }
  ASSERT_EQ(files().size(), 3);
  // A file that is written again is a new one, with one name.
  const TemporaryFolder links;
  fs::create_hard_link(files()[0], links.path() / "kernel");
  compute_with(folder.path());
  EXPECT_EQ(files().size(), 3);
  EXPECT_EQ(fs::hard_link_count(links.path() / "kernel"), 2);
}

TEST_F(DiskCache, ReplacesEmptiedHalvedAndGarbledFiles_cuda) {
  compute_with(folder.path());
  const std::vector<fs::path> kernels = files();
  ASSERT_EQ(kernels.size(), 3);
  const std::uintmax_t size = fs::file_size(kernels[1]);
  fs::resize_file(kernels[0], 0);
  fs::resize_file(kernels[1], size / 2);
  std::fstream(kernels[2]).seekp(static_cast<std::streamoff>(fs::file_size(kernels[2]) / 2))
      << std::string(256, '\x55');
  compute_with(folder.path());
  EXPECT_GT(fs::file_size(kernels[0]), 0);
  EXPECT_EQ(fs::file_size(kernels[1]), size);
}

TEST_F(DiskCache, DropsItsOldestKernelsAndNothingElse_cuda) {
  const fs::path oldest = folder.path() / (std::string(32, 'a') + ".cubin");
  const fs::path older = folder.path() / (std::string(32, 'b') + ".cubin");
  const fs::path notes = folder.path() / "notes.cubin";
  for (int age = 3; const fs::path& path : {notes, oldest, older}) {
    std::ofstream(path) << std::string(600'000, 'x');
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(age--));
  }
  EXPECT_THAT(ChildProcess(setting(folder.path()) + " FUSEWISE_CACHE_BYTES=1000000").output(),
              HasSubstr(computed));
  EXPECT_THAT(files(), testing::AllOf(testing::SizeIs(5), testing::IsSupersetOf({notes, older})));
}

TEST_F(DiskCache, NeedNotBeWritable_cuda) {
  // Permissions do not stop root, but nobody can make a folder inside a file.
  std::ofstream(folder.path() / "file") << "not a folder";
  fs::create_directory(folder.path() / "locked");
  fs::permissions(folder.path() / "locked", fs::perms::owner_read | fs::perms::owner_exec);
  ChildProcess impossible(setting(folder.path() / "file" / "cache"));
  compute_with(folder.path() / "locked");
  EXPECT_THAT(impossible.output(), HasSubstr(computed));
}

}  // namespace
}  // namespace fusewise::test
