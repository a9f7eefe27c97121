#include "registry/registry.hpp"

#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <boost/dll/shared_library.hpp>
#include <set>

#include "base/error.hpp"
#include "base/input_file.hpp"
#include "base/installation.hpp"
#include "registry/family.hpp"
#include "registry/recipe.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

// Boost wraps them in its own function's name and an errno that has nothing to do with the cause.
std::string_view loaders_words(std::string_view message) {
  constexpr std::string_view lead = "system message: ";
  const std::size_t start = message.find(lead);
  if (start == std::string_view::npos) return message;
  message.remove_prefix(start + lead.size());
  return message.substr(0, message.rfind("): "));
}

std::shared_ptr<const weightport_plugin> load_library(const fs::path& path) {
  namespace mode = boost::dll::load_mode;
  // Never unloaded: a plugin's static data and thread-local destructors may outlive any host.
  const auto flags = static_cast<mode::type>(int{mode::rtld_now} | int{mode::rtld_local} | RTLD_NODELETE);
  boost::dll::shared_library library;
  try {
    library.load(path, flags);
  } catch (const std::exception& error) {
    fail(Failure::plugin, "it cannot be loaded: {}", escape(loaders_words(error.what())));
  }
  if (!library.has("weightport_plugin_entry")) {
    fail(Failure::plugin, "it is not a plugin: it does not export weightport_plugin_entry");
  }
  const auto entry = library.get<decltype(weightport_plugin_entry)>("weightport_plugin_entry");
  return {entry(WEIGHTPORT_ABI_VERSION), [](const weightport_plugin* /*owned by the library*/) {}};
}

void add_plugin(Registry& registry, const fs::path& path) {
  try {
    Plugin plugin = describe_plugin(
        path, is_recipe(path) ? load_recipe(read_text(path, 16'000'000)) : load_library(path));
    const auto earlier = std::ranges::find(registry.plugins, plugin.name, &Plugin::name);
    if (earlier != registry.plugins.end()) {
      const std::string fault = recipe_fault(*earlier->entry);
      if (fault.empty()) {
        fail(Failure::plugin, "the name '{}' is taken by {}, which was found first", plugin.name,
             escape(earlier->path.string()));
      }
      registry.skipped.push_back({earlier->path, fault});
      registry.plugins.erase(earlier);
    }
    registry.plugins.push_back(std::move(plugin));
  } catch (const std::exception& error) {
    registry.skipped.push_back({path, escape(error.what())});
  } catch (...) {
    registry.skipped.push_back({path, "it threw an exception while it was loaded"});
  }
}

// Sorted, so that the same plugin wins a clash of names on every machine.
std::vector<fs::path> candidates_in(const fs::path& place, Registry& registry) {
  std::error_code error;
  if (fs::is_regular_file(place, error)) return {place};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(place, error)) {
    const fs::path& file = entry.path();
    const bool hidden = file.filename().native().starts_with('.');
    if (!hidden && (file.extension() == ".so" || is_recipe(file))) files.push_back(file);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    registry.skipped.push_back({place, error.message()});
  }
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> places_to_search(const HostOptions& options) {
  std::vector<fs::path> places = options.plugins;
  for (const fs::path& place : places) {
    if (access(place.c_str(), F_OK) != 0) fail_io(place.native(), "look for plugins");
  }
  if (options.default_plugins) {
    std::ranges::copy(folders_in_variable("WEIGHTPORT_PLUGIN_PATH"), std::back_inserter(places));
    if (const auto data = user_folder("XDG_DATA_HOME", ".local/share")) places.push_back(*data / "plugins");
    places.push_back(installation_folder() / "plugins");
  }
  for (fs::path& place : places) place = fs::absolute(place);
  return places;
}

}  // namespace

bool is_recipe(const fs::path& path) { return lower_case(path.extension().native()) == ".json"; }

Registry load_plugins(const HostOptions& options) {
  Registry registry{.searched = places_to_search(options)};
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const fs::path& place : registry.searched) {
    for (const fs::path& file : candidates_in(place, registry)) {
      struct stat status{};
      const bool is_broken_link = stat(file.c_str(), &status) != 0;
      if (is_broken_link || seen.emplace(status.st_dev, status.st_ino).second) add_plugin(registry, file);
    }
  }
  skip_stray_extensions(registry);
  return registry;
}

std::string plugins_mark(const HostOptions& options) {
  Registry unused;
  std::string mark;
  for (const fs::path& place : places_to_search(options)) {
    mark += escape(place.native()) + '\n';
    for (const fs::path& file : candidates_in(place, unused)) {
      struct stat status{};
      stat(file.c_str(), &status);
      mark += text_of("{} {} {} {}.{}\n", escape(file.filename().native()), status.st_ino, status.st_size,
                      status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    }
  }
  return mark;
}

const Plugin* find_plugin(const Registry& registry, std::string_view name) {
  const auto found = std::ranges::find(registry.plugins, name, &Plugin::name);
  return found == registry.plugins.end() ? nullptr : &*found;
}

std::string search_account(const Registry& registry) {
  std::string names;
  for (const Plugin& plugin : registry.plugins) names += (names.empty() ? "" : ", ") + plugin.name;
  std::string account = text_of("\n  plugins loaded: {}", names.empty() ? "none" : names);
  for (const fs::path& place : registry.searched)
    account += "\n  looked for plugins in " + escape(place.string());
  for (const SkippedPlugin& skipped : registry.skipped) {
    account += text_of("\n  skipped {}: {}", escape(skipped.path.string()), skipped.reason);
  }
  return account;
}

}  // namespace weightport
