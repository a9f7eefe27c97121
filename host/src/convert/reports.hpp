// The JSON of what was found and written (docs/cli.md).
#pragma once

#include "convert/blueprint.hpp"

namespace weightport {

Json plugins_report(const Registry& registry);
// As text, since a tree would take a kilobyte for each tensor.
std::string inspection_report(const Registry& registry, const Model& model, const InspectOptions& options);
Json detection_json(const Detection& detection);

Json conversion_report(const Job& job, const Drawing& drawing);
// For a folder whose parts had been finished before.
Json finished_report(const Model& folder);

Json paths_json(const std::vector<std::filesystem::path>& paths);

}  // namespace weightport
