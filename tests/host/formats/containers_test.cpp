#include "host/formats/expect.hpp"

namespace weightport::test {
namespace {

std::string with_entries(const std::string& entries, const std::string& data = six) {
  return safetensors_of("{" + entries + "}", data);
}

TEST(Safetensors, RangesMustCoverTheDataExactly) {
  expect_refusal(with_entries(entry("a") + "," + entry("b")), Failure::damaged, "overlap");
  expect_refusal(with_entries(entry("a", "4,28"), "four" + six), Failure::damaged, "gap");
  expect_refusal(with_entries(entry("a"), six + "x"), Failure::damaged, "1 bytes follow");
  expect_refusal(with_entries(entry("gain", "0,24", "2,2")), Failure::damaged, "'gain' is F32 [2, 2]");
  expect_refusal(with_entries(entry("gain", "24,0")), Failure::damaged, "'gain'");
  const Weights weights =
      opened(with_entries(entry("a") + "," + entry("b", "0,0", "0") + "," + entry("c", "24,24", "4,0")));
  EXPECT_EQ(names_in(weights), (Names{"a", "b", "c"}));
}

TEST(Safetensors, RefusesAFaultyHeader) {
  expect_refusal(with_entries(entry("a") + "," + entry("a", "24,48"), six + six), Failure::ambiguous, "'a'");
  expect_refusal(with_entries(entry("a", "0,24", "-2,-3")), Failure::damaged, "whole number");
  expect_refusal(with_entries(entry("a", "0,24", "2.0,3")), Failure::damaged, "whole number");
  expect_refusal(with_entries(entry("a", "0,0", "4294967296,4294967296")), Failure::limit, "'a'");
  expect_refusal(with_entries(entry("a", "0,24", repeated("1,", 32) + "6")), Failure::limit, "32 axes");
  expect_refusal(with_entries(entry("a", "0,24", "24", "F7")), Failure::unsupported, "'a': its dtype, 'F7'");
  expect_refusal(with_entries(entry("a", "0")), Failure::damaged, "two data_offsets");
  expect_refusal(with_entries(R"("a": [])"), Failure::damaged, "not an object");
  expect_refusal(with_entries(R"("a": {"dtype": "F32", "dtype": "I32"})"), Failure::damaged, "one dtype");
  expect_refusal(with_entries(R"("__metadata__": {"step": 1})"), Failure::damaged, "'step'");
  expect_refusal(with_entries(entry("\xff")), Failure::damaged, "UTF-8");
  expect_refusal(with_entries(R"("a": {"x": )" + repeated("[", 1000)), Failure::limit, "nested");
  expect_refusal(with_entries("", ""), Failure::unsupported, "no tensors");
  expect_refusal(little(1ULL << 60, 8) + "{\"a\"", Failure::damaged, "header claims");
}

// The JSON library would quote them all in its message, at eight bytes each.
TEST(Safetensors, RefusesEndlessLineBreaks) {
  expect_refusal(with_entries(std::string(1'000'001, '\n') + "x"), Failure::damaged, "in a row");
}

TEST(Safetensors, HasNoSubtreeToSelect) {
  expect_refusal(with_entries(entry("ema.w")), Failure::misfit, "--prefix", "ema");
  EXPECT_EQ(names_in(opened(with_entries(entry("ema.w")), ".")), Names{"ema.w"});
}

TEST(Zip, RefusesAWrongChecksum) {
  const std::string file = torch_zip(py::dict({"w", py::tensor()}));
  expect_refusal(replaced(file, floats({5}), floats({6})), Failure::damaged,
                 "'m/data/0' has the wrong checksum");
  expect_refusal(replaced(file, "cuda:0", "cuda:1"), Failure::damaged, "'m/data.pkl' has the wrong checksum");
}

TEST(Zip, ChecksThePartOfAStorageThatNoTensorUses) {
  const std::string file = torch_zip(py::dict({"w", py::tensor({2}, {1})}));
  expect_refusal(replaced(file, floats({5}), floats({6})), Failure::damaged, "checksum");
}

TEST(Zip, RefusesAFaultyDirectory) {
  const Record array{"w.npy", npy_of()};
  expect_refusal(zip_of({array, array}), Failure::damaged, "two zip records are named 'w.npy'");
  expect_refusal(zip_of({array}, {.method = 14}), Failure::unsupported, "another method");
  expect_refusal(zip_of({{"w.npy", npy_of(), 5}}), Failure::damaged, "two sizes");
  expect_refusal(replaced(zip_of({array}), "w.npy", "v.npy"), Failure::damaged, "another name");
  expect_refusal(replaced(zip_of({array, {"v.npy", npy_of()}}), "v.npy", "v.npx"), Failure::damaged,
                 "another name");
  expect_refusal(zip_of({{"a/data.pkl", ""}, {"b/data.pkl", ""}}), Failure::ambiguous, "several checkpoints");
}

TEST(Zip, ADeflatedRecordMustHaveItsStatedSize) {
  const std::uint64_t size = npy_of().size();
  expect_refusal(zip_of({{"w.npy", npy_of() + "more", size}}, {.method = 8}), Failure::damaged, "more than");
  expect_refusal(zip_of({{"w.npy", npy_of("less"), size}}, {.method = 8}), Failure::damaged, "less than");
}

TEST(Zip, RefusesACompressionBombBeforeInflatingIt) {
  expect_refusal(zip_of({{"w.npy", npy_of(), 1ULL << 40}}, {.method = 8, .zip64 = true}), Failure::limit,
                 "1.1 TB");
}

TEST(Zip, RecordsMayNotShareTheirBytes) {
  const std::string bytes(1000, 'x');
  const std::string file = zip_of({{"a.npy", ""}, {"b.npy", bytes}}, {.crcs = false});
  const std::string name_size = little(5, 2);
  expect_refusal(replaced(file, little(0, 8) + name_size, repeated(little(bytes.size(), 4), 2) + name_size),
                 Failure::damaged, "its records overlap");
}

TEST(Zip, SwapsBigEndianStoragesAndComplexNumbersByHalves) {
  for (const py::Code& tensor :
       {py::tensor(), py::tensor({3}, {1}, 0, py::storage(3, "torch.ComplexFloatStorage"))}) {
    EXPECT_EQ(values_of(opened(torch_zip(py::dict({"w", tensor}), big_endian(six, 4), {}, "big")).tensors[0]),
              six);
  }
  expect_refusal(torch_zip(py::dict({"w", py::tensor()}), six, {}, "middle"), Failure::damaged, "byte order");
}

TEST(Npz, RefusesAFaultyArrayByName) {
  const auto refused = [](const std::string& npy, Failure kind, const std::string& words) {
    expect_refusal(zip_of({{"gain.npy", npy}}), kind, "'gain': " + words);
  };
  refused(npy_of(six, "<f4", "(2, 4)"), Failure::damaged, "F32 [2, 4] takes 32 bytes");
  refused(npy_of(six, "<f4", "(-2, -3)"), Failure::damaged, "the shape [-2, -3]");
  refused(npy_of(six, "<f4", "(2, x)"), Failure::damaged, "its npy header");
  refused(npy_of(six, "<f4", "(2, 3)", "Maybe"), Failure::damaged, "its npy header");
  refused(npy_of(six, "<f4", "(2, 3)", "False", 4), Failure::damaged, "its npy header");
  refused(npy_of(six, "<f4", "(2, 3)", "False," + repeated("'", 2000)), Failure::damaged, "its npy header");
  refused(npy_of(six, "<V2", "(12,)"), Failure::unsupported, "NumPy saved it as raw bytes");
  refused(npy_of(six, "<c16", "()"), Failure::unsupported, "its dtype, 'c16'");
}

TEST(Npz, ReportsWhatIsNoTensor) {
  const Weights weights =
      opened(zip_of({{"a/", ""}, {"a/w.npy", npy_of()}, {"o.npy", npy_of("", "|O")}, {"note", "x"}}));
  EXPECT_EQ(names_in(weights), Names{"a/w"});
  EXPECT_EQ(left_out_of(weights), (Names{"o:0", "note:0"}));
}

TEST(Msgpack, RefusesAFaultyTree) {
  using namespace packed;
  const std::string half = array(six.substr(12), "\x91\3");
  expect_refusal(map({"w", array()}) + "x", Failure::damaged, "1 bytes follow");
  expect_refusal(map({"w", "\xc1"}), Failure::damaged, "0xc1");
  expect_refusal(map({"w", array(six, "\x92\2\2")}), Failure::damaged, "'w': F32 [2, 2]");
  expect_refusal(map({"w", array(six, "\x91\x18", "int4")}), Failure::unsupported, "'int4'");
  expect_refusal(map({"w", "\xd5\1\xc0\xc0"}), Failure::damaged, "not as long as it says");
  expect_refusal(map({"w", chunked({"0", half})}), Failure::damaged, "takes 24 bytes");
  expect_refusal(map({"w", chunked({"0", half, "2", half})}), Failure::damaged, "item 1 of its 'chunks'");
  expect_refusal(map({"w", chunked({"0", half, "1", array(six.substr(12), "\x91\3", "int32")})}),
                 Failure::damaged, "differ in dtype");
  expect_refusal(map({"w", "\xdd\xff\xff\xff\xff"}), Failure::damaged, "truncated");
  expect_refusal(map({"w", repeated("\x91", 100'000)}), Failure::limit, "nested");
}

TEST(Msgpack, OnlyParamsWrapsAndStatisticsJoinIt) {
  using namespace packed;
  EXPECT_EQ(names_in(opened(map({"model", map({"w", array()}), "head", array()}))),
            (Names{"model/w", "head"}));
  const Weights weights = opened(map({"batch_stats", map({"bn", map({"mean", array()})}), "params",
                                      map({"bn", map({"scale", array()})}), "step", "\7"}));
  EXPECT_EQ(names_in(weights), (Names{"bn/scale", "bn/mean"}));
  EXPECT_EQ(weights.values.dump(), R"({"step":7})");
}

}  // namespace
}  // namespace weightport::test
