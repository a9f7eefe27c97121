#include "sdk/toy.hpp"
#include "support/scratch.hpp"

namespace weightport::sdk {
namespace {

std::string example(const std::string& name) { return SOURCE_FOLDER "/sdk/examples/" + name; }

TEST(Examples, TheRecipeLooseOrBuiltGivesThePlansOfTheCpp) {
  const kit::Subject cpp(NOTENET_IN_CPP);
  const kit::Sample sample = kit::read_sample(example("notenet.tsv"));
  const kit::Converted there = cpp.convert(sample);
  EXPECT_EQ(there.output.configs.at("config.json"), R"({"width": 8, "bars": 2, "heads": 2})"_json);
  for (const std::string& path : {example("notenet.json"), std::string(EXAMPLE_PLUGINS "/notenet.so")}) {
    const kit::Subject recipe(path);
    Json description = recipe.description();
    description.erase("recipe");
    EXPECT_EQ(description, cpp.description());
    EXPECT_EQ(recipe.convert(sample).plan, there.plan);
    EXPECT_EQ(recipe.convert(there.output, {.target = "original"}).plan,
              cpp.convert(there.output, {.target = "original"}).plan);
  }
}

TEST(Examples, ThePluginInCTakesItsRouteFromTheRequestAlone) {
  const kit::Subject plugin(EXAMPLE_PLUGINS "/probe.so");
  kit::Sample sample = kit::read_sample(example("probe.tsv"));
  sample.configs["config.json"] = R"({"request": {"target": "torch"}, "a": ["}\"", {}], "b": "\\"})"_json;
  EXPECT_EQ(element(plugin.convert(sample).output, "probe.kernel", {3, 7}), "probe.weight[7, 3]");
  EXPECT_EQ(element(plugin.convert(sample, {.target = "torch"}).output, "probe.weight", {7, 3}),
            "probe.weight[7, 3]");
  EXPECT_THAT(plugin.lost_in_round_trip(sample), IsEmpty());
  EXPECT_THAT(plugin.refusal(sample.set("probe.bias", {4})), HasSubstr("one bias for each output"));
}

TEST(Examples, StandInTheManualAsTheyAreCompiled) {
  const std::string manual = test::contents_of(SOURCE_FOLDER "/docs/plugins.md");
  for (const char* name : {"notenet.cpp", "notenet_test.cpp", "notenet.json"}) {
    const std::string text = test::contents_of(example(name));
    EXPECT_TRUE(!text.empty() && manual.find(text) != std::string::npos) << name;
  }
}

}  // namespace
}  // namespace weightport::sdk
