// An input that does not fit is refused by name, and a table that makes no sense is blamed on its author.
#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

std::string refusal_after(const std::function<void(kit::Sample&)>& damage) {
  const Rules rules = rules_of_a();
  rules.keep("norm", {D});
  rules.split("blocks.{n}.qk", {"{n}.q", "{n}.k"}, {2 * D, D});
  rules.keep("head.*", {any_size, D}).optional();
  kit::Sample sample = sample_of({{"norm", {4}}, {"blocks.0.qk", {8, 4}}, {"blocks.1.qk", {8, 4}}});
  damage(sample);
  return toy(rules).refusal(sample);
}

std::string refusal_with(const std::string& name, const Shape& shape) {
  return refusal_after([&](kit::Sample& sample) { sample.set(name, shape); });
}

TEST(Misfit, NoneInTheSoundSample) {
  EXPECT_EQ(refusal_after([](kit::Sample&) {}), "");
}

TEST(Misfit, AStrayEvenIfItLooksLikeAName) {
  for (const char* name :
       {"x", "norm2", "my.norm", "blocks.02.qk", "blocks.-1.qk", "blocks.2.qk.x", "blocks..qk"}) {
    EXPECT_THAT(refusal_with(name, {8, 4}),
                testing::StartsWith("no rule accounts for " + quote(name) + ". --drop"));
  }
}

TEST(Misfit, AMissingTensor) {
  EXPECT_EQ(refusal_after([](kit::Sample& sample) { sample.remove("norm"); }), "'norm' is missing");
}

TEST(Misfit, HalfOfAnOptionalLayer) {
  EXPECT_EQ(refusal_with("head.weight", {9, 4}), "'head.bias' is missing");
}

TEST(Misfit, AGapInTheNumbering) {
  EXPECT_EQ(refusal_with("blocks.3.qk", {8, 4}),
            "'blocks.2.qk' is missing (the numbering has a gap before 'blocks.3.qk')");
  EXPECT_THAT(refusal_with("blocks.999999999999.qk", {8, 4}), HasSubstr("and more are missing"));
}

TEST(Misfit, AShapeWithTheTensorThatSetTheSize) {
  EXPECT_EQ(refusal_with("blocks.1.qk", {7, 4}),
            "'blocks.1.qk' has shape [7, 4], but [2*D, D] was expected, with D = 4 from 'norm'");
  EXPECT_THAT(refusal_with("norm", {4, 1}), HasSubstr("'norm' has shape [4, 1]"));
  EXPECT_THAT(refusal_with("norm", {0}), HasSubstr("'norm' has shape [0]"));
}

TEST(Misfit, PartsOfDifferentDtypes) {
  const Rules rules = rules_of_a();
  rules.join({"q", "k"}, "qk");
  EXPECT_THAT(toy(rules).refusal(kit::Sample().set("q", {2}).set("k", {2}, "F16")),
              HasSubstr("'k' (F16 [2]) cannot be joined to 'q' (F32 [2])"));
}

TEST(Misfit, TwoTensorsForOneName) {
  const Rules rules = rules_of_a();
  rules.rename("x", "z");
  rules.rename("y", "z");
  EXPECT_EQ(toy(rules).refusal(sample_of({{"x", {1}}, {"y", {1}}})), "'x' and 'y' would both become 'a.z'");
}

TEST(Misfit, ATensorThatAHandMadePlanForgets) {
  const kit::Subject plugin = toy([](const Input& input) {
    Plan plan;
    plan.tensors.add("y", input.require("x"));
    return plan;
  });
  EXPECT_THAT(plugin.refusal(sample_of({{"x", {1}}, {"z", {1}}})),
              testing::StartsWith("no rule accounts for 'z'. --drop"));
}

TEST(BadRule, AVariantThatTheNamesCannotTellIsNotGuessed) {
  const Rules rules = rules_of_a();
  rules.unless("gated").rename("fc", "up");
  rules.when("gated").rename("w12", "up").swap_halves();
  const kit::Sample there = toy(rules).convert(sample_of({{"w12", {4}}})).output;
  EXPECT_THAT([&] { toy(rules).convert(there, {.target = "hub"}); },
              ThrowsMessage<std::logic_error>(HasSubstr("cannot tell whether the variant 'gated' is on")));
}

TEST(BadRule, IsNamedWithItsFault) {
  const std::map<std::string, std::function<void(const Rules&)>> faults{
      {"needs the index {n}", [](const Rules& r) { r.rename("x.{n}", "y"); }},
      {"unmatched brace", [](const Rules& r) { r.keep("x.{n"); }},
      {"where a number ends", [](const Rules& r) { r.keep("x.{n}{m}"); }},
      {"end in '.*' or none", [](const Rules& r) { r.rename("x.*", "y"); }},
      {"not a permutation", [](const Rules& r) { r.keep("x").permute({0, 0}); }},
      {"does not fit the rank", [](const Rules& r) { r.keep("x", {D}).transpose(); }},
      {"needs the shapes before and after", [](const Rules& r) { r.keep("x").reshape({D}); }},
      {"what becomes of the bias", [](const Rules& r) { r.keep("x.*", {D, 2}).reshape({2 * D}); }},
      {"one size for each part", [](const Rules& r) { r.split("x", {"y", "z"}).sizes({D}); }},
      {"cannot be left open", [](const Rules& r) { r.split("x", {"y", "z"}).sizes({D, any_size}); }},
      {"stands twice", [](const Rules& r) { r.split("x", {"y", "y"}); }},
      {"a whole shape", [](const Rules& r) { r.keep("x").fill({.dtype = "F32"}); }},
      {"an index that the rule lacks", [](const Rules& r) { r.keep("x", {Dim("C{s}")}); }}};
  for (const auto& [words, write] : faults) {
    const Rules rules;
    write(rules);
    const auto build = [&] { Tables("hub", {{"a", rules}}); };
    EXPECT_THAT(build,
                ThrowsMessage<std::logic_error>(AllOf(HasSubstr("the rule for 'x"), HasSubstr(words))));
  }
}

}  // namespace
}  // namespace weightport::sdk
