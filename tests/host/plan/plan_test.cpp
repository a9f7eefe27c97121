#include "plan/plan_json.hpp"

#include <gmock/gmock.h>

#include "base/text.hpp"
#include "support/refusal.hpp"

namespace weightport::test {
namespace {

std::shared_ptr<const Model> model_with(std::vector<Tensor> tensors) {
  return std::make_shared<const Model>(Model{.weights = {.tensors = std::move(tensors)}});
}

const auto plan_model = model_with({{{"a", DType::f32, {6, 4}}, {4, 1}}, {{"n", DType::i64, {4}}, {1}}});
const std::string source_a = R"({"op": "source", "name": "a"})";

Plan plan_over(const TensorIndex& inputs, const std::string& text,
               UnknownFields unknown = UnknownFields::refuse) {
  const Scope scope{.unknown = unknown,
                    .runner = [](const std::string& plugin) { return StepRunner{plugin}; }};
  return read_plan(plan_json(text, "plan", Failure::bad_plan), plan_model, inputs, scope);
}

Plan plan_from(const std::string& text, UnknownFields unknown = UnknownFields::refuse) {
  return plan_over(TensorIndex(plan_model->weights.tensors), text, unknown);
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
  EXPECT_THAT(plan.tensors, testing::ElementsAre(TensorSpec{"out", DType::bf16, {4, 9}}));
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

TEST(Plan, RetiredStepsBecomeArithmeticInEitherVersion) {
  const auto operation_of = [](int version, const std::string& plugin) {
    const std::string step = R"({"op": "custom", "step": "scale", "arguments": {"by": 0.5}, "dtype": "F32",
      "shape": [6, 4], "plugin": ")" +
                             plugin + R"(", "inputs": [)" + source_a + "]}";
    Json plan = Json::parse(plan_with(step));
    plan["version"] = version;
    return std::string(plan_from(plan.dump()).values.at(0).operation->name());
  };
  EXPECT_EQ(operation_of(1, "lora"), "multiply");
  EXPECT_EQ(operation_of(2, "lora"), "multiply");
  EXPECT_EQ(operation_of(2, "another"), "custom");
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
  EXPECT_THAT([] { plan_from(R"({"version": 3})"); }, Refuses(Failure::bad_plan, "version 3"));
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
  Json migrated = Json::parse(text);
  migrated["version"] = 2;
  migrated["tensors"][0]["value"]["plugin"] = "f";
  // What a plan is written with is how its model was opened.
  migrated["input"].update({{"select", ""}, {"prefix", ""}});
  EXPECT_EQ(Json::parse(plan_text(plan_from(text))), migrated);
  EXPECT_EQ(selection_in(Json::parse(text), UnknownFields::refuse).prefix, "y");
}

// This one has every field that version 2 added, and must never be edited either.
TEST(Plan, Version2IsReadAndWrittenWhole) {
  const std::string common =
      R"("family": "f", "plugin_version": "1", "variant": "", "source": "s", "target": "t",
    "input": {"select": "", "prefix": "", "removed_prefix": ""}, "dropped": [], "notes": [], )";
  const std::string text = R"({"version": 2, )" + common + R"(
    "settings": {"heads": "2"}, "settable": ["k"], "inexact": ["i"], "warnings": ["w"],
    "tied": [{"name": "head", "to": "out"}], "unconverted": [{"name": "u", "reason": "r"}],
    "metadata": {"count": 3, "list": [1.5, "x"]}, "metadata_needed": {"key": "count", "reason": "r"},
    "folder": {"weights": "m.pth", "shards": true, "config_file": "config.json", "config": null, "assumed": [],
               "settable": [], "needs": [], "files": {"p.json": {"size": 1}},
               "wants": [{"what": "a tokenizer", "files": ["t.json"]}],
               "copies": [{"name": "a/b.txt", "from": "b.txt", "in": "base"}]},
    "tensors": [{"name": "out", "dtype": "F32", "shape": [6, 4], "value": {"op": "source", "name": "a"}}],
    "outputs": [{"name": "second", )" +
                           common + R"(
      "tensors": [{"name": "out", "dtype": "I64", "shape": [4], "value": {"op": "source", "name": "n"}}]}]})";
  EXPECT_EQ(Json::parse(plan_text(plan_from(text))), Json::parse(text));
}

TEST(Plan, ASharedExpressionStandsForItsText) {
  const std::string half = on_a(R"("op": "slice", "axis": 0, "start": 0, "stop": 3)");
  const auto twice = [](const std::string& value) {
    return R"({"op": "concat", "axis": 1, "inputs": [)" + value + "," + value + "]}";
  };
  const auto shared = [](int index) { return text_of(R"({{"op": "shared", "index": {}}})", index); };
  EXPECT_EQ(plan_text(plan_from(plan_with(twice(shared(0)), R"(, "shared": [)" + half + "]"))),
            plan_text(plan_from(plan_with(twice(half)))));
  EXPECT_THAT([&] { plan_from(plan_with(shared(0), R"(, "shared": [)" + shared(0) + "]")); },
              Refuses(Failure::bad_plan, "nested"));
  EXPECT_THAT([&] { plan_from(plan_with(shared(1))); }, Refuses(Failure::bad_plan, "no shared expression 1"));
}

TEST(Plan, NamesNoFileOutsideItsFolder) {
  for (const char* entry :
       {R"("copies": [{"name": "../x"}])", R"("copies": [{"name": "x", "from": "/etc/x"}])",
        R"("copies": [{"name": "a/../../x"}])", R"("files": {"../x.json": {}})",
        R"("wants": [{"what": "w", "files": ["../x"]}])"}) {
    EXPECT_THAT(
        [&] { plan_from(plan_with(source_a, text_of(R"(, "folder": {{"weights": "m.pth", {}}})", entry))); },
        Refuses(Failure::bad_plan, "plain file name"));
  }
}

TEST(Plan, TwoPlansComposeIntoOneOverTheFirstInput) {
  Plan first = plan_from(R"({"version": 2, "source": "x", "target": "y", "tensors": [
    {"name": "t", "value": )" +
                         on_a(R"("op": "permute", "axes": [1, 0])") + R"(},
    {"name": "count", "value": {"op": "source", "name": "n"}}]})");
  Plan second =
      plan_over(TensorIndex(first.tensors, first.values, ""), R"({"version": 2, "source": "y", "target": "z",
    "dropped": [{"name": "count", "reason": "unused"}], "tensors": [{"name": "row", "value":
      {"op": "slice", "axis": 0, "start": 1, "stop": 2, "of": {"op": "source", "name": "t"}}}]})");
  const Json both = Json::parse(plan_text(compose(std::move(first), std::move(second))));
  EXPECT_EQ(both["source"], "x");
  EXPECT_EQ(both["target"], "z");
  EXPECT_EQ(both["dropped"], Json::parse(R"([{"name": "n", "reason": "unused"}])"));
  EXPECT_EQ(both["tensors"][0]["shape"], Json::parse("[1, 6]"));
  EXPECT_EQ(both["tensors"][0]["value"]["of"], Json::parse(on_a(R"("op": "permute", "axes": [1, 0])")));
}

DType cast_beside(const TensorSpec& codes, const char* other) {
  Plan plan = plan_as_is(model_with({{codes}, {{other, DType::f32, {4}}}}));
  cast_outputs(plan, DType::f16);
  return plan.tensors[1].dtype;
}

TEST(Plan, ACastIsRefusedForQuantisedWeightsAlone) {
  const std::vector<std::tuple<const char*, DType, const char*>> quantised{
      {"fc.weight", DType::f8_e4m3, "fc.weight_scale_inv"},
      {"fc.weight", DType::f8_e4m3, "fc.scale_weight"},
      {"fc.weight", DType::f8_e4m3, "fc.scale"},
      {"fc.weight", DType::u8, "fc.weight.absmax"},
      {"fc.weight", DType::u8, "fc.weight.quant_map"},
      {"fc.weight", DType::i8, "fc.SCB"},
      {"fc.weight", DType::i8, "fc.weight_scale"},
      {"experts.gate_up_proj", DType::f8_e4m3, "experts.gate_up_proj_scale"},
      {"experts.down_proj", DType::f8_e4m3, "experts.down_proj_scale_inv"},
      {"fc.weight._data", DType::i8, "fc.weight._scale"},
      {"fc.weight._data._data", DType::u8, "fc.weight._scale"},
      {"fc.qweight", DType::i32, "fc.scales"},
      {"fc.weight", DType::u32, "fc.scales"},
  };
  for (const auto& each : quantised) {
    const auto cast = [&] { cast_beside({std::get<0>(each), std::get<1>(each), {4, 4}}, std::get<2>(each)); };
    EXPECT_THAT(cast, Refuses(Failure::misfit, std::get<2>(each)));
  }
  EXPECT_EQ(cast_beside({"fc.weight", DType::f8_e4m3, {4, 4}}, "norm.scale"), DType::f16);
  EXPECT_EQ(cast_beside({"fc.weight", DType::f8_e4m3, {4, 4}}, "logit_scale"), DType::f16);
  EXPECT_EQ(cast_beside({"attn.bias", DType::u8, {4, 4}}, "attn.scale"), DType::f16);
  EXPECT_EQ(cast_beside({"attn.relative_position_index", DType::i32, {4, 4}}, "attn.scale"), DType::f16);
}

TEST(TensorIndex, RemovesWrappersFromInsideNamesUnlessTwoWouldMeet) {
  const auto names = [](const std::vector<Tensor>& tensors) {
    const TensorIndex index = TensorIndex::unwrapped(tensors);
    std::vector<std::string> list;
    for (const TensorIndex::Entry& entry : index.sorted()) list.emplace_back(entry.name);
    return list;
  };
  EXPECT_THAT(names({{{"module.l.0._orig_mod._checkpoint_wrapped_module.w"}},
                     {{"module._fsdp_wrapped_module.a.module.b"}}}),
              testing::ElementsAre("a.module.b", "l.0.w"));
  EXPECT_THAT(names({{{"a._orig_mod.w"}}, {{"a.w"}}, {{"my_orig_mod.w"}}}),
              testing::ElementsAre("a._orig_mod.w", "a.w", "my_orig_mod.w"));
}

TEST(TensorIndex, RemovesTrainingPrefixesOnlyWhereEveryNameHasThem) {
  const std::vector<Tensor> all{{{"module._orig_mod.a"}}, {{"module._orig_mod.module.b"}}};
  const std::vector<Tensor> some{{{"module.a"}}, {{"b"}}};
  EXPECT_EQ(training_prefix(all), "module._orig_mod.");
  EXPECT_EQ(training_prefix(some), "");
}

}  // namespace
}  // namespace weightport::test
