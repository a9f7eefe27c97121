#include "convert/settings.hpp"

#include <algorithm>
#include <set>

#include "conventions/model_folders.hpp"
#include "convert/single_file.hpp"
#include "plan/plan_json.hpp"

namespace weightport {
namespace {

// All of a plan that reaches the output or tells how to load it.
std::string outcome_of(Planning planning, const ModelPtr& model, OutputKind kind) {
  try {
    Plan plan = plan_input(planning, model);
    const auto trim = [&](Plan& each) {
      each.settings.clear();
      each.settable.clear();
      each.warnings.clear();
      each.notes.clear();
      if (!kind.wrapper) each.wrapper.reset();
      if (!kind.folder) each.folder.reset();
      if (each.folder) each.folder->settable.clear();
    };
    trim(plan);
    std::ranges::for_each(plan.outputs, trim);
    return plan_text(plan);
  } catch (const Error& error) {
    return error.what();
  }
}

// A key that each component takes is listed once.
std::vector<std::string> without_components(const std::vector<std::string>& sorted) {
  std::vector<std::string> keys = sorted;
  std::erase_if(keys, [&](const std::string& key) {
    const std::size_t dot = key.find('.');
    return dot != key.npos && std::ranges::binary_search(sorted, key.substr(dot + 1));
  });
  return keys;
}

}  // namespace

std::vector<std::string> settable_keys(const Registry& registry, const Plan& plan) {
  std::vector<std::string> keys = plan.settable;
  if (plan.folder) keys.insert(keys.end(), plan.folder->settable.begin(), plan.folder->settable.end());
  for (const Plugin& plugin : registry.plugins) {
    if (plugin.family() != plan.route.family) continue;
    for (const PluginOption& option : plugin.options) keys.push_back(option.name);
  }
  std::erase_if(keys, is_dtype_key);
  for (std::size_t i = 0, count = plan.name.empty() ? 0 : keys.size(); i < count; ++i)
    keys.push_back(plan.name + "." + keys[i]);
  return keys;
}

void refuse_unknown_settings(const Job& job) {
  std::set<std::string> taken;
  const auto take = [&](const Plan& plan) {
    for (std::string& key : settable_keys(*job.planning.registry, plan)) taken.insert(std::move(key));
  };
  take(job.plan);
  std::ranges::for_each(job.plan.outputs, take);
  std::vector<std::string> unknown;
  for (const auto& [key, value] : job.planning.request.settings) {
    if (taken.contains(key)) continue;
    if (is_dtype_key(key)) {
      fail(Failure::usage, "--set {} casts nothing. Give --dtype, which the configuration follows", key);
    }
    unknown.push_back(key);
  }
  if (unknown.empty()) return;
  fail(Failure::usage, "this conversion has no setting {}. It takes {}", quote_some(unknown),
       taken.empty() ? "none" : quote_some(without_components({taken.begin(), taken.end()}), 40));
}

// Plugins are not asked: planning again without the setting tells it for any of them.
std::vector<std::string> idle_setting_warnings(const Job& job, OutputKind kind) {
  std::vector<std::string> idle;
  idle.reserve(job.planning.request.settings.size());
  for (const auto& setting : job.planning.request.settings) idle.push_back(setting.first);
  // A setting that only repeats what the input says has an effect once that is hidden.
  for (const bool sees_configs : {true, false}) {
    if (idle.empty()) break;
    Planning planning = job.planning;
    planning.sees_configs = sees_configs;
    const std::string with_all = outcome_of(planning, job.plan.model, kind);
    std::erase_if(idle, [&](const std::string& key) {
      Planning without = planning;
      without.request.settings.erase(key);
      return outcome_of(std::move(without), job.plan.model, kind) != with_all;
    });
  }
  for (std::string& key : idle) {
    key = text_of("--set {} has no effect on this output{}", escape(key),
                  !kind.folder && job.plan.folder
                      ? ". A folder's configuration may hold it: end the output's name with /"
                      : "");
  }
  return idle;
}

}  // namespace weightport
