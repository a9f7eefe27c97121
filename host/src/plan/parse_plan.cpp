#include <algorithm>
#include <unordered_set>

#include "base/error.hpp"
#include "base/fields.hpp"
#include "plan/plan.hpp"

namespace weightport {
namespace {

// Reads one object with `read`, and says where a fault is.
template <class Read>
auto read_object(const Json& json, std::string_view where, UnknownFields unknown, const Read& read) {
  try {
    Fields fields(json, Failure::bad_plan);
    auto result = read(fields);
    if (unknown == UnknownFields::refuse) fields.refuse_unknown();
    return result;
  } catch (const Error& error) {
    fail(Failure::bad_plan, "in {}: {}", where, error.what());
  }
}

std::vector<Reasoned> read_reasons(Fields& parent, std::string_view key, std::string_view name_key,
                                   UnknownFields unknown) {
  std::vector<Reasoned> result;
  for (const Json& item : parent.list(key)) {
    result.push_back(read_object(item, quote(key), unknown, [&](Fields& fields) {
      return Reasoned{fields.text(name_key), fields.text_or("reason", "")};
    }));
  }
  return result;
}

std::string plain_file_name(std::string name) {
  if (name.empty() || name.front() == '.' || name.find('/') != std::string::npos || escape(name) != name) {
    fail(Failure::bad_plan, "{} is not a plain file name", quote(name));
  }
  return name;
}

PlannedFolder read_folder(Fields& fields, UnknownFields unknown) {
  PlannedFolder folder{
      .weights = plain_file_name(fields.text("weights")),
      .shards = fields.flag_or("shards", true),
      .config_file = plain_file_name(fields.text_or("config_file", "config.json")),
      .assumed = read_reasons(fields, "assumed", "key", unknown),
      .settable = fields.texts("settable"),
      .needs = read_reasons(fields, "needs", "setting", unknown),
  };
  if (fields.find("config") != nullptr) folder.config = fields.object("config");
  if (!folder.config_file.ends_with(".json") || folder.config_file.ends_with(".index.json")) {
    fail(Failure::bad_plan, "the configuration cannot be named {}", quote(folder.config_file));
  }
  return folder;
}

PlannedWrapper read_wrapper(Fields& fields, UnknownFields unknown) {
  PlannedWrapper wrapper{.key = fields.text("key"),
                         .needs = read_reasons(fields, "needs", "setting", unknown)};
  wrapper.beside = fields.object("beside");
  if (wrapper.beside.contains(wrapper.key)) {
    fail(Failure::bad_plan, "{} is both the key and a value beside it", quote(wrapper.key));
  }
  return wrapper;
}

void add_output(Plan& plan, const Json& json, const TensorIndex& inputs, UnknownFields unknown) {
  const auto name = json.find("name");
  const std::string where = name != json.end() && name->is_string()
                                ? "the output " + quote(name->get_ref<const std::string&>())
                                : text_of("output number {}", plan.tensors.size() + 1);
  plan.values.push_back(read_object(json, where, unknown, [&](Fields& fields) {
    Expression value = parse_expression(fields.require("value"), inputs, unknown);
    const TensorInfo declared{fields.text("name"),
                              fields.find("dtype") != nullptr ? fields.dtype("dtype") : value.dtype,
                              fields.find("shape") != nullptr ? fields.integers("shape") : value.shape};
    if (declared.dtype != value.dtype || declared.shape != value.shape) {
      fail(Failure::bad_plan, "it is declared as {} {}, but its value is {} {}", name_of(declared.dtype),
           shape_text(declared.shape), name_of(value.dtype), shape_text(value.shape));
    }
    plan.tensors.push_back(declared);
    return value;
  }));
}

void check_output_names(const Plan& plan) {
  if (plan.tensors.empty()) fail(Failure::bad_plan, "it has no output tensors");
  std::unordered_set<std::string_view> names;
  for (const TensorInfo& tensor : plan.tensors) {
    if (!names.insert(tensor.name).second)
      fail(Failure::bad_plan, "two outputs are named {}", quote(tensor.name));
  }
}

void check_inputs_accounted_for(const Plan& plan, const TensorIndex& inputs) {
  std::unordered_set<const Tensor*> accounted;
  for (const Expression& value : plan.values) {
    for_each_source(value, [&](const Tensor& tensor) { accounted.insert(&tensor); });
  }
  for (const Reasoned& dropped : plan.dropped) {
    const Tensor* tensor = inputs.find(dropped.name);
    if (tensor == nullptr) fail(Failure::bad_plan, "it drops {}, which the input lacks", quote(dropped.name));
    if (!accounted.insert(tensor).second) {
      fail(Failure::bad_plan, "it drops {}, which it has already used or dropped", quote(dropped.name));
    }
  }
  std::vector<std::string> forgotten;
  for (const Tensor* tensor : inputs.sorted()) {
    if (!accounted.contains(tensor)) forgotten.emplace_back(inputs.name(*tensor));
  }
  if (!forgotten.empty()) fail(Failure::misfit, "it neither uses nor drops {}", quote_some(forgotten));
}

}  // namespace

Plan parse_plan(const Json& json, std::span<const Tensor> inputs, UnknownFields unknown) {
  Fields fields(json, Failure::bad_plan);
  if (const std::int64_t version = fields.integer("version"); version != plan_version) {
    fail(Failure::bad_plan, "it has version {}, and this weightport reads version {}", version, plan_version);
  }
  Plan plan{
      .route = {.family = fields.text_or("family", ""),
                .plugin_version = fields.text_or("plugin_version", ""),
                .variant = fields.text_or("variant", ""),
                .source = fields.text_or("source", ""),
                .target = fields.text_or("target", as_is)},
      .dropped = read_reasons(fields, "dropped", "name", unknown),
      .notes = fields.texts("notes"),
      .build = fields.text_or("build", ""),
  };
  if (const Json* input = fields.find("input")) {
    plan.input = read_object(*input, "'input'", unknown, [](Fields& found) {
      return Selection{found.text_or("select", ""), found.text_or("prefix", ""),
                       found.text_or("removed_prefix", "")};
    });
  }
  if (const Json* wrapper = fields.find("wrapper")) {
    plan.wrapper = read_object(*wrapper, "'wrapper'", unknown,
                               [&](Fields& found) { return read_wrapper(found, unknown); });
  }
  if (const Json* folder = fields.find("folder")) {
    plan.folder =
        read_object(*folder, "'folder'", unknown, [&](Fields& found) { return read_folder(found, unknown); });
  }
  for (const auto& [key, value] : fields.object("metadata")) {
    if (!value.is_string() && !value.is_null()) {
      fail(Failure::bad_plan, "the metadata entry {} must be text or null", quote(key));
    }
    plan.metadata[key] = value.is_null() ? std::nullopt : std::optional(value.get<std::string>());
  }

  const TensorIndex index(inputs, plan.input.removed_prefix);
  for (const Json& output : fields.list("tensors")) add_output(plan, output, index, unknown);
  if (unknown == UnknownFields::refuse) fields.refuse_unknown();
  check_output_names(plan);
  check_inputs_accounted_for(plan, index);
  return plan;
}

}  // namespace weightport
