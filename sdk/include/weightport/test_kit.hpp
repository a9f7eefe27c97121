// Runs a plugin on names and shapes, with no weights and no host (docs/plugins.md). It suits any test
// framework, or none. A plugin's refusal is thrown as sdk::Refusal, and its faults as other exceptions.
#pragma once

#include <dlfcn.h>

#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk.hpp>
#include <weightport/sdk/kit/origin.hpp>
#include <weightport/sdk/kit/sample.hpp>
#include <weightport/sdk/kit/stand_in.hpp>

namespace weightport::sdk::kit {

struct Request {
  std::string target{};  // empty for the plugin's default route
  std::string source{};  // empty to detect it
  std::map<std::string, std::string> settings{};
};

struct Converted {
  Sample output{};                               // with the configuration that a folder would hold
  std::map<std::string, std::string> dropped{};  // the reasons, by the input's names
  Json plan{};                                   // as the plugin gave it
};

// The plugin under test.
class Subject {
 public:
  // A built library, in any language.
  explicit Subject(const std::string& library) : Subject(load(library)) {}

  explicit Subject(std::shared_ptr<const weightport_plugin> plugin) : plugin_(std::move(plugin)) {
    if (plugin_ == nullptr) detail::misuse("weightport_plugin_entry returned null");
  }

  Json description() const { return Json::parse(std::string(plugin_->description)); }

  Match detect(const Sample& sample, const Request& request = {}) const {
    const Json reply =
        detail::StandIn(sample.tensors, false).call(plugin_->detect, plugin_->self, context(sample, request));
    return {.score = reply.at("score").get<double>(),
            .layout = reply.value("layout", ""),
            .variant = reply.value("variant", ""),
            .evidence = reply.value("evidence", std::vector<std::string>()),
            .against = reply.value("against", std::vector<std::string>())};
  }

  // Whether the score is enough for the host.
  bool claims(const Sample& sample) const { return detect(sample).score >= least_score; }

  // Plans, and checks the plan: its shapes, and that each input is either used or dropped.
  Converted convert(const Sample& sample, const Request& request = {}) const {
    Converted result;
    result.plan = detail::StandIn(sample.tensors, true)
                      .call(plugin_->plan, plugin_->self, context(sample, settled(sample, request)));
    try {
      follow_plan(sample, result);
    } catch (const std::exception& error) {
      detail::misuse("the plugin returned a bad plan: ", error.what());
    }
    return result;
  }

  // The sample's tensors that are not dropped on the way to the target, and yet do not come back exactly.
  std::vector<std::string> lost_in_round_trip(const Sample& sample, const Request& request = {}) const {
    const Request out = settled(sample, request);
    const Converted there = convert(sample, out);
    const Sample back = convert(there.output, {.target = out.source, .settings = out.settings}).output;
    std::vector<std::string> lost;
    for (const auto& [name, tensor] : sample.tensors) {
      const std::optional<Tensor> returned = back.tensors.find(name);
      if (!there.dropped.contains(name) && !(returned && same_elements(tensor, *returned)))
        lost.push_back(name);
    }
    return lost;
  }

  // The words with which the conversion is refused; empty if it is not.
  std::string refusal(const Sample& sample, const Request& request = {}) const {
    try {
      convert(sample, request);
      return "";
    } catch (const Refusal& refused) {
      return refused.what();
    }
  }

 private:
  static constexpr double least_score = 0.75;

  // Never unloaded, as by the host.
  static std::shared_ptr<const weightport_plugin> load(const std::string& library) {
    const std::string path = library.find('/') == std::string::npos ? "./" + library : library;
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* symbol = handle == nullptr ? nullptr : dlsym(handle, "weightport_plugin_entry");
    if (symbol == nullptr) throw std::runtime_error(dlerror());
    const auto entry = reinterpret_cast<decltype(&weightport_plugin_entry)>(symbol);
    return {entry(WEIGHTPORT_ABI_VERSION), [](const weightport_plugin* /*owned by the library*/) {}};
  }

  static Json context(const Sample& sample, const Request& request) {
    return {{"configs", sample.configs},
            {"values", sample.values},
            {"metadata", sample.metadata},
            {"parts", sample.parts},
            {"request",
             {{"source", request.source}, {"target", request.target}, {"settings", request.settings}}}};
  }

  // With its source and target filled in.
  Request settled(const Sample& sample, Request request) const {
    if (request.source.empty()) {
      const Match match = detect(sample, request);
      if (match.score < least_score) {
        refuse("the plugin does not claim it", match.against.empty() ? "" : ": ",
               detail::joined(match.against, "; "));
      }
      request.source = match.layout;
    }
    if (request.target.empty()) {
      const Json route = description().value("default_route", Json::array());
      if (route.empty() || route.front() != request.source) {
        detail::misuse("the layout ", quote(request.source), " has no default target");
      }
      request.target = route.back().get<std::string>();
    }
    return request;
  }

  static void follow_plan(const Sample& sample, Converted& result) {
    const Json& plan = result.plan;
    std::set<std::string> used;
    for (const Json& each : plan.at("tensors")) {
      result.output.tensors.add(each.at("name").get<std::string>(),
                                detail::evaluate(each.at("value"), sample.tensors, used));
    }
    for (const Json& each : member(plan, "dropped")) {
      const auto name = each.at("name").get<std::string>();
      sample.tensors.require(name);
      result.dropped[name] = each.at("reason").get<std::string>();
    }
    for (const auto& [name, tensor] : sample.tensors) {
      if (used.contains(name) != result.dropped.contains(name)) continue;
      detail::misuse(quote(name),
                     used.contains(name) ? " is both used and dropped" : " is neither used nor dropped");
    }

    if (const Json& folder = member(plan, "folder"); folder.contains("config")) {
      result.output.configs[folder.value("config_file", "config.json")] = folder.at("config");
    }
    if (const Json& beside = member(member(plan, "wrapper"), "beside"); beside.is_object())
      result.output.values = beside;
    result.output.metadata = sample.metadata;
    if (plan.contains("metadata")) result.output.metadata.merge_patch(plan.at("metadata"));
  }

  std::shared_ptr<const weightport_plugin> plugin_;
};

}  // namespace weightport::sdk::kit
