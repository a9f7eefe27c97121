#pragma once

#include <string>
#include <vector>

#include "registry/registry.hpp"

namespace weightport {

// What the plugins made of a checkpoint.
struct Survey {
  std::vector<Detection> candidates;  // those that scored above 0, the best first
  std::vector<std::string> faults;    // of plugins that failed; the others are still heard
};

// Whether its score is enough to be taken.
bool is_claim(const Detection& detection);

// Asks every plugin that the request leaves open.
Survey survey_plugins(const Registry& registry, const PluginInput& input, const Request& request);

// The candidate that is good enough and clear of the next, or that the request settles by hand.
// Otherwise throws Failure::unknown_family or Failure::ambiguous.
Detection clear_match(const Registry& registry, const Survey& survey, const Request& request);

// The layout to convert to: the one asked for, or that of the plugin's default route.
std::string choose_target(const Registry& registry, const Detection& match, const Request& request);

}  // namespace weightport
