#include "lora/reshaping.hpp"

#include <algorithm>
#include <array>

#include "lora/stems.hpp"
#include "lora/updates.hpp"

namespace lora {
namespace {

constexpr auto head_modules = std::to_array<std::string_view>(
    {"classifier.", "pre_classifier.", "score.", "qa_outputs.", "classification_head."});

// Each has a row for each label.
constexpr auto last_layers =
    std::to_array<std::string_view>({"classifier.weight", "classifier.out_proj.weight", "score.weight",
                                     "qa_outputs.weight", "classification_head.out_proj.weight"});

// The adapter's whole tensors that the base lacks, or has with other rows.
struct Misfits {
  Tensors of_vocabulary{};
  Tensors of_head{};
};

bool differs_in_rows_alone(Shape shape, const Shape& other) {
  if (shape.empty() || other.empty() || shape[0] == 0 || shape[0] == other[0]) return false;
  shape[0] = other[0];
  return shape == other;
}

Misfits find_misfits(const Input& adapter, const Base& base) {
  Misfits misfits;
  const NamesInFile names(base);
  for (const auto& [name, whole] : adapter.tensors()) {
    if (!name.starts_with(peft_prefix) || split_name(name) || is_frozen_copy(name)) continue;
    const std::string path = unwrapped_name(name).substr(peft_prefix.size());
    const std::optional<std::string> own = names.find(path);
    if (own && !differs_in_rows_alone(whole.shape(), base.tensors.require(*own).shape())) continue;
    if (own && has_a_row_for_each_token(*own)) {
      misfits.of_vocabulary.set(*own, whole);
    } else if (std::ranges::any_of(head_modules, [&](auto module) { return path.starts_with(module); })) {
      misfits.of_head.set(own.value_or(path), whole);
    }
  }
  return misfits;
}

// Only a hint: a class may be named otherwise.
std::string likely_class(const Input& adapter, const Json& config) {
  const Json& peft = adapter.config("adapter_config.json");
  if (const Json& stated = member(member(peft, "auto_mapping"), "base_model_class"); stated.is_string())
    return stated.get<std::string>();
  const Json& classes = member(config, "architectures");
  std::string name = classes.is_array() && !classes.empty() && classes[0].is_string()
                         ? classes[0].get<std::string>()
                         : "Bert";
  for (const char* end : {"LMHeadModel", "Model", "For"}) name = name.substr(0, name.rfind(end));
  const Json& task = member(peft, "task_type");
  return name + (task == "TOKEN_CLS"      ? "ForTokenClassification"
                 : task == "QUESTION_ANS" ? "ForQuestionAnswering"
                                          : "ForSequenceClassification");
}

void take_head(const Input& adapter, const Json& config, const Tensors& head, Merge& merge) {
  const auto* last = std::ranges::find_if(last_layers, [&](auto name) { return head.contains(name); });
  if (last == last_layers.end() || head.require(*last).rank() != 2) return;
  const Tensor layer = head.require(*last);
  const std::optional<std::string> name = adapter.setting<std::string>("class");
  if (!name) {
    merge.needs.push_back({"class", sentence(quote(layer.name()), " is of a head that the base lacks, so ",
                                             "config.json must name the model's new class, such as ",
                                             quote(likely_class(adapter, config)))});
    return;
  }
  constexpr int64_t most_labels = 1'000'000;
  if (layer.size(0) > most_labels) refuse(quote(layer.name()), " has more labels than ", most_labels);
  for (const auto& [own, whole] : head) merge.replacements.add(own, whole);
  Json& changes = merge.config;
  changes["architectures"] = Json::array({*name});
  // They were another head's.
  for (const char* key : {"num_labels", "problem_type"}) changes[key] = nullptr;
  for (int64_t label = 0; label < layer.size(0); ++label) {
    changes["id2label"][std::to_string(label)] = sentence("LABEL_", label);
    changes["label2id"][sentence("LABEL_", label)] = label;
  }
  merge.notes.push_back(sentence("the model has the adapter's head. No adapter keeps the names of its ",
                                 layer.size(0), " labels, so put them in config.json"));
}

void take_vocabulary(const Input& adapter, const Json& config, const Base& base, const Tensors& resized,
                     Merge& merge) {
  const auto& [own, first] = *resized.begin();
  const int64_t before = base.tensors.require(own).size(0);
  const int64_t after = first.size(0);
  const std::string words =
      sentence(quote(first.name()), " is for ", after, " tokens, and the base has ", before);
  const bool is_nested = !config.contains("vocab_size");
  if (member(is_nested ? member(config, "text_config") : config, "vocab_size") != before)
    refuse(words, ", which is not the vocab_size of its config.json");
  if (!adapter.file("tokenizer_config.json"))
    refuse(words, ". To merge it, save the tokenizer that it was trained with beside it");
  for (const auto& [name, tensor] : base.tensors) {
    if (!has_a_row_for_each_token(name) || tensor.rank() == 0 || tensor.size(0) != before) continue;
    const std::optional<Tensor> whole = resized.find(name);
    // A classifier has no use for the language model's head.
    if (!whole && merge.config.contains("architectures")) continue;
    if (!whole || whole->size(0) != after) refuse(words, ", but it has no ", quote(name), " of that size");
    merge.replacements.add(name, *whole);
  }
  if (is_nested) merge.config["text_config"] = config.at("text_config");
  (is_nested ? merge.config["text_config"] : merge.config)["vocab_size"] = after;
  merge.notes.push_back(sentence("the vocabulary has ", after, " tokens in place of ", before,
                                 ", and the adapter's tokenizer"));
}

}  // namespace

std::optional<Merge> reshaping_for(const Input& adapter, const Base& base, const Ties& ties) {
  const Json& config = adapter.base_config("config.json");
  if (!base.component.empty() || !config.is_object()) return std::nullopt;
  const Misfits misfits = find_misfits(adapter, base);
  Merge merge{.config = Json::object()};
  take_head(adapter, config, misfits.of_head, merge);
  if (!merge.needs.empty()) return merge;
  if (misfits.of_vocabulary.size() > 0) take_vocabulary(adapter, config, base, misfits.of_vocabulary, merge);
  if (!merge.config.contains("architectures") && !ties.part_if_asked(merge)) ties.settle(merge);
  return merge.config.empty() ? std::nullopt : std::optional(std::move(merge));
}

}  // namespace lora
