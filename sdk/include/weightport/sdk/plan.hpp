#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>
#include <weightport/sdk/config.hpp>
#include <weightport/sdk/tensors.hpp>

namespace weightport::sdk {

// What an output folder holds.
struct Folder {
  std::string weights = "model.safetensors";
  bool shards = true;  // whether the target can load them
  std::string config_file = "config.json";
  std::optional<Config> config{};
};

// A PyTorch output that is not a flat mapping: the tensors go under `key`, with plain values beside it.
struct Wrapper {
  std::string key;
  Json beside = Json::object();
  std::vector<Need> needs{};
};

// The answer of Family::plan (docs/plans.md). An input that `tensors` neither uses nor drops is refused.
struct Plan {
  Tensors tensors{};
  std::vector<std::string> notes{};
  std::map<std::string, std::optional<std::string>> metadata{};  // nullopt removes an entry of the input's
  std::optional<Wrapper> wrapper{};
  std::optional<Folder> folder{};
  std::string build{};  // for a target without folders: the class and arguments to build
};

}  // namespace weightport::sdk
