// What an output folder holds beside its weights, so that the model runs.
#pragma once

#include <map>

#include "convert/job.hpp"

namespace weightport {

// By their names within the folder of one plan.
struct SideFiles {
  std::map<std::string, std::string> texts;
  std::map<std::string, FilePtr> copies;
  std::vector<Reasoned> not_copied;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

// `output` is the whole job's folder. Where that lies within the input, it is no part of it.
SideFiles side_files_for(const Job& job, const Plan& plan, const std::filesystem::path& output);

// Whether the folder that holds the model's weights is the model's own, and not a collection of checkpoints.
bool has_own_folder(const Model& model);

}  // namespace weightport
