#pragma once

#include <string>
#include <vector>
#include <weightport/host.hpp>

namespace weightport::cli {

struct Unrelated {
  std::string description;
  Checkpoint checkpoint;
};

// Made-up checkpoints that belong to no family, in the shapes that tempt or trip a careless detect.
std::vector<Unrelated> unrelated_checkpoints();

}  // namespace weightport::cli
