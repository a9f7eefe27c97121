#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

Json folder_for(const Json& inherited, const std::map<std::string, std::string>& settings) {
  const kit::Subject plugin = toy([](const Input& input) {
    Config config(input, input.config("config.json"));
    config.derive("width", input.require("x").size(0));
    config.choose_positive("num_heads", {.setting = "heads", .reason = "the tensors cannot tell"});
    config.assume("eps", 0.5, "as usual");
    return Plan{.tensors = input.tensors(), .folder = Folder{.config = config}};
  });
  kit::Sample sample = sample_of({{"x", {8}}});
  if (!inherited.is_null()) sample.configs["config.json"] = inherited;
  return plugin.convert(sample, {.settings = settings}).plan.at("folder");
}

TEST(Config, ReportsWhatItAssumesAndAsksForTheRest) {
  const Json folder = folder_for({}, {});
  EXPECT_EQ(folder.at("config"), R"({"width": 8, "eps": 0.5})"_json);
  EXPECT_EQ(folder.at("assumed"), R"([{"key": "eps", "reason": "as usual"}])"_json);
  EXPECT_EQ(folder.at("needs"), R"([{"setting": "heads", "reason": "the tensors cannot tell"}])"_json);
}

TEST(Config, PrefersTheTensorsThenTheUserThenTheInput) {
  const Json folder =
      folder_for(R"({"width": 9, "num_heads": 2, "eps": 0.25, "own": true})"_json, {{"heads", "4"}});
  EXPECT_EQ(folder.at("config"), R"({"width": 8, "num_heads": 4, "eps": 0.25, "own": true})"_json);
  EXPECT_THAT(folder.at("assumed"), IsEmpty());
}

TEST(Config, RefusesASettingThatCannotBe) {
  for (const auto& setting : std::vector<std::pair<const std::string, std::string>>{
           {"width", "9"}, {"heads", "0"}, {"heads", "1.5"}, {"heads", "many"}, {"eps", "small"}}) {
    EXPECT_THAT([&] { folder_for({}, {setting}); },
                ThrowsMessage<Refusal>(HasSubstr("--set " + setting.first)));
  }
}

}  // namespace
}  // namespace weightport::sdk
