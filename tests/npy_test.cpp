// Files are put together here byte by byte, as numpy.lib.format describes them.

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "oracle/dice.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string npy(const std::string& dictionary, const std::string& data, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>((dictionary.size() + 1) % 256);
  length[1] = static_cast<char>((dictionary.size() + 1) / 256);
  return "\x93NUMPY"s + version + '\0' + length + dictionary + '\n' + data;
}

std::string dictionary(const std::string& descr, const std::string& shape,
                       const std::string& fortran = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }";
}

class Npy : public testing::Test {
 protected:
  Tensor load(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return load_npy(path);
  }

  std::string contents() const {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator(file), {}};
  }

  const TemporaryFolder folder;
  const fs::path path = folder.path() / "x.npy";
};

TEST_F(Npy, ReadsEachVersionWithDataAtAnyOffset) {
  for (const char version : {'\1', '\2', '\3'}) {
    for (const std::string padding : {"", " ", "   "}) {
      const Tensor x = load(npy(dictionary("'<i2'", "(2,)") + padding, "\1\0\xfe\xff"s, version));
      EXPECT_EQ(x.dtype(), int16);
      EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, -2));
    }
  }
}

TEST_F(Npy, ReadsScalarsAndEmptyArrays) {
  const Tensor scalar = load(npy(dictionary("'|u1'", "()"), "\7"));
  EXPECT_EQ(scalar.shape(), Shape());
  EXPECT_EQ(scalar.item().as<int>(), 7);
  EXPECT_EQ(load(npy(dictionary("'<f8'", "(0,)"), "")).shape(), Shape({0}));
}

TEST_F(Npy, KeepsFortranOrder) {
  const Tensor x = load(npy(dictionary("'|i1'", "(2, 3)", "True"), "\1\2\3\4\5\6"));
  EXPECT_EQ(x.strides(), Strides({1, 2}));
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, 3, 5, 2, 4, 6));
}

TEST_F(Npy, SwapsBigEndianPartByPart) {
  EXPECT_EQ(load(npy(dictionary("'>u4'", "()"), "\1\2\3\4")).item().as<int>(), 0x01020304);
  EXPECT_EQ(load(npy(dictionary("'>c8'", "()"), "\x3f\x80\0\0\xc0\0\0\0"s))
                .item()
                .as<std::complex<float>>(),
            std::complex(1.0F, -2.0F));
}

TEST_F(Npy, ReadsDictionariesAsOtherWritersSpellThem) {
  const Tensor x = load(npy(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|b1"})", "\1\0"s));
  EXPECT_EQ(x.shape(), Shape({1, 2}));
  EXPECT_THAT(x.to_vector<bool>(), ElementsAre(true, false));
}

TEST_F(Npy, ReadsTheOtherSpellingsOfADType) {
  for (const auto& [descr, dtype] : {std::pair{"'?'", bool_},
                                     {"'<d'", float64},
                                     {"'=f'", float32},
                                     {"'b'", int8},
                                     {"'H'", uint16},
                                     {"'i4'", int32},
                                     {"'D'", complex128},
                                     {"'float16'", float16}}) {
    EXPECT_EQ(load(npy(dictionary(descr, "(0,)"), "")).dtype(), dtype) << descr;
  }
}

TEST_F(Npy, RefusesMissingDataBeforeAllocating) {
  const MemoryLimit nothing_more(cpu(), 0);
  EXPECT_ERROR(load(npy(dictionary("'<f4'", "(3,)"), "12345678901")), ValueError, "x.npy",
               "12 bytes", "11 follow");
  EXPECT_ERROR(load(npy(dictionary("'<f4'", "(4294967296, 4294967296)"), "")), ValueError,
               "truncated");
}

TEST_F(Npy, RefusesOtherDTypes) {
  EXPECT_ERROR(load(npy(dictionary("'|O'", "(1,)"), "12345678")), TypeError, "Python objects");
  EXPECT_ERROR(load(npy(dictionary("[('a', '<f4')]", "(1,)"), "1234")), TypeError, "records");
  EXPECT_ERROR(load(npy(dictionary("'<U1'", "(1,)"), "1234")), TypeError, "<U1");
  EXPECT_ERROR(load(npy(dictionary("''", "(1,)"), "1234")), TypeError, "''");
}

TEST_F(Npy, RefusesBadHeaders) {
  EXPECT_ERROR(load("PK\3\4 an archive"), ValueError, "not a .npy file", ".npz");
  EXPECT_ERROR(load(npy("{}", "", '\4')), ValueError, "version 4");
  EXPECT_ERROR(load("\x93NUMPY\2\0\xff\xff\xff\xff"s), ValueError, "4294967295", "limit is 10000");
  EXPECT_ERROR(load(npy("{'descr': '<f4'}", "")), ValueError, "malformed", "shape");
  EXPECT_ERROR(load(npy(dictionary("'<f4'", "(-1,)"), "")), ValueError, "malformed", "-1");
  EXPECT_ERROR(load(npy(dictionary("'<f4'", "(99999999999999999999,)"), "")), ValueError,
               "malformed");
  EXPECT_ERROR(load(npy(dictionary("'|u1'", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "1")),
               ValueError, "16 axes");
  EXPECT_ERROR(load(npy(dictionary("'|u1'", "(0, 4294967296, 4294967296)"), "")), ValueError,
               "x.npy", "too large");
  EXPECT_ERROR(load_npy(folder.path() / "absent.npy"), FileError, "absent.npy", "No such file");
  EXPECT_ERROR(load_npy(folder.path()), FileError, "directory");
}

TEST_F(Npy, RefusesAFileCutAtAnyByte) {
  const std::string whole = npy(dictionary("'<i2'", "(2, 1)"), "abcd");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_ERROR(load(whole.substr(0, length)), ValueError, "truncated");
  }
}

TEST_F(Npy, AMutatedFileIsRefusedOrHoldsOnlyItsOwnBytes) {
  const std::vector<std::string> words{"",  "0", "1", "8", "-", ",", " ",    "'",          "(",
                                       ")", "[", "}", ">", "c", "L", "True", "4294967296,"};
  // Every byte is the same, so the byte order does not matter.
  const std::string data(48, 'x');
  const MemoryLimit no_more_than_the_data(cpu(), data.size());
  oracle::Dice dice(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string header = dictionary("'<f4'", "(2, 3, 1)");
    for (auto edits = dice.between(1, 2); edits > 0; --edits) {
      const std::string word =
          dice.percent(80) ? dice.pick(words) : header.substr(dice.below(header.size()), 12);
      const std::size_t place = dice.below(header.size());
      header.replace(place, dice.below(3), word);
    }
    std::string start = npy(header, "", static_cast<char>(dice.between(1, 3)));
    if (dice.percent(20)) start[dice.below(start.size())] ^= static_cast<char>(1 << dice.below(8));
    SCOPED_TRACE(testing::PrintToString(start));
    try {
      fs::remove(path);  // Truncating a file makes some file systems wait for the disk.
      const Tensor x = load(start + data);
      const std::string_view held(static_cast<const char*>(x.data()),
                                  x.size() * bit_width(x.dtype()) / 8);
      // With a smaller length in the file, the header's line break is data too.
      ASSERT_THAT(held, testing::Each(testing::AnyOf('x', '\n')));
      ++accepted;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), has_phrases({"load_npy: ", path}));
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Npy, ReadsOneWholeFileWhileAnotherReplacesIt) {
  const Tensor small = from_vector<int>({1}), large = from_vector(std::vector(1000, 1000));
  save_npy(path, small);
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) save_npy(path, i % 2 == 0 ? large : small);
  });
  for (int trial = 0; trial < 20'000; ++trial) {
    const Tensor x = load_npy(path);
    ASSERT_EQ(static_cast<const int*>(x.data())[x.size() - 1], x.size());
  }
}

TEST_F(Npy, WritesAlignedVersionOne) {
  save_npy(path, flip(from_vector<std::int16_t>({1, 2}), {0}));
  std::string header = dictionary("'<i2'", "(2,)");
  header.resize(128 - 11, ' ');
  EXPECT_EQ(contents(), npy(header, "\2\0\1\0"s));
}

TEST_F(Npy, KeepsTheOldFileIfAWriteFails) {
  save_npy(path, from_vector<int>({1}));
  const std::string old = contents();
  EXPECT_ERROR(save_npy(path, empty({2}, bfloat16)), TypeError, "bfloat16", "astype");

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit nearly_full{4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &nearly_full);
  EXPECT_ERROR(save_npy(path, from_vector(std::vector<int>(100'000))), FileError, "x.npy",
               "too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_EQ(contents(), old);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Npy, DoesNotReplaceAReadOnlyFile) {
  std::ofstream(path) << "old";
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_ERROR(save_npy(path, empty({1})), FileError, "read-only");
  EXPECT_EQ(contents(), "old");
}

TEST_F(Npy, KeepsTheOwnerAndThePermissions) {
  std::ofstream(path) << "old";
  if (chown(path.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "Only root can give a file away.";
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read);
  save_npy(path, empty({1}));
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(std::tuple(status.st_uid, status.st_gid, status.st_mode & ALLPERMS),
            std::tuple(1234, 5678, 0640));
}

TEST_F(Npy, WritesThroughALinkAndNeverOverAFolder) {
  save_npy(path, from_vector<int>({1}));
  fs::create_symlink(path, folder.path() / "link.npy");
  save_npy(folder.path() / "link.npy", from_vector<int>({2}));
  EXPECT_EQ(load_npy(path).item().as<int>(), 2);
  EXPECT_ERROR(save_npy(folder.path(), empty({0})), FileError, "not a regular file");
  EXPECT_ERROR(save_npy(folder.path() / "absent" / "x.npy", empty({0})), FileError, "No such file");
}

SUITE_ON_EACH_DEVICE(NpyRoundTrip);

TEST_P(NpyRoundTrip, ComputesOnEachKindOfFile) {
  const TemporaryFolder folder;
  const auto plus_one = [&](const std::string& bytes) {
    std::ofstream(folder.path() / "x.npy", std::ios::binary) << bytes;
    return eval(load_npy(folder.path() / "x.npy").to(device()) + 1);
  };
  for (const char version : {'\1', '\2', '\3'}) {
    for (const std::string padding : {"", " "}) {
      const std::string header = dictionary("'>i2'", "(2, 2)", "True") + padding;
      EXPECT_TRUE(same_bits(plus_one(npy(header, "\0\1\0\2\1\0\xff\xfd"s, version)),
                            from_vector<std::int16_t>({2, 257, 3, -2}, Shape{2, 2})));
    }
  }
  EXPECT_TRUE(same_bits(plus_one(npy(dictionary("'|u1'", "()"), "\7")),
                        from_vector<std::uint8_t>({8}, Shape{})));
  EXPECT_TRUE(same_bits(plus_one(npy(dictionary("'<f8'", "(0,)"), "")), empty({0}, float64)));
}

TEST_P(NpyRoundTrip, KeepsEveryBit) {
  const TemporaryFolder folder;
  oracle::Dice dice(1);
  for (const DType dtype :
       {bool_, int8, int64, uint16, uint32, float16, float32, float64, complex64, complex128}) {
    const Tensor x = dice.tensor({7, 33}, dtype);
    save_npy(folder.path() / "x.npy", matrix_transpose(x.to(device())));
    EXPECT_TRUE(same_bits(load_npy(folder.path() / "x.npy"), matrix_transpose(x)));
  }
}

}  // namespace
}  // namespace fusewise::test
