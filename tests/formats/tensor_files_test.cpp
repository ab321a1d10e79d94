#include "formats/gguf.hpp"
#include "formats/safetensors.hpp"
#include "support.hpp"

namespace stoker::formats {
namespace {

using namespace stoker::test;
using enum ErrorCode;

std::string content_of(const StoredTensor& tensor) {
  return tensor.file->read(tensor.offset, tensor.bytes());
}

std::string one_float(float value) {
  return safetensors(R"({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})",
                     bytes_of(std::vector{value}));
}

class Safetensors : public FolderTest {
 protected:
  StoredTensors read(const std::string& content) {
    write("a.safetensors", content);
    return read_safetensors(path("a.safetensors"));
  }

  StoredTensors read_index(const std::string& weight_map) {
    write("index.json", R"({"weight_map": )" + weight_map + "}");
    return read_sharded_safetensors(path("index.json"));
  }
};

TEST_F(Safetensors, ReadsUnalignedData) {
  std::string header = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
      "b": {"dtype": "F32", "shape": [3], "data_offsets": [3, 15]}})";
  if (header.size() % 2 == 0) header += ' ';
  const std::string floats = bytes_of<float>({1, 2, 3});
  const StoredTensors tensors = read(safetensors(header, "\7\10\11" + floats));
  EXPECT_EQ(tensors.at("a").offset % 2, 1);
  EXPECT_EQ(content_of(tensors.at("a")), "\7\10\11");
  EXPECT_EQ(content_of(tensors.at("b")), floats);
  EXPECT_EQ(name_of(tensors.at("b").encoding), "f32");
}

TEST_F(Safetensors, SaysWhatIsWrongWithATensor) {
  const auto with = [&](const std::string& entry) {
    return [this, entry] { read(safetensors(R"({"w": {)" + entry + "}}", "12345678")); };
  };
  EXPECT_THAT(with(R"("dtype": "F32", "shape": [3], "data_offsets": [0, 12])"),
              fails(bad_file, "tensor 'w' reaches past the end"));
  EXPECT_THAT(with(R"("dtype": "F32", "shape": [1], "data_offsets": [0, 8])"),
              fails(bad_file, "needs 4 bytes, but has 8"));
  EXPECT_THAT(with(R"("dtype": "F32", "shape": [-1], "data_offsets": [0, 8])"),
              fails(bad_file, "w.shape[0] should be an integer"));
  EXPECT_THAT(with(R"("dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0])"),
              fails(bad_file, "impossible shape"));
  EXPECT_THAT(with(R"("dtype": "C64", "shape": [1], "data_offsets": [0, 8])"),
              fails(unsupported, "w.dtype = 'C64'"));
}

TEST_F(Safetensors, SaysWhatAFileIsInstead) {
  EXPECT_THAT([&] { read("version https://git-lfs.example/v1"); }, fails(bad_file, "LFS pointer"));
  EXPECT_THAT([&] { read("<!DOCTYPE html>"); }, fails(bad_file, "a web page"));
  EXPECT_THAT([&] { read(""); }, fails(bad_file, "empty"));
  EXPECT_THAT([&] { read("\r\n <HTML lang=en>"); }, fails(bad_file, "a web page"));
  EXPECT_THAT([&] { read("PK\3\4 and the rest"); }, fails(bad_file, "a zip archive"));
  write("a", one_float(1));
  EXPECT_THAT([&] { read_gguf(path("a")); }, fails(bad_file, "give the folder"));
}

TEST_F(Safetensors, KeepsItsLimits) {
  EXPECT_THAT([&] { read(safetensors(std::string(999, '['), "")); }, fails(bad_file, "nested"));
  EXPECT_THAT([&] { read(u64(kMaxTextBytes + 1) + "{}"); }, fails(bad_file, "the limit of"));
  EXPECT_THAT([&] { read(safetensors("{" + repeated(R"("":0,)", kMaxTensors) + R"("":0})", "")); },
              fails(bad_file, "at most 65536 tensors"));
  std::string shards;
  for (int shard = 0; shard < 4096; ++shard) shards += R"("w":")" + std::to_string(shard) + "\",";
  EXPECT_THAT([&] { read_index("{" + shards + R"("w":"a"})"); },
              fails(bad_file, "at most 4096 shards"));
}

TEST_F(Safetensors, RefusesTensorsThatShareBytes) {
  const std::string header = R"({"a": {"dtype": "U8", "shape": [2], "data_offsets": [1, 3]},
                                 "b": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}})";
  EXPECT_THAT([&] { read(safetensors(header, "123")); }, fails(bad_file, "'a' overlaps 'b'"));
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  const std::string whole = one_float(1);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { read(whole.substr(0, size)); }, fails(bad_file, "a.safetensors")) << size;
  }
}

TEST_F(Safetensors, TakesATensorFromTheShardThatTheIndexGives) {
  write("b", one_float(1));
  for (const std::string other : {"a", "c"}) {
    write(other, safetensors(R"({"v": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
                                 "w": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}})",
                             bytes_of<float>({5, 9})));
    const StoredTensors tensors = read_index(R"({"w": "b", "v": ")" + other + R"("})");
    EXPECT_EQ(content_of(tensors.at("w")), bytes_of<float>({1}));
    EXPECT_EQ(content_of(tensors.at("v")), bytes_of<float>({5}));
  }
}

TEST_F(Safetensors, RefusesABadIndex) {
  write("a", one_float(1));
  EXPECT_THAT([&] { read_index(R"({"v": "a"})"); }, fails(bad_file, "tensor 'v' is not in a"));
  EXPECT_THAT([&] { read_index(R"({"w": "b"})"); }, fails(io, path("b")));
  for (const std::string& shard : {std::string("../a"), path("a")}) {
    EXPECT_THAT([&] { read_index(R"({"w": ")" + shard + R"("})"); },
                fails(bad_file, "a file in the model's folder"));
  }
}

class GgufFile : public FolderTest {
 protected:
  static constexpr std::uint32_t kQ8Type = 8;

  static std::string string(const std::string& text) { return u64(text.size()) + text; }

  /// A file with the given keys and one tensor of two rows.
  static std::string file(const std::vector<std::string>& keys, std::uint32_t type = kQ8Type,
                          std::uint64_t columns = 32, std::uint64_t offset = 0) {
    std::string content = "GGUF" + u32(3) + u64(1) + u64(keys.size());
    for (const std::string& key : keys) content += key;
    content += string("w") + u32(2) + u64(columns) + u64(2) + u32(type) + u64(offset);
    content.resize((content.size() + 31) / 32 * 32);
    return content + std::string(68, 'x');
  }

  static std::string sample() {
    return file({string("name") + u32(8) + string("tiny"), string("depth") + u32(5) + u32(-7U),
                 string("eps") + u32(6) + bytes_of<float>({0.5}), string("on") + u32(7) + "\1",
                 string("words") + u32(9) + u32(8) + u64(2) + string("a") + string("bc")});
  }

  Gguf read(const std::string& content) {
    write("a.gguf", content);
    return read_gguf(path("a.gguf"));
  }
};

TEST_F(GgufFile, ReadsMetadataAndTensors) {
  const auto [metadata, tensors] = read(sample());
  EXPECT_EQ(metadata["name"].string(), "tiny");
  EXPECT_EQ(metadata["depth"].integer(-9, 9), -7);
  EXPECT_EQ(metadata["eps"].positive(), 0.5);
  EXPECT_TRUE(metadata["on"].flag());
  EXPECT_EQ(metadata["words"].item(1).string(), "bc");
  EXPECT_EQ(to_string(tensors.at("w").shape), "[2, 32]");
  EXPECT_EQ(name_of(tensors.at("w").encoding), "q8_0");
  EXPECT_EQ(content_of(tensors.at("w")), std::string(68, 'x'));
}

TEST_F(GgufFile, RefusesEveryTruncation) {
  const std::string whole = sample();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { read(whole.substr(0, size)); }, fails(bad_file, "a.gguf")) << size;
  }
  EXPECT_THAT([&] { read(whole.substr(0, whole.size() - 1)); },
              fails(bad_file, "a.gguf: tensor 'w' reaches past the end"));
}

TEST_F(GgufFile, NamesWhatItDoesNotSupport) {
  EXPECT_THAT([&] { read(file({}, 19)); }, fails(unsupported, "tensor 'w' has type iq1_s"));
  EXPECT_THAT([&] { read(file({}, 999)); }, fails(unsupported, "tensor 'w' has type 999"));
  EXPECT_THAT([&] { read("GGUF" + u32(1)); }, fails(unsupported, "GGUF version 1"));
  EXPECT_THAT([&] { read("GGUF" + u32(3U << 24U)); }, fails(unsupported, "big-endian"));
  EXPECT_THAT([&] { read(file({string("general.quantization_version") + u32(4) + u32(3)})); },
              fails(unsupported, "quantization_version = 3"));
}

TEST_F(GgufFile, RefusesImpossibleClaims) {
  EXPECT_THAT([&] { read(file({}, kQ8Type, 31)); }, fails(bad_file, "whole q8_0 blocks"));
  EXPECT_THAT([&] { read(file({u64(-1ULL)})); }, fails(bad_file, "too many bytes"));
  EXPECT_THAT([&] { read(file({string("k") + u32(13)})); }, fails(bad_file, "unknown type 13"));
  EXPECT_THAT([&] { read(file({string("k") + u32(9) + u32(0) + u64(1ULL << 40U)})); },
              fails(bad_file, "too many items"));
  EXPECT_THAT([&] { read(file({string("k") + u32(9) + u32(0) + u64(1U << 22U)})); },
              fails(bad_file, "cut short at byte 49"));
  EXPECT_THAT([&] { read("GGUF" + u32(3) + u64(0) + u64(4097)); },
              fails(bad_file, "too many keys"));
  EXPECT_THAT([&] { read(file({string("k") + u32(9) + repeated(u32(9) + u64(1), 5)})); },
              fails(bad_file, "nests arrays too deeply"));
}

TEST_F(GgufFile, RefusesWhatTheFormatForbids) {
  for (const std::uint32_t alignment : {0, 12}) {
    EXPECT_THAT([&] { read(file({string("general.alignment") + u32(4) + u32(alignment)})); },
                fails(bad_file, "general.alignment"));
  }
  EXPECT_THAT([&] { read(file({}, kQ8Type, 32, 2) + "xx"); }, fails(bad_file, "not aligned to 32"));
  const std::string flag = string("k") + u32(7);
  EXPECT_THAT([&] { read(file({flag + "\2"})); }, fails(bad_file, "a flag of 2"));
  EXPECT_THAT([&] { read(file({flag + "\1", flag + "\1"})); },
              fails(bad_file, "repeats the key 'k'"));
}

}  // namespace
}  // namespace stoker::formats
