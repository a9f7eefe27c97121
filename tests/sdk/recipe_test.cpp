#include "registry/recipe.hpp"

#include "sdk/toy.hpp"
#include "support/refusal.hpp"

namespace weightport::sdk {
namespace {

Json recipe_with(const std::string& rules) {
  Json recipe = R"({"recipe": 1, "name": "toy", "version": "1", "layouts": [
      {"name": "hub", "has": ["x"], "lacks": ["rival"]}, {"name": "a", "has": ["a.x"], "build": "a Toy"}]})"_json;
  recipe["layouts"][1]["rules"] = Json::parse("[" + rules + "]");
  return recipe;
}

kit::Subject loaded(const Json& recipe) {
  const auto plugin = load_recipe(recipe.dump());
  if (const std::string fault = recipe_fault(*plugin); !fault.empty()) throw Error(Failure::plugin, fault);
  return kit::Subject(plugin);
}

template <class... Words>
void expect_refused(const Json& recipe, const Words&... words) {
  EXPECT_THAT([&] { loaded(recipe); }, test::Refuses(Failure::plugin, words...));
}

constexpr const char* one_rule = R"({"rename": "x", "to": "a.x"})";

TEST(Recipe, SaysAllThatATableCan) {
  const kit::Subject recipe = loaded(recipe_with(R"({"under": ["", "a."], "rules": [
      {"keep": "x", "shape": ["D"]},
      {"keep": "pos", "shape": ["G * G + 1", null, "D/2"], "moves": ["swap_halves", {"permute": [2, 0, 1]}]},
      {"keep": "scale", "shape": [], "moves": [{"reshape": [1]}]},
      {"split": "s.{n}", "to": ["{n}.q", "{n}.k"], "shape": [1, "D+C{n}"], "axis": 1, "sizes": ["D", "C{n}"]},
      {"join": ["q", "{zeros}"], "to": "qk", "because": "no key"},
      {"keep": "ones", "shape": ["2*D"], "fill": {"dtype": "F16", "value": 1}},
      {"keep": "head.*", "optional": true, "parts_axis": 0},
      {"drop": "old", "because": "unused", "never_written": true},
      {"extra": "ids", "because": "a buffer", "shape": ["D"], "fill": {"like": "x"}},
      {"when": "gated", "rules": [{"rename": "w12", "to": "up", "moves": ["transpose"]}]},
      {"unless": "gated", "rename": "fc", "to": "up"}]})"));
  const Dim G("G"), C("C{n}");
  const Rules rules = rules_of_a();
  rules.keep("x", {D});
  rules.keep("pos", {G * G + 1, any_size, D / 2}).swap_halves().permute({2, 0, 1});
  rules.keep("scale", Dims::scalar()).reshape({1});
  rules.split("s.{n}", {"{n}.q", "{n}.k"}, {1, D + C}).axis(1).sizes({D, C});
  rules.join({"q", zeros}, "qk").because("no key");
  rules.keep("ones", {2 * D}).fill({.dtype = "F16", .value = 1});
  rules.drop("old", "unused").never_written();
  rules.extra("ids", "a buffer", {D}).fill({.like = "x"});
  rules.rename("w12", "up").transpose();

  kit::Sample sample = sample_of({{"x", {4}},
                                  {"pos", {10, 7, 2}},
                                  {"scale", {}},
                                  {"s.0", {1, 5}},
                                  {"s.1", {1, 6}},
                                  {"q", {3}},
                                  {"old", {1}},
                                  {"w12", {2, 3}}});
  for (const char* target : {"a", "hub"}) {
    Json plan = recipe.convert(sample, {.target = target}).plan;
    plan.erase("build");
    EXPECT_EQ(plan, toy(rules).convert(sample, {.target = target}).plan);
  }
  EXPECT_EQ(recipe.convert(sample).plan.at("build"), "a Toy");
  EXPECT_THAT(recipe.refusal(sample.set("pos", {12, 7, 2})), HasSubstr("[G*G+1, any, D/2] was expected"));
}

TEST(Recipe, OfFormat1IsFormat2WithADefaultRoute) {
  const Json first = recipe_with(one_rule);
  Json second = first;
  second["recipe"] = 2;
  EXPECT_FALSE(loaded(second).description().contains("default_route"));
  second["default_route"] = {"hub", "a"};
  EXPECT_EQ(loaded(first).description(), loaded(second).description());
  const kit::Sample sample = sample_of({{"x", {1}}});
  EXPECT_EQ(loaded(first).convert(sample).plan, loaded(second).convert(sample).plan);
}

TEST(Recipe, ReadsNoRuleUntilItsMarksMatch) {
  const kit::Subject recipe(load_recipe(recipe_with(R"({"rename": "x"})").dump()));
  EXPECT_EQ(recipe.detect(sample_of({{"other", {1}}})).score, 0);
  EXPECT_FALSE(recipe.claims(sample_of({{"x", {1}}, {"rival", {1}}})));
  const auto with_its_place = ThrowsMessage<std::logic_error>(HasSubstr("layout 'a': rule 1 (rename 'x')"));
  EXPECT_THAT([&] { recipe.detect(sample_of({{"x", {1}}})); }, with_its_place);
  EXPECT_THAT([&] { recipe.convert(sample_of({{"y", {1}}}), {.target = "a", .source = "hub"}); },
              with_its_place);
}

TEST(Recipe, DetectsByItsMarks) {
  const kit::Subject recipe = loaded(recipe_with(one_rule));
  EXPECT_EQ(recipe.detect(sample_of({{"a.x", {1}}})).layout, "a");
  EXPECT_TRUE(recipe.claims(sample_of({{"x", {1}}})));
  EXPECT_FALSE(recipe.claims(sample_of({{"x", {1}}, {"rival", {1}}})));
}

TEST(Recipe, DetectsAndJoinsModelParallelParts) {
  const kit::Subject recipe = loaded(recipe_with(R"({"rename": "x", "to": "a.x", "parts_axis": 0})"));
  kit::Sample sample = sample_of({{"part.0.x", {2}}, {"part.1.x", {2}}});
  EXPECT_FALSE(recipe.claims(sample));
  sample.parts = 2;
  EXPECT_EQ(element(recipe.convert(sample).output, "a.x", {3}), "part.1.x[1]");
}

TEST(Recipe, AsksForASizeOnlyWhereTheTensorsCannotTellIt) {
  Json json = recipe_with(
      R"({"rename": "x", "to": "a.x", "shape": ["heads*S"], "moves": [{"reshape": ["heads", "S"]}]})");
  json["options"] = R"([{"name": "heads"}])"_json;
  const kit::Subject recipe = loaded(json);
  const kit::Sample flat = sample_of({{"x", {6}}});
  EXPECT_THAT(recipe.refusal(flat), HasSubstr("Give --set heads=N"));
  EXPECT_THAT(recipe.refusal(flat, {.settings = {{"heads", "4"}}}), HasSubstr("heads = 4"));
  const kit::Sample split = recipe.convert(flat, {.settings = {{"heads", "2"}}}).output;
  EXPECT_EQ(element(split, "a.x", {1, 0}), "x[3]");
  EXPECT_EQ(recipe.refusal(split, {.target = "hub"}), "");
}

TEST(Recipe, MayBeSavedWithAByteOrderMarkAndCrLf) {
  EXPECT_TRUE(kit::Subject(load_recipe("\xEF\xBB\xBF" + recipe_with(one_rule).dump() + "\r\n"))
                  .claims(sample_of({{"x", {1}}})));
}

TEST(Recipe, NamesTheFileTheLayoutAndTheRule) {
  expect_refused(
      recipe_with(sentence(one_rule, R"(, {"rules": [{"keep": "y"}, {"rename": "z.{n}", "to": "z"}]})")),
      "layout 'a': rule 2.2 (rename 'z.{n}'): each of its names needs the index {n}");
}

TEST(Recipe, RefusesEachKindOfBadRule) {
  const std::vector<std::pair<std::string, std::string>> faults{
      {R"("x")", "expected an object"},
      {R"({"renam": "x", "to": "y"})", "exactly one of"},
      {R"({"keep": "x", "drop": "x"})", "exactly one of"},
      {R"({"rename": "x"})", "'to' is missing"},
      {R"({"keep": "x", "to": "y"})", "unknown field 'to'"},
      {R"({"keep": "x", "transpose": true})", "unknown field 'transpose'"},
      {R"({"keep": "x", "rules": []})", "unknown field 'keep'"},
      {R"({"under": "x.", "rules": []})", "'under' must be a list"},
      {R"({"when": "v", "unless": "v", "rules": []})", "both on and off"},
      {R"({"rules": []})", "a group with no rules"},
      {R"({"drop": "x"})", "'because' is missing"},
      {R"({"split": "x", "to": ["y"]})", "a list of 2 to"},
      {R"({"split": "x", "to": ["y", "z"], "axis": -1})", "counts from 0"},
      {R"({"keep": "x", "shape": ["3D"]})", "'3D' is not a size"},
      {R"({"keep": "x", "shape": ["D-1"]})", "'D-1' is not a size"},
      {R"({"keep": "x", "shape": [-1]})", "'-1' is not a size"},
      {R"({"keep": "x", "shape": [true]})", "'true' is not a size"},
      {R"({"keep": "x", "shape": ["D/0"]})", "divided by 0"},
      {R"({"keep": "x", "moves": ["flip"]})", "is not a move"},
      {R"({"keep": "x", "moves": [{"permute": [1, 1]}]})", "not a permutation"},
      {R"({"keep": "x", "shape": [1], "fill": {"dtype": "float"}})", "a dtype such as F32"},
      {R"({"keep": "x", "shape": [1], "fill": {"dtype": "F32", "with": 1}})", "unknown field 'with'"},
      {sentence(R"({"keep": ")", std::string(2000, 'x'), R"("})"), "longer than 1000 bytes"}};
  for (const auto& [rule, words] : faults) expect_refused(recipe_with(rule), "rule 1", words);
}

TEST(Recipe, RefusesWhatWouldGrowOutOfProportion) {
  std::string nested = one_rule;
  for (int depth = 0; depth < 8; ++depth) nested = sentence(R"({"rules": [)", nested, "]}");
  EXPECT_NO_THROW(loaded(recipe_with(nested)));
  expect_refused(recipe_with(sentence(R"({"rules": [)", nested, "]}")), "groups nest more than 8 deep");

  Json wide = {{"split", "x"}};
  for (int i = 0; i < 256; ++i) wide["to"].push_back(sentence("y", i));
  for (int i = 0; i < 16; ++i) {
    wide["shape"].push_back("A+B+C+D+E+F+G+H+I+J+K+L+M+N+O+P+Q+R+S+T+U+V+W+X+Y+Z");
    wide["moves"].push_back("swap_halves");
  }
  expect_refused(recipe_with(wide.dump()), "would take over 200 MB");
}

TEST(Recipe, RefusesEachKindOfBadFrame) {
  const std::vector<std::array<std::string, 3>> faults{
      {"/recipe", "null", "it is not a recipe"},
      {"/recipe", "3", "format 3, and this weightport reads formats 1 to 2. Upgrade"},
      {"/extends", R"("other")", R"(unknown field 'extends'. It needs "recipe": 2)"},
      {"/layouts/0/tied", "[]", R"(unknown field 'tied'. It needs "recipe": 2)"},
      {"/rules", "[]", "unknown field 'rules'"},
      {"/layouts", "[]", "at least two"},
      {"/layouts/0/rules", R"([{"keep": "x"}])", "the first layout is the hub"},
      {"/layouts/1/rules", "[]", "every other one needs them"},
      {"/layouts/1/has", "null", "layout 'a': the field 'has' is missing"},
      {"/layouts/1/has", R"(["x{"])", "unmatched brace"},
      {"/layouts/1/hass", "[]", "unknown field 'hass'"},
      {"/options", R"([{"name": "heads"}])", "'heads' is not a symbol"}};
  for (const auto& [path, value, words] : faults) {
    Json recipe = recipe_with(one_rule);
    recipe[Json::json_pointer(path)] = Json::parse(value);
    expect_refused(recipe, words);
  }
  std::string twice = recipe_with(one_rule).dump();
  twice.insert(twice.find(R"("to")"), R"("to": "b", )");
  EXPECT_THAT(recipe_fault(*load_recipe(twice)), HasSubstr("'to' stands twice"));
  EXPECT_THAT([] { load_recipe(std::string(1'000'000, '[')); }, test::Refuses(Failure::plugin, "nested"));
  EXPECT_THAT([] { load_recipe("{\n,"); }, test::Refuses(Failure::plugin, "the recipe", "line 2"));
}

TEST(Recipe, AControlCharacterInAFaultyPatternIsEscaped) {
  Json in_a_mark = recipe_with(one_rule);
  in_a_mark["layouts"][0]["has"] = {"b.{n\x7f"};
  Json in_a_rule = recipe_with(one_rule);
  in_a_rule["layouts"][1]["rules"][0] = {{"keep", "b.{n\x7f"}, {"shape", {"D"}}};
  for (const Json& recipe : {in_a_mark, in_a_rule}) {
    EXPECT_THAT([&] { loaded(recipe); },
                testing::AllOf(test::Refuses(Failure::plugin, "b.{n\\x7f"),
                               testing::Not(test::Refuses(Failure::plugin, "\x7f"))));
  }
}

}  // namespace
}  // namespace weightport::sdk
