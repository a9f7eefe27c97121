// Many inputs, each a job of its own, into one folder.
#pragma once

#include "convert/job.hpp"

namespace weightport {

// As Host::convert_each.
Json convert_each(const std::shared_ptr<const Registry>& registry, const std::vector<std::string>& sources,
                  const std::filesystem::path& folder, const JobOptions& options,
                  const BatchListener& listener);

}  // namespace weightport
