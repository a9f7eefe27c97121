#include "plan/plan.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"

namespace weightport::test {
namespace {

const std::vector<Tensor> plan_inputs{{{"a", DType::f32, {6, 4}}, {4, 1}}, {{"n", DType::i64, {4}}, {1}}};
const std::string source_a = R"({"op": "source", "name": "a"})";

Plan plan_from(const std::string& text, UnknownFields unknown = UnknownFields::refuse) {
  return parse_plan(parse_json(text, "plan", Failure::bad_plan), plan_inputs, unknown);
}

// A plan with one output, "out", which drops "n".
std::string plan_with(const std::string& value, const std::string& more = "") {
  return R"({"version": 1, "dropped": [{"name": "n"}], "tensors": [{"name": "out", "value": )" + value +
         "}]" + more + "}";
}

std::string on_a(const std::string& fields) { return "{" + fields + R"(, "of": )" + source_a + "}"; }

TEST(Plan, InfersShapesAndDtypes) {
  const std::string half = on_a(R"("op": "slice", "axis": 0, "start": 1, "stop": 4)");
  const Plan plan =
      plan_from(plan_with(R"({"op": "cast", "dtype": "bf16", "of": {"op": "permute", "axes": [1, 0],
      "of": {"op": "concat", "axis": 0, "inputs": [)" +
                          half + "," + source_a + "]}}}"));
  EXPECT_THAT(plan.tensors, testing::ElementsAre(TensorInfo{"out", DType::bf16, {4, 9}}));
}

TEST(Plan, RefusesAnExpressionThatDoesNotFitAndNamesItsOutput) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"op": "source", "name": "b"})", "no tensor 'b'"},
      {on_a(R"("op": "slice", "axis": 0, "start": 4, "stop": 7)"), "4:7"},
      {on_a(R"("op": "slice", "axis": -1, "start": 0, "stop": 1)"), "no axis -1"},
      {on_a(R"("op": "slice", "axis": 0, "start": 0.5, "stop": 1)"), "whole number"},
      {on_a(R"("op": "permute", "axes": [0, 0])"), "not an order"},
      {on_a(R"("op": "reshape", "shape": [5, 5])"), "cannot be reshaped"},
      {on_a(R"("op": "reshape", "shape": [-6, -4])"), "negative"},
      {on_a(R"("op": "cast", "dtype": "I32")"), "cannot be cast"},
      {on_a(R"("op": "resize", "mode": "bicubic", "size": [2, 2])"), "[N, C, H, W]"},
      {on_a(R"("op": "flip")"), "unknown op"},
      {on_a(R"("op": "permute", "axes": [1, 0], "axis": 1)"), "unknown field 'axis'"},
      {R"({"op": "concat", "axis": 0, "inputs": [)" + source_a + R"(, {"op": "source", "name": "n"}]})",
       "joined"},
      {R"({"op": "fill", "dtype": "U8", "shape": [1], "value": 256})", "cannot be filled"},
      {R"({"op": "fill", "dtype": "I64", "shape": [1], "value": 9007199254740993})", "cannot be filled"},
      {R"({"op": "fill", "dtype": "F32", "shape": [4294967296, 4294967296]})", "too large"},
      {R"({"op": "custom", "step": "s", "dtype": "F32", "shape": [4294967296]})", "4 GiB"},
  };
  for (const auto& faulty : cases) {
    EXPECT_THAT([&] { plan_from(plan_with(faulty.first)); },
                Refuses(Failure::bad_plan, "'out'", faulty.second));
  }
}

TEST(Plan, RefusesDeepNesting) {
  std::string value = source_a;
  for (int i = 0; i < 70; ++i) value = R"({"op": "cast", "dtype": "F32", "of": )" + value + "}";
  EXPECT_THAT([&] { plan_from(plan_with(value)); }, Refuses(Failure::bad_plan, "64"));
}

TEST(Plan, AccountsForEveryTensor) {
  const std::string output = R"({"name": "out", "value": )" + source_a + "}";
  const auto with = [](const std::string& rest) {
    return [=] { plan_from(R"({"version": 1, )" + rest + "}"); };
  };
  EXPECT_THAT(with(R"("tensors": [)" + output + "]"), Refuses(Failure::misfit, "neither uses nor drops 'n'"));
  EXPECT_THAT(with(R"("tensors": [)" + output + "," + output + "]"),
              Refuses(Failure::bad_plan, "two outputs"));
  EXPECT_THAT(with(R"("dropped": [{"name": "a"}], "tensors": [)" + output + "]"),
              Refuses(Failure::bad_plan, "drops 'a'"));
  EXPECT_THAT(with(R"("tensors": [])"), Refuses(Failure::bad_plan, "no output"));
  EXPECT_THAT([] { plan_from(plan_with(source_a + R"(, "shape": [4, 6])")); },
              Refuses(Failure::bad_plan, "declared as F32 [4, 6]"));
}

TEST(Plan, RefusesANewerVersionAndAFileOutsideTheFolder) {
  EXPECT_THAT([] { plan_from(R"({"version": 2})"); }, Refuses(Failure::bad_plan, "version 2"));
  EXPECT_THAT([] { plan_from(plan_with(source_a, R"(, "folder": {"weights": "x/../../m.pth"})")); },
              Refuses(Failure::bad_plan, "plain file name"));
}

TEST(Plan, APluginMayKnowNewerFields) {
  const std::string text = plan_with(source_a, R"(, "later": 1)");
  EXPECT_EQ(plan_from(text, UnknownFields::ignore).tensors.size(), 1);
  EXPECT_THAT([&] { plan_from(text); }, Refuses(Failure::bad_plan, "'later'"));
}

// Saved plans outlive releases: this text has every field of version 1, and must never be edited.
TEST(Plan, Version1IsReadAndWrittenWhole) {
  const std::string text =
      R"({"version": 1, "family": "f", "plugin_version": "1", "variant": "v", "source": "s",
    "target": "t", "input": {"select": "x", "prefix": "y", "removed_prefix": ""}, "build": "B",
    "dropped": [{"name": "n", "reason": "r"}], "notes": ["note"], "metadata": {"k": "v", "gone": null},
    "wrapper": {"key": "w", "beside": {"dims": {"n": 1}}, "needs": [{"setting": "h", "reason": "r"}]},
    "folder": {"weights": "m.pth", "shards": false, "config_file": "p.json", "config": {"d": 1},
               "assumed": [{"key": "d", "reason": "r"}], "settable": ["d"], "needs": []},
    "tensors": [{"name": "out", "dtype": "F16", "shape": [2], "value":
      {"op": "custom", "step": "s", "arguments": {"x": 0.5}, "dtype": "F16", "shape": [2], "inputs": [
        {"op": "resize", "size": [12, 6], "mode": "bicubic", "antialias": true, "scales": [2.01, 1.5], "of":
          {"op": "reshape", "shape": [1, 1, 6, 4], "of": {"op": "source", "name": "a"}}},
        {"op": "cast", "dtype": "F64", "of": {"op": "permute", "axes": [1, 0], "of":
          {"op": "concat", "axis": 0, "inputs": [{"op": "fill", "dtype": "F32", "shape": [1, 4], "value": 1.5},
            {"op": "slice", "axis": 0, "start": 1, "stop": 3, "of": {"op": "source", "name": "a"}}]}}}]}}]})";
  EXPECT_EQ(Json::parse(plan_text(plan_from(text), TensorIndex(plan_inputs))), Json::parse(text));
}

TEST(Plan, ACastIsRefusedForScaledFp8Alone) {
  const auto cast = [](const char* scale, DType dtype) {
    const std::vector<Tensor> inputs{{{"fc.weight", DType::f8_e4m3, {}}}, {{scale, dtype, {}}}};
    Plan plan = plan_as_is(inputs);
    cast_outputs(plan, DType::f16);
    return plan.tensors[0].dtype;
  };
  for (const char* scale : {"fc.weight_scale_inv", "fc.scale_weight", "fc.scale"}) {
    EXPECT_THAT([&] { cast(scale, DType::f32); }, Refuses(Failure::misfit, scale));
  }
  EXPECT_EQ(cast("norm.scale", DType::f32), DType::f16);
  EXPECT_EQ(cast("logit_scale", DType::f32), DType::f16);
}

TEST(TensorIndex, RemovesTrainingPrefixesOnlyWhereEveryNameHasThem) {
  const std::vector<Tensor> all{{{"module._orig_mod.a"}}, {{"module._orig_mod.module.b"}}};
  const std::vector<Tensor> some{{{"module.a"}}, {{"b"}}};
  EXPECT_EQ(training_prefix(all), "module._orig_mod.");
  EXPECT_EQ(training_prefix(some), "");
}

}  // namespace
}  // namespace weightport::test
