// A tokenizer's files become GGUF's entries, and those become files again.
#include <map>
#include <weightport/sdk/tokenizer.hpp>

#include "base/error.hpp"
#include "fuzz/target.hpp"

namespace weightport::fuzz {
namespace {

using TokenizerFiles = std::map<std::string, std::string>;

// It stands before each file's name, which has a line of its own.
constexpr std::string_view file_mark = "\f\f";

TokenizerFiles files_in(std::string_view input) {
  TokenizerFiles files;
  while (input.starts_with(file_mark)) {
    input.remove_prefix(file_mark.size());
    const std::string_view part = input.substr(0, input.find(file_mark));
    if (const size_t end = part.find('\n'); end != std::string_view::npos)
      files.emplace(part.substr(0, end), part.substr(end + 1));
    input.remove_prefix(part.size());
  }
  return files;
}

// Null where the host would have refused it.
sdk::Json small_json(const TokenizerFiles& files, const std::string& name) {
  constexpr size_t largest = 2000;  // so that it cannot be nested too deep
  const auto found = files.find(name);
  if (found == files.end() || found->second.size() > largest) return {};
  sdk::Json value = sdk::Json::parse(found->second, nullptr, false);
  return value.is_discarded() ? sdk::Json() : value;
}

struct TokenizerHost {
  TokenizerFiles files;
  std::string answer{};

  static const char* ask(const weightport_call* call, const char* question) {
    auto& host = *static_cast<TokenizerHost*>(call->host);
    host.answer =
        sdk::Json{{"json", small_json(host.files, sdk::Json::parse(question).value("name", ""))}}.dump();
    return host.answer.c_str();
  }

  static const char* read_file(const weightport_call* call, const char* name, int /*in_base*/, size_t* size) {
    const TokenizerFiles& files = static_cast<TokenizerHost*>(call->host)->files;
    const auto found = files.find(name);
    if (found == files.end()) return nullptr;
    *size = found->second.size();
    return found->second.data();
  }
};

void check_tokenizer(const std::string& input) {
  constexpr int64_t rows = 16;
  TokenizerHost host{files_in(input)};
  weightport_call call{};
  call.context = "{}";
  call.ask = TokenizerHost::ask;
  call.host = &host;
  call.read_file = TokenizerHost::read_file;
  try {
    sdk::Plan plan{.folder = sdk::Folder()};
    sdk::add_tokenizer_metadata(sdk::Input(call), rows, small_json(host.files, "config.json"), plan);
    require(plan.typed_metadata.at("tokenizer.ggml.tokens").value.size() == rows, "each row has a token");
    sdk::Json metadata;
    for (const auto& [key, typed] : plan.typed_metadata) metadata[key] = typed.value;
    // So that the way back also meets what this module would never write.
    if (const sdk::Json changes = small_json(host.files, "changes"); changes.is_object())
      metadata.update(changes);
    const std::string context = sdk::Json{{"metadata", metadata}}.dump();
    call.context = context.c_str();
    sdk::add_tokenizer_files(sdk::Input(call), plan);
  } catch (const sdk::Refusal&) {
    fail(Failure::misfit, "the tokenizer is refused");
  }
}

std::string as_file(const std::string& name, const std::string& bytes) {
  return std::string(file_mark) + name + "\n" + bytes;
}

std::string protobuf_field(char number, const std::string& bytes) {
  return std::string{static_cast<char>((number * 8) + 2), static_cast<char>(bytes.size())} + bytes;
}

std::string piece_model_of_type(char type) {
  std::string bytes = protobuf_field(1, protobuf_field(1, "<unk>") + "\x18\x02");
  for (const char* piece : {"<s>", "</s>", "▁", "a", "▁a"})
    bytes += protobuf_field(1, protobuf_field(1, piece) + "\x15\x01\x01\x80\xbf");
  return bytes + protobuf_field(2, {'\x18', type}) + protobuf_field(3, "\x18\x01");
}

constexpr const char* byte_level_seed =
    R"({"added_tokens":[{"id":3,"content":"<s>","special":true,"rstrip":true}],"normalizer":{"type":"NFC"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
{"type":"ByteLevel","add_prefix_space":false}]},"post_processor":{"type":"TemplateProcessing",
"single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"ids":[3]}}},
"model":{"type":"BPE","ignore_merges":true,"vocab":{"a":0,"b":1,"ab":2},"merges":[["a","b"]]}})";

constexpr const char* piece_seed = R"({"pre_tokenizer":{"type":"Metaspace","replacement":"▁"},
"model":{"byte_fallback":true,"unk_token":"a","vocab":{"a":0,"▁":1,"▁a":2,"<0x0A>":3},"merges":["▁ a"]}})";

constexpr const char* unigram_seed =
    R"({"normalizer":{"type":"Precompiled","precompiled_charsmap":"AAAAAAA="},
"pre_tokenizer":{"type":"Metaspace","replacement":"▁"},"model":{"unk_id":0,"vocab":[["<unk>",0],["a",-1.5]]}})";

}  // namespace

Target tokenizer_target() {
  const std::string settings =
      as_file("tokenizer_config.json", R"({"eos_token":{"content":"</s>"},"additional_special_tokens":["<x>"],
"added_tokens_decoder":{"6":{"content":"<y>"}},"chat_template":[{"name":"default","template":"t"}]})") +
      as_file("config.json", R"({"model_type":"gpt2","eos_token_id":[1,2]})") +
      as_file("changes", R"({"tokenizer.ggml.padding_token_id":1})");
  return {
      "tokenizer",
      check_tokenizer,
      {as_file("tokenizer.json", byte_level_seed) + settings, as_file("tokenizer.json", piece_seed),
       as_file("tokenizer.json", unigram_seed), as_file("tokenizer.model", piece_model_of_type(2)) + settings,
       as_file("spiece.model", piece_model_of_type(1)),
       as_file("vocab.json", R"({"a":0,"b":1,"ab":2})") + as_file("merges.txt", "a b\n") + settings,
       as_file("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##b\n")}};
}

}  // namespace weightport::fuzz
