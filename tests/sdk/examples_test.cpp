#include "registry/recipe.hpp"
#include "sdk/toy.hpp"
#include "support/scratch.hpp"

namespace weightport::sdk {
namespace {

std::string example(const std::string& name) { return SOURCE_FOLDER "/sdk/examples/" + name; }

TEST(Examples, TheRecipeAndTheLibraryGiveTheSamePlans) {
  const kit::Subject library(EXAMPLE_PLUGINS "/notenet.so");
  const kit::Subject recipe(load_recipe(test::contents_of(example("notenet.json"))));
  const kit::Sample sample = kit::read_sample(example("notenet.tsv"));
  const kit::Converted there = library.convert(sample);
  EXPECT_EQ(recipe.description(), library.description());
  EXPECT_EQ(recipe.convert(sample).plan, there.plan);
  EXPECT_EQ(recipe.convert(there.output, {.target = "original"}).plan,
            library.convert(there.output, {.target = "original"}).plan);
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
