#pragma once

#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk/tensors.hpp>

namespace weightport::sdk::kit {

// A checkpoint without weights. Its elements count as all different and none zero; a tensor made with
// `fill`, or added under a second name, says otherwise.
struct Sample {
  Tensors tensors{};
  Json configs = Json::object();  // by file name, as "config.json"; a string stands for a file's bytes
  Json values = Json::object();
  Json metadata = Json::object();
  size_t parts = 0;
  std::optional<Json> base{};  // with --base, the JSON files there, by name

  // Adds or replaces.
  Sample& set(const std::string& name, Shape shape, std::string dtype = "F32");
  Sample& remove(const std::string& name);
};

// A line for each tensor: its name, dtype and sizes, apart by tabs, as "head.weight\tF32\t10,64".
Sample read_sample(const std::string& path);

}  // namespace weightport::sdk::kit
