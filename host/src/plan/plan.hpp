#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "plan/expression.hpp"

namespace weightport {

inline constexpr int plan_version = 1;
inline constexpr std::string_view as_is = "as-is";

// A name with the reason that it is listed: a dropped tensor, an assumed key, a needed setting.
struct Reasoned {
  std::string name;
  std::string reason;
};

// Who made a plan, and for what. All but the target are empty for a change of format alone.
struct Route {
  std::string family;
  std::string plugin_version;
  std::string variant;
  std::string source;
  std::string target;
};

// How the weights were found in the input.
struct Selection {
  std::string select;
  std::string prefix;
  std::string removed_prefix;
};

struct PlannedWrapper {
  std::string key;
  Json beside = Json::object();
  std::vector<Reasoned> needs;
};

struct PlannedFolder {
  std::string weights;
  bool shards = true;
  std::string config_file = "config.json";
  Json config = nullptr;  // null where the folder has none
  std::vector<Reasoned> assumed;
  std::vector<std::string> settable;
  std::vector<Reasoned> needs;
};

// A checked plan (docs/plans.md). It points into the input's tensors.
struct Plan {
  Route route;
  Selection input;
  std::vector<TensorInfo> tensors;
  std::vector<Expression> values;  // one for each of `tensors`
  std::vector<Reasoned> dropped;
  std::vector<std::string> notes;
  std::map<std::string, std::optional<std::string>> metadata;  // no value removes the input's entry
  std::optional<PlannedWrapper> wrapper;
  std::optional<PlannedFolder> folder;
  std::string build;
};

// Reads a plan and checks it against the input. Throws Failure::bad_plan, or Failure::misfit for an input
// that it does not account for.
Plan parse_plan(const Json& json, std::span<const Tensor> inputs, UnknownFields unknown);

// JSON that parse_plan reads back, with a line for each tensor.
std::string plan_text(const Plan& plan, const TensorIndex& inputs);

// A list of {name_key: ..., "reason": ...}.
Json reasons_json(const std::vector<Reasoned>& reasons, const char* name_key);

// Every tensor under its own name.
Plan plan_as_is(std::span<const Tensor> inputs);

// Casts the floating-point outputs. Throws Failure::misfit for fp8 weights with their scales.
void cast_outputs(Plan& plan, DType dtype);

// Where a configuration names a dtype, its library loads the weights in that one.
bool is_dtype_key(std::string_view key);
void set_config_dtype(std::string& config, DType dtype);

}  // namespace weightport
