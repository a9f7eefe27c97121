#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "plan/model.hpp"
#include "plan/operations.hpp"

namespace weightport {

inline constexpr int plan_version = 2;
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

  bool keeps_layout() const { return family.empty() || source == target; }
};

struct PlannedWrapper {
  std::string key;
  Json beside = Json::object();
  std::vector<Reasoned> needs;
};

// Something that a folder needs in order to run, and the files of which any would give it.
struct WantedFiles {
  std::string what;
  std::vector<std::string> files;
};

struct PlannedCopy {
  std::string name;
  std::string from;
  bool in_base = false;
};

struct PlannedFolder {
  std::string weights;
  bool shards = true;
  std::string config_file = "config.json";
  Json config = nullptr;  // null where the folder has none
  std::vector<Reasoned> assumed;
  std::vector<std::string> settable;
  std::vector<Reasoned> needs;
  std::map<std::string, Json> files;
  std::vector<WantedFiles> wants;
  std::vector<PlannedCopy> copies;
};

// What --lora named. Expressions read it as the input "lora.K", where K is its place among them.
struct Adapter {
  std::string source;
  double scale = 1;
  std::shared_ptr<const Model> model;
};

inline constexpr std::string_view adapter_input = "lora.";

// What --average named. Expressions read it as the input "average.K". The input's own share is what the
// others leave of 1.
struct Averaged {
  std::string source;
  double share = 0;
  std::shared_ptr<const Model> model;
};

// A checked plan (docs/plans.md), with the inputs that it points into.
struct Plan {
  std::string name;  // the subfolder of one of `outputs`
  std::shared_ptr<const Model> model;
  std::shared_ptr<const Model> base;  // if an expression reads it
  std::vector<Adapter> adapters;
  std::vector<Averaged> averaged;
  Route route;
  Selection input;
  std::map<std::string, std::string> settings;
  std::vector<std::string> settable;  // beside its plugin's options and its folder's keys
  std::vector<TensorSpec> tensors;
  std::vector<Expression> values;           // one for each of `tensors`
  std::map<std::string, std::string> tied;  // names that are not stored, each with the output that it is
  bool is_dequantised = false;
  bool fixes_types = false;  // its plugin has followed the next two, so no cast comes after it
  std::optional<DType> dtype;
  std::string quantize;
  std::vector<std::string> keep_dtype;  // the patterns of --keep-dtype
  std::vector<Reasoned> dropped;
  std::vector<Reasoned> needs;
  std::vector<std::string> inexact;
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  std::map<std::string, Json> metadata;  // null removes the input's entry
  TypedMetadata typed_metadata;
  std::optional<Reasoned> metadata_needed;
  std::optional<PlannedWrapper> wrapper;
  std::optional<PlannedFolder> folder;
  std::string build;
  std::vector<Plan> outputs;
  std::vector<Reasoned> unconverted;  // subfolders of the input that are copied whole
};

// The plan and then its outputs, without one that has no tensors.
std::vector<const Plan*> plans_with_tensors(const Plan& plan);

// The adapters and the averaged models, each with the name by which expressions read it.
std::vector<std::pair<std::string, const Model*>> merged_inputs(const Plan& plan);

// Whether it is one of the model's own, and not another input's.
bool holds(const Model& model, const Tensor& tensor);
bool reads(const Expression& value, const Model& model);

// Every tensor under its own name.
Plan plan_as_is(std::shared_ptr<const Model> model);
std::vector<Expression> sources_of(std::span<const Tensor> tensors);

// One plan that does both. `second` was read against the outputs of `first`.
Plan compose(Plan first, Plan second);

// Whether one of these patterns of --keep-dtype means this output. `component` is empty outside a pipeline.
bool is_spared(std::span<const std::string> patterns, const std::string& component, const std::string& name);

// Casts the floating-point tensors that `keep_dtype` does not spare, unless the plan fixes their types.
// Throws Failure::misfit for quantised weights.
void cast_outputs(Plan& plan, DType dtype);

// The dtypes that a request can cast to.
inline bool is_requestable(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

}  // namespace weightport
