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

TEST(Fingerprint, DoesNotGuessBetweenTwoLayouts) {
  const kit::Sample both = sample_of({{"cls", {}}, {"blocks.0.w", {}}, {"a.layer", {}}});
  EXPECT_THAT([&] { detected(both); },
              ThrowsMessage<Refusal>(HasSubstr("both 'hub' and 'a'. Give --source")));
  EXPECT_EQ(detected(both, {.source = "a"}).layout, "a");
}

}  // namespace
}  // namespace weightport::sdk
