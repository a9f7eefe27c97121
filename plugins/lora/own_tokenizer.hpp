// TRL and others save the tokenizer beside an adapter. The language models' adapters share this.
#pragma once

#include <map>
#include <string>
#include <weightport/sdk.hpp>

namespace lora {

using namespace weightport::sdk;

// What training may change of a tokenizer, by its name in a message. Empty for a folder without one.
inline std::map<std::string, std::string> tokenizer_facts(const Input& input, bool is_of_base) {
  const auto file = [&](const char* name) { return is_of_base ? input.base_file(name) : input.file(name); };
  const auto text_of = [](const Json& value) {
    const Json& text = value.is_object() ? member(value, "content") : value;
    return text.is_string() ? text.get<std::string>() : std::string();
  };
  const Json settings = Json::parse(file("tokenizer_config.json").value_or("null"), nullptr, false);
  const auto jinja = file("chat_template.jinja");
  if (!settings.is_object() && !jinja) return {};

  const Json& stated = member(settings, "chat_template");
  std::string chat = text_of(stated);
  for (const Json& each : stated) {
    if (member(each, "name") == "default") chat = text_of(member(each, "template"));
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (jinja) chat = jinja->substr(jinja->starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  std::erase(chat, '\r');
  chat.erase(chat.find_last_not_of('\n') + 1);

  std::map<std::string, std::string> facts{{"chat template", std::move(chat)}};
  for (const char* key : {"bos_token", "eos_token"}) facts[key] = text_of(member(settings, key));
  // transformers 5 no longer lists them here.
  for (const auto& entry : member(settings, "added_tokens_decoder").items())
    facts["added tokens"] += sentence(entry.key(), " ", text_of(entry.value()), "\n");
  return facts;
}

// What it has otherwise than the base's, as a list for a message.
inline std::string tokenizer_differences(const Input& input) {
  const auto of_adapter = tokenizer_facts(input, false);
  if (of_adapter.empty()) return "";
  const auto of_base = tokenizer_facts(input, true);
  std::string differing;
  for (const auto& [what, own] : of_adapter) {
    const auto other = of_base.find(what);
    if (!own.empty() && other != of_base.end() && other->second != own)
      differing += (differing.empty() ? "" : ", ") + what;
  }
  return differing;
}

}  // namespace lora
