#include "registry/detection.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "registry/family.hpp"

namespace weightport {
namespace {

constexpr double least_score = 0.75;
constexpr double least_margin = 0.1 - 1e-9;  // 0.9 - 0.8 is a hair under 0.1 in binary

std::string layouts_text(const Registry& registry, const std::string& family) {
  return quote_some(family_layouts(registry, family), 20);
}

bool any_plugin_has(const Registry& registry, std::string_view layout) {
  return std::ranges::any_of(registry.plugins,
                             [&](const Plugin& plugin) { return find_layout(plugin, layout) != nullptr; });
}

void check_request(const Registry& registry, const Request& request) {
  if (request.family.empty()) {
    if (!request.source.empty() && !any_plugin_has(registry, request.source)) {
      fail(Failure::usage, "no plugin has the layout {}{}", quote(request.source), search_account(registry));
    }
    return;
  }
  const Plugin* plugin = find_plugin(registry, request.family);
  if (plugin == nullptr) {
    fail(Failure::unknown_family, "unknown family {}: no plugin has that name{}", quote(request.family),
         search_account(registry));
  }
  if (!request.source.empty() && plugin_of_layout(registry, plugin->family(), request.source) == nullptr) {
    fail(Failure::usage, "{} has no layout {}. It has {}", plugin->name, quote(request.source),
         layouts_text(registry, plugin->family()));
  }
  if (request.template_checkpoint && !plugin->takes_template) {
    fail(Failure::usage, "{} takes no template", plugin->name);
  }
}

bool is_asked(const Registry& registry, const Plugin& plugin, const Request& request) {
  return (request.family.empty() || find_plugin(registry, request.family)->family() == plugin.family()) &&
         (request.source.empty() || find_layout(plugin, request.source) != nullptr) &&
         (!request.template_checkpoint || plugin.takes_template);
}

[[noreturn]] void fail_unknown(const Registry& registry, const Survey& survey, const Request& request) {
  std::string details;
  for (const Detection& miss :
       std::span(survey.candidates).first(std::min<std::size_t>(3, survey.candidates.size()))) {
    details += text_of("\n  near {} ({}), score {:.2f}", miss.family, miss.layout, miss.score);
    for (const std::string& reason : miss.against) details += "\n    but " + reason;
  }
  for (const std::string& fault : survey.faults) details += "\n  " + fault;
  if (!request.family.empty()) {
    fail(Failure::unknown_family, "unknown family: {} does not recognise it. Name its layout with --source{}",
         request.family, details);
  }
  if (!request.source.empty()) {
    fail(Failure::unknown_family,
         "unknown family: no plugin recognises it in the layout {}. Leave out --source to detect the layout, "
         "or add --family to insist{}",
         quote(request.source), details);
  }
  fail(Failure::unknown_family,
       "unknown family: no plugin recognises its tensors{}{}\n"
       "  Use --target as-is to change the format alone, --prefix to take out a part, --drop to leave out "
       "strays, or --plugins to add a "
       "plugin",
       details, search_account(registry));
}

bool has_route(const Registry& registry, const Detection& match, const Request& request) {
  if (!request.target.empty()) return plugin_of_layout(registry, match.family, request.target) != nullptr;
  const std::vector<std::string>& usual = find_plugin(registry, match.family)->default_route;
  return request.quantize.empty() && !usual.empty() && usual[0] == match.layout;
}

// Without --target, the quantisation's name tells the layout.
std::string target_to_quantize(const Registry& registry, const Detection& match, const Request& request) {
  std::string choices;
  for (const std::string& name : family_layouts(registry, match.family)) {
    const auto& offered = find_layout(*plugin_of_layout(registry, match.family, name), name)->quantizations;
    if ((request.target.empty() || request.target == name) &&
        std::ranges::count(offered, lower_case(request.quantize)) > 0)
      return name;
    if (!offered.empty()) choices += text_of("\n  the layout '{}' takes {}", name, quote_some(offered, 40));
  }
  fail(Failure::usage, "{} has no layout {}that takes --quantize {}{}", match.family,
       request.target.empty() ? "" : quote(request.target) + " ", quote(request.quantize), choices);
}

}  // namespace

bool is_claim(const Detection& detection) { return detection.score >= least_score; }

Survey survey_plugins(const Registry& registry, const PluginInput& input, const Request& request) {
  check_request(registry, request);
  Survey survey;
  for (const Plugin& plugin : registry.plugins) {
    if (!is_asked(registry, plugin, request)) continue;
    try {
      Detection detection = call_detect(plugin, input);
      // A layout that an extension starts from is its owner's to recognise.
      if (detection.score > 0 && plugin_of_layout(registry, detection.family, detection.layout) == &plugin &&
          (request.source.empty() || request.source == detection.layout)) {
        survey.candidates.push_back(std::move(detection));
      }
    } catch (const Error& error) {
      survey.faults.push_back(error.kind() == Failure::plugin
                                  ? error.what()
                                  : text_of("the plugin '{}' refused: {}", plugin.name, error.what()));
    }
  }
  std::ranges::stable_sort(survey.candidates, std::greater(), &Detection::score);
  return survey;
}

Detection clear_match(const Registry& registry, const Survey& survey, const Request& request) {
  if (!request.family.empty() && !request.source.empty() && survey.candidates.empty()) {
    return {.family = find_plugin(registry, request.family)->family(),
            .layout = request.source,
            .evidence = {"named by --family and --source"}};
  }
  if (survey.candidates.empty() ||
      (request.family.empty() && survey.candidates.front().score < least_score)) {
    fail_unknown(registry, survey, request);
  }
  if (survey.candidates.front().score < least_score) return survey.candidates.front();

  // A family that cannot reach the target is no rival to one that can.
  std::vector<Detection> rivals = survey.candidates;
  std::erase_if(rivals, [&](const Detection& candidate) { return !has_route(registry, candidate, request); });
  if (rivals.empty() || rivals.front().score < least_score) rivals = survey.candidates;

  const double best = rivals.front().score;
  std::erase_if(rivals, [&](const Detection& rival) { return best - rival.score >= least_margin; });
  if (rivals.size() == 1) return rivals.front();
  std::string claims;
  for (const Detection& rival : rivals) {
    claims += text_of("\n  {} ({}), score {:.2f}, from {}", rival.family, rival.layout, rival.score,
                      escape(plugin_of_layout(registry, rival.family, rival.layout)->path.string()));
  }
  fail(Failure::ambiguous, "more than one plugin claims it. Choose one with {}{}",
       rivals[0].family == rivals[1].family ? "--source" : "--family", claims);
}

std::string choose_target(const Registry& registry, const Detection& match, const Request& request) {
  if (!request.quantize.empty()) return target_to_quantize(registry, match, request);
  if (request.target.empty()) {
    if (has_route(registry, match, request)) return find_plugin(registry, match.family)->default_route[1];
    fail(Failure::ambiguous,
         "it is {} in the layout '{}', which has no default target. Give --target: {} or 'as-is'",
         match.family, match.layout, layouts_text(registry, match.family));
  }
  if (plugin_of_layout(registry, match.family, request.target) == nullptr) {
    fail(any_plugin_has(registry, request.target) ? Failure::misfit : Failure::usage,
         "{} {}, which has no layout {}. Give --target: {} or 'as-is'",
         request.template_checkpoint ? "--template takes it to the plugin" : "it is", match.family,
         quote(request.target), layouts_text(registry, match.family));
  }
  return request.target;
}

}  // namespace weightport
