// How strongly an adapter's modules count: by their `alpha` tensors, or by PEFT's LoraConfig.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lora/patterns.hpp"
#include "lora/stems.hpp"
#include "lora/updates.hpp"

namespace lora {

// The safetensors metadata entry in which diffusers keeps each component's LoraConfig.
inline const std::string header_key = "lora_adapter_metadata";

// The first pattern that matches wins, and Json forgets their order.
struct OrderedJson {
  Json values{};
  std::map<std::string, std::vector<std::string>> inner_keys{};  // of each member that is an object
};

struct PeftConfig {
  Json values{};            // empty where there is none
  std::string place{};      // its name in messages
  std::string component{};  // what the header puts before its keys, if anything
  Patterns ranks{};
  Patterns alphas{};
};

// The file's own header comes before an adapter_config.json: it is all that diffusers reads.
class Strengths {
 public:
  explicit Strengths(const Input& input) : input_(input) {}

  // The module's scale is this over `rank`.
  double alpha_of(const Update& update, int64_t rank);

  // Empty beside an `alpha`, and for kohya's names, with which no loader reads one.
  const PeftConfig& config_of(const Update& update);

  // What the calls so far have found.
  std::vector<Need> needs;
  std::vector<std::string> warnings;

 private:
  std::string component_in_header(const Update& update, const Stem& stem) const;
  PeftConfig read_config(const std::string& component);
  double stated_alpha(const PeftConfig& config, const Update& update, int64_t rank);
  void note_lack_of_config(const Update& update);

  const Input& input_;
  std::optional<OrderedJson> header_;  // read when first needed
  std::set<std::string> header_components_;
  std::map<std::string, PeftConfig> configs_;
  PeftConfig none_{};
  std::optional<bool> has_alphas_;  // found when first needed
  bool has_warned_ = false;
  int64_t effort_ = 0;  // spent on patterns
};

[[noreturn]] void refuse_key(const PeftConfig& config, std::string_view key, const std::string& fault);

}  // namespace lora
