#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

const Dim E("E");

Rules expert_rules() {
  const Rules rules = rules_of_a();
  const Rules layer = rules.under("{n}.", "{n}.");
  layer.keep("router", {E, D});
  layer.stack({"{e}.gate", "{e}.up"}, {"gate_up"}, {E, 2 * F, D}).transpose();
  layer.stack({"{e}.down.*"}, {"down.*"}, {E, D, F});
  return rules;
}

kit::Sample experts(int layers, int count) {
  kit::Sample sample;
  for (int n = 0; n < layers; ++n) {
    sample.set(sentence(n, ".router"), {count, 2});
    for (int e = 0; e < count; ++e) {
      const std::string expert = sentence(n, ".", e, ".");
      sample.set(expert + "gate", {3, 2}).set(expert + "up", {3, 2});
      sample.set(expert + "down.weight", {2, 3}).set(expert + "down.bias", {2});
    }
  }
  return sample;
}

TEST(Stack, JoinsAndMovesEachExpertAndComesBack) {
  const kit::Subject plugin = toy(expert_rules());
  const kit::Sample sample = experts(2, 12);
  const kit::Sample stacked = plugin.convert(sample).output;
  EXPECT_EQ(stacked.tensors.require("a.1.gate_up").shape(), (Shape{12, 2, 6}));
  EXPECT_EQ(element(stacked, "a.1.gate_up", {10, 1, 3 + 2}), "1.10.up[2, 1]");
  EXPECT_EQ(element(stacked, "a.0.down.bias", {2, 1}), "0.2.down.bias[1]");
  EXPECT_THAT(plugin.lost_in_round_trip(sample), IsEmpty());
  EXPECT_THAT(plugin.lost_in_round_trip(experts(1, 1)), IsEmpty());
}

TEST(Stack, MayBeOnTheHubsSide) {
  const Rules rules = rules_of_a();
  rules.stack({"w"}, {"{e}.left", "{e}.right"}, {E, D, 2 * F}).axis(1);
  const kit::Sample sample = sample_of({{"w", {3, 2, 4}}});
  EXPECT_EQ(element(toy(rules).convert(sample).output, "a.2.right", {1, 0}), "w[2, 1, 2]");
  EXPECT_THAT(toy(rules).lost_in_round_trip(sample), IsEmpty());
}

TEST(Stack, ToItsOwnLayoutIsACopy) {
  const kit::Sample sample = sample_of({{"a.0.router", {4, 2}},
                                        {"a.0.gate_up", {4, 2, 6}},
                                        {"a.0.down.weight", {4, 2, 3}},
                                        {"a.0.down.bias", {4, 2}}});
  const Json plan = toy(expert_rules()).convert(sample, {.target = "a"}).plan;
  ASSERT_EQ(plan.at("tensors").size(), 4);
  for (const Json& tensor : plan.at("tensors")) EXPECT_EQ(tensor.at("value").at("op"), "source");
}

TEST(Stack, RefusesAMissingExpert) {
  const kit::Subject plugin = toy(expert_rules());
  EXPECT_THAT(plugin.refusal(experts(1, 3).remove("0.1.up")), HasSubstr("'0.1.up' is missing"));
  EXPECT_THAT(plugin.refusal(experts(1, 3).set("0.router", {4, 2})),
              AllOf(HasSubstr("'0.router'"), HasSubstr("E = 3")));
  kit::Sample short_layer = experts(2, 3);
  for (const char* name : {"gate", "up", "down.weight", "down.bias"})
    short_layer.remove(sentence("1.2.", name));
  EXPECT_THAT(plugin.refusal(short_layer), HasSubstr("'1.0.gate' is the first of 2, but E were expected"));

  const Rules optional = rules_of_a();
  optional.stack({"{e}.w"}, {"w"}).optional();
  EXPECT_THAT(toy(optional).refusal(sample_of({{"0.w", {1}}, {"2.w", {1}}})),
              HasSubstr("'a.w' needs 3 tensors"));
}

TEST(Stack, RefusesAStackThatDoesNotFit) {
  const auto refusal = [](const std::function<void(kit::Sample&)>& change) {
    kit::Sample sample = sample_of({{"a.0.router", {4, 2}},
                                    {"a.0.gate_up", {4, 2, 6}},
                                    {"a.0.down.weight", {4, 2, 3}},
                                    {"a.0.down.bias", {4, 2}}});
    change(sample);
    return toy(expert_rules()).refusal(sample, {.target = "hub"});
  };
  EXPECT_EQ(refusal([](auto& s) { s.remove("a.0.gate_up"); }), "'a.0.gate_up' is missing");
  EXPECT_THAT(refusal([](auto& s) { s.set("a.0.down.bias", {3, 2}); }),
              HasSubstr("'a.0.down.bias' is a stack of 3"));
  EXPECT_THAT(refusal([](auto& s) { s.set("a.0.down.bias", {4, 5}); }),
              HasSubstr("each slice of 'a.0.down.bias' has shape [5]"));
  EXPECT_THAT(refusal([](auto& s) { s.set("a.0.gate_up", {1'000'000'000, 0}); }), HasSubstr("1 to 4096"));
}

}  // namespace
}  // namespace weightport::sdk
