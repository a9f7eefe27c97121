// config.json, as its class would read it, and as it is written again.
#include "language_models/steps.hpp"

namespace language_models {
namespace {

// What no runtime here can follow, in any architecture that has no row for it. `auto_map` names code of the
// model's own, which may compute anything, and `quantization_config` quantises even plain weights.
constexpr std::string_view fixed_everywhere = R"({"auto_map": null, "is_causal": true, "layer_types": null,
  "sliding_window": null, "attention_chunk_size": null, "partial_rotary_factor": 1, "rope_interleaved": false,
  "rope_traditional": false, "rope_local_scaling": null, "quantization_config": null})";

const Names known_everywhere{"model_type",
                             "architectures",
                             "dtype",
                             "torch_dtype",
                             "attention_dropout",
                             "rope_scaling",
                             "rope_parameters",
                             "original_max_position_embeddings",
                             "_*"};

// Of a multimodal release, the keys beside `text_config` that concern the language model.
const Names outer_keys{"bos_token_id", "eos_token_id", "pad_token_id",       "dtype",
                       "torch_dtype",  "auto_map",     "quantization_config"};

bool has_row(const Architecture& architecture, std::string_view key) {
  return std::ranges::count(architecture.keys, key, &Key::config) > 0;
}

bool is_a_size(const Architecture& architecture, std::string_view name) {
  return std::ranges::any_of(architecture.keys,
                             [&](const Key& key) { return key.config == name && is_told_by_tensors(key); });
}

Json fixed_keys(const Architecture& architecture, std::string_view in_target) {
  Json fixed = parsed(fixed_everywhere);
  for (const auto& [key, value] : Json(fixed).get<Json::object_t>()) {
    if (has_row(architecture, key) || is_among(architecture.harmless, key)) fixed.erase(key);
  }
  fixed.update(parsed(architecture.fixed));
  fixed.update(parsed(in_target));
  return fixed;
}

// Every key that the architecture knows, some of them as patterns.
std::vector<std::string> known_keys(const Architecture& architecture) {
  std::vector<std::string> known = transformers_column("", "").harmless;
  for (const Names* names : {&known_everywhere, &architecture.harmless})
    known.insert(known.end(), names->begin(), names->end());
  for (const Key& key : architecture.keys) {
    if (!key.config.empty()) known.emplace_back(key.config);
  }
  for (const std::string_view text : {fixed_everywhere, architecture.defaults, architecture.fixed,
                                      architecture.fixed_in_gguf, architecture.fixed_in_mlx}) {
    const Json values = parsed(text);
    for (const auto& entry : values.items()) known.push_back(entry.key());
  }
  return known;
}

Json text_part_of(const Json& config) {
  Json text = member(config, "text_config");
  for (const std::string_view key : outer_keys) {
    if (member(text, key).is_null() && !member(config, key).is_null()) text[std::string(key)] = config[key];
  }
  // Versions of transformers differ on which of the two counts, so the tensors decide between them.
  const char* tie = "tie_word_embeddings";
  if (const Json& outer = member(config, tie); !outer.is_null())
    text[tie] = contradicts(member(text, tie), outer) ? Json() : outer;
  return text;
}

void set_key(Job& job, const std::string& key, const Json& value) {
  if (const Json& own = member(job.config, key); contradicts(own, value) && !job.defaulted.contains(key)) {
    job.plan.warnings.push_back(sentence("--set gives ", key, " = ", shown(value), ", and overrules ",
                                         job.origin, ", with ", shown(own)));
  }
  job.config[key] = value;
  job.defaulted.erase(key);
  std::erase_if(job.assumed, [&](const Need& each) { return each.setting == key; });
}

// Where the tensors stay as they are, only a folder needs more than the sizes. The default then stands in.
void ask(Job& job, std::string_view key, const Json& usual) {
  const auto row = std::ranges::find(job.architecture.keys, key, &Key::config);
  const bool is_a_given_size = row != job.architecture.keys.end() && !row->gives.empty();
  const bool can_wait =
      !is_a_given_size && job.input.source() == "transformers" && job.input.target() == "transformers";
  std::vector<Need>& needs = can_wait ? job.folder_needs : job.plan.needs;
  const std::string setting(is_a_given_size && !row->alias.empty() ? row->alias : key);
  if (std::ranges::count(needs, setting, &Need::setting) > 0) return;
  needs.push_back({setting, sentence("a config.json beside the weights or in --base gives ", key,
                                     usual.is_null() ? "" : ". Its class's default is " + shown(usual))});
  if (can_wait && key != "rope_scaling") job.config[std::string(key)] = usual;
}

// Whether a window or a chunk holds the longest text that the model is made for, as a scaling may stretch it.
bool spans_the_context(const Job& job, std::string_view key) {
  const Json& span = member(job.config, key);
  const Json& context = member(job.config, "max_position_embeddings");
  if (!span.is_number() || !context.is_number() || span < context) return false;
  const Json& scaling = member(job.config, "rope_scaling");
  const Json& factor = member(scaling, "factor");
  if (!factor.is_number() || member(scaling, "rope_type") == "llama3") return true;
  const Json& first = member(scaling, "original_max_position_embeddings");
  return span.get<double>() >= factor.get<double>() * (first.is_number() ? first : context).get<double>();
}

// Whether the key only says, in its own way, that each token sees all that came before.
bool limits_no_attention(const Job& job, std::string_view key) {
  if (key == "sliding_window" || key == "attention_chunk_size") return spans_the_context(job, key);
  const Json& kinds = member(job.config, key);
  return key == "layer_types" && kinds.is_array() && std::ranges::all_of(kinds, [&](const Json& kind) {
           return kind == "full_attention" ||
                  (kind == "sliding_attention" && spans_the_context(job, "sliding_window"));
         });
}

}  // namespace

Json own_keys_of(const Architecture& architecture, Json config) {
  if (member(config, "text_config").is_object()) config = text_part_of(config);
  for (const Key& key : architecture.keys) {
    const std::string alias(key.alias);
    if (alias.empty() || !config.contains(alias)) continue;
    if (member(config, key.config).is_null()) config[std::string(key.config)] = config[alias];
    if (config[alias] == config[std::string(key.config)]) config.erase(alias);
  }
  if (member(config, "hidden_act") == "swish") config["hidden_act"] = "silu";
  if (has_rope(architecture)) respell_rope(config);
  return config;
}

void read_config_file(Job& job) {
  const Architecture& architecture = job.architecture;
  const auto describes_a_model = [&](const Json& config) {
    return config.is_object() &&
           (config.contains("model_type") || std::ranges::any_of(architecture.keys, [&](const Key& key) {
              return config.contains(key.config);
            }));
  };
  const bool is_own = !is_adapter(job.input) && describes_a_model(job.input.config("config.json"));
  const Json& file = is_own ? job.input.config("config.json") : job.input.base_config("config.json");
  job.origin = !describes_a_model(file) ? "the configuration"
               : is_own                 ? "config.json"
                                        : "--base's config.json";
  if (!describes_a_model(file)) return;
  if (file.contains("model_type") && !is_of_type(architecture, file) &&
      job.input.setting<std::string>("model_type") != architecture.model_type) {
    refuse(job.origin, " has model_type = ", shown(file["model_type"]), ", not ", architecture.model_type);
  }
  const Json own = own_keys_of(architecture, file);
  // The host marks what an extension wrote, in which a key that is absent may have any value.
  if (!file.contains("_partial")) {
    job.config = parsed(architecture.defaults);
    if (has_rope(architecture)) job.config.emplace("rope_scaling", nullptr);
  }
  for (const auto& entry : job.config.items()) {
    if (!own.contains(entry.key())) job.defaulted.insert(entry.key());
  }
  job.config.update(own);
  for (const char* key : {"_partial", "quantization", "transformers_weights"}) job.config.erase(key);
  if (!is_own) job.config.erase("quantization_config");
}

void apply_settings(Job& job) {
  const std::vector<std::string> known = known_keys(job.architecture);
  // It is written nowhere, and tells the host what --set may name.
  Config& settable = job.plan.config ? *job.plan.config : job.plan.config.emplace(job.input);
  for (const Key& key : job.architecture.keys) {
    if (!key.config.empty()) settable.put(std::string(key.config), nullptr);
  }
  Json set = Json::object();
  for (const auto& [name, text] : job.input.settings()) {
    const auto row = std::ranges::find(job.architecture.keys, name, &Key::alias);
    const std::string key = row == job.architecture.keys.end() ? name : std::string(row->config);
    if (key.ends_with("dtype") || !(job.config.contains(key) || std::ranges::count(known, key) > 0)) continue;
    settable.put(name, nullptr);
    const Json value = member(job.config, key).is_string() ? Json(text) : *job.input.setting<Json>(name);
    if (set.contains(key) && set[key] != value) refuse("--set gives ", key, " twice, under two names");
    set[key] = value;
  }
  if (const auto scaling = rope_scaling_set(job.input)) set["rope_scaling"] = *scaling;
  if (has_rope(job.architecture)) respell_rope(set);
  for (const auto& [key, value] : set.items()) set_key(job, key, value);
}

void ask_for_the_rest(Job& job) {
  const Architecture& architecture = job.architecture;
  const Json fixed = fixed_keys(architecture, architecture.fixed_in_gguf);
  const Json defaults = parsed(architecture.defaults);
  for (const Key& key : architecture.keys) {
    if (key.config.empty() || job.has(key.config) || is_a_size(architecture, key.config)) continue;
    if (key.if_absent != "null") ask(job, key.config, member(defaults, key.config));
  }
  for (const auto& [key, usual] : defaults.items()) {
    if (job.config.contains(key) || is_a_size(architecture, key) || key == "tie_word_embeddings") continue;
    if (fixed.contains(key)) {
      job.assume(key, fixed[key], "as in every release");
    } else {
      ask(job, key, usual);
    }
  }
  if (has_rope(architecture) && !job.config.contains("rope_scaling")) ask(job, "rope_scaling", "none");
}

void check_fixed(Job& job, std::string_view fixed_in_target, std::string_view runtime) {
  const Json fixed = fixed_keys(job.architecture, fixed_in_target);
  for (const auto& [key, value] : fixed.items()) {
    if (!contradicts(member(job.config, key), value) || limits_no_attention(job, key)) continue;
    job.plan.inexact.push_back(
        sentence(job.words_for(key), ", but ", runtime, " always acts as if it were ", shown(value)));
  }
}

void warn_of_unknown_keys(Job& job) {
  constexpr size_t most_shown = 20;
  const std::vector<std::string> known = known_keys(job.architecture);
  const Names patterns(known.begin(), known.end());
  std::string unknown;
  size_t count = 0;
  for (const auto& [key, value] : job.config.items()) {
    if (value.is_null() || is_among(patterns, key) || ++count > most_shown) continue;
    unknown += (unknown.empty() ? "" : ", ") + shown(key);
  }
  if (count == 0) return;
  job.plan.warnings.push_back(sentence(job.origin, " has ", unknown, count > most_shown ? " and more" : "",
                                       ", which this family does not know and the layout ",
                                       quote(job.input.target()), " will not honour"));
}

Folder transformers_folder(const Job& job) {
  Folder folder = job.plan.folder.value_or(Folder());
  folder.wants = {
      {"a tokenizer",
       {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "merges.txt", "vocab.txt"}},
      {"the tokenizer's settings",
       {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
        "chat_template.json", "generation_config.json"}}};
  Config& config = folder.config.emplace(job.input);
  for (const Need& each : job.assumed) {
    if (job.has(each.setting)) config.assume(each.setting, job.config[each.setting], each.reason);
  }
  for (const auto& [key, value] : job.config.items()) config.put(key, value);
  for (const Need& need : job.folder_needs) config.need(need.setting, need.reason);
  config.put("model_type", job.architecture.model_type);
  config.put("architectures", Json::array({job.architecture.model_class}));
  return folder;
}

}  // namespace language_models
