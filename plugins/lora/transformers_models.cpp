#include "lora/transformers_models.hpp"

#include <algorithm>
#include <array>

namespace lora {
namespace {

bool ends_in_module(std::string_view name, std::initializer_list<std::string_view> modules) {
  return std::ranges::any_of(modules, [&](std::string_view module) {
    const std::string ending = sentence(".", module, ".weight");
    return name.ends_with(ending) || name == std::string_view(ending).substr(1);
  });
}

bool is_embedding(std::string_view name) {
  return ends_in_module(name, {"embed_tokens", "wte", "word_embeddings", "embed_in", "shared"});
}

bool is_language_head(std::string_view name) {
  return ends_in_module(name, {"lm_head", "embed_out", "predictions.decoder", "lm_head.decoder"});
}

// Each is one of a model's halves, and never the whole.
bool is_half(std::string_view prefix) {
  return prefix.ends_with("encoder.") || prefix.ends_with("decoder.") || prefix == "text_model." ||
         prefix == "vision_model.";
}

// A name in the blocks of ViT and its relatives, as their files have it. Any other stays.
std::string as_vit_stores(std::string name) {
  constexpr std::array<std::array<std::string_view, 2>, 6> modules{{
      {".attention.q_proj.", ".attention.attention.query."},
      {".attention.k_proj.", ".attention.attention.key."},
      {".attention.v_proj.", ".attention.attention.value."},
      {".attention.o_proj.", ".attention.output.dense."},
      {".mlp.fc1.", ".intermediate.dense."},
      {".mlp.fc2.", ".output.dense."},
  }};
  constexpr std::string_view blocks = "layers.";
  const size_t start = name.find(blocks);
  if (start == std::string::npos) return name;
  name.replace(start, blocks.size(), "encoder.layer.");
  for (const auto& [from, to] : modules) {
    if (const size_t found = name.find(from); found != std::string::npos)
      name.replace(found, from.size(), to);
  }
  return name;
}

bool has_language_head(const Json& class_name) {
  const std::string name = class_name.is_string() ? class_name.get<std::string>() : "";
  return name.ends_with("LM") || name.ends_with("LMHeadModel") || name.ends_with("Generation") ||
         name.ends_with("ForPreTraining");
}

bool have_same_values(const Input& input, const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
  if (!a || !b) return !a && !b;
  return input.equal(cast(dequantize(*a), "F32"), cast(dequantize(*b), "F32"));
}

}  // namespace

std::string unwrapped_name(std::string name) {
  for (const std::string_view wrapper : {".base_layer.", ".modules_to_save.default.", ".modules_to_save."}) {
    if (const size_t found = name.find(wrapper); found != std::string::npos)
      name.replace(found, wrapper.size(), ".");
  }
  return name;
}

bool is_frozen_copy(std::string_view name) {
  return name.find(".original_module.") != std::string_view::npos;
}

bool has_a_row_for_each_token(std::string_view name) {
  return is_embedding(name) || is_language_head(name) || name.ends_with("lm_head.bias") ||
         name.ends_with("predictions.bias");
}

NamesInFile::NamesInFile(const Base& base) : base_(base) {
  for (const auto& [name, tensor] : base.tensors) {
    if (const size_t dot = name.find('.'); dot != std::string::npos) modules_.insert(name.substr(0, dot + 1));
  }
}

std::optional<std::string> NamesInFile::find(const std::string& name) const {
  const std::optional<std::string> found = find_under_any_prefix(name);
  return found ? found : find_under_any_prefix(as_vit_stores(name));
}

std::optional<std::string> NamesInFile::find_under_any_prefix(const std::string& name) const {
  if (base_.tensors.contains(name)) return name;
  constexpr std::array<std::array<std::string_view, 2>, 7> moves{{
      {"model.language_model.", "language_model.model."},
      {"model.language_model.", "model."},
      {"model.vision_tower.", "vision_tower.vision_model."},
      {"model.vision_tower.", "model.vision_tower.vision_model."},
      {"model.", "model.language_model."},
      {"model.", "language_model.model."},
      {"lm_head.", "language_model.lm_head."},
  }};
  std::set<std::string> names;
  for (const auto& [from, to] : moves) {
    if (name.starts_with(from)) names.insert(sentence(to, name.substr(from.size())));
    if (name.starts_with(to)) names.insert(sentence(from, name.substr(to.size())));
  }
  const std::string first = name.substr(0, name.find('.') + 1);
  // A model has a handful of these, and a file with more is something else.
  constexpr size_t most_modules = 32;
  if (!modules_.contains(first) && modules_.size() <= most_modules) {
    if (!is_half(first)) names.insert(name.substr(first.size()));
    for (const std::string& module : modules_) {
      if (!is_half(module) || modules_.size() == 1) names.insert(module + name);
    }
  }
  std::erase_if(names, [&](const std::string& each) { return !base_.tensors.contains(each); });
  return names.size() == 1 ? std::optional(*names.begin()) : std::nullopt;
}

// PEFT's fan_in_fan_out is that of the last layer that it wrapped, so it is wrong in a model with both kinds.
std::optional<bool> is_conv1d(const std::string& weight, const Json& config) {
  const Json& type = member(config, "model_type");
  if (type != "gpt2" && type != "openai-gpt" && type != "imagegpt") return std::nullopt;
  return ends_in_module(weight, {"c_attn", "q_attn", "c_proj", "c_fc"});
}

Ties::Ties(const Input& adapter, Base& base) : adapter_(adapter), base_(base) {
  std::vector<std::string> heads;
  for (const auto& [name, tensor] : base.tensors) {
    if (is_embedding(name)) names_.push_back(name);
    if (is_language_head(name)) heads.push_back(name);
  }
  const Json& config = adapter.base_config("config.json");
  Json stated = member(config, "tie_word_embeddings");
  if (stated.is_null()) stated = member(member(config, "text_config"), "tie_word_embeddings");
  // Many a model has no head at all.
  const Json& classes = member(config, "architectures");
  const bool may_have_head = classes.empty() ? stated == true || member(adapter.config("adapter_config.json"),
                                                                        "task_type") == "CAUSAL_LM"
                                             : std::ranges::any_of(classes, has_language_head);
  if (names_.empty() || stated == false || (heads.empty() && !may_have_head)) {
    names_.clear();
    return;
  }
  is_stated_ = stated == true || heads.empty();
  if (heads.empty()) {
    added_head_ = heads.emplace_back("lm_head.weight");
    base.tensors.add(added_head_, base.tensors.require(names_.front()));
  }
  names_.insert(names_.end(), heads.begin(), heads.end());
}

// Others have their head under another name, or compute otherwise once it is their own, as T5 does.
bool Ties::can_part() const {
  const Json& config = adapter_.base_config("config.json");
  return config.is_object() && !config.contains("text_config") && names_.size() == 2 &&
         names_[1] == "lm_head.weight" &&
         (names_[0] == "model.embed_tokens.weight" || names_[0] == "transformer.wte.weight" ||
          names_[0] == "wte.weight");
}

bool Ties::part_if_asked(Merge& merge) const {
  if (!can_part() || adapter_.setting<bool>("tie_word_embeddings").value_or(true)) return false;
  merge.config["tie_word_embeddings"] = false;
  if (!added_head_.empty() && !merge.replacements.contains(added_head_))
    merge.replacements.add(added_head_, base_.tensors.require(added_head_));
  return true;
}

void Ties::settle(Merge& merge) const {
  const auto is_changed = [&](const std::string& name) {
    return merge.deltas.contains(name) || merge.replacements.contains(name);
  };
  if (std::ranges::none_of(names_, is_changed)) return;
  const auto whole = [&](const std::string& name) {
    return merge.replacements.find(name).value_or(base_.tensors.require(name));
  };
  const std::string& head = names_.back();
  for (const std::string& name : std::span(names_).first(names_.size() - 1)) {
    const Tensor own = base_.tensors.require(name);
    const Tensor other = base_.tensors.require(head);
    if (own.shape() != other.shape() || (!is_stated_ && !have_same_values(adapter_, own, other))) continue;
    const bool are_wholes_same = (!merge.replacements.contains(name) && !merge.replacements.contains(head)) ||
                                 have_same_values(adapter_, whole(name), whole(head));
    if (are_wholes_same && have_same_values(adapter_, merge.deltas.find(name), merge.deltas.find(head)))
      continue;
    const Tensors& changes = are_wholes_same ? merge.deltas : merge.replacements;
    refuse(quote(changes.require(changes.contains(name) ? name : head).name()), " changes one of ",
           quote(name), " and ", quote(head), ", which are tied: the model has one matrix for both",
           can_part() ? ". --set tie_word_embeddings=false gives it two" : "");
  }
  for (Tensors* changes : {&merge.deltas, &merge.replacements}) {
    if (const std::optional<Tensor> change = changes->find(added_head_))
      merge.deltas.drop(*change, "it is tied");
    changes->drop(added_head_, "it is tied");
  }
}

}  // namespace lora
