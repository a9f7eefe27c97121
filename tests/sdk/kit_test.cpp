// The kit must be able to fail.
#include "sdk/toy.hpp"
#include "support/scratch.hpp"

namespace weightport::sdk {
namespace {

// Applies the same change in both directions, and leaves "y" alone.
std::vector<std::string> lost_by(const std::function<Tensor(const Tensor&)>& change, const Shape& shape) {
  const kit::Subject plugin = toy([&](const Input& input) {
    const bool is_out = input.source() == "hub";
    Plan plan{input.tensors()};
    plan.tensors.set("x", change(input.require("x")));
    plan.tensors.rename(is_out ? "y" : "a.y", is_out ? "a.y" : "y");
    return plan;
  });
  return plugin.lost_in_round_trip(sample_of({{"x", shape}, {"y", {1}}}));
}

TEST(Kit, FindsAMoveThatIsNotItsOwnInverse) {
  const auto rotary = [](const Tensor& x) {
    return reshape(permute(reshape(x, {-1, 2, x.size(1)}), {1, 0, 2}), x.shape());
  };
  EXPECT_THAT(lost_by(rotary, {4, 3}), IsEmpty());
  EXPECT_THAT(lost_by(rotary, {6, 3}), ElementsAre("x"));
  EXPECT_THAT(lost_by(rotary, {8192, 28'672}), ElementsAre("x"));
}

TEST(Kit, CountsARoundedTensorAsLost) {
  EXPECT_THAT(lost_by([](const Tensor& x) { return cast(cast(x, "F16"), "F32"); }, {2}), ElementsAre("x"));
}

TEST(Kit, AnswersQuestionsFromConstantsAndTies) {
  const kit::Subject plugin = toy([](const Input& input) {
    const auto said = [](bool answer) { return answer ? "yes" : "no"; };
    const Tensor x = input.require("x");
    return Plan{
        input.tensors(),
        {sentence(said(input.equal(x, input.require("tied"))), " ", said(input.equal(x, input.require("y"))),
                  " ", said(input.is_zero(x)), " ", input.read(input.require("alpha")).at(0))}};
  });
  kit::Sample sample = sample_of({{"x", {2}}, {"y", {2}}, {"alpha", {}}});
  sample.tensors.add("tied", sample.tensors.require("x"));
  EXPECT_THAT([&] { plugin.convert(sample); },
              ThrowsMessage<std::logic_error>(HasSubstr("values of 'alpha'")));
  sample.tensors.set("alpha", fill("F32", {}, 4));
  EXPECT_EQ(plugin.convert(sample).plan.at("notes").at(0), "yes no no 4");
}

TEST(Kit, TellsAFaultFromARefusal) {
  const kit::Subject broken = toy([](const Input&) -> Plan { throw std::runtime_error("oops"); });
  EXPECT_THAT([&] { broken.refusal({}); }, ThrowsMessage<std::logic_error>(HasSubstr("failed: oops")));
  const auto peek = [](const Input& input) { return Match{input.is_zero(input.require("x")) ? 1.0 : 0.0}; };
  EXPECT_THAT([&] { toy({}, peek).detect(sample_of({{"x", {1}}})); },
              ThrowsMessage<std::logic_error>(HasSubstr("only plan may ask")));
}

TEST(Kit, AnswersForFilesBesideTheInputAndInTheBase) {
  const kit::Subject plugin = toy([](const Input& input) {
    const Json seen = {input.config("a.json"), input.base_config("a.json"), input.config("b.json"),
                       input.config_value("a.json", "k"), input.has_base()};
    return Plan{input.tensors(), {seen.dump()}};
  });
  kit::Sample sample = sample_of({{"x", {1}}});
  sample.configs["a.json"] = {{"k", 1}};
  EXPECT_EQ(plugin.convert(sample).plan.at("notes").at(0), R"([{"k":1},null,null,1,false])");
  sample.base = R"({"a.json": {"k": 2}})"_json;
  EXPECT_EQ(plugin.convert(sample).plan.at("notes").at(0), R"([{"k":1},{"k":2},null,1,true])");
}

TEST(Kit, RefusesAPlanThatNeedsASettingOrIsInexact) {
  const kit::Sample sample = sample_of({{"x", {1}}});
  const kit::Subject needy = toy([](const Input&) { return Plan{.needs = {{"heads", "unknown"}}}; });
  EXPECT_THAT(needy.refusal(sample, {.inexact = true}), HasSubstr("--set heads"));
  const kit::Subject inexact = toy(
      [](const Input& input) { return Plan{.tensors = input.tensors(), .inexact = {"another epsilon"}}; });
  EXPECT_THAT(inexact.refusal(sample), HasSubstr("another epsilon"));
  EXPECT_EQ(inexact.refusal(sample, {.inexact = true}), "");
}

TEST(Kit, ChecksAPlanThatTheSdkDidNotMake) {
  const std::map<std::string, std::string> plans{
      {"neither used nor dropped", R"({"tensors": []})"},
      {"'z' is missing", R"({"tensors": [{"name": "y", "value": {"op": "source", "name": "z"}}]})"},
      {"does not know its version", R"({"version": 3, "tensors": []})"},
      {"does not know the field 'inputs'", R"({"inputs": {}, "tensors": []})"},
      {"does not know the operation 'tanh'", R"({"tensors": [{"name": "y", "value": {"op": "tanh"}}]})"},
      {"does not know the field 'input' of 'source'",
       R"({"tensors": [{"name": "y", "value": {"op": "source", "name": "x", "input": "base"}}]})"},
      {"'w' is missing", R"({"tensors": [{"name": "y", "value": {"op": "source", "name": "x"}}],
                             "tied": [{"name": "z", "to": "w"}]})"},
      {"both used and dropped", R"({"tensors": [{"name": "y", "value": {"op": "source", "name": "x"}}],
                                    "dropped": [{"name": "x", "reason": "why not"}]})"}};
  for (const auto& [words, text] : plans) {
    const auto plan = [](const void* self, const weightport_call* call) {
      call->reply(call, static_cast<const char*>(self));
      return int{WEIGHTPORT_DONE};
    };
    const kit::Subject plugin(
        std::make_shared<weightport_plugin>(weightport_plugin{.self = text.c_str(), .plan = plan}));
    const auto convert = [&] { plugin.convert(sample_of({{"x", {1}}}), {.target = "a", .source = "hub"}); };
    EXPECT_THAT(convert, ThrowsMessage<std::logic_error>(HasSubstr(words)));
  }
}

TEST(Kit, ReadsASampleAsEditorsSaveIt) {
  const test::Scratch folder;
  const kit::Sample sample =
      kit::read_sample(folder.write("a.tsv", "\xEF\xBB\xBFw\tBF16\t2,3\r\n\r\n# a note\nalpha\tF32\t\n"));
  EXPECT_THAT(names_of(sample), ElementsAre("alpha", "w"));
  EXPECT_EQ(sample.tensors.require("w").shape(), (Shape{2, 3}));
  EXPECT_EQ(sample.tensors.require("alpha").rank(), 0);
  for (const char* line : {"w F32 2,3", "w\tF32\t2x3", "v\tF32\t1"}) {
    EXPECT_THAT([&] { kit::read_sample(folder.write("b.tsv", sentence("v\tF32\t1\n", line))); },
                ThrowsMessage<std::runtime_error>(HasSubstr("b.tsv, line 2")));
  }
}

}  // namespace
}  // namespace weightport::sdk
