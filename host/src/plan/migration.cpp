// Saved plans and built plugins outlive releases. This file alone knows the older versions.
#include "base/error.hpp"
#include "plan/plan_json.hpp"

namespace weightport {
namespace {

// Returns whether there was any.
bool name_plugin_in_steps(Json& value, const Json& plugin) {
  if (!value.is_structured()) return false;
  const auto op = value.find("op");
  bool found = op != value.end() && *op == "custom";
  if (found) value["plugin"] = plugin;
  for (const char* key : {"value", "of"}) {
    if (value.contains(key)) found = name_plugin_in_steps(value[key], plugin) || found;
  }
  if (value.contains("inputs")) {
    for (Json& input : value["inputs"]) found = name_plugin_in_steps(input, plugin) || found;
  }
  return found;
}

// A plan had one plugin, which ran all of its custom steps.
void migrate_from_version_1(Json& plan) {
  plan["version"] = 2;
  if (!plan.contains("family") || !plan.contains("tensors")) return;
  for (Json& packed : plan["tensors"]) {
    if (!packed.is_binary()) continue;
    Json output = Json::from_msgpack(packed.get_binary());
    if (name_plugin_in_steps(output, plan["family"])) packed = Json::binary(Json::to_msgpack(output));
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
  if (version == 1) migrate_from_version_1(plan);
  return plan;
}

}  // namespace weightport
