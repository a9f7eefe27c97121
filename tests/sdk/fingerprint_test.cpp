#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

Match detected(const kit::Sample& sample, const kit::Request& request = {}) {
  const auto detect = [](const Input& input) {
    return best_of(input,
                   {Fingerprint(input, "hub").has("cls").has("blocks.{n}.w").lacks("rope.{...}", "a rival"),
                    Fingerprint(input, "a", "a.").has("layer{?_n+1}").variant("small")});
  };
  return toy({}, detect).detect(sample, request);
}

TEST(Fingerprint, ClaimsWithEveryMark) {
  const Match match = detected(sample_of({{"cls", {}}, {"blocks.1.w", {}}}));
  EXPECT_EQ(match.score, 1);
  EXPECT_EQ(match.layout, "hub");
  EXPECT_THAT(match.evidence, ElementsAre("has 'cls'", "has 'blocks.1.w'"));
  for (const char* name : {"a.layer", "a.layer_1"})
    EXPECT_EQ(detected(sample_of({{name, {}}})).variant, "small");
}

TEST(Fingerprint, TakesALayerForItsWeight) {
  const auto detect = [](const Input& input) { return Fingerprint(input, "hub").has("fc.*").match(); };
  EXPECT_TRUE(toy({}, detect).claims(sample_of({{"fc.weight", {}}})));
}

TEST(Fingerprint, SaysWhyANearMissIsNoClaim) {
  const Match lacking = detected(sample_of({{"cls", {}}, {"blocks.0.w2", {}}}));
  const Match alike = detected(sample_of({{"cls", {}}, {"blocks.0.w", {}}, {"rope.cos", {}}}));
  EXPECT_THAT(lacking.against, ElementsAre("lacks 'blocks.{n}.w'"));
  EXPECT_THAT(alike.against, ElementsAre("has 'rope.cos': a rival"));
  for (const Match& match : {lacking, alike})
    EXPECT_THAT(match.score, AllOf(testing::Gt(0), testing::Lt(0.75)));
  EXPECT_EQ(detected(sample_of({{"fc", {}}})).score, 0);
}

TEST(Fingerprint, TellsLayoutsApartByShapesWithOrWithoutAPrefix) {
  const kit::Subject plugin = toy({}, [](const Input& input) {
    return best_of(
        input, {Fingerprint(input, "hub").optional_prefix("m.").has("m.x", {D}).has("m.{n}.w", {D, 3 * D}),
                Fingerprint(input, "a").has("m.x", {D}).has("m.{n}.w", {3 * D, D})});
  });
  EXPECT_EQ(plugin.detect(sample_of({{"m.x", {2}}, {"m.0.w", {2, 6}}})).layout, "hub");
  EXPECT_EQ(plugin.detect(sample_of({{"m.x", {2}}, {"m.0.w", {6, 2}}})).layout, "a");
  EXPECT_TRUE(plugin.claims(sample_of({{"x", {2}}, {"0.w", {2, 6}}})));
  EXPECT_FALSE(plugin.claims(sample_of({{"x", {2}}, {"0.w", {6, 2}}})));
  EXPECT_THAT(plugin.detect(sample_of({{"m.x", {3}}, {"m.0.w", {2, 6}}})).against,
              ElementsAre("'m.0.w' has shape [2, 6], but [D, 3*D] was expected, with D = 3 from 'm.x'"));
}

TEST(Fingerprint, ObjectsToAnotherModelTypeButNotToNone) {
  const kit::Subject plugin = toy({}, [](const Input& input) {
    return Fingerprint(input, "hub").has("x").model_type({"a", "b"}).match();
  });
  kit::Sample sample = sample_of({{"x", {1}}});
  EXPECT_TRUE(plugin.claims(sample));
  sample.configs["config.json"] = {{"model_type", "b"}};
  EXPECT_TRUE(plugin.claims(sample));
  sample.configs["config.json"] = {{"model_type", "c"}};
  EXPECT_THAT(plugin.detect(sample).against, ElementsAre("config.json has model_type 'c', not 'a', 'b'"));
}

TEST(Fingerprint, ThatDoesNotMatchReadsNoJson) {
  const weightport_tensor_info tensor{"x", "F32", nullptr, 0};
  // A parse of this context would throw, and a question would crash.
  const weightport_call call{.tensors = &tensor, .tensor_count = 1, .context = "not JSON"};
  const Input input(call);
  const Match near =
      best_of(input, {Fingerprint(input, "hub", input.first_part()).has("x").has("y").model_type({"a"}),
                      Fingerprint(input, "a").has("z").model_type({"a"})});
  EXPECT_THAT(near.against, ElementsAre("lacks 'y'"));
}

TEST(Fingerprint, DoesNotGuessBetweenTwoLayouts) {
  const kit::Sample both = sample_of({{"cls", {}}, {"blocks.0.w", {}}, {"a.layer", {}}});
  EXPECT_THAT([&] { detected(both); },
              ThrowsMessage<Refusal>(HasSubstr("both 'hub' and 'a'. Give --source")));
  EXPECT_EQ(detected(both, {.source = "a"}).layout, "a");
}

}  // namespace
}  // namespace weightport::sdk
