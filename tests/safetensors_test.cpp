// Files are put together here byte by byte, as the format's README describes them.
// python/tests/test_safetensors.py exchanges files with the reference package.

#include <fstream>

#include "oracle/dice.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::Pair;

std::string length_bytes(std::uint64_t length) {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes.push_back(static_cast<char>(length >> 8 * i));
  return bytes;
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return length_bytes(header.size()) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"data_offsets":)" + offsets + R"(,"dtype":")" + dtype +
         R"(","shape":)" + shape + "}";
}

std::string object(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ",") + item;
  return "{" + text + "}";
}

const std::string varied_header = object({
    entry("matrix", "I16", "[2,2]", "[4,12]"),
    entry("nothing", "F64", "[3,0]", "[4,4]"),
    R"("__metadata__":{"format":"pt","\u00e9":"a\nb"})",
    entry("scalar", "F32", "[]", "[0,4]"),
});
const std::string varied_data = "\0\0\xc0\x3f\1\0\2\0\3\0\xfc\xff"s;

class Safetensors : public testing::Test {
 protected:
  std::map<std::string, Tensor> load(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return load_safetensors(path);
  }

  void load_entries(const std::vector<std::string>& entries, const std::string& data = "") const {
    load(file_of(object(entries), data));
  }

  std::string contents() const {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator(file), {}};
  }

  const TemporaryFolder folder;
  const fs::path path = folder.path() / "x.safetensors";
};

TEST_F(Safetensors, ReadsDataAtAnyOffset) {
  for (std::size_t padding = 0; padding < 8; ++padding) {
    const auto tensors = load(file_of(varied_header + std::string(padding, ' '), varied_data));
    EXPECT_EQ(tensors.size(), 3);
    EXPECT_TRUE(
        same_bits(tensors.at("matrix"), from_vector<std::int16_t>({1, 2, 3, -4}, Shape{2, 2})));
    EXPECT_TRUE(same_bits(tensors.at("scalar"), from_vector<float>({1.5}, Shape{})));
    EXPECT_TRUE(same_bits(tensors.at("nothing"), empty({3, 0}, float64)));
  }
  EXPECT_THAT(load_safetensors_metadata(path),
              ElementsAre(Pair("format", "pt"), Pair("é", "a\nb")));
}

TEST_F(Safetensors, ReadsWhatTheReferenceAllows) {
  EXPECT_TRUE(load(file_of(" {}" + std::string(1'000'000, '\n'))).empty());
  EXPECT_TRUE(load(file_of(R"({"__metadata__":null})")).empty());
  const std::string extended =
      R"({"":{"shape":[1],"new":[{"shape":-1},2,"I8"],"dtype":"U8","data_offsets":[0,1]}})";
  EXPECT_TRUE(same_bits(load(file_of(extended, "\7")).at(""), from_vector<std::uint8_t>({7})));
}

TEST_F(Safetensors, AnyNonzeroBoolIsTrue) {
  const Tensor x = load(file_of(object({entry("x", "BOOL", "[3]", "[0,3]")}), "\0\2\xff"s)).at("x");
  EXPECT_THAT(x.to_vector<bool>(), ElementsAre(false, true, true));
  EXPECT_THAT(values<int>(x + 0), ElementsAre(0, 1, 1));
  EXPECT_THAT(values<int>(sum(x)), ElementsAre(2));
}

TEST_F(Safetensors, ATensorOutlivesARewriteOfItsFile) {
  save_safetensors(path, {{"x", eval(arange(100'000))}});
  const Tensor x = load_safetensors(path).at("x");
  std::ofstream(path) << "Something short.";
  EXPECT_TRUE(same_bits(x, eval(arange(100'000))));
}

TEST_F(Safetensors, ReadsTheScalesOfMxFormats) {
  const auto tensors = load(file_of(
      object({entry("q", "U8", "[1]", "[0,1]"), entry("scales", "F8_E8M0", "[3]", "[1,4]")}),
      "\1\x7d\x7f\x82"));
  EXPECT_THAT(values(tensors.at("scales")), ElementsAre(0.25, 1, 8));
}

TEST_F(Safetensors, WithMmapATensorIsAPrivateMappingThatOutlivesTheFile) {
  save_safetensors(path, {{"odd", from_vector<bool>({true})}, {"x", from_vector<double>({1, 2})}});
  const std::string saved = contents();
  const MemoryLimit nothing_more(cpu(), 0);
  const Tensor x = load_safetensors(path, {.mmap = true}).at("x");
  eval(x + 1, {.out = x});
  EXPECT_EQ(contents(), saved);
  save_safetensors(path, {{"y", x}});
  EXPECT_THAT(load_safetensors(path, {.mmap = true}).at("y").to_vector<double>(),
              ElementsAre(2, 3));
  fs::remove(path);
  EXPECT_THAT(x.to_vector<double>(), ElementsAre(2, 3));
}

TEST_F(Safetensors, MapsAFileLargerThanMemory) {
  const std::string size = std::to_string(1LL << 38);
  const std::string start =
      file_of(object({entry("x", "U8", "[" + size + "]", "[0," + size + "]")}));
  std::ofstream(path, std::ios::binary) << start;
  std::error_code error;
  fs::resize_file(path, start.size() + (1LL << 38), error);
  if (error) GTEST_SKIP() << "The temporary folder cannot hold a sparse file of 256 GiB.";
  EXPECT_EQ(load_safetensors(path, {.mmap = true}).at("x").item({-1}).as<int>(), 0);
}

TEST_F(Safetensors, RefusesOtherFiles) {
  EXPECT_ERROR(load(length_bytes(100'000'001) + "{}"), ValueError, "x.safetensors", "100000001",
               "limit is 100000000");
  EXPECT_ERROR(load(length_bytes(UINT64_MAX) + "{}"), ValueError, "limit");
  EXPECT_ERROR(load(length_bytes(100'000'000) + "{}"), ValueError, "truncated");
  EXPECT_ERROR(load("version https://git-lfs.github.com/spec/v1\n"), ValueError, "Git LFS");
  EXPECT_ERROR(load("PK\3\4\0\0\0\0 weights"s), ValueError, "zip");
  EXPECT_ERROR(load_safetensors(folder.path() / "absent"), FileError, "absent", "No such file");
  EXPECT_ERROR(load_safetensors(folder.path()), FileError, "directory");
}

TEST_F(Safetensors, RefusesMalformedHeaders) {
  for (const std::string& header : {""s, "{"s, "{}{}"s, "{}\0"s, "{\"\xff\":{}}"s}) {
    EXPECT_ERROR(load(file_of(header)), ValueError, "not valid JSON");
  }
  EXPECT_ERROR(load(file_of("[]")), ValueError, "header must be a JSON object");
  EXPECT_ERROR(load_entries({R"("x":null)"}), ValueError, "'x' must be a JSON object");
  EXPECT_ERROR(load_entries({R"("x":{"dtype":"U8","shape":[]})"}), ValueError, "no data_offsets");
  EXPECT_ERROR(load_entries({R"("x":{"dtype":8})"}), ValueError, "dtype", "a string");
  for (const std::string value : {R"({"a":1})", R"({"a":{}})", R"({"a":null})", "[]", R"("a")"}) {
    EXPECT_ERROR(load_entries({R"("__metadata__":)" + value}), ValueError, "strings to strings");
  }
  for (const std::string shape :
       {"1", "{}", "[[1]]", "[-1]", "[1.0]", "[9223372036854775808]", "[99999999999999999999]"}) {
    EXPECT_ERROR(load_entries({entry("x", "U8", shape, "[0,1]")}, "1"), ValueError, "shape of",
                 "whole numbers");
  }
  for (const std::string offsets : {"[]", "[1]", "[0,1,1]", "[-1,0]"}) {
    EXPECT_ERROR(load_entries({entry("x", "U8", "[1]", offsets)}, "1"), ValueError, "data_offsets",
                 "two whole numbers");
  }
  EXPECT_ERROR(load_entries({R"("x":{"new":)" + std::string(1'000'000, '[')}), ValueError, "nests");
  EXPECT_ERROR(load_entries({std::string(1'000'000, '\n')}), ValueError, "control characters");
}

TEST_F(Safetensors, RefusesRepeatedKeys) {
  EXPECT_ERROR(
      load_entries({entry("a", "U8", "[0]", "[0,0]"), entry("\\u0061", "U8", "[0]", "[0,0]")}),
      ValueError, "'a' appears twice");
  EXPECT_ERROR(load_entries({R"("x":{"shape":[1],"shape":[2]})"}), ValueError, "shape", "twice");
  EXPECT_ERROR(load_entries({R"("__metadata__":{"a":"","a":""})"}), ValueError, "'a'", "twice");
  EXPECT_ERROR(load_entries({R"("__metadata__":{})", R"("__metadata__":{})"}), ValueError, "twice");
}

TEST_F(Safetensors, RefusesWhatNoTensorCanBe) {
  EXPECT_ERROR(load_entries({entry("x", "F8_E4M3FNUZ", "[1]", "[0,1]")}, "1"), TypeError, "'x'",
               "F8_E4M3FNUZ");
  EXPECT_ERROR(
      load_entries({entry("x", "U8", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "[0,1]")}, "1"),
      ValueError, "16 axes");
  EXPECT_ERROR(load_entries({entry("x", "U8", "[4294967296,4294967296]", "[0,0]")}), ValueError,
               "'x'", "too large");
}

TEST_F(Safetensors, RefusesOffsetsThatDoNotTileTheDataBeforeAllocating) {
  const MemoryLimit nothing_more(cpu(), 0);
  const auto load_with = [&](const std::string& shape, const std::string& offsets) {
    load_entries({entry("a", "U8", "[1]", "[0,1]"), entry("b", "I16", "[1]", "[1,3]"),
                  entry("c", "I16", "[1]", "[4,6]"), entry("d", "U8", shape, offsets)},
                 "123456");
  };
  EXPECT_THROW(load_with("[1]", "[3,4]"), MemoryError);
  EXPECT_ERROR(load_with("[2]", "[3,4]"), ValueError, "'d'", "[3, 4]", "(2,) takes 2 bytes");
  EXPECT_ERROR(load_with("[1]", "[4,3]"), ValueError, "'d'", "[4, 3]");
  EXPECT_ERROR(load_with("[2]", "[3,5]"), ValueError, "'c' overlaps the tensor 'd'");
  EXPECT_ERROR(load_with("[0]", "[2,2]"), ValueError, "'d' overlaps the tensor 'b'");
  EXPECT_ERROR(load_with("[0]", "[3,3]"), ValueError, "1 bytes before the tensor 'c'");
  EXPECT_ERROR(load_entries({}, "12"), ValueError, "last 2 bytes");
  EXPECT_ERROR(load_entries({entry("x", "F32", "[1000000000000]", "[0,4000000000000]")}, "123"),
               ValueError, "truncated", "4000000000000 bytes", "3 follow");
}

TEST_F(Safetensors, RefusesAFileCutAtAnyByte) {
  const std::string whole = file_of(varied_header, varied_data);
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_ERROR(load(whole.substr(0, length)), ValueError, "truncated");
  }
}

TEST_F(Safetensors, AMutatedFileIsRefusedOrHoldsExactlyItsBytes) {
  const std::vector<std::string> words{"",  "0", "1", "4", "-",    ",",           " ",       "\"",
                                       "[", "]", "{", "}", "null", "4294967296,", "\"a\":1,"};
  oracle::Dice dice(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string header = varied_header;
    for (auto edits = dice.between(1, 3); edits > 0; --edits) {
      const std::string word =
          dice.percent(80) ? dice.pick(words) : header.substr(dice.below(header.size()), 12);
      const std::size_t place = dice.below(header.size());
      header.replace(place, dice.below(3), word);
    }
    std::string bytes = file_of(header, varied_data);
    if (dice.percent(20)) bytes[dice.below(bytes.size())] ^= static_cast<char>(1 << dice.below(8));
    SCOPED_TRACE(testing::PrintToString(bytes));
    try {
      std::string held;
      for (const auto& [name, x] : load(bytes)) {
        held.append(static_cast<const char*>(x.data()), x.size() * bit_width(x.dtype()) / 8);
      }
      ASSERT_THAT(held, testing::UnorderedElementsAreArray(bytes.substr(8 + header.size())));
      ++accepted;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("load_safetensors: " + path.string()));
    }
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Safetensors, WritesTheWidestElementsFirstAfterAPaddedHeader) {
  save_safetensors(
      path, {{"a", from_vector<bool>({true})}, {"b", flip(from_vector<std::int16_t>({1, 2}), {0})}},
      {{"say", "\"hi\""}});
  std::string header =
      object({R"("__metadata__":{"say":"\"hi\""})", entry("a", "BOOL", "[1]", "[4,5]"),
              entry("b", "I16", "[2]", "[0,4]")});
  header.resize(192 - 8, ' ');
  EXPECT_EQ(contents(), file_of(header, "\2\0\1\0\1"s));
}

TEST_F(Safetensors, KeepsTheOldFileIfASaveFails) {
  save_safetensors(path, {});
  const std::string old = contents();
  const Tensor x = from_vector<int>({1});
  EXPECT_ERROR(save_safetensors(path, {{"q", empty({2}, int4)}}), TypeError, "'q'", "int4");
  EXPECT_ERROR(save_safetensors(path, {{"z", empty({2}, complex128)}}), TypeError, "complex128");
  EXPECT_ERROR(save_safetensors(path, {{"__metadata__", x}}), ValueError, "reserves");
  EXPECT_ERROR(save_safetensors(path, {{"\xff", x}}), ValueError, "UTF-8");
  const MemoryLimit nothing_more(cpu(), 0);
  EXPECT_THROW(save_safetensors(path, {{"a", x}, {"b", broadcast_to(x, {9999})}}), MemoryError);
  EXPECT_EQ(contents(), old);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

SUITE_ON_EACH_DEVICE(SafetensorsRoundTrip);

TEST_P(SafetensorsRoundTrip, KeepsEveryBit) {
  const TemporaryFolder folder;
  oracle::Dice dice(1);
  std::map<std::string, Tensor> saved;
  for (const DType dtype : all_dtypes()) {
    if (dtype == complex128 || bit_width(dtype) == 4) continue;
    saved.emplace(to_string(dtype), matrix_transpose(dice.tensor({7, 33}, dtype).to(device())));
  }
  saved.emplace("scalar", select(counting({3}), 0, 2));
  saved.emplace("empty", empty({0, 5}, int8, device()));
  save_safetensors(folder.path() / "x", saved);
  const auto loaded = load_safetensors(folder.path() / "x", {device()});
  EXPECT_EQ(loaded.size(), saved.size());
  for (const auto& [name, x] : saved) EXPECT_TRUE(same_bits(loaded.at(name), x));
}

}  // namespace
}  // namespace fusewise::test
