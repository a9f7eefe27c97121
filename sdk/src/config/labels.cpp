// The names of a classifier's classes, from transformers' or timm's config.json.
#include <weightport/sdk/vision.hpp>

#include "config/documents.hpp"
#include "config/values.hpp"

namespace weightport::sdk {
namespace {

// A list, or an object whose keys are numbers; null if there are none.
const Json& labels_in(const Json& file) {
  const Json& pretrained = detail::timm_pretrained(file);
  for (const Json* labels : {&member(file, "id2label"), &member(file, "label_names"),
                             &member(pretrained, "label_names"), &member(pretrained, "labels")}) {
    if (!labels->empty()) return *labels;
  }
  return member(file, "id2label");
}

// Null unless the labels are of so many classes. timm's object may leave some out; transformers counts them.
Json as_id2label(const Json& labels, int64_t classes, bool may_have_gaps) {
  constexpr int64_t most_gaps = 1'000'000;
  const int64_t gaps = classes - static_cast<int64_t>(labels.size());
  if (!labels.is_structured() || gaps < 0 || gaps > (may_have_gaps && labels.is_object() ? most_gaps : 0))
    return {};
  Json named = Json::object();
  for (const auto& [key, label] : labels.items()) {
    if (detail::whole_number(key).value_or(classes) >= classes || !label.is_primitive()) return {};
    named[key] = label.is_string() ? label : Json(detail::json_text(label));
  }
  for (int64_t i = 0; gaps > 0 && i < classes; ++i) named.emplace(sentence(i), sentence("LABEL_", i));
  return named;
}

}  // namespace

void keep_labels(const ConfigTable& table, const Input& input, int64_t classes, Plan& plan) {
  Config& config = *plan.config;
  Json id2label;
  if (const Json set = config.setting("id2label"); !set.is_null()) {
    id2label = as_id2label(set, classes, false);
    if (id2label.is_null()) refuse("--set id2label: expected a list with the names of ", classes, " classes");
  }
  for (const detail::Document& document : detail::find_documents(table, input).found) {
    const Json& labels = labels_in(*document.written);
    if (!id2label.is_null() || labels.empty()) continue;
    id2label = as_id2label(labels, classes, !document.written->contains("id2label"));
    if (id2label.is_null()) {
      plan.warnings.push_back(sentence("the ", labels.size(), " labels in ", document.name,
                                       " are left out: they do not name the head's ", classes, " classes"));
    }
  }

  if (id2label.is_null()) {
    config.remove("id2label");
    config.remove("label2id");
    config.put("num_labels", classes);
    return;
  }
  config.remove("num_labels");
  if (member(config.values(), "id2label") == id2label && !input.setting<std::string>("id2label")) return;
  Json label2id = Json::object();
  for (int64_t i = 0; i < classes; ++i) label2id[id2label.at(sentence(i)).get<std::string>()] = i;
  config.put("id2label", id2label);
  config.put("label2id", label2id);
}

}  // namespace weightport::sdk
