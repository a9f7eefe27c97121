// A recipe that loads is asked to detect a checkpoint, to convert it, and to convert the result back.
#include "base/error.hpp"
#include "formats/bytes/storages.hpp"
#include "fuzz/target.hpp"
#include "plan/plan_json.hpp"
#include "plan/questions.hpp"
#include "registry/plugin.hpp"
#include "registry/recipe.hpp"

namespace weightport::fuzz {
namespace {

std::vector<Tensor> all_zero(const std::vector<TensorSpec>& infos) {
  static const StoragePtr zero = storage_holding(std::string(8, '\0'));
  std::vector<Tensor> tensors;
  tensors.reserve(infos.size());
  for (const TensorSpec& info : infos) tensors.push_back({info, Shape(info.shape.size()), zero});
  return tensors;
}

std::vector<TensorSpec> convert(const Plugin& plugin, const std::vector<TensorSpec>& infos,
                                const std::string& source, const std::string& target) {
  const auto model = std::make_shared<const Model>(Model{.weights = {.tensors = all_zero(infos)}});
  const TensorIndex index(model->weights.tensors);
  const Json request{{"source", source}, {"target", target}, {"settings", {{"H", "2"}}}};
  PluginInput input(index, {{"request", request}});
  input.about_files = [](const Json& /*question*/) { return Json{{"json", nullptr}}; };
  input.about_values = [&](const Json& question) { return answer_about_values(question, index); };
  require_success("detection gives an answer", [&] { call_detect(plugin, input); });
  const Json plan = plan_json(call_plan(plugin, input), "its plan", Failure::plugin);
  return read_plan(plan, model, index, {.unknown = UnknownFields::refuse}).tensors;
}

void check_recipe(const std::string& text) {
  const Plugin plugin = describe_plugin("recipe.json", load_recipe(text));
  if (const std::string fault = recipe_fault(*plugin.entry); !fault.empty())
    fail(Failure::plugin, "{}", fault);
  const std::string& hub = plugin.layouts.front().name;
  const std::string& other = plugin.layouts.back().name;
  const std::vector<TensorSpec> checkpoint{
      {"e", DType::f32, {6, 4}}, {"b.0.w", DType::f16, {12, 4}}, {"b.1.w", DType::f16, {12, 4}}};
  convert(plugin, convert(plugin, checkpoint, hub, other), other, hub);
}

std::string recipe_with(const std::string& options, const std::string& rules) {
  return R"({"recipe":1,"name":"r","version":"1","options":[)" + options +
         R"(],"layouts":[{"name":"a","has":["e","b.{n}.w"],"lacks":["x"]},)" +
         R"({"name":"b","extension":".pth","has":["x"],"rules":[)" + rules + "]}]}";
}

constexpr const char* rules_that_split = R"({"rename":"e","to":"x","shape":["V+1","D"],"moves":["transpose"]},
{"under":["b.{n}.","l{n+1}/"],"rules":[{"split":"w","to":["q","k"],"shape":["3*D","D"],"sizes":["D","2*D"],"axis":0},
{"keep":"o","shape":[null],"optional":true}]})";

constexpr const char* rules_that_reshape = R"({"rename":"e","to":"x","shape":[6,"D"],"moves":["swap_halves"]},
{"rename":"b.{n}.w","to":"c.{n}","shape":["R","D"],"moves":[{"reshape":["R","H","D/2"]},{"permute":[2,0,1]}]},
{"extra":"z","because":"y","shape":["D"],"fill":{"dtype":"F32","value":1}})";

constexpr const char* rules_that_join = R"({"rename":"e","to":"x","shape":["V","D"],"unless":"big"},
{"join":["b.0.w","b.1.w"],"to":"j","shape":[24,"D"]},{"when":"big","rules":[{"keep":"g","shape":["D"]}]},
{"drop":"m","because":"y","shape":["D"],"never_written":true,"optional":true})";

constexpr const char* recipe_of_format_2 =
    R"json({"recipe":2,"name":"r","version":"1","options":[{"name":"H"}],
"blocks":{"s":[{"stack":"b.{n}.w","to":["p","q"],"shape":["N","2*R","C"],"moves":["transpose"]}]},
"layouts":[{"name":"a","has":[{"name":"e","shape":[6,"D"]}],"model_type":"m","tied":[{"name":"h","to":"e"}],
"config":{"model_type":"m","architecture":"M","exclusive":{"z":1}},"folder":{"wants":[{"what":"t","files":["t"]}]}},
{"name":"b","has":["m.x"],"optional_prefix":"m.","tied":[{"name":"y","to":"m.x","written":true}],"build":"M({d})",
"wrapper":{"key":"k"},"config":{"wrapped":"args"},
"rules":[{"rename":"e","to":"m.x","shape":["V","D"]},{"use":"s","under":["","m."],"with":{"C":"D"}}]}],
"config":[{"key":"d","size":"D"},{"key":"l","count":"n"},{"key":"o.h","setting":"H","divides":"D"},
{"keys":{"a":{"name":"f","if_absent":1},"b":{"fixed":1}}}]})json";

}  // namespace

Target recipe_target() {
  return {"recipe",
          check_recipe,
          {recipe_with("", rules_that_split), recipe_with(R"({"name":"H","help":"h"})", rules_that_reshape),
           recipe_with("", rules_that_join), recipe_of_format_2}};
}

}  // namespace weightport::fuzz
