// --base may be another model's folder than the user thinks, and mostly that of the model before its tuning.
#include <algorithm>

#include "tokenizer/reading.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

using ChatTemplates = std::map<std::string, std::string>;

std::string plain_template(std::string_view text) {
  return replaced(text.substr(0, text.find_last_not_of(" \t\r\n") + 1), "\r\n", "\n");
}

bool has_templates_of(const ChatTemplates& wanted, const ChatTemplates& given) {
  return std::ranges::all_of(wanted, [&](const auto& entry) {
    const auto found = given.find(entry.first);
    return found != given.end() && plain_template(found->second) == plain_template(entry.second);
  });
}

// One token may have its spaces marked or not, and a byte may be named or stand for itself.
std::string plain_spelling(const std::string& text) {
  return text.size() == 1 && text != " " ? byte_token_name(static_cast<unsigned char>(text[0]))
                                         : replaced(text, space_mark, " ");
}

// As converters have named the rows that have no token.
bool is_filler(const Token& token, size_t id) {
  return token.text == padding_name(id) || token.text.starts_with("<dummy");
}

// False if they differ, whereupon nothing else is worth a word.
bool compare_tokens(const std::vector<Token>& own, const std::vector<Token>& in_base, Plan& plan) {
  std::vector<size_t> differing;
  std::vector<std::string> further;
  for (size_t id = 0; id < in_base.size(); ++id) {
    const std::string& text = in_base[id].text;
    if (id < own.size() && (own[id].text == text || plain_spelling(own[id].text) == plain_spelling(text)))
      continue;
    if (id < own.size() && !is_filler(own[id], id)) {
      differing.push_back(id);
    } else if (!text.empty()) {
      further.push_back(text);
    }
  }
  if (!differing.empty()) {
    const size_t id = differing.front();
    plan.inexact.push_back(
        sentence("the tokenizer of --base, which the folder would get, is not this model's: token ", id,
                 " is ", quote(own[id].text), " in the file, but ",
                 in_base[id].text.empty() ? "missing" : quote(in_base[id].text), " in --base",
                 differing.size() > 1 ? sentence(", and ", differing.size() - 1, " more differ") : ""));
  } else if (!further.empty()) {
    plan.warnings.push_back(sentence("the tokenizer of --base has ", some_of(further),
                                     " where the file has only padding, so the model may not know them"));
  }
  return differing.empty();
}

bool lists_as_stop(const Place& place, size_t id) {
  return std::ranges::any_of(std::array{"generation_config.json", "config.json"}, [&](const char* name) {
    const Json& stated = member(place.json(name), "eos_token_id");
    return std::any_of(stated.begin(), stated.end(), [&](const Json& each) { return each == id; });
  });
}

void compare_end_tokens(const Tokenizer& own, const Reading& base, Plan& plan) {
  const auto ours = own.special.find("eos");
  const auto theirs = base.tokenizer.special.find("eos");
  if (ours == own.special.end() || theirs == base.tokenizer.special.end() || ours->second == theirs->second)
    return;
  // A post-processor's token has taken the role on the way to GGUF.
  if (own.add_eos) return;
  (lists_as_stop(base.place, ours->second) ? plan.warnings : plan.inexact)
      .push_back(sentence("the file's end token is ", quote(own.tokens[ours->second].text),
                          ", but the folder would get the tokenizer of --base, whose eos_token is ",
                          quote(base.tokenizer.tokens[theirs->second].text)));
}

// What the input's settings say otherwise than the tokenizer that was read.
std::vector<std::string> differences_from(const Reading& own, const Reading& base) {
  const Tokenizer& tokenizer = base.tokenizer;
  std::vector<std::string> found;
  if (!has_templates_of(own.tokenizer.chat_templates, tokenizer.chat_templates))
    found.emplace_back("chat_template");
  const bool has_added = std::ranges::all_of(own.added, [&](const auto& entry) {
    const auto& [id, token] = entry;
    if (id < base.rows) return tokenizer.tokens[id].text == token.text;
    return base.added.contains(id) && base.added.at(id).text == token.text;
  });
  if (!has_added) found.emplace_back("added_tokens");
  for (const auto& [role, adds] : {std::pair{"bos", tokenizer.add_bos}, {"eos", tokenizer.add_eos}}) {
    const std::string key = sentence(role, "_token");
    const auto named = own.tokenizer.special.find(role);
    if (named != own.tokenizer.special.end() &&
        (!tokenizer.special.contains(role) || tokenizer.special.at(role) != named->second)) {
      found.push_back(key);
    }
    if (contradicts(own.setting("add_" + key), adds)) found.push_back("add_" + key);
  }
  return found;
}

}  // namespace

std::vector<std::string> settings_files_in(const Place& place) {
  std::vector<std::string> names = {"tokenizer_config.json", "special_tokens_map.json",
                                    "added_tokens.json",     "chat_template.jinja",
                                    "chat_template.json",    "additional_chat_templates/"};
  std::erase_if(names, [&](const std::string& name) { return place.file(name).value_or("[]") == "[]"; });
  return names;
}

void check_base_suits_input(const Reading& base) {
  const Json& config = base.place.json("config.json");
  const Json& inner = member(member(config, "text_config"), "vocab_size");
  if (const Json& size = inner.is_null() ? member(config, "vocab_size") : inner;
      size.is_number_unsigned() && size != base.rows) {
    base.inexact("the tokenizer comes from --base, whose config.json has vocab_size = ", size.get<size_t>(),
                 ", but the embedding has ", base.rows, " rows. Is it another model's?");
  }
  Plan unheard;
  Reading own{.place = {base.place.input, false},
              .rows = base.rows,
              .model_config = base.model_config,
              .plan = &unheard};
  if (settings_files_in(own.place).empty()) return;
  own.tokenizer.tokens = base.tokenizer.tokens;
  read_chat_templates(own);
  place_added_tokens(own);
  if (const auto found = differences_from(own, base); !found.empty()) {
    base.inexact(
        "the input has no vocabulary, so the whole tokenizer comes from --base, and the input's own ",
        some_of(found), " would be lost. Put the model's tokenizer.json beside the input");
  }
}

void check_base_suits_file(const Input& input, const Tokenizer& own, Plan& plan) {
  const Json& config = input.base_config("config.json");
  const Json stand_in = {{"model_type", input.metadata("general.architecture")}};
  Plan unheard;
  Reading base{.place = {&input, true},
               .rows = input.metadata("tokenizer.ggml.tokens").size(),
               .model_config = config.is_null() ? &stand_in : &config,
               .plan = &unheard};
  try {
    read_bare_vocabulary(base);
    read_chat_templates(base);
    place_added_tokens(base);
  } catch (const Refusal& refusal) {
    plan.inexact.push_back(
        sentence("the folder would get the tokenizer of --base, which does not check against the file's: ",
                 refusal.what()));
    return;
  }
  if (!compare_tokens(own.tokens, base.tokenizer.tokens, plan)) return;
  compare_end_tokens(own, base, plan);
  if (!has_templates_of(own.chat_templates, base.tokenizer.chat_templates))
    plan.inexact.emplace_back(
        "the folder would get the tokenizer of --base, which lacks the file's chat template or has another. "
        "Is "
        "--base the model before its tuning?");
}

}  // namespace weightport::sdk::detail::tokenizing
