// Saved plans and built plugins outlive releases. This file alone knows the older versions.
#include <functional>

#include "base/error.hpp"
#include "plan/plan_json.hpp"

namespace weightport {
namespace {

// Calls `change` with each custom step of a plan, or of a part of one, the inner steps first.
void change_steps(Json& json, const std::function<void(Json& step)>& change) {
  if (json.is_binary()) {
    Json output = Json::from_msgpack(json.get_binary());
    change_steps(output, change);
    json = Json::binary(Json::to_msgpack(output));
  }
  if (!json.is_object()) return;
  for (const char* key : {"value", "of"}) {
    if (json.contains(key)) change_steps(json[key], change);
  }
  for (const char* key : {"tensors", "shared", "outputs", "inputs"}) {
    if (!json.contains(key)) continue;
    for (Json& item : json[key]) change_steps(item, change);
  }
  if (json.value("op", Json()) == "custom") change(json);
}

// Two bundled plugins had a step of their own, before a plan could compute. These give the same bytes.
void replace_retired_step(Json& step) {
  const auto field = [&](const char* key) { return step.value(key, Json()); };
  const auto is = [&](const char* plugin, const char* name, std::size_t inputs) {
    return field("plugin") == plugin && field("step") == name && field("dtype") == "F32" &&
           field("inputs").is_array() && field("inputs").size() == inputs;
  };
  const auto input = [&](std::size_t number) {
    return Json{{"op", "reshape"}, {"shape", field("shape")}, {"of", step["inputs"][number]}};
  };
  const auto times = [](const Json& value, const Json& factor) {
    const Json literal{{"op", "literal"}, {"shape", Json::array()}, {"values", Json::array({factor})}};
    return Json{{"op", "multiply"}, {"inputs", Json::array({value, literal})}};
  };
  if (is("lora", "scale", 1) && field("arguments").contains("by")) {
    step = times(input(0), step["arguments"]["by"]);
  } else if (is("perceiver", "subtract", 2)) {
    step = Json{{"op", "add"}, {"inputs", Json::array({input(0), times(input(1), -1)})}};
  }
}

}  // namespace

Json plan_json(std::string_view text, std::string_view what, Failure kind) {
  Json plan = parse_json(text, what, kind, "tensors");
  const std::int64_t version = Fields(plan, Failure::bad_plan).integer("version");
  if (version < 1 || version > plan_version) {
    fail(Failure::bad_plan, "it has version {}, and this weightport reads versions 1 to {}", version,
         plan_version);
  }
  plan["version"] = plan_version;
  if (text.find(R"("custom")") == std::string_view::npos) return plan;
  // A plan of version 1 had one plugin, which ran all of its steps.
  const Json only_plugin = version == 1 ? plan.value("family", Json()) : Json();
  change_steps(plan, [&](Json& step) {
    if (!only_plugin.is_null()) step["plugin"] = only_plugin;
    replace_retired_step(step);
  });
  return plan;
}

}  // namespace weightport
