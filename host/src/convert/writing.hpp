// The last steps that write a job. Each returns its report (docs/cli.md).
#pragma once

#include "convert/job.hpp"

namespace weightport {

// The input's stem and the target's usual extension, within `folder`; a folder for a pipeline.
std::filesystem::path default_output(const Job& job, const std::filesystem::path& folder);

// "model" for model.pt, model.pth.tar and model.safetensors.index.json; a folder's whole name.
std::string stem_of(const std::filesystem::path& input);

// Refuses what can be seen before the input is opened, so that a mistake costs no download.
void check_output_early(const std::string& source, const std::filesystem::path& output,
                        const WriteOptions& options);

// The whole output, one part of it, or the finish of its parts.
Json write_job(const Job& job, const std::filesystem::path& output, const WriteOptions& options);

// The finish on a machine that has no input.
Json finish_folder(const std::filesystem::path& output, const WriteOptions& options);

}  // namespace weightport
