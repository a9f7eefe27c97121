#include "bert/pooling.hpp"

#include <array>

namespace language_models {
namespace {

constexpr const char* mode_key = "pooling_mode";
constexpr const char* modules_file = "modules.json";

struct Mode {
  std::string_view name;
  std::string_view flag;  // its older spelling
};

// In the order of `pooling_type`.
constexpr std::array<Mode, 4> modes{{{"none", ""},
                                     {"mean", "pooling_mode_mean_tokens"},
                                     {"cls", "pooling_mode_cls_token"},
                                     {"lasttoken", "pooling_mode_lasttoken"}}};

std::optional<Json> side_file(const Job& job, const std::string& name, bool is_in_base) {
  constexpr size_t most_bytes = 1 << 16;
  constexpr int deepest = 16;
  const std::optional<std::string_view> text = is_in_base ? job.input.base_file(name) : job.input.file(name);
  if (!text) return std::nullopt;
  if (text->size() > most_bytes) refuse(quote(name), " has more than ", most_bytes, " bytes");
  const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth < deepest; };
  Json value = Json::parse(*text, is_shallow, false);
  if (!value.is_structured()) refuse(quote(name), " is not a JSON list or object");
  return std::make_optional<Json>(std::move(value));
}

// One name, or a list where several poolings are joined.
Json mode_in(Job& job, const Json& settings, const std::string& file) {
  if (!settings.is_object()) refuse(quote(file), " is not a JSON object");
  if (contradicts(member(settings, "include_prompt"), true))
    job.plan.inexact.push_back(quote(file) + " has include_prompt = false, but llama.cpp pools every token");
  Json names = member(settings, mode_key);
  if (names.is_null()) {
    names = settings.contains(modes[1].flag) ? Json::array() : Json::array({modes[1].name});
    for (const auto& [key, value] : settings.items()) {
      if (!key.starts_with("pooling_mode_") ||
          checked_one(value, Type::flag, sentence(file, " has ", shown(key))) == false)
        continue;
      const auto* mode = std::ranges::find(modes, key, &Mode::flag);
      names.push_back(mode == modes.end() ? std::string_view(key) : mode->name);
    }
  }
  return names.is_array() && names.size() == 1 ? names.front() : names;
}

// The file of the pooling's settings, or nothing. llama.cpp's programs normalise, unless they are told not
// to.
std::string pooling_file(Job& job, const Json& modules) {
  if (!modules.is_array()) refuse(quote(modules_file), " is not a JSON list");
  std::string file;
  for (const Json& module : modules) {
    const std::string type = checked_one(member(module, "type"), Type::text, "modules.json has a type");
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind == "Pooling" && file.empty()) {
      const std::string path = checked_one(member(module, "path"), Type::text, "modules.json has a path");
      file = path + "/config.json";
    } else if (kind != (file.empty() ? "Transformer" : "Normalize")) {
      job.plan.inexact.push_back(
          sentence("modules.json has ", shown(type), ", which llama.cpp would not run"));
    }
  }
  return file;
}

}  // namespace

void put_pooling(Job& job) {
  const bool is_in_base = !job.input.file(modules_file);
  const std::optional<Json> modules = side_file(job, modules_file, is_in_base);
  const std::string file = modules ? pooling_file(job, *modules) : "";
  const bool is_set = job.input.setting<std::string>(mode_key).has_value();
  Json name = is_set ? job.config[mode_key] : Json();
  if (!is_set && file.empty()) {
    job.plan.notes.emplace_back(
        "no modules.json names a pooling, so llama.cpp gives an embedding for each token. --set "
        "pooling_mode=mean "
        "or cls writes one");
    return;
  }
  if (!is_set) {
    const std::optional<Json> settings = side_file(job, file, is_in_base);
    if (!settings) {
      job.plan.needs.push_back({mode_key, sentence("modules.json names ", quote(file),
                                                   ", which is missing: mean, cls or lasttoken")});
      return;
    }
    name = mode_in(job, *settings, file);
  }
  const auto* mode = std::ranges::find_if(modes, [&](const Mode& each) { return name == each.name; });
  if (mode != modes.end()) {
    job.put("pooling_type", Type::whole, mode - modes.begin());
    return;
  }
  const std::string words = sentence(is_set ? "--set pooling_mode" : quote(file), " gives the pooling ",
                                     shown(name), ", but llama.cpp has one of mean, cls, lasttoken or none");
  if (is_set) refuse(words);
  job.plan.inexact.push_back(words);
}

void take_pooling(Job& job) {
  const Json type = job.take("pooling_type", Type::whole);
  if (type.is_null() || type == 0 || !job.plan.folder) return;
  if (!type.is_number() || type >= modes.size())
    refuse("the metadata has a pooling_type of ", shown(type), ", which sentence-transformers lacks");
  Json& settings = job.plan.folder->files["1_Pooling/config.json"];
  settings["word_embedding_dimension"] = job.count("hidden_size");
  for (size_t i = 1; i < modes.size(); ++i) settings[modes[i].flag] = type == i;
  job.plan.folder->files[modules_file] = parsed(R"([
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])");
  job.plan.notes.emplace_back("GGUF does not tell whether the embeddings were normalised");
}

}  // namespace language_models
