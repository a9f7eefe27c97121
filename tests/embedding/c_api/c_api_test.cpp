#include <gmock/gmock.h>
#include <weightport/host.h>

#include <array>
#include <memory>
#include <nlohmann/json.hpp>

#include "embedding/sample.hpp"
#include "support/scratch.hpp"

namespace weightport::test {
namespace {

using testing::HasSubstr;

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

testing::AssertionResult ends_with(weightport_error* result, int kind, const std::string& word = "") {
  const Owned<weightport_error> error(result, weightport_error_free);
  const std::string message = weightport_error_message(result);
  if (weightport_error_kind(result) == kind && message.find(word) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "kind " << weightport_error_kind(result) << ": " << message;
}

testing::AssertionResult succeeds(weightport_error* result) { return ends_with(result, 0); }

nlohmann::json take_json(char* text) {
  const Owned<char> owned(text, weightport_text_free);
  return text == nullptr ? nlohmann::json() : nlohmann::json::parse(text);
}

struct CApi : testing::Test {
  void SetUp() override {
    std::vector<weightport_memory_tensor> tensors;
    for (const auto& [name, tensor] : sample) {
      tensors.push_back(
          {name.c_str(), "F32", tensor.shape.data(), tensor.shape.size(), tensor.values.data()});
    }
    ASSERT_TRUE(succeeds(weightport_host_new(nullptr, &host)));
    ASSERT_TRUE(succeeds(weightport_open_memory(tensors.data(), tensors.size(), nullptr, &input)));
    ASSERT_TRUE(succeeds(weightport_plan(host, input, &options, &conversion)));
  }

  void TearDown() override {
    weightport_host_free(host);
    weightport_checkpoint_free(input);
    weightport_conversion_free(conversion);
  }

  static Owned<weightport_checkpoint> open(const std::string& path) {
    weightport_checkpoint* checkpoint = nullptr;
    EXPECT_TRUE(succeeds(weightport_open(path.c_str(), nullptr, &checkpoint)));
    return {checkpoint, weightport_checkpoint_free};
  }

  const Sample sample = dinov2_sample(64);
  const Scratch scratch;
  const std::string output = scratch / "out.safetensors";
  weightport_options options{.size = sizeof options, .target = "transformers"};
  weightport_host* host = nullptr;
  weightport_checkpoint* input = nullptr;
  weightport_conversion* conversion = nullptr;
  char* report = nullptr;
  int same = -1;
};

TEST_F(CApi, ReportsAreJson) {
  EXPECT_EQ(weightport_version(), version());
  ASSERT_TRUE(succeeds(weightport_detect(host, input, nullptr, &report)));
  const auto detection = take_json(report);
  EXPECT_EQ(detection["family"], "dinov2");
  EXPECT_EQ(detection["layout"], "original");
  ASSERT_TRUE(succeeds(weightport_inspect(host, input, &report)));
  EXPECT_EQ(take_json(report)["tensors"].size(), sample.size());
  ASSERT_TRUE(succeeds(weightport_plugins(host, &report)));
  EXPECT_THAT(take_json(report)["plugins"].dump(), HasSubstr("dinov2"));
}

TEST_F(CApi, AConversionOutlivesItsHostAndItsInput) {
  weightport_host_free(std::exchange(host, nullptr));
  weightport_checkpoint_free(std::exchange(input, nullptr));

  std::size_t count = 0;
  const weightport_tensor* first = weightport_conversion_tensors(conversion, &count);
  const std::span tensors(first, count);
  const auto key = std::ranges::find(tensors, std::string_view(key_weight), &weightport_tensor::name);
  ASSERT_NE(key, tensors.end());
  EXPECT_STREQ(key->dtype, "F32");
  EXPECT_EQ(Shape(key->shape, key->shape + key->rank), (Shape{64, 64}));

  std::vector<float> values(key->bytes / sizeof(float));
  ASSERT_TRUE(succeeds(weightport_read(conversion, key->name, values.data(), key->bytes, nullptr)));
  EXPECT_EQ(values, key_weight_of(sample));
}

TEST_F(CApi, ABoxIsReadAlone) {
  const Shape start{3, 62};
  Shape extent{2, 2};
  std::array<float, 4> box{};
  const auto read = [&](std::size_t rank) {
    return weightport_read_box(conversion, key_weight, start.data(), extent.data(), rank, box.data(),
                               sizeof box, nullptr);
  };
  ASSERT_TRUE(succeeds(read(2)));
  const std::vector<float> whole = key_weight_of(sample);
  EXPECT_THAT(box, testing::ElementsAre(whole[254], whole[255], whole[318], whole[319]));
  EXPECT_TRUE(ends_with(read(1), WEIGHTPORT_FAILURE_USAGE, "does not lie within"));
  extent = {1, 4};
  EXPECT_TRUE(ends_with(read(2), WEIGHTPORT_FAILURE_USAGE, "does not lie within"));
}

TEST_F(CApi, ACommandReadsMembersAndRefusesWhatItDoesNotTake) {
  ASSERT_TRUE(succeeds(weightport_write(conversion, output.c_str(), nullptr, nullptr)));
  const std::array<const char*, 2> arguments{output.c_str()};
  options.target = "refiners";
  ASSERT_TRUE(succeeds(weightport_run(host, "plan", arguments.data(), &options, &same, &report)));
  EXPECT_EQ(same, 1);
  EXPECT_EQ(take_json(report)["target"], "refiners");

  const auto run = [&](const char* command) {
    return weightport_run(host, command, arguments.data(), &options, &same, &report);
  };
  EXPECT_TRUE(ends_with(run("transmute"), WEIGHTPORT_FAILURE_USAGE, "'verify'"));
  EXPECT_TRUE(ends_with(run("diff"), WEIGHTPORT_FAILURE_USAGE, "A B"));
  const std::array<const char*, 2> named{"atol=1"};
  options.named = named.data();
  EXPECT_TRUE(ends_with(run("plan"), WEIGHTPORT_FAILURE_USAGE, "no option 'atol'"));
  EXPECT_EQ(same, 0);
  EXPECT_EQ(report, nullptr);
}

TEST_F(CApi, StridesAreHonoured) {
  const std::array<std::int16_t, 6> values{1, 2, 3, 4, 5, 6};
  const Shape shape{3, 2};
  const Shape strides{1, 3};
  const weightport_memory_tensor transposed{"t", "I16", shape.data(), 2, values.data(), strides.data()};
  weightport_checkpoint_free(input);
  weightport_conversion_free(conversion);
  options.target = "as-is";
  EXPECT_TRUE(succeeds(weightport_open_memory(&transposed, 1, nullptr, &input)));
  ASSERT_TRUE(succeeds(weightport_plan(host, input, &options, &conversion)));

  std::array<std::int16_t, 6> read{};
  ASSERT_TRUE(succeeds(weightport_read(conversion, "t", read.data(), sizeof read, nullptr)));
  EXPECT_THAT(read, testing::ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_F(CApi, WritesConvertsVerifiesAndCompares) {
  ASSERT_TRUE(succeeds(weightport_write(conversion, output.c_str(), nullptr, &report)));
  EXPECT_EQ(take_json(report)["target"], "transformers");
  EXPECT_TRUE(
      ends_with(weightport_write(conversion, output.c_str(), nullptr, nullptr), WEIGHTPORT_FAILURE_EXISTS));
  ASSERT_TRUE(succeeds(weightport_verify(host, input, open(output).get(), nullptr, &same, nullptr)));
  EXPECT_EQ(same, 1);

  const std::string back = scratch / "back.pth";
  options = {.size = sizeof options, .target = "original", .dtype = "f16"};
  ASSERT_TRUE(succeeds(weightport_convert(host, output.c_str(), back.c_str(), &options, nullptr)));
  std::size_t count = 0;
  EXPECT_STREQ(weightport_checkpoint_tensors(open(back).get(), &count)->dtype, "F16");
  EXPECT_EQ(count, sample.size());
  ASSERT_TRUE(succeeds(weightport_diff(input, open(back).get(), nullptr, &same, nullptr)));
  EXPECT_EQ(same, 0);

  options = {.size = sizeof options, .target = "original", .overwrite = 1};
  ASSERT_TRUE(succeeds(weightport_convert(host, output.c_str(), back.c_str(), &options, nullptr)));
  ASSERT_TRUE(succeeds(weightport_diff(input, open(back).get(), nullptr, &same, nullptr)));
  EXPECT_EQ(same, 1);
}

TEST_F(CApi, ASavedPlanIsWrittenInPartsAndFinished) {
  const std::array<const char*, 2> settings{"heads=2", nullptr};
  options.settings = settings.data();
  weightport_conversion_free(conversion);
  ASSERT_TRUE(succeeds(weightport_plan(host, input, &options, &conversion)));
  char* plan = nullptr;
  ASSERT_TRUE(succeeds(weightport_conversion_plan(conversion, &plan)));
  const Owned<char> owned(plan, weightport_text_free);
  weightport_conversion_free(conversion);
  ASSERT_TRUE(succeeds(weightport_load_plan(host, input, plan, &conversion)));

  const std::string folder = scratch / "folder/";
  options = {.size = sizeof options, .max_shard_size = 70'000, .part_count = 2};
  for (const unsigned number : {2U, 1U}) {
    options.part_number = number;
    ASSERT_TRUE(succeeds(weightport_write(conversion, folder.c_str(), &options, nullptr)));
  }
  ASSERT_TRUE(succeeds(weightport_finish(nullptr, folder.c_str(), nullptr, nullptr)));
  ASSERT_TRUE(succeeds(weightport_verify(host, input, open(folder).get(), nullptr, &same, nullptr)));
  EXPECT_EQ(same, 1);
}

TEST_F(CApi, AMonitorGetsItsContextAndCancels) {
  std::string seen;
  options.monitor_context = &seen;
  options.monitor = [](void* context, const char* stage, std::uint64_t /*done*/, std::uint64_t /*total*/) {
    *static_cast<std::string*>(context) = stage;
    return 0;
  };
  EXPECT_TRUE(ends_with(weightport_write(conversion, output.c_str(), &options, &report),
                        WEIGHTPORT_FAILURE_CANCELLED));
  EXPECT_EQ(seen, "convert");
  EXPECT_EQ(report, nullptr);
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

TEST_F(CApi, AFailureHasAKindAndNullsItsResult) {
  weightport_checkpoint* result = input;
  EXPECT_TRUE(ends_with(weightport_open(output.c_str(), nullptr, &result), WEIGHTPORT_FAILURE_IO, output));
  EXPECT_EQ(result, nullptr);

  weightport_host_free(host);
  options.no_default_plugins = 1;
  ASSERT_TRUE(succeeds(weightport_host_new(&options, &host)));
  EXPECT_TRUE(ends_with(weightport_detect(host, input, nullptr, nullptr), WEIGHTPORT_FAILURE_UNKNOWN_FAMILY));
}

TEST_F(CApi, AnyOptionCanBeGivenByName) {
  const auto plan_with = [&](const char* option) {
    const std::array<const char*, 3> named{"target=as-is", option, nullptr};
    const weightport_options by_name{.size = sizeof by_name, .named = named.data()};
    weightport_conversion_free(conversion);
    return weightport_plan(host, input, &by_name, &conversion);
  };
  ASSERT_TRUE(succeeds(plan_with("dtype=bf16")));
  ASSERT_TRUE(succeeds(weightport_write(conversion, output.c_str(), nullptr, &report)));
  const nlohmann::json written = take_json(report);
  EXPECT_EQ(written.at("target"), "as-is");
  EXPECT_EQ(written.at("dtype"), "BF16");
  EXPECT_TRUE(ends_with(plan_with("bsae=model/"), WEIGHTPORT_FAILURE_USAGE, "bsae"));
  EXPECT_TRUE(ends_with(plan_with("drop=absent.*"), WEIGHTPORT_FAILURE_MISFIT, "matches no tensor"));
  EXPECT_TRUE(ends_with(plan_with("lora=absent.safetensors:2"), WEIGHTPORT_FAILURE_IO, "absent.safetensors"));
}

TEST_F(CApi, MistakenArgumentsAreUsageErrors) {
  const auto refuses = [&](const weightport_options& mistaken, const std::string& word) {
    weightport_conversion* result = nullptr;
    return ends_with(weightport_plan(host, input, &mistaken, &result), WEIGHTPORT_FAILURE_USAGE, word);
  };
  const std::array<const char*, 2> no_value{"heads", nullptr};
  const std::array<const char*, 2> mistyped{"haeds=8", nullptr};
  EXPECT_TRUE(refuses({}, "sizeof"));
  EXPECT_TRUE(refuses({.size = sizeof options, .dtype = "half"}, "half"));
  EXPECT_TRUE(refuses({.size = sizeof options, .settings = no_value.data()}, "KEY=VALUE"));
  EXPECT_TRUE(refuses({.size = sizeof options, .settings = mistyped.data()}, "haeds"));
  EXPECT_TRUE(
      ends_with(weightport_detect(nullptr, input, nullptr, nullptr), WEIGHTPORT_FAILURE_USAGE, "host"));
  EXPECT_TRUE(ends_with(weightport_read(conversion, key_weight, nullptr, 4, nullptr),
                        WEIGHTPORT_FAILURE_USAGE, "out"));
}

TEST_F(CApi, OptionsOfALaterReleaseWorkUnlessANewOneIsSet) {
  struct {
    weightport_options known;
    std::uint64_t added;
  } later{.known = {.size = sizeof later}, .added = 0};
  EXPECT_TRUE(succeeds(weightport_detect(host, input, &later.known, nullptr)));
  later.added = 1;
  EXPECT_TRUE(ends_with(weightport_detect(host, input, &later.known, nullptr), WEIGHTPORT_FAILURE_USAGE,
                        "does not know"));
}

}  // namespace
}  // namespace weightport::test
