#include <dlfcn.h>

#include <fstream>
#include <sstream>
#include <weightport/sdk/detail/recipe.hpp>
#include <weightport/test_kit.hpp>

#include "kit/fake_host.hpp"

namespace weightport::sdk::kit {

namespace {

std::string text_in(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(path + ": cannot be read");
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

// Never unloaded, as by the host.
std::shared_ptr<const weightport_plugin> load(const std::string& library) {
  const std::string path = library.find('/') == std::string::npos ? "./" + library : library;
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = handle == nullptr ? nullptr : dlsym(handle, "weightport_plugin_entry");
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  const auto entry = reinterpret_cast<decltype(&weightport_plugin_entry)>(symbol);
  return {entry(WEIGHTPORT_ABI_VERSION), [](const weightport_plugin* /*owned by the library*/) {}};
}

void refuse_as_the_host(const Json& plan, const Request& request) {
  std::vector<std::string> reasons;
  for (const Json& need : member(plan, "needs")) {
    reasons.push_back(sentence("--set ", need.at("setting").get<std::string>(),
                               "=...: ", need.at("reason").get<std::string>()));
  }
  for (const Json& difference : member(plan, "inexact")) {
    if (!request.inexact) reasons.push_back(difference.get<std::string>() + " (--inexact converts anyway)");
  }
  if (!reasons.empty()) refuse(detail::joined(reasons, "; "));
}

// What the kit cannot follow must not pass as checked.
void check_known(const Json& plan) {
  constexpr int newest_version = 2;
  static const std::set<std::string> known{"version",  "tensors",         "dropped",        "notes",
                                           "metadata", "metadata_needed", "wrapper",        "folder",
                                           "build",    "needs",           "inexact",        "warnings",
                                           "tied",     "settable",        "typed_metadata", "fixes_types"};
  if (plan.value("version", 1) > newest_version)
    detail::misuse("the test kit does not know its version, ", plan.at("version").dump());
  for (const auto& [key, value] : plan.items()) {
    if (!known.contains(key)) detail::misuse("the test kit does not know the field ", quote(key));
  }
}

void follow_plan(const Sample& sample, Converted& result) {
  const Json& plan = result.plan;
  check_known(plan);
  std::set<std::string> used;
  for (const Json& each : plan.at("tensors")) {
    result.output.tensors.add(each.at("name").get<std::string>(),
                              detail::evaluate(each.at("value"), sample.tensors, used));
  }
  for (const Json& each : member(plan, "tied")) {
    const auto name = each.at("name").get<std::string>();
    if (result.output.tensors.contains(name)) detail::misuse(quote(name), " is both written and tied");
    result.output.tensors.require(each.at("to").get<std::string>());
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
  for (const auto& [name, contents] : member(member(plan, "folder"), "files").items()) {
    result.output.configs[name] = contents;
  }
  result.output.base = sample.base;
  if (const Json& beside = member(member(plan, "wrapper"), "beside"); beside.is_object())
    result.output.values = beside;
  result.output.metadata = sample.metadata;
  if (plan.contains("metadata")) result.output.metadata.merge_patch(plan.at("metadata"));
  for (const auto& [key, typed] : member(plan, "typed_metadata").items())
    result.output.metadata[key] = typed.at("value");
}

}  // namespace

Subject::Subject(const std::string& library)
    : Subject(library.ends_with(".json") ? detail::load_recipe(text_in(library)) : load(library)) {
  if (const std::string fault = detail::recipe_fault(*plugin_); !fault.empty())
    detail::misuse(library, ": ", fault);
}

Subject::Subject(std::shared_ptr<const weightport_plugin> plugin) : plugin_(std::move(plugin)) {
  if (plugin_ == nullptr) detail::misuse("weightport_plugin_entry returned null");
}

Json Subject::description() const { return Json::parse(std::string_view(plugin_->description)); }

Match Subject::detect(const Sample& sample, const Request& request) const {
  const Json reply =
      detail::FakeHost(sample, false).call(plugin_->detect, plugin_->self, context(sample, request));
  return {.score = reply.at("score").get<double>(),
          .layout = reply.value("layout", ""),
          .variant = reply.value("variant", ""),
          .evidence = reply.value("evidence", std::vector<std::string>()),
          .against = reply.value("against", std::vector<std::string>())};
}

Converted Subject::convert(const Sample& sample, const Request& request) const {
  Converted result;
  result.plan = detail::FakeHost(sample, true)
                    .call(plugin_->plan, plugin_->self, context(sample, settled(sample, request)));
  refuse_as_the_host(result.plan, request);
  try {
    follow_plan(sample, result);
  } catch (const std::exception& error) {
    detail::misuse("the plugin returned a bad plan: ", error.what());
  }
  return result;
}

std::vector<std::string> Subject::lost_in_round_trip(const Sample& sample, const Request& request) const {
  const Request out = settled(sample, request);
  const Converted there = convert(sample, out);
  const Sample back =
      convert(there.output, {.target = out.source, .settings = out.settings, .inexact = out.inexact}).output;
  std::vector<std::string> lost;
  for (const auto& [name, tensor] : sample.tensors) {
    const std::optional<Tensor> returned = back.tensors.find(name);
    if (!there.dropped.contains(name) && !(returned && same_elements(tensor, *returned)))
      lost.push_back(name);
  }
  return lost;
}

std::string Subject::refusal(const Sample& sample, const Request& request) const {
  try {
    convert(sample, request);
    return "";
  } catch (const Refusal& refused) {
    return refused.what();
  }
}

Json Subject::context(const Sample& sample, const Request& request) const {
  Json out = {{"values", sample.values},
              {"metadata", sample.metadata},
              {"parts", sample.parts},
              {"request",
               {{"source", request.source},
                {"target", request.target},
                {"settings", request.settings},
                {"base", sample.base.has_value()}}}};
  if (!request.dtype.empty()) out["request"]["dtype"] = request.dtype;
  if (!request.quantize.empty()) out["request"]["quantize"] = request.quantize;
  if (plugin_->description == nullptr || member(description(), "asks_for_files") != true)
    out["configs"] = sample.configs;
  return out;
}

Request Subject::settled(const Sample& sample, Request request) const {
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

}  // namespace weightport::sdk::kit
