#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <weightport/host.hpp>

#include "support/file_size_limit.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace weightport::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::ElementsAre;
using testing::IsEmpty;

class Api : public testing::Test {
 protected:
  using Values = std::vector<std::pair<std::string, std::vector<float>>>;

  Checkpoint in_memory(Values values, const OpenOptions& options = {}) {
    std::vector<MemoryTensor> tensors;
    for (const auto& [name, numbers] : kept_.emplace_back(std::move(values))) {
      tensors.push_back({.info = {name, DType::f32, {std::ssize(numbers)}}, .data = numbers.data()});
    }
    return Checkpoint::from_memory(tensors, options);
  }

  Conversion as_is(const Checkpoint& input) const { return host.plan(input, {.target = "as-is"}); }

  // Four tensors of 8 bytes, so that max_shard_size sets the number of shards.
  Conversion four(float first = 1) {
    return as_is(in_memory({{"a", {first, 2}}, {"b", {3, 4}}, {"c", {5, 6}}, {"d", {7, 8}}}));
  }

  static std::map<std::string, std::string> files_in(const fs::path& folder) {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::directory_iterator(folder)) {
      files[entry.path().filename()] = entry.is_directory() ? "" : contents_of(entry);
    }
    return files;
  }

  const Host host{{.default_plugins = false}};
  const Scratch scratch;
  const fs::path folder = scratch / "out/";

 private:
  std::deque<Values> kept_;
};

TEST_F(Api, TheTensorsOfATemporaryConversionOutliveIt) {
  const Values values{{"w", {1}}};
  const auto& tensors = host.plan(in_memory(values), {.target = "as-is"}).tensors();
  EXPECT_THAT(tensors, ElementsAre(TensorInfo{"w", DType::f32, {1}}));
}

TEST_F(Api, APrefixIsFoundBehindATrainingPrefix) {
  const Values values{{"module.body.w", {1}}, {"module.head.w", {2}}, {"module.head.b", {3}}};
  const Checkpoint body = in_memory(values, {.prefix = "body."});
  EXPECT_THAT(body.tensors(), ElementsAre(TensorInfo{"w", DType::f32, {1}}));
  EXPECT_EQ(json::parse(host.inspect(body))["left_out"],
            json::parse(R"([{"name": "module.head.", "tensors": 2}])"));
  EXPECT_THAT([&] { in_memory(values, {.prefix = "neck."}); },
              Refuses(Failure::misfit, "'neck.'", "module.body."));
}

TEST_F(Api, AMistypedSettingIsRefused) {
  const Request request{.target = "as-is", .settings = {{"haeds", "8"}}};
  EXPECT_THAT([&] { host.plan(in_memory({{"a", {1}}}), request); }, Refuses(Failure::usage, "'haeds'"));
}

TEST_F(Api, ACancelledWriteLeavesNotEvenItsFolders) {
  const WriteOptions options{
      .monitor = [](const Progress& progress) { return progress.done < progress.total; }};
  EXPECT_THAT([&] { four().write(scratch / "new/deep/out.pth", options); }, Refuses(Failure::cancelled));
  EXPECT_THAT(files_in(scratch.path()), IsEmpty());
}

// Unlike our command, a program that embeds the host may not ignore SIGXFSZ.
TEST_F(Api, AFileSizeLimitIsAnErrorAndNotASignal) {
  const auto write_under_limit = [&] {
    const FileSizeLimit limit(16);
    four().write(scratch / "out.pth");
  };
  EXPECT_THAT(write_under_limit, Refuses(Failure::io, "File too large"));
}

TEST_F(Api, ReplacingAFolderLeavesNoShardOfTheEarlierOutput) {
  four().write(folder, {.max_shard_size = 8});
  scratch.write("out/notes.txt", "mine");
  EXPECT_THAT([&] { four().write(folder); }, Refuses(Failure::exists, "--force"));
  four().write(folder, {.overwrite = true, .max_shard_size = 16});
  EXPECT_THAT(files_in(folder),
              ElementsAre(testing::Key("model-00001-of-00002.safetensors"),
                          testing::Key("model-00002-of-00002.safetensors"),
                          testing::Key("model.safetensors.index.json"), testing::Key("notes.txt")));
  four().write(folder, {.overwrite = true});
  EXPECT_THAT(files_in(folder), ElementsAre(testing::Key("model.safetensors"), testing::Key("notes.txt")));
}

TEST_F(Api, TheShardsOfTheInputAreNeverClearedAway) {
  four().write(folder, {.max_shard_size = 8});
  const auto before = files_in(folder);
  const Conversion again = as_is(Checkpoint::open(folder));
  EXPECT_THAT([&] { again.write(folder, {.overwrite = true}); }, Refuses(Failure::exists, "is the input"));
  EXPECT_EQ(files_in(folder), before);
}

TEST_F(Api, PartsInAnyOrderGiveTheBytesOfOneRun) {
  four().write(scratch / "whole/", {.max_shard_size = 8});
  for (const unsigned number : {3U, 1U}) four().write(folder, {.max_shard_size = 8, .part = Part{number, 3}});
  EXPECT_THAT([&] { finish(folder); }, Refuses(Failure::damaged, "part 2"));
  four().write(folder, {.max_shard_size = 8, .part = Part{2, 3}});
  four().finish(folder, {.max_shard_size = 8});
  EXPECT_EQ(files_in(folder), files_in(scratch / "whole"));
}

TEST_F(Api, APartRedoesOnlyAShardThatIsNotWhole) {
  const WriteOptions options{.max_shard_size = 16, .part = Part{1, 1}};
  four().write(folder, options);
  const std::string name = "out/model-00002-of-00002.safetensors";
  std::string bytes = contents_of(scratch / name);
  bytes.back() ^= 1;
  scratch.write(name, bytes);
  EXPECT_THAT([&] { finish(folder); }, Refuses(Failure::damaged, name, "part 1"));

  const json report = json::parse(four().write(folder, options));
  EXPECT_EQ(report["files"], json::array({(scratch / name).string()}));
  EXPECT_EQ(report["kept"].size(), 1);
  finish(folder);
  EXPECT_TRUE(four().verify(Checkpoint::open(folder)).same);
}

TEST_F(Api, PartsOfTwoModelsWithTheSameShapesAreNotJoined) {
  four(1).write(folder, {.max_shard_size = 16, .part = Part{1, 2}});
  four(9).write(folder, {.max_shard_size = 16, .part = Part{2, 2}});
  EXPECT_THAT([&] { finish(folder); }, Refuses(Failure::misfit, "same plan"));
  const WriteOptions again{.max_shard_size = 16, .part = Part{2, 2}};
  EXPECT_THAT([&] { four(1).write(folder, again); }, Refuses(Failure::exists, "--force"));
}

TEST_F(Api, DiffMeasuresErrorsAndFindsRenamedTensors) {
  const Checkpoint a = in_memory({{"w", {1, 2, NAN, 4}}, {"old", {7}}, {"gone", {8}}, {"grown", {1}}});
  const Checkpoint b =
      in_memory({{"w", {1, 2.5, NAN, INFINITY}}, {"new", {7}}, {"come", {9}}, {"grown", {1, 1}}});
  const Comparison comparison = diff(a, b);
  EXPECT_FALSE(comparison.same);
  const json report = json::parse(comparison.report);
  EXPECT_EQ(report["renamed"], json::parse(R"([{"a": "old", "b": "new"}])"));
  EXPECT_EQ(report["only_in_a"], json::array({"gone"}));
  EXPECT_EQ(report["only_in_b"], json::array({"come"}));
  EXPECT_EQ(report["different"][0]["kind"], "shape");
  const json& values = report["different"][1];
  EXPECT_EQ(json::array(
                {values["name"], values["elements"], values["first"], values["max_abs"], values["max_rel"]}),
            json::array({"w", 2, 1, 0.5, 0.2}));
  EXPECT_EQ(report["non_finite"][1], json::parse(R"({"name": "w", "in": "b", "nan": 1, "inf": 1})"));
}

TEST_F(Api, DiffIsExactUnlessGivenATolerance) {
  const Checkpoint a = in_memory({{"w", {0.0F, 100}}});
  EXPECT_FALSE(diff(a, in_memory({{"w", {-0.0F, 100}}})).same);
  const Checkpoint b = in_memory({{"w", {0.001F, 101}}});
  EXPECT_FALSE(diff(a, b, {.atol = 0.01}).same);
  EXPECT_FALSE(diff(a, b, {.rtol = 0.01}).same);
  EXPECT_TRUE(diff(a, b, {.atol = 0.01, .rtol = 0.01}).same);
  EXPECT_FALSE(diff(a, in_memory({{"w", {NAN, 100}}}), {.atol = 1e30}).same);
}

TEST_F(Api, VerifyInfersTheCast) {
  const Checkpoint input = in_memory({{"w", {0.1F, 0.2F}}});
  host.plan(input, {.target = "as-is", .dtype = DType::bf16}).write(scratch / "out.pth");
  const Checkpoint output = Checkpoint::open(scratch / "out.pth");
  EXPECT_TRUE(host.verify(input, output).same);
  EXPECT_FALSE(host.verify(input, output, {.dtype = DType::f16}).same);
  EXPECT_FALSE(host.verify(in_memory({{"w", {0.1F, 0.3F}}}), output).same);
}

TEST_F(Api, ReadChecksItsNameAndItsBuffer) {
  std::array<float, 2> out{};
  const auto bytes = std::as_writable_bytes(std::span(out));
  four().read("c", bytes);
  EXPECT_THAT(out, ElementsAre(5, 6));
  EXPECT_THAT([&] { four().read("e", bytes); }, Refuses(Failure::usage, "'e'"));
  EXPECT_THAT([&] { four().read("c", bytes.first(4)); }, Refuses(Failure::usage, "8 bytes"));
}

TEST_F(Api, AFolderAsksForWhatItsConfigurationNeeds) {
  const Checkpoint input = in_memory({{"w", {1}}});
  json plan = json::parse(as_is(input).plan());
  plan["folder"] =
      json::parse(R"({"weights": "m.safetensors", "needs": [{"setting": "heads", "reason": "why"}]})");
  const Conversion conversion = host.load_plan(input, plan.dump());
  EXPECT_THAT([&] { conversion.write(folder); }, Refuses(Failure::ambiguous, "--set heads="));
  conversion.write(scratch / "file.safetensors");
  EXPECT_THAT(files_in(scratch.path()), ElementsAre(testing::Key("file.safetensors")));
}

}  // namespace
}  // namespace weightport::test
