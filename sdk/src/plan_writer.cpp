#include "plan_writer.hpp"

#include <malloc.h>

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

#include "config/values.hpp"

namespace weightport::sdk::detail {
namespace {

using Output = std::pair<const std::string, Tensor>;

// One note for each kind of constant, however many tensors hold it.
std::vector<std::string> fill_notes(const std::vector<const Output*>& outputs) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> filled;
  for (const Output* output : outputs) {
    const std::vector<const Node*> leaves = leaves_of(*output->second.node());
    for (const Node* leaf : leaves) {
      if (leaf->op != "fill") continue;
      const std::string with = leaf->value == 0 ? "zeros" : sentence(leaf->value);
      std::vector<std::string>& names =
          filled[{leaves.size() > 1 ? "filled part of " : "filled ",
                  sentence(" with ", with, leaf->reason.empty() ? "" : ": ", leaf->reason)}];
      if (names.empty() || names.back() != output->first) names.push_back(output->first);
    }
  }
  std::vector<std::string> notes;
  notes.reserve(filled.size());
  for (const auto& [words, names] : filled) notes.push_back(words.first + some_of(names) + words.second);
  return notes;
}

// What is asked for any output is not asked again for a part of it.
void add_needs(const std::vector<Need>& needs, const std::vector<Need>& asked, Json& owner) {
  for (const Need& need : needs) {
    if (std::ranges::find(asked, need.setting, &Need::setting) != asked.end()) continue;
    owner["needs"].push_back({{"setting", need.setting}, {"reason", need.reason}});
  }
}

Json folder_json(const Folder& folder) {
  Json out = {{"weights", folder.weights}, {"shards", folder.shards}};
  for (const auto& [name, contents] : folder.files) out["files"][name] = contents;
  for (const Want& want : folder.wants) out["wants"].push_back({{"what", want.what}, {"files", want.files}});
  return out;
}

Json all_but_tensors(const Plan& plan, const std::vector<const Output*>& outputs) {
  Json out = {{"version", 2}, {"notes", fill_notes(outputs)}};
  for (const std::string& note : plan.notes) out["notes"].push_back(note);
  for (const std::string& words : plan.inexact) out["inexact"].push_back(words);
  for (const std::string& words : plan.warnings) out["warnings"].push_back(words);
  add_needs(plan.needs, {}, out);
  if (plan.needs.empty()) {
    for (const auto& [name, to] : plan.tied) out["tied"].push_back({{"name", name}, {"to", to}});
  }
  for (const auto& [key, value] : plan.metadata) out["metadata"][key] = value ? Json(*value) : Json();
  if (plan.metadata_needed)
    out["metadata_needed"] = {{"key", plan.metadata_needed->key}, {"reason", plan.metadata_needed->reason}};
  if (plan.wrapper) {
    out["wrapper"] = {{"key", plan.wrapper->key}, {"beside", plan.wrapper->beside}, {"needs", Json::array()}};
    add_needs(plan.wrapper->needs, plan.needs, out["wrapper"]);
  }
  if (plan.folder) out["folder"] = folder_json(*plan.folder);
  if (plan.fixes_types) out["fixes_types"] = true;
  if (!plan.build.empty()) out["build"] = plan.build;
  return out;
}

}  // namespace

std::string PlanWriter::text_of(Plan plan, const Input& input) {
  std::vector<const Output*> outputs;
  for (const Output& output : plan.tensors) outputs.push_back(&output);
  std::stable_sort(outputs.begin(), outputs.end(),
                   [](const Output* a, const Output* b) { return naturally_before(a->first, b->first); });

  Json head = all_but_tensors(plan, outputs);
  if (plan.folder && plan.folder->config)
    add_config(*plan.folder->config, plan.folder->config_file, plan, head);
  if (plan.config) add_config(*plan.config, plan.config->file_, plan, head);
  if (!plan.needs.empty()) return json_text(head);

  const std::string dropped_entries = dropped(plan.tensors, input);

  // The tensors are written as text, since a tree of them would take far longer.
  std::string out = json_text(head);
  out.back() = ',';
  for (auto& [key, typed] : plan.typed_metadata) {
    out += key == plan.typed_metadata.begin()->first ? R"("typed_metadata":{)" : ",";
    out += sentence(json_string(key), R"(:{"type":)", json_string(typed.type), R"(,"value":)");
    // A vocabulary takes several times as much memory as its text.
    out.append(json_text(std::exchange(typed.value, {}))) += '}';
  }
  // Its many small blocks are free now, but a long text finds no room among them.
  if (out.size() > 1'000'000) malloc_trim(0);
  // A text that grows is held twice.
  constexpr size_t room_for_a_term = 80;
  size_t room = out.size() + dropped_entries.size();
  for (const Output* output : outputs) room += room_for_a_term * (1 + output->second.node()->terms);
  out.reserve(room);
  out += plan.typed_metadata.empty() ? R"("tensors":[)" : R"(},"tensors":[)";
  for (const Output* output : outputs) {
    out.append(output == outputs.front() ? "" : ",").append(R"({"name":)").append(json_string(output->first));
    out += R"(,"value":)";
    append_expression(out, *output->second.node());
    out += '}';
  }
  out.append(R"(],"dropped":[)").append(dropped_entries) += "]}";
  return out;
}

std::string PlanWriter::text_of(const Merge& merge, const Input& adapter) {
  Json out = {{"inexact", merge.inexact},
              {"warnings", merge.warnings},
              {"notes", merge.notes},
              {"stale_metadata", merge.stale_metadata}};
  add_needs(merge.needs, {}, out);
  if (!merge.needs.empty()) return json_text(out);
  std::unordered_set<std::string_view> used;
  for (const auto& [key, tensors] :
       {std::pair("deltas", &merge.deltas), {"replacements", &merge.replacements}}) {
    for (const auto& [name, tensor] : *tensors) {
      out[key][name] = expression_json(*tensor.node());
      for (const Node* leaf : leaves_of(*tensor.node())) {
        if (leaf->op == "source" && !leaf->fields) used.insert(leaf->name);
      }
    }
  }
  if (!merge.config.empty()) {
    out["config"] = merge.config;
    return json_text(out);
  }
  for (const weightport_tensor_info& info : adapter.under("")) {
    if (!used.contains(info.name) && !merge.deltas.reasons_.contains(std::string_view(info.name)))
      refuse(quote(info.name), " has no part in the merge, which would be another without it");
  }
  return json_text(out);
}

std::string PlanWriter::dropped(const Tensors& tensors, const Input& input) {
  std::unordered_set<std::string_view> used;
  for (const auto& [name, tensor] : tensors) {
    for (const Node* leaf : leaves_of(*tensor.node())) {
      if (leaf->op == "source") used.insert(leaf->name);
    }
  }
  std::vector<std::string> entries;
  std::vector<std::string> strays;
  for (const weightport_tensor_info& info : input.under("")) {
    if (used.contains(info.name)) continue;
    const auto reason = tensors.reasons_.find(std::string_view(info.name));
    if (reason == tensors.reasons_.end()) {
      strays.emplace_back(info.name);
    } else {
      entries.push_back(
          sentence(R"({"name":)", json_string(info.name), R"(,"reason":)", json_string(reason->second), "}"));
    }
  }
  if (!strays.empty()) refuse("no rule accounts for ", some_of(strays), stray_advice);
  return joined(entries, ",");
}

void PlanWriter::add_config(const Config& config, const std::string& file, const Plan& plan, Json& out) {
  for (const std::string& note : config.notes_) out["notes"].push_back(note);
  for (const std::string& words : config.inexact_) out["inexact"].push_back(words);
  for (const auto& [key, words] : config.warnings_) out["warnings"].push_back(words);
  const std::vector<std::string> settable(config.settable_.begin(), config.settable_.end());
  if (!file.empty()) {
    Json& folder = out["folder"];
    if (folder.is_null()) folder = folder_json({});
    folder.update({{"config_file", file},
                   {"config", config.values_},
                   {"settable", settable},
                   {"assumed", Json::array()},
                   {"needs", Json::array()}});
    for (const Need& each : config.assumed_)
      folder["assumed"].push_back({{"key", each.setting}, {"reason", each.reason}});
    add_needs(config.needs_, plan.needs, folder);
    return;
  }
  out["settable"] = settable;
  for (const Need& each : config.assumed_) {
    out["notes"].push_back(sentence("assumed ", each.setting, " = ",
                                    abridged(value_at(config.values_, each.setting)), ": ", each.reason));
  }
  if (config.wrapped_.empty() || !plan.wrapper) return;
  out["wrapper"]["beside"][config.wrapped_] = config.values_;
  add_needs(config.needs_, plan.needs, out["wrapper"]);
}

}  // namespace weightport::sdk::detail
