#pragma once

#include <algorithm>
#include <string>
#include <unordered_set>
#include <vector>
#include <weightport/sdk/plan.hpp>

namespace weightport::sdk::detail {

// Turns a Plan into JSON. The tensors are written as text, since a tree of them would take far longer.
struct PlanWriter {
  using Output = std::pair<const std::string, Tensor>;

  static std::string text_of(const Plan& plan, const Input& input) {
    std::vector<const Output*> outputs;
    for (const Output& output : plan.tensors) outputs.push_back(&output);
    std::stable_sort(outputs.begin(), outputs.end(),
                     [](const Output* a, const Output* b) { return naturally_before(a->first, b->first); });

    std::string out = json_text(all_but_tensors(plan, outputs));
    out.back() = ',';
    out += R"("tensors":[)";
    for (const Output* output : outputs) {
      out.append(output == outputs.front() ? "" : ",")
          .append(R"({"name":)")
          .append(json_string(output->first));
      out += R"(,"value":)";
      append_expression(out, *output->second.node());
      out += '}';
    }
    return out + R"(],"dropped":[)" + dropped(plan.tensors, input) + "]}";
  }

  static std::string dropped(const Tensors& tensors, const Input& input) {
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
        entries.push_back(sentence(R"({"name":)", json_string(info.name), R"(,"reason":)",
                                   json_string(reason->second), "}"));
      }
    }
    if (!strays.empty()) refuse("no rule accounts for ", some_of(strays));
    return joined(entries, ",");
  }

  // One note for each kind of constant, however many tensors hold it.
  static std::vector<std::string> fill_notes(const std::vector<const Output*>& outputs) {
    std::map<std::pair<std::string, std::string>, std::vector<std::string>> filled;
    for (const Output* output : outputs) {
      const std::vector<const Node*> leaves = leaves_of(*output->second.node());
      for (const Node* leaf : leaves) {
        if (leaf->op != "fill") continue;
        const std::string with = leaf->value == 0 ? "zeros" : sentence(leaf->value);
        filled[{leaves.size() > 1 ? "filled part of " : "filled ",
                sentence(" with ", with, leaf->reason.empty() ? "" : ": ", leaf->reason)}]
            .push_back(output->first);
      }
    }
    std::vector<std::string> notes;
    notes.reserve(filled.size());
    for (const auto& [words, names] : filled) notes.push_back(words.first + some_of(names) + words.second);
    return notes;
  }

  static Json listed(const std::vector<Need>& needs, const char* key) {
    Json out = Json::array();
    for (const Need& need : needs) out.push_back({{key, need.setting}, {"reason", need.reason}});
    return out;
  }

  static Json json_of(const Folder& folder) {
    Json out = {{"weights", folder.weights}, {"shards", folder.shards}};
    if (!folder.config) return out;
    const Config& config = *folder.config;
    out["config_file"] = folder.config_file;
    out["config"] = config.values_;
    out["assumed"] = listed(config.assumed_, "key");
    out["needs"] = listed(config.needs_, "setting");
    out["settable"] = std::vector<std::string>(config.settable_.begin(), config.settable_.end());
    return out;
  }

  static Json all_but_tensors(const Plan& plan, const std::vector<const Output*>& outputs) {
    Json out = {{"version", 1}, {"notes", fill_notes(outputs)}};
    for (const std::string& note : plan.notes) out["notes"].push_back(note);
    if (plan.folder && plan.folder->config) {
      for (const std::string& note : plan.folder->config->notes_) out["notes"].push_back(note);
    }
    for (const auto& [key, value] : plan.metadata) out["metadata"][key] = value ? Json(*value) : Json();
    if (plan.wrapper) {
      out["wrapper"] = {{"key", plan.wrapper->key},
                        {"beside", plan.wrapper->beside},
                        {"needs", listed(plan.wrapper->needs, "setting")}};
    }
    if (plan.folder) out["folder"] = json_of(*plan.folder);
    if (!plan.build.empty()) out["build"] = plan.build;
    return out;
  }
};

}  // namespace weightport::sdk::detail
