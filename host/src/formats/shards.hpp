// Weights that are spread over several files.
#pragma once

#include <string>
#include <vector>

#include "formats/weights.hpp"

namespace weightport {

// Every tensor of every shard that the index names. `folder` is the index's own.
Weights read_shards(const FileSource& folder, const FilePtr& index);

// Model-parallel parts, in order. Every name goes under its part.
Weights read_parts(const FileSource& folder, const std::vector<std::string>& parts,
                   const std::string& select);

// Each file has passed alone, but a thousand small ones must not each get the allowance.
void check_joint_expansion(const Weights& whole);

}  // namespace weightport
