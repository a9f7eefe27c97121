// From a job and the output's name to every file that is to be written.
#pragma once

#include "convert/job.hpp"
#include "convert/side_files.hpp"
#include "output/blueprint.hpp"

namespace weightport {

// What one plan of the job comes to, for the report. Paths are as the user would write them.
struct PlanOutcome {
  const Plan* plan = nullptr;
  std::filesystem::path output;
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> kept;  // the input's own, in an output that is the input's folder
  SideFiles side;
  std::vector<std::string> notes;
};

struct Drawing {
  Blueprint blueprint;
  std::vector<PlanOutcome> outcomes;  // the job's plan, and then its outputs
  bool has_wrapper = false;
};

// Whether the path asks for a folder: it ends in "/", or is a folder and has no extension.
bool names_folder(const std::filesystem::path& output);

// Throws for what this output needs and the job lacks. The job outlives the result.
Drawing draw_blueprint(const Job& job, const std::filesystem::path& output, std::uint64_t max_shard_size);

// Every file that the job reads, and so never replaces.
std::vector<std::filesystem::path> paths_read(const Job& job, const Blueprint& blueprint);

}  // namespace weightport
