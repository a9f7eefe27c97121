#include "language_models/steps.hpp"

namespace language_models {
namespace {

// A file that was written by hand may lack the width. Its class's head count is then another width's.
bool may_be_left_out(const Job& job, const Key& key) {
  return key.gguf == "embedding_length" && job.defaulted.contains(key.config) &&
         std::ranges::none_of(job.architecture.keys, [&](const Key& other) {
           return !other.gives.empty() && job.defaulted.contains(other.config);
         });
}

// The other values of a file that describes another model are worth nothing, and may load cleanly.
void settle_sizes(Job& job) {
  for (const Key& key : job.architecture.keys) {
    const Json told = told_by_tensors(key, job.model);
    if (told.is_null() || key.config.empty()) continue;
    if (contradicts(member(job.config, key.config), told) && !may_be_left_out(job, key)) {
      refuse(job.words_for(key.config), ", but the tensors give ", shown(told),
             ". If it is this model's all the same, give --set ", key.config, "=", shown(told));
    }
    job.config[std::string(key.config)] = told;
  }
}

// The language model's keys as they are settled, but for those that only the whole model's config.json had.
Json text_config_of(const Job& job, const Json& whole) {
  Json text = job.config;
  for (const auto& entry : whole.items()) {
    if (!member(whole, "text_config").contains(entry.key()) && !job.input.setting<std::string>(entry.key()))
      text.erase(entry.key());
  }
  return text;
}

// With its towers and its configuration, for --dtype, --dequantize or other shards.
void write_unchanged(Job& job) {
  job.tensors = job.input.tensors();
  const bool has_own = !job.input.config("config.json").is_null();
  const bool is_multimodal = !language_prefix(job.input).empty();
  const auto settings = job.input.settings();
  const bool sets_a_key = settings.size() > settings.count("name") + settings.count("model_type");
  if (has_own && (is_multimodal ? !sets_a_key : settings.empty())) return;
  job.plan.folder = transformers_folder(job);
  if (!is_multimodal) return;
  const Json& file = has_own ? job.input.config("config.json") : job.input.base_config("config.json");
  Config& whole = job.plan.folder->config.emplace(job.input, file);
  if (sets_a_key && member(file, "text_config").is_object())
    whole.put("text_config", text_config_of(job, file));
  if (whole.values().empty())
    whole.need("vision_config", "only the model's config.json describes its towers. Give it with --base");
}

Plan written(Job& job) {
  const std::string target = job.input.target();
  if (job.plan.needs.empty()) {
    if (target == "gguf") {
      write_gguf(job);
    } else if (target == "mlx") {
      write_mlx(job);
    } else if (job.input.source() == target) {
      write_unchanged(job);
    } else {
      job.plan.folder = transformers_folder(job);
    }
  }
  job.plan.tensors = std::move(job.tensors);
  return std::move(job.plan);
}

}  // namespace

bool is_told_by_tensors(const Key& key) {
  return !key.size.empty() || !key.count.empty() || !key.variant.empty();
}

Json told_by_tensors(const Key& key, const Model& model) {
  if (!key.size.empty()) return model.size(Dim(std::string(key.size)));
  if (!key.count.empty()) return model.count(std::string(key.count));
  return key.variant.empty() ? Json() : Json(model.is(std::string(key.variant)));
}

// Tables take their route from the request, so the side that is not GGUF's stands for transformers' names.
Tables tables_of(const Job& job) {
  const std::string source = job.input.source();
  const std::string target = job.input.target();
  const bool is_from_gguf = source == "gguf";
  return {is_from_gguf ? target : source,
          {{is_from_gguf || source == target ? "gguf" : target, job.architecture.rules(job)}}};
}

void read_tensors(Job& job) {
  Given given;
  for (const Key& key : job.architecture.keys) {
    if (!key.gives.empty()) given.sizes[std::string(key.gives)] = job.count(key.config);
  }
  job.model = tables_of(job).read(job.input, job.tensors, given);
  job.tensors = job.model.tensors;
  settle_sizes(job);
  const std::string_view used = job.key_for("expert_used_count");
  const std::string_view all = job.key_for("expert_count");
  if (job.has(used) && job.has(all) && job.count(used) > job.count(all))
    refuse(job.words_for(used), ", but there are ", job.count(all), " experts");
  if (job.architecture.settle != nullptr) job.architecture.settle(job);
}

Plan convert_tensors(Job job) {
  apply_settings(job);
  ask_for_the_rest(job);
  if (job.plan.needs.empty()) {
    tidy_names(job);
    if (job.architecture.tidy != nullptr) job.architecture.tidy(job);
    tie_head(job);
    read_tensors(job);
  }
  return written(job);
}

LanguageFamily::LanguageFamily(About about, std::initializer_list<Architecture (*)()> architectures)
    : about_(about) {
  architectures_.reserve(architectures.size());
  for (const auto make : architectures) architectures_.push_back(make());
}

LanguageFamily::~LanguageFamily() = default;

Description LanguageFamily::describe() const {
  Description description{.name = std::string(about_.name),
                          .version = std::string(about_.version),
                          .summary = std::string(about_.summary),
                          .layouts = {{"transformers"}, {"gguf", ".gguf", gguf_quantizations()}},
                          .options = {{"name", "for GGUF: the model's general.name"}},
                          .default_route = no_default_route};
  if (about_.has_mlx) description.layouts.push_back({"mlx", ".safetensors", {"q4", "q8"}});
  return description;
}

Match LanguageFamily::detect(const Input& input) const {
  Match match = recognise(input, architectures_).match;
  if (match.layout != "mlx" || about_.has_mlx) return match;
  match.layout = "transformers";
  match.score /= 2;
  match.against.emplace_back("it has MLX's names, and this family has no such layout");
  return match;
}

Plan LanguageFamily::plan(const Input& input) const {
  const Architecture* found = recognise(input, architectures_).architecture;
  if (found == nullptr && input.source() == "gguf")
    refuse("its general.architecture is ", shown(input.metadata("general.architecture")),
           ", and it is no model of this family");
  Job job{input, found != nullptr ? *found : architectures_.front(), input.tensors()};
  if (input.source() != "gguf" && !is_adapter(input)) {
    read_config_file(job);
    return convert_tensors(std::move(job));
  }
  if (input.source() != "gguf") {
    write_adapter(job);
  } else if (input.target() == "gguf") {
    rename_model(job, input.metadata("general.name"));
    choose_types(job);
  } else {
    read_gguf(job);
    return written(job);
  }
  job.plan.tensors = std::move(job.tensors);
  return std::move(job.plan);
}

}  // namespace language_models
