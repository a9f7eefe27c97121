// Writes a family's recipe from two checkpoints that hold the same weights (docs/learning.md).
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <weightport/checkpoint.hpp>
#include <weightport/monitor.hpp>

namespace weightport {

struct LearnOptions {
  std::array<std::string, 2> layouts{"a", "b"};
  bool overwrite = false;
  Monitor monitor;
};

struct Learnt {
  // Otherwise some tensors are unexplained, and the recipe refuses them until its author adds their rules.
  bool is_complete = false;
  std::string report;  // JSON
};

// The family is named after the recipe's stem. Throws Failure::misfit, and writes nothing, where the values
// are unrelated.
WEIGHTPORT_API Learnt learn(const Checkpoint& a, const Checkpoint& b, const std::filesystem::path& recipe,
                            const LearnOptions& options = {});

}  // namespace weightport
