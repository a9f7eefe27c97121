#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/input_file.hpp"

namespace weightport {

// A model.safetensors.index.json or the like.
struct ShardIndex {
  // The names of the tensors, by their shard. There is at least one, and none leaves the index's folder.
  std::map<std::string, std::vector<std::string>> shards;

  std::vector<std::string> files() const;  // sorted
};

// Messages leave out the file's name.
ShardIndex read_shard_index(const InputFile& file);

}  // namespace weightport
