// The modules that an adapter may cover, and how each layout spells them.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weightport/sdk.hpp>

namespace lora {

using namespace weightport::sdk;

// As diffusers names it: "unet", and "mid_block.attentions.0.proj_in".
struct Module {
  std::string component;
  std::string path;

  std::strong_ordering operator<=>(const Module&) const = default;
};

inline bool take(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

inline std::optional<int> take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  int number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
    return std::nullopt;
  if (digits.size() > 1 && digits.front() == '0') return std::nullopt;
  text.remove_prefix(digits.size());
  return number;
}

// The UNet's layers that are in no block: SGM's name, and the path.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 6> outside_the_blocks{
    {{"input_blocks_0_0", "conv_in"},
     {"out_2", "conv_out"},
     {"time_embed_0", "time_embedding.linear_1"},
     {"time_embed_2", "time_embedding.linear_2"},
     {"label_emb_0_0", "add_embedding.linear_1"},
     {"label_emb_0_2", "add_embedding.linear_2"}}};

// transformers 5 leaves this out of a CLIPTextModel's paths. Adapters are written with it.
inline constexpr std::string_view text_model = "text_model.";

// What PEFT's own model puts before each path.
inline constexpr std::string_view peft_prefix = "base_model.model.";

// Every path, with '#' for a number.
inline std::vector<std::string> unet_patterns() {
  std::vector<std::string> patterns;
  patterns.reserve(outside_the_blocks.size());
  for (const auto& [sgm, path] : outside_the_blocks) patterns.emplace_back(path);
  for (const char* block : {"down_blocks.#.", "mid_block.", "up_blocks.#."}) {
    for (const char* part :
         {"attentions.#.proj_in", "attentions.#.proj_out", "resnets.#.conv1", "resnets.#.conv2",
          "resnets.#.time_emb_proj", "resnets.#.conv_shortcut", "downsamplers.0.conv", "upsamplers.0.conv"}) {
      patterns.push_back(sentence(block, part));
    }
    for (const char* part : {"attn1.to_q", "attn1.to_k", "attn1.to_v", "attn1.to_out.0", "attn2.to_q",
                             "attn2.to_k", "attn2.to_v", "attn2.to_out.0", "ff.net.0.proj", "ff.net.2"}) {
      patterns.push_back(sentence(block, "attentions.#.transformer_blocks.#.", part));
    }
  }
  return patterns;
}

inline std::vector<std::string> text_encoder_patterns() {
  std::vector<std::string> patterns{"text_projection"};
  for (const char* part : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj",
                           "mlp.fc1", "mlp.fc2"}) {
    patterns.push_back(sentence(text_model, "encoder.layers.#.", part));
  }
  return patterns;
}

// The path that `text` spells, where it has `dot` for each of the pattern's dots.
inline std::optional<std::string> match_path(std::string_view pattern, std::string_view text, char dot) {
  std::string path(text);
  for (const char expected : pattern) {
    if (expected == '#') {
      if (!take_number(text)) return std::nullopt;
      continue;
    }
    if (!text.starts_with(expected == '.' ? dot : expected)) return std::nullopt;
    path[path.size() - text.size()] = expected;
    text.remove_prefix(1);
  }
  return text.empty() ? std::optional(path) : std::nullopt;
}

inline std::string with_underscores(std::string path) {
  std::ranges::replace(path, '.', '_');
  return path;
}

inline std::optional<std::string> sgm_resnet(const std::string& block, int number, std::string_view rest) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> parts{
      {{"in_layers_2", "conv1"},
       {"out_layers_3", "conv2"},
       {"emb_layers_1", "time_emb_proj"},
       {"skip_connection", "conv_shortcut"}}};
  for (const auto& [sgm, part] : parts) {
    if (rest == sgm) return sentence(block, "_resnets_", number, "_", part);
  }
  return std::nullopt;
}

inline std::optional<std::string> sgm_layer(const std::string& block, int number, std::string_view rest) {
  if (take(rest, "_0_")) return sgm_resnet(block, number, rest);
  if (take(rest, "_1_")) return sentence(block, "_attentions_", number, "_", rest);
  return std::nullopt;
}

// SGM numbers the UNet's layers straight through, three to a block, and counts conv_in first on the way
// down. Gives kohya's other spelling. A sampler anywhere but third would mean blocks of another length.
inline std::optional<std::string> from_sgm(std::string_view name) {
  constexpr int per_block = 3;
  constexpr int third = 2;
  for (const auto& [sgm, path] : outside_the_blocks) {
    if (name == sgm) return with_underscores(std::string(path));
  }
  if (take(name, "middle_block")) {
    return take(name, "_2_") ? sgm_resnet("mid_block", 1, name) : sgm_layer("mid_block", 0, name);
  }
  const bool is_down = take(name, "input_blocks_");
  if (!is_down && !take(name, "output_blocks_")) return std::nullopt;
  const int n = take_number(name).value_or(-1) - (is_down ? 1 : 0);
  if (n < 0) return std::nullopt;
  const std::string block = sentence(is_down ? "down_blocks_" : "up_blocks_", n / per_block);
  if (n % per_block == third) {
    if (is_down) return name == "_0_op" ? std::optional(block + "_downsamplers_0_conv") : std::nullopt;
    if (name == "_1_conv" || name == "_2_conv") return block + "_upsamplers_0_conv";
  }
  return sgm_layer(block, n % per_block, name);
}

// Underscores lose information, so a name is matched against the paths that exist.
class Modules {
 public:
  std::optional<Module> from_kohya(std::string_view name) const {
    if (take(name, "lora_unet_")) return find("unet", from_sgm(name).value_or(std::string(name)), '_');
    if (take(name, "lora_te_") || take(name, "lora_te1_")) return find("text_encoder", name, '_');
    return take(name, "lora_te2_") ? find("text_encoder_2", name, '_') : std::nullopt;
  }

  // A name with no component is the UNet's. PEFT may have wrapped the component, or all of them together.
  std::optional<Module> from_diffusers(std::string_view name) const {
    take(name, peft_prefix);
    for (const std::string component : {"unet", "text_encoder", "text_encoder_2"}) {
      if (!take(name, component + ".")) continue;
      take(name, peft_prefix);
      return find(component, name, '.');
    }
    return find("unet", name, '.');
  }

 private:
  std::optional<Module> find(const std::string& component, std::string_view text, char dot) const {
    const bool lacks_text_model = component != "unet" && text.starts_with("encoder");
    const std::string whole = (lacks_text_model ? std::string("text_model") + dot : "") + std::string(text);
    for (const std::string& pattern : component == "unet" ? unet_ : text_encoder_) {
      if (auto path = match_path(pattern, whole, dot)) return Module{component, std::move(*path)};
    }
    return std::nullopt;
  }

  std::vector<std::string> unet_ = unet_patterns();
  std::vector<std::string> text_encoder_ = text_encoder_patterns();
};

inline bool is_in_a_block(const Module& module) {
  return module.path.starts_with(text_model) || module.path.find("_block") != std::string::npos;
}

inline std::string kohya_name(const Module& module, bool is_sdxl) {
  const char* prefix = module.component == "unet"             ? "lora_unet_"
                       : module.component == "text_encoder_2" ? "lora_te2_"
                       : is_sdxl                              ? "lora_te1_"
                                                              : "lora_te_";
  return prefix + with_underscores(module.path);
}

inline std::string diffusers_name(const Module& module) {
  return sentence(module.component, ".", module.path);
}

}  // namespace lora
