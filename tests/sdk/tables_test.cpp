// What rule tables make of a sound input, in both directions.
#include "sdk/toy.hpp"

namespace weightport::sdk {
namespace {

// Converts to "a", and checks on the way that everything comes back.
kit::Sample there_and_back(const Rules& rules, const kit::Sample& sample) {
  EXPECT_THAT(toy(rules).lost_in_round_trip(sample), IsEmpty());
  return toy(rules).convert(sample).output;
}

TEST(Tables, RenumberWithAnOffset) {
  const Rules rules = rules_of_a();
  rules.rename("blocks.{n}.w", "layer_{n+1}", {D});
  kit::Sample sample;
  for (int n = 0; n < 11; ++n) sample.set(sentence("blocks.", n, ".w"), {2});
  const kit::Sample out = there_and_back(rules, sample);
  EXPECT_EQ(element(out, "a.layer_1", {0}), "blocks.0.w[0]");
  EXPECT_EQ(element(out, "a.layer_11", {1}), "blocks.10.w[1]");
}

TEST(Tables, LeaveTheFirstNumberBare) {
  const Rules rules = rules_of_a();
  rules.rename("x.{n}", "haiku{?_n}");
  rules.rename("y.{m}", "chain{?_m+1}");
  EXPECT_THAT(names_of(there_and_back(rules, sample_of({{"x.0", {1}}, {"x.1", {1}}, {"y.0", {1}}}))),
              ElementsAre("a.chain", "a.haiku", "a.haiku_1"));
  EXPECT_THAT(names_of(there_and_back(rules, sample_of({{"x.0", {1}}, {"y.0", {1}}, {"y.1", {1}}}))),
              ElementsAre("a.chain_1", "a.chain_2", "a.haiku"));
}

TEST(Tables, GiveEachStageItsOwnDepthAndWidth) {
  const Rules rules = rules_of_a();
  rules.rename("s.{s}.{b}", "{s}_{b}", {Dim("C{s}")});
  kit::Sample sample = sample_of({{"s.0.0", {2}}, {"s.1.0", {4}}, {"s.1.1", {4}}});
  EXPECT_THAT(names_of(there_and_back(rules, sample)), ElementsAre("a.0_0", "a.1_0", "a.1_1"));
  EXPECT_THAT(toy(rules).refusal(sample.set("s.1.1", {2})), HasSubstr("'s.1.1' has shape [2]"));
}

TEST(Tables, StartARuleThatLooksBackAtTheSecondStage) {
  const Rules rules = rules_of_a();
  rules.rename("stem", "0", {Dim("C0")});
  rules.rename("s.{s}.w", "{2s+1}", {Dim("C{s}")});
  rules.rename("s.{s}.down", "{2s}", {Dim("C{s}"), Dim("C{s-1}")});
  rules.rename("s.{s}.norm", "norm{s-1}");
  rules.keep("s.{s>0}.gate");
  rules.keep("head", {Dim("C{last}")});
  const kit::Sample sample = sample_of({{"stem", {2}},
                                        {"s.0.w", {2}},
                                        {"s.1.down", {4, 2}},
                                        {"s.1.norm", {1}},
                                        {"s.1.gate", {1}},
                                        {"s.1.w", {4}},
                                        {"head", {4}}});
  const kit::Sample out = there_and_back(rules, sample);
  EXPECT_THAT(names_of(out), ElementsAre("a.0", "a.1", "a.2", "a.3", "a.head", "a.norm0", "a.s.1.gate"));
  EXPECT_EQ(element(out, "a.3", {0}), "s.1.w[0]");

  const kit::Subject plugin = toy(rules);
  EXPECT_THAT(plugin.refusal(kit::Sample(sample).remove("s.1.down")), HasSubstr("'s.1.down' is missing"));
  EXPECT_THAT(plugin.refusal(kit::Sample(sample).set("s.0.norm", {1})), HasSubstr("for 's.0.norm'"));
  EXPECT_THAT(plugin.refusal(kit::Sample(sample).set("s.1.down", {4, 4})), HasSubstr("C{s-1} = 2"));
  EXPECT_THAT(plugin.refusal(kit::Sample(sample).set("head", {2})), HasSubstr("'head' has shape [2]"));
}

TEST(Tables, TellAVariantByRankWhereTheNamesAreTheSame) {
  const Rules rules = rules_of_a();
  rules.when("conv").keep("w", {F, D, 1, 1}).reshape({F, D});
  rules.unless("conv").keep("w", {F, D});
  EXPECT_EQ(element(toy(rules).convert(sample_of({{"w", {3, 2, 1, 1}}})).output, "a.w", {2, 1}),
            "w[2, 1, 0, 0]");
  EXPECT_EQ(element(toy(rules).convert(sample_of({{"w", {3, 2}}})).output, "a.w", {2, 1}), "w[2, 1]");
  EXPECT_THAT([&] { toy(rules).convert(sample_of({{"a.w", {3, 2}}}), {.target = "hub"}); },
              ThrowsMessage<std::exception>(HasSubstr("cannot tell whether the variant 'conv' is on")));
}

TEST(Tables, PassASubtreeThroughButPreferAWholeName) {
  const Rules rules = rules_of_a();
  rules.rename("head.{...}", "top.{...}");
  rules.rename("head.odd", "odd");
  EXPECT_THAT(names_of(there_and_back(rules, sample_of({{"head.odd", {1}}, {"head.x.y", {1}}}))),
              ElementsAre("a.odd", "a.top.x.y"));
}

TEST(Tables, SplitAndThenTransposeTheWeightButNotTheBias) {
  const Rules rules = rules_of_a();
  rules.split("qkv.*", {"q.*", "k.*", "v.*"}, {3 * D, D}).transpose();
  const kit::Sample out = there_and_back(rules, sample_of({{"qkv.weight", {12, 4}}, {"qkv.bias", {12}}}));
  EXPECT_EQ(element(out, "a.k.weight", {3, 1}), "qkv.weight[5, 3]");
  EXPECT_EQ(element(out, "a.v.bias", {2}), "qkv.bias[10]");
}

TEST(Tables, JoinUnequalPartsOnAnotherAxis) {
  const Rules rules = rules_of_a();
  rules.join({"q", "kv"}, "all", {2, D + F}).axis(1).sizes({D, F});
  rules.keep("norm", {D});
  const kit::Sample out = there_and_back(rules, sample_of({{"q", {2, 5}}, {"kv", {2, 3}}, {"norm", {5}}}));
  EXPECT_EQ(element(out, "a.all", {1, 4}), "q[1, 4]");
  EXPECT_EQ(element(out, "a.all", {1, 5}), "kv[1, 0]");
}

TEST(Tables, UndoMovesInTheOppositeOrder) {
  const Rules rules = rules_of_a();
  rules.keep("w", {6, 5}).swap_halves().reshape({2, 3, 5}).permute({2, 0, 1});
  EXPECT_EQ(element(there_and_back(rules, sample_of({{"w", {6, 5}}})), "a.w", {4, 0, 1}), "w[4, 4]");
}

TEST(Tables, PutInZerosAndTakeOutOnlyZeros) {
  const Rules rules = rules_of_a();
  rules.join({"q", zeros, "v"}, "qkv", {3 * D}).because("there is no key bias");
  const kit::Sample out = there_and_back(rules, sample_of({{"q", {2}}, {"v", {2}}}));
  EXPECT_EQ(element(out, "a.qkv", {3}), "0");

  const kit::Sample trained = sample_of({{"a.qkv", {6}}});
  EXPECT_THAT(toy(rules).refusal(trained, {.target = "hub"}),
              AllOf(HasSubstr("'a.qkv' must be all zeros"), HasSubstr("there is no key bias")));
  EXPECT_EQ(element(toy(rules).convert(trained, {.target = "a"}).output, "a.qkv", {3}), "a.qkv[3]");
}

TEST(Tables, DropOneWayAndFillTheOther) {
  const Rules rules = rules_of_a();
  rules.keep("cls", {D});
  rules.drop("mask", "only training reads it", {1, D}).fill({.like = "cls", .value = 1});
  const kit::Converted there = toy(rules).convert(kit::Sample().set("cls", {3}, "BF16").set("mask", {1, 3}));
  EXPECT_EQ(there.dropped.at("mask"), "only training reads it");

  const kit::Converted back = toy(rules).convert(there.output, {.target = "hub"});
  EXPECT_EQ(element(back.output, "mask", {0, 2}), "1");
  EXPECT_EQ(back.output.tensors.require("mask").dtype(), "BF16");
  EXPECT_THAT(back.plan.at("notes").dump(), HasSubstr("filled 'mask' with 1: only training reads it"));
}

TEST(Tables, KeepAnExtraInItsOwnLayoutUnlessItIsNeverWritten) {
  const Rules rules = rules_of_a();
  rules.keep("w");
  rules.extra("ids", "a buffer");
  rules.extra("stale", "an old buffer").never_written();
  const kit::Sample sample = sample_of({{"a.w", {1}}, {"a.ids", {1}}, {"a.stale", {1}}});
  EXPECT_THAT(names_of(toy(rules).convert(sample, {.target = "hub"}).output), ElementsAre("w"));
  EXPECT_THAT(names_of(toy(rules).convert(sample, {.target = "a"}).output), ElementsAre("a.ids", "a.w"));
}

TEST(Tables, TellAVariantByItsNames) {
  const Rules rules = rules_of_a();
  rules.unless("gated").rename("fc", "up", {F, D});
  rules.when("gated").rename("w12", "up", {2 * F, D});
  rules.when("gated").keep("gate_norm", {F});
  EXPECT_THAT(names_of(there_and_back(rules, sample_of({{"fc", {3, 2}}}))), ElementsAre("a.up"));
  EXPECT_THAT(names_of(there_and_back(rules, sample_of({{"w12", {6, 2}}, {"gate_norm", {3}}}))),
              ElementsAre("a.gate_norm", "a.up"));
}

kit::Subject toy_of_three_layouts() {
  return toy([](const Input& input) {
    const Rules a = rules_of_a();
    a.split("qk", {"q", "k"}, {2 * D, D}).transpose();
    const Rules b = Rules().under("", "b.");
    b.split("qk", {"query", "key"}, {2 * D, D});
    return Tables("hub", {{"a", a}, {"b", b}}).convert(input);
  });
}

TEST(Tables, ComposeIntoOneStepBetweenTwoOtherLayouts) {
  const kit::Converted out =
      toy_of_three_layouts().convert(sample_of({{"a.q", {2, 2}}, {"a.k", {2, 2}}}), {.target = "b"});
  EXPECT_EQ(out.plan.at("tensors").at(0), R"({"name": "b.key", "value":
      {"op": "permute", "axes": [1, 0], "of": {"op": "source", "name": "a.k"}}})"_json);
}

TEST(Tables, RefuseInTheInputsOwnNames) {
  EXPECT_EQ(toy_of_three_layouts().refusal(sample_of({{"a.q", {2, 2}}}), {.target = "b"}),
            "'a.k' is missing");
}

TEST(Tables, RememberASizeThatOnlyTheSourceTells) {
  const Dim H("H"), S("S");
  const Rules rules = rules_of_a();
  rules.keep("q", {H * S}).reshape({H, S});
  const kit::Sample out = toy(rules).convert(sample_of({{"a.q", {2, 3}}}), {.target = "a"}).output;
  EXPECT_EQ(out.tensors.require("a.q").shape(), (Shape{2, 3}));
}

TEST(Tables, JoinModelParallelPartsInNumberOrder) {
  const Rules rules = rules_of_a();
  rules.keep("w", {2, F}).parts_axis(1);
  rules.keep("norm", {2});
  kit::Sample sample{.parts = 11};
  for (int k = 0; k < 11; ++k) {
    sample.set(sentence("part.", k, ".w"), {2, 3});
    sample.tensors.set(sentence("part.", k, ".norm"), fill("F32", {2}, 1));
  }
  EXPECT_EQ(element(toy(rules).convert(sample).output, "a.w", {1, 7}), "part.2.w[1, 1]");
  EXPECT_THAT(toy(rules).refusal(sample.set("part.3.norm", {2})), HasSubstr("'part.3.norm' differs"));
  EXPECT_THAT(toy(rules).refusal(sample.remove("part.3.norm")), HasSubstr("'part.3.norm' is missing"));
}

TEST(Tables, TellThePluginSizesAndCounts) {
  const kit::Subject plugin = toy([](const Input& input) {
    const Rules rules = rules_of_a();
    rules.keep("pos", {Dim("G") * Dim("G") + 1});
    rules.keep("{s}.{b}");
    const Model model = Tables("hub", {{"a", rules}}).read(input);
    return Plan{model.tensors,
                {sentence(Shape{model.size(Dim("G")), model.count("s"), model.count("s=1,b")})}};
  });
  const kit::Sample sample = sample_of({{"pos", {50}}, {"0.0", {}}, {"1.0", {}}, {"1.1", {}}, {"1.2", {}}});
  EXPECT_EQ(plugin.convert(sample).plan.at("notes").at(0), "[7, 2, 3]");
}

}  // namespace
}  // namespace weightport::sdk
