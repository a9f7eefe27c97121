// Many models have the same names, so `model_type` decides wherever there is one.
#include "language_models/steps.hpp"

namespace language_models {
namespace {

// What tells the architecture, without a copy of the rest of config.json.
Json types_stated(const Input& input, bool is_of_base) {
  if (const auto set = input.setting<std::string>("model_type")) return {{"model_type", *set}};
  const Json type = is_of_base ? Json() : input.config_value("config.json", "model_type");
  if (type.is_null()) return input.has_base() ? input.base_config("config.json") : Json();
  if (language_prefix(input).empty()) return {{"model_type", type}};
  return {{"model_type", type}, {"text_config", input.config_value("config.json", "text_config")}};
}

std::string type_words(const Json& config) {
  const Json& inner = member(member(config, "text_config"), "model_type");
  return sentence("config.json has model_type ", shown(member(config, "model_type")),
                  inner.is_null() ? "" : " around " + shown(inner));
}

// The input's name for one of a plain language model.
std::string spelt(std::string_view mark, const Architecture& architecture, const Input& input) {
  const std::string_view prefix = language_prefix(input);
  if (!prefix.empty() && mark.starts_with("model."))
    return sentence(prefix, mark.substr(sizeof "model." - 1));
  const std::string_view optional = architecture.optional_prefix;
  if (mark.starts_with(optional) && input.under(optional).empty()) mark.remove_prefix(optional.size());
  return std::string(mark);
}

Match match_gguf(const Input& input, const Architecture& architecture) {
  if (input.metadata("general.architecture") != architecture.gguf) return {};
  if (architecture.claims_gguf != nullptr && !architecture.claims_gguf(input)) return {};
  return {.score = 1, .layout = "gguf", .evidence = {"general.architecture is " + quote(architecture.gguf)}};
}

Match match_adapter(const Input& input, const Architecture& architecture) {
  const Json config = types_stated(input, true);
  if (!is_of_type(architecture, config)) return {};
  return {.score = 1,
          .layout = "transformers",
          .variant = "LoRA adapter",
          .evidence = {"has PEFT's names", "--base's " + type_words(config)}};
}

// A plain, dense model has transformers' names in MLX too.
bool has_mlx_names(const Input& input, const Architecture& architecture) {
  const auto block = input.under(spelt(architecture.blocks, architecture, input) + "0.");
  return std::ranges::any_of(block, [](const weightport_tensor_info& each) {
    return has_part(each.name, ".switch_mlp.") || std::string_view(each.name).ends_with(".scales");
  });
}

Match match_transformers(const Input& input, const Architecture& architecture) {
  // A tied model may be stored under either name.
  std::string first = spelt(architecture.embedding, architecture, input);
  const bool has_blocks = !input.under(spelt(architecture.blocks, architecture, input)).empty();
  for (const std::string_view copy : architecture.embedding_copies) {
    if (!input.contains(first)) first = copy;
  }
  if (!input.contains(first)) first = architecture.head;
  if (!has_blocks || !input.contains(first)) return {};

  const bool is_mlx = input.source().empty() ? has_mlx_names(input, architecture) : input.source() == "mlx";
  Fingerprint marks(input, is_mlx ? "mlx" : "transformers");
  marks.has(first);
  if (!language_prefix(input).empty()) marks.variant("the text part");
  const Json config = types_stated(input, false);
  if (is_of_type(architecture, config)) {
    Match match = marks.match();
    match.evidence.push_back(type_words(config));
    return match;
  }
  for (const std::string_view mark : architecture.has) marks.has(spelt(mark, architecture, input));
  for (const std::string_view mark : architecture.lacks) marks.lacks(spelt(mark, architecture, input));
  if (architecture.has.empty() || !marks.holds()) return {};
  if (!member(config, "model_type").is_null())
    marks.against(sentence(type_words(config), ", not ", architecture.model_type));
  return marks.match();
}

}  // namespace

bool is_of_type(const Architecture& architecture, const Json& config) {
  const Json& type = member(config, "model_type");
  if (!type.is_string()) return false;
  const auto& outer = type.get_ref<const std::string&>();
  if (architecture.outer_types.empty()) return outer == architecture.model_type;
  return is_among(architecture.outer_types, outer) &&
         !contradicts(member(member(config, "text_config"), "model_type"), architecture.model_type);
}

Recognised recognise(const Input& input, const std::vector<Architecture>& architectures) {
  const auto match_with = input.contains("token_embd.weight") ? match_gguf
                          : is_adapter(input)                 ? match_adapter
                                                              : match_transformers;
  Recognised best;
  for (const Architecture& architecture : architectures) {
    Match match = match_with(input, architecture);
    if (match.score > best.match.score) best = {std::move(match), &architecture};
  }
  return best;
}

}  // namespace language_models
