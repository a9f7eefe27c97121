#include <map>
#include <random>

#include "base/text.hpp"
#include "formats/arrays.hpp"
#include "formats/bytes/decoded.hpp"
#include "formats/zip/archive.hpp"
#include "host/formats/expect.hpp"

namespace weightport::test {
namespace {

using Contents = std::map<std::string, std::string>;

Contents contents_in(std::span<const Tensor> tensors) {
  Contents contents;
  for (const Tensor& tensor : tensors) {
    contents[tensor.name] = std::string(name_of(tensor.dtype)) + shape_text(tensor.shape) + values_of(tensor);
  }
  return contents;
}

// With gaps, overlaps, broadcasts and empty axes, read from a pickle as PyTorch would save them.
std::vector<Tensor> random_views(std::mt19937& random, bool numpy_dtypes) {
  const auto below = [&](std::size_t end) { return static_cast<std::int64_t>(random() % end); };
  std::string storage(8 * 512, '\0');
  for (char& next : storage) next = static_cast<char>(random());
  const Names stems{"w", "blocks.0.w", "a/b/", "a//", "é \"q\"\\\n", repeated("long", 80), ""};

  py::Codes items;
  Contents expected;
  for (std::int64_t count = 1 + below(20); count > 0; --count) {
    auto dtype = static_cast<DType>(below(16));
    if (numpy_dtypes && spelling_of(dtype).numpy_code.empty()) dtype = DType::f16;
    const std::int64_t offset = below(9);
    Shape shape;
    Shape strides;
    Shape elements{offset};
    for (std::int64_t rank = below(5); rank > 0; --rank) {
      shape.push_back(below(20) == 0 ? 0 : 1 + below(4));
      strides.push_back(below(4) == 0 ? below(2) : below(40));
      for (const std::int64_t first : std::exchange(elements, {})) {
        for (std::int64_t i = 0; i < shape.back(); ++i) elements.push_back(first + i * strides.back());
      }
    }
    const std::string name = stems[below(stems.size())] + std::to_string(count);
    items.push_back(name);
    items.push_back(py::call("torch._utils._rebuild_tensor_v3",
                             {py::storage(std::ssize(storage), "torch.storage.UntypedStorage"),
                              py::integer(offset), py::integers(shape), py::integers(strides), py::no,
                              py::none, py::global("torch." + std::string(spelling_of(dtype).name))}));
    expected[name] = std::string(name_of(dtype)) + shape_text(shape);
    for (const std::int64_t at : elements)
      expected[name] += storage.substr(at * element_size(dtype), element_size(dtype));
  }
  const ZipStyle style{.method = static_cast<std::uint16_t>(8 * below(2)), .zip64 = below(2) == 0};
  std::vector<Tensor> tensors = opened(torch_zip(py::dict(items), storage, style)).tensors;
  EXPECT_TRUE(contents_in(tensors) == expected);
  return tensors;
}

TEST(Writers, RandomStridedTensorsSurviveEveryWriterAndReader) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Names outputs{"x.safetensors", "x.pth", "x.msgpack"};
    if (seed % 2 == 0) outputs.emplace_back("x.npz");
    std::ranges::shuffle(outputs, random);
    std::vector<Tensor> tensors = random_views(random, seed % 2 == 0);
    const Contents expected = contents_in(tensors);
    for (const std::string& output : outputs) {
      tensors = opened(written(output, tensors)).tensors;
      ASSERT_TRUE(contents_in(tensors) == expected) << output;
    }
  }
}

TEST(Writers, SafetensorsAndZipsAlignEveryTensor) {
  const std::vector<TensorSpec> tensors{
      {"a", DType::u8, {3}}, {"bb", DType::f16, {1}}, {"ccc", DType::f64, {1}}};
  const FileLayout flat = writer_for("x.safetensors").lay_out({tensors});
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_EQ(flat.offsets[i] % element_size(tensors[i].dtype), 0);
    for (const char* zip : {"x.pth", "x.NPZ"})
      EXPECT_EQ(writer_for(zip).lay_out({tensors}).offsets[i] % 64, 0);
  }
}

TEST(Writers, KeepMetadataAndWrappers) {
  const std::vector<Tensor> tensors = opened(safetensors_samples()[0].bytes).tensors;
  const Contents metadata{{"format", "pt"}, {"\"é\"", "{\n}"}};
  EXPECT_TRUE(opened(written("x.safetensors", tensors, {.metadata = metadata})).metadata == metadata);
  const std::string beside = R"({"dims":{"big":4294967296,"list":[-1,0.5,null,true,"x"]}})";
  const Weights weights =
      opened(written("x.pt", tensors, {.wrapper = Wrapper{"model", Json::parse(beside)}}));
  EXPECT_EQ(weights.found_under, "model");
  EXPECT_EQ(weights.values.dump(), beside);
}

TEST(Writers, APickleOfOverAMegabyteIsWrittenWhole) {
  std::vector<Tensor> tensors;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    tensors.push_back({{std::string(60'000, letter), DType::f32, {6}}, {1}, storage_holding(six)});
  }
  const Weights weights = opened(written("x.pth", tensors));
  ASSERT_EQ(weights.tensors.size(), tensors.size());
  EXPECT_EQ(values_of(weights.tensors.back()), six);
}

TEST(Writers, RefuseWhatTheirFormatCannotHold) {
  const auto refused = [](const char* output, const std::vector<TensorSpec>& tensors,
                          const std::string& words) {
    expect_failure([&] { writer_for(output).lay_out({tensors}); }, Failure::unsupported, words);
  };
  refused("x.npz", {{"w", DType::bf16}}, "'w' is BF16");
  refused("x.npz", {{"w"}, {"w.npy"}}, "'w.npy'");
  refused("x.npz", {{std::string("a\0b", 3)}}, "NUL");
  refused("x.safetensors", {{"__metadata__"}}, "'__metadata__'");
  refused("x.msgpack", {{"a/b"}, {"a.b"}, {"a"}}, "both 'a' and 'a/b'");
  refused("x.msgpack", {{"a/__msgpack_chunked_array__"}}, "for itself");
  refused("x.msgpack", {{repeated("a/", 600)}}, "500 levels");
  expect_failure([] { writer_for("x.onnx"); }, Failure::usage, ".safetensors");
}

// A writer's framing with zeros between, which is a file of any size in little memory.
class Framed final : public Storage {
 public:
  explicit Framed(const FileLayout& layout) : size_(layout.size) {
    const auto keep = [&](std::uint64_t offset, std::span<const std::byte> bytes) {
      runs_[offset].assign(bytes.begin(), bytes.end());
    };
    layout.write_framing(keep, std::vector<std::uint32_t>(layout.offsets.size()));
  }

  void mark(std::uint64_t offset, std::size_t value) { runs_[offset] = {static_cast<std::byte>(value)}; }

  std::uint64_t size() const override { return size_; }
  void read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::fill(out, std::byte{});
    for (auto run = std::prev(runs_.upper_bound(offset));
         run != runs_.end() && run->first < offset + out.size(); ++run) {
      const std::uint64_t end = std::min(offset + out.size(), run->first + run->second.size());
      for (std::uint64_t at = std::max(offset, run->first); at < end; ++at)
        out[at - offset] = run->second[at - run->first];
    }
  }

 private:
  std::uint64_t size_;
  std::map<std::uint64_t, std::vector<std::byte>> runs_;
};

TEST(Writers, SizesAndOffsetsPass32BitsAndReachTerabytes) {
  const std::vector<TensorSpec> tensors{{"a", DType::u8, {0xffffffff}},
                                        {"b", DType::f32, {3, 1LL << 31}},
                                        {"c", DType::u16, {1 << 20, 1 << 20}},
                                        {"d", DType::u8, {5}}};
  for (const char* output : {"x.safetensors", "x.pth", "x.msgpack", "x.npz"}) {
    SCOPED_TRACE(output);
    const FileLayout layout = writer_for(output).lay_out({tensors});
    const auto file = std::make_shared<Framed>(layout);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Extent last = layout.chunks.contains(i) ? layout.chunks.at(i).back()
                                                    : Extent{layout.offsets[i], byte_size(tensors[i])};
      file->mark(last.offset + last.size - 1, i + 1);
    }
    const Weights weights = read_input({file, output}, "");
    ASSERT_EQ(weights.tensors.size(), tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Tensor& tensor = weights.tensors[i];
      EXPECT_TRUE(tensor == tensors[i]);
      std::byte last{};
      tensor.storage->read_at(tensor.offset + byte_size(tensor) - 1, {&last, 1});
      EXPECT_EQ(static_cast<std::size_t>(last), i + 1);
    }
  }
}

TEST(Writers, MsgpackChunksAbove2To30Bytes) {
  const std::vector<TensorSpec> tensors{{"whole", DType::f32, {1 << 28}},
                                        {"split", DType::f32, {(1 << 28) + 1}}};
  const FileLayout layout = writer_for("x.msgpack").lay_out({tensors});
  EXPECT_FALSE(layout.chunks.contains(0));
  ASSERT_EQ(layout.chunks.at(1).size(), 2);
  EXPECT_EQ(layout.chunks.at(1)[1].size, 4);
}

// Larger than what the reader keeps in memory, so going back costs a new pass and then a temporary file.
TEST(Decoded, ADeflatedRecordIsReadInAnyOrder) {
  constexpr std::size_t block = 1 << 20;
  std::string bytes;
  for (char value = 0; value < 10; ++value) bytes.append(block, value);
  ZipArchive archive({storage_holding(zip_of({{"r", bytes}}, {.method = 8})), "sample"});
  const StoragePtr record = archive.open(archive.entries()[0]);
  for (const std::size_t boundary : {9, 1, 8, 9, 1, 9, 1, 5}) {
    std::string seen(2, '\0');
    record->read_at(boundary * block - 1, std::as_writable_bytes(std::span(seen)));
    EXPECT_EQ(seen, little(boundary - 1, 1) + little(boundary, 1));
  }
  record->check({});
}

class Zeros final : public Decoder {
 public:
  void decode(std::span<std::byte> out) override { std::ranges::fill(out, std::byte{}); }
  void finish() override {}
};

// More storages than have room in memory, so that each is evicted before its next read.
TEST(Decoded, StoragesThatAreReadInTurnAreNotDecodedEveryTime) {
  const StoragePtr encoded = storage_holding(std::string(5000, 'x'));
  for (const std::uint64_t size : {100, 10'000, 100'000}) {
    std::size_t starts = 0;
    const StartDecoder start = [&](const StoragePtr& /*encoded*/) {
      ++starts;
      return std::make_unique<Zeros>();
    };
    std::vector<StoragePtr> storages(250);
    for (StoragePtr& storage : storages) storage = decoded(encoded, size, start, "sample");
    for (int turn = 0; turn < 20; ++turn) {
      for (const StoragePtr& storage : storages) read_bytes(*storage, 0, 1);
    }
    EXPECT_LE(starts, 5 * storages.size()) << size;
  }
}

}  // namespace
}  // namespace weightport::test
