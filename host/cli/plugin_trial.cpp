#include "plugin_trial.hpp"

#include <algorithm>
#include <future>
#include <optional>
#include <stdexcept>

#include "console.hpp"
#include "report.hpp"
#include "round_trip.hpp"
#include "unrelated.hpp"

namespace weightport::cli {
namespace {

void require(bool holds, const std::string& finding) {
  if (!holds) throw std::runtime_error(finding);
}

// Asks again, then on several threads at once, as a host that is shared may.
std::string steady_answer(const std::function<std::string()>& ask) {
  constexpr int threads = 3;
  std::string first = ask();
  require(ask() == first,
          "the plugin is not deterministic: the same call gave another answer the second time");
  std::vector<std::future<std::string>> others;
  others.reserve(threads);
  for (int i = 0; i < threads; ++i) others.push_back(std::async(std::launch::async, ask));
  for (auto& other : others) {
    require(other.get() == first,
            "the plugin is not deterministic: the same call gave another answer on another thread");
  }
  return first;
}

class Trial {
 public:
  Trial(const CheckPlugin& command, std::filesystem::path scratch,
        std::function<void(const TrialEvent&)> tell)
      : command_(command), scratch_(std::move(scratch)), tell_(std::move(tell)) {}

  void run() {
    if (!check("ABI and description", [&] { return load(); })) return;
    for (const Unrelated& unrelated : unrelated_checkpoints()) {
      check("no claim on " + unrelated.description, [&] { return disclaim(unrelated.checkpoint); });
    }
    for (const std::string& sample : command_.samples) check_sample(sample);
    if (command_.samples.empty()) {
      tell_(
          {Verdict::skipped, "plans and round trips", "give a SAMPLE, a checkpoint of the plugin's family"});
    }
  }

 private:
  // `body` returns a remark, and throws its finding.
  bool check(const std::string& name, const std::function<std::string()>& body) {
    tell_({Verdict::started, name});
    monitor_ = [this, name](const Progress&) {
      tell_({Verdict::started, name});
      return true;
    };
    try {
      tell_({Verdict::passed, name, body()});
      return true;
    } catch (const std::exception& error) {
      tell_({Verdict::finding, name, message_of(error)});
      return false;
    }
  }

  std::string load() {
    const Json report = Json::parse(Host({.plugins = {command_.library}}).plugins());
    const auto is_ours = [&](const Json& item) {
      return item.at("path") == std::filesystem::absolute(command_.library).string();
    };
    for (const Json& skipped : report.at("skipped")) require(!is_ours(skipped), shown(skipped, "reason"));
    const Json& plugins = report.at("plugins");
    const auto plugin = std::find_if(plugins.begin(), plugins.end(), is_ours);
    require(plugin != plugins.end(), "the file is neither a plugin library nor a recipe");
    family_ = shown(*plugin, plugin->at("extends").is_null() ? "name" : "extends");
    layouts_ = shown_items(plugin->at("layouts"));

    // An extension is tried with the family that it joins.
    HostOptions family{.plugins = {command_.library}, .default_plugins = false};
    for (const Json& other : plugin->at("extends").is_null() ? Json::array() : plugins) {
      if (other.at("name") == family_ || other.at("extends") == family_)
        family.plugins.emplace_back(other.at("path"));
    }
    host_ = Host(family);
    return text_of("{} {}, with layouts {}", shown(*plugin, "name"), shown(*plugin, "version"),
                   join(layouts_));
  }

  // The plugin's claim on a checkpoint, or null.
  Json claim_on(const Checkpoint& checkpoint) const {
    const Json report = Json::parse(steady_answer([&] { return host_.inspect(checkpoint); }));
    for (const Json& fault : member(report, "plugin_faults")) require(false, shown(fault));
    return member(report, "family");
  }

  std::string disclaim(const Checkpoint& unrelated) const {
    const Json claim = claim_on(unrelated);
    require(claim.is_null(), text_of("a false claim: detect gave the score {} to a made-up checkpoint",
                                     shown(claim, "score")));
    return "";
  }

  Request request_for(const std::string& source, const std::string& target) const {
    return {.target = target,
            .family = family_,
            .source = source,
            .settings = command_.options.request.settings,
            .inexact = true};
  }

  Conversion steady_plan(const Checkpoint& input, const std::string& source,
                         const std::string& target) const {
    const Request request = request_for(source, target);
    steady_answer([&] { return host_.plan(input, request).plan(); });
    return host_.plan(input, request);
  }

  void check_sample(const std::string& path) {
    const std::string name = without_credentials(path);
    std::optional<Checkpoint> sample;
    std::string source;
    check(name + ": detection", [&] {
      OpenOptions options = command_.options.open;
      options.monitor = monitor_;
      sample = Checkpoint::open(path, options);
      claim_on(*sample);
      const Detection found = host_.detect(*sample, {.settings = command_.options.request.settings});
      source = found.layout;
      return join({"layout " + found.layout, found.variant});
    });
    if (!sample || source.empty()) return;
    check(name + ": no rival among the installed plugins", [&] {
      const Detection found = Host({.plugins = {command_.library}}).detect(*sample);
      require(found.family == family_, text_of("the plugin {} has the better score", found.family));
      return "";
    });
    for (const std::string& target : layouts_) {
      if (target != source) check_route(name, *sample, source, target);
    }
  }

  void check_route(const std::string& name, const Checkpoint& sample, const std::string& source,
                   const std::string& target) {
    std::optional<Conversion> there;
    std::optional<Checkpoint> converted;
    const bool arrived = check(text_of("{}: {} -> {}", name, source, target), [&] {
      there = steady_plan(sample, source, target);
      converted = write_and_open(*there, scratch_ / "there", monitor_);
      require(there->verify(*converted, monitor_).same,
              "convert is not deterministic: a second run gave other values");
      return count_text(there->tensors().size(), "tensor");
    });
    if (!arrived || !there || !converted) return;

    const std::string way_back = text_of("{}: round trip {} -> {} -> {}", name, source, target, source);
    tell_({Verdict::started, way_back});
    if (is_one_way(*converted, source, target)) {
      tell_({Verdict::skipped, way_back,
             text_of("the plugin neither detects nor reads the layout {}", target)});
      return;
    }
    check(way_back, [&] {
      // Two layouts may have the same tensors, and differ in their other files.
      const Json claim = claim_on(*converted);
      const std::string detected = shown(claim, "layout");
      require(detected == target || (!claim.is_null() && is_unchanged_by(*converted, detected, target)),
              text_of("the plugin does not detect its own output as {}", target));
      const Conversion back = steady_plan(*converted, target, source);
      const Checkpoint returned = write_and_open(back, scratch_ / "back", monitor_);
      Lines lost = lost_tensors(host_.plan(sample, {.target = "as-is"}), *there, back, returned, monitor_);
      if (lost.empty()) return "exact";
      // A sample may have a prefix, parts or old names, which the route to its own layout tidies away.
      if (const std::optional<Conversion> tidied = plan_if_offered(sample, source, source)) {
        Lines others = lost_tensors(*tidied, *there, back, returned, monitor_);
        if (others.size() < lost.size()) lost = std::move(others);
      }
      require(lost.empty(), "these did not come back as they were: " + join(brief_names(lost)));
      return "exact, in the layout's usual form";
    });
  }

  std::optional<Conversion> plan_if_offered(const Checkpoint& input, const std::string& source,
                                            const std::string& target) const {
    try {
      return host_.plan(input, request_for(source, target));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  bool is_one_way(const Checkpoint& converted, const std::string& source, const std::string& target) const {
    const Json report = Json::parse(host_.inspect(converted));
    return member(report, "family").is_null() && member(report, "nearest").empty() &&
           member(report, "plugin_faults").empty() && !plan_if_offered(converted, target, source);
  }

  bool is_unchanged_by(const Checkpoint& checkpoint, const std::string& source,
                       const std::string& target) const {
    const std::optional<Conversion> conversion = plan_if_offered(checkpoint, source, target);
    return conversion && conversion->verify(checkpoint, monitor_).same;
  }

  const CheckPlugin& command_;
  std::filesystem::path scratch_;
  std::function<void(const TrialEvent&)> tell_;
  Monitor monitor_;  // announces the running check again

  Host host_{HostOptions{.default_plugins = false}};  // with its family alone
  std::string family_;
  Lines layouts_;
};

}  // namespace

void try_plugin(const CheckPlugin& command, const std::filesystem::path& scratch,
                const std::function<void(const TrialEvent&)>& tell) {
  Trial(command, scratch, tell).run();
}

}  // namespace weightport::cli
