#include "host/formats/expect.hpp"

namespace weightport::test {
namespace {

std::vector<Sample> all_samples() {
  std::vector<Sample> all;
  for (const auto& some :
       {pytorch_samples(), pickle_samples(), zip_samples(true), safetensors_samples(), msgpack_samples()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

// Whether the file opens; if it does, it must hold the samples' tensor and no other.
bool holds_the_tensor(const std::string& file) {
  try {
    const Weights weights = opened(file);
    const std::string values = values_of(weights.tensors.front());
    EXPECT_EQ(values, six);
    EXPECT_EQ(weights.tensors.size(), 1);
    EXPECT_TRUE(weights.tensors.front() == (TensorSpec{"w", DType::f32, {2, 3}}));
    return true;
  } catch (const Error&) {
    return false;
  }
}

TEST(Samples, EveryWayOfSavingGivesTheSameTensor) {
  for (const auto& samples : {all_samples(), zip_samples(false)}) {
    for (const auto& [label, bytes] : samples) {
      SCOPED_TRACE(label);
      EXPECT_NO_THROW(opened(bytes));
      EXPECT_TRUE(holds_the_tensor(bytes));
    }
  }
}

TEST(Samples, AFileThatStopsEarlyIsCalledTruncated) {
  for (const auto& [label, bytes] : all_samples()) {
    for (std::size_t size = 1; size < bytes.size(); size += size < 16 || size + 32 > bytes.size() ? 1 : 11) {
      SCOPED_TRACE(label + " cut to " + std::to_string(size));
      expect_refusal(bytes.substr(0, size), Failure::damaged, "truncated");
    }
  }
}

TEST(Samples, NoFlippedBitInAZipChangesATensorOrItsName) {
  for (const auto& [label, bytes] : zip_samples(true)) {
    std::size_t refused = 0;
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      SCOPED_TRACE(label + " changed at " + std::to_string(at));
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ (1 << (at % 8)));
      if (!holds_the_tensor(damaged)) ++refused;
    }
    EXPECT_GT(refused, bytes.size() / 2) << label;
  }
}

TEST(Identify, SaysWhatAMistakenFileIs) {
  expect_refusal("", Failure::damaged, "empty");
  expect_refusal(std::string(2000, '\0'), Failure::damaged, "zeros");
  const std::vector<Sample> mistakes{
      {"Git LFS", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"},
      {"Git LFS", "\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n"},
      {"web page", "\n\n  <!doctype HTML><html>"},
      {"ONNX", "\x08\x07\x12\x07pytorch"},
      {"HDF5", "\x89HDF\r\n\x1a\n"},
      {"bzip2", "BZh91AY&SY"},
      {"UTF-16", "\xff\xfe{" + little(0, 8)},
      {"JSON", R"({"error": "Invalid credentials"})"},
      {"'Entry not found'", "Entry not found"},
  };
  for (const auto& [words, bytes] : mistakes) expect_refusal(bytes, Failure::unsupported, words);
}

TEST(Identify, AHeadersLengthMayBeginAsAnotherFormatDoes) {
  for (const std::size_t length : {0x280, 0xa181, 0x7b, 0x3c, 0x4b50, 0x8b1f}) {
    std::string header = "{" + entry("w") + "}";
    header.resize(std::max(length, header.size()), ' ');
    EXPECT_EQ(opened(safetensors_of(header)).format, "safetensors") << length;
  }
}

}  // namespace
}  // namespace weightport::test
