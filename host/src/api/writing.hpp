// What writing one conversion and writing a pipeline of them have in common.
#pragma once

#include "api/state.hpp"

namespace weightport {

// The configuration that an output folder holds, if any.
std::optional<TextFile> config_for(const Conversion::State& conversion);

Blueprint blueprint_for(const Conversion::State& conversion, const std::filesystem::path& output,
                        const WriteOptions& options);

// The report on a whole output (docs/cli.md).
Json write_report(const Conversion::State& conversion, const std::filesystem::path& output,
                  const Blueprint& blueprint);

// Whether the path is a folder of models with a model_index.json.
bool is_pipeline(const std::filesystem::path& source);

Json convert_pipeline(const Registry& registry, const std::filesystem::path& source,
                      const std::filesystem::path& output, const Request& request,
                      const WriteOptions& options, const OpenOptions& open);

// One report for all its files, in which a tensor's name starts with its component's folder.
Json verify_pipeline(const Registry& registry, const std::filesystem::path& source,
                     const std::filesystem::path& output, const Request& request, const Monitor& monitor,
                     const OpenOptions& open);

}  // namespace weightport
