#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/table.hpp"
#include "plan/plan.hpp"

namespace weightport {

// A weights file, with a run of the plan's tensors.
struct Shard {
  std::string name;
  std::size_t first = 0;
  std::size_t count = 0;
};

struct TextFile {
  std::string name;
  std::string text;
};

// Every file of one output. It depends only on the plan and the options, so each machine of a cluster
// arrives at the same one.
struct Blueprint {
  std::filesystem::path folder;  // may be empty
  std::string weights_name;      // of the weights as one file; shards and their index are named after it
  // Whether files of an earlier output with another number of shards are cleared away.
  bool replaces_other_shards = false;
  const Format* writer = nullptr;
  std::map<std::string, std::string> metadata;
  std::optional<Wrapper> wrapper;
  std::vector<Shard> shards;
  std::vector<TextFile> texts;  // the configuration, then the index
};

// Whether the path asks for a folder: it ends in "/", or is a folder and has no extension.
bool names_folder(const std::filesystem::path& output);

// `folder` says what a folder holds, if the output is one. Throws for what the plan needs and lacks.
Blueprint draw_blueprint(const Plan& plan, const PlannedFolder& folder,
                         const std::map<std::string, std::string>& input_metadata,
                         const std::filesystem::path& output, std::uint64_t max_shard_size);

std::string index_name(const std::string& weights_name);

// The files in a folder that hold weights under this name, in any number of shards, but for the new
// `shards`, which are sorted. An index comes first and is always among them: a loader must never find one
// beside a mixture of old and new shards.
std::vector<std::filesystem::path> earlier_output(const std::filesystem::path& folder,
                                                  const std::string& weights_name,
                                                  const std::vector<std::string>& shards);

std::vector<std::string> shard_names(const Blueprint& blueprint);

}  // namespace weightport
