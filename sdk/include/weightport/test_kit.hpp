// Runs a plugin on names and shapes, with no weights and no host (docs/plugins.md). It suits any test
// framework, or none. A plugin's refusal is thrown as sdk::Refusal, and its faults as other exceptions.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk.hpp>
#include <weightport/sdk/kit/origin.hpp>
#include <weightport/sdk/kit/sample.hpp>

namespace weightport::sdk::kit {

struct Request {
  std::string target{};  // empty for the plugin's default route
  std::string source{};  // empty to detect it
  std::map<std::string, std::string> settings{};
  bool inexact = false;  // as --inexact
  std::string dtype{};   // "F16", for a plugin that fixes types
  std::string quantize{};
};

struct Converted {
  Sample output{};                               // with the configuration that a folder would hold
  std::map<std::string, std::string> dropped{};  // the reasons, by the input's names
  Json plan{};                                   // as the plugin gave it
};

// The plugin under test.
class Subject {
 public:
  // A built library, in any language, or a recipe whose name ends in ".json".
  explicit Subject(const std::string& library);
  explicit Subject(std::shared_ptr<const weightport_plugin> plugin);

  Json description() const;

  Match detect(const Sample& sample, const Request& request = {}) const;

  // Whether the score is enough for the host.
  bool claims(const Sample& sample) const { return detect(sample).score >= least_score; }

  // Plans, and checks the plan: its shapes, and that each input is either used or dropped. A plan with
  // `needs` is a refusal, and so is one that is `inexact` unless the request allows it.
  Converted convert(const Sample& sample, const Request& request = {}) const;

  // The sample's tensors that are not dropped on the way to the target, and yet do not come back exactly.
  std::vector<std::string> lost_in_round_trip(const Sample& sample, const Request& request = {}) const;

  // The words with which the conversion is refused; empty if it is not.
  std::string refusal(const Sample& sample, const Request& request = {}) const;

 private:
  static constexpr double least_score = 0.75;

  Json context(const Sample& sample, const Request& request) const;

  // With its source and target filled in.
  Request settled(const Sample& sample, Request request) const;

  std::shared_ptr<const weightport_plugin> plugin_;
};

}  // namespace weightport::sdk::kit
