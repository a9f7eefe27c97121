#include "commands.hpp"
#include "console.hpp"
#include "report.hpp"

namespace weightport::cli {
namespace {

void print_plugin(const Json& plugin) {
  print(join({shown(plugin, "name") + " " + shown(plugin, "version"), shown(plugin, "summary")}, ": "));
  print_field(plugin.at("kind") == "recipe" ? "  Recipe" : "  Library", shown(plugin, "path"));
  print_field("  Layouts", join(shown_items(plugin.at("layouts"))));
  print_field("  Default", join(shown_items(member(plugin, "default_route")), " -> "));
  Lines options;
  for (const Json& option : member(plugin, "options")) {
    options.push_back(join({shown(option, "name"), shown(option, "help")}, ": "));
  }
  print_list("  Options", options);
  print();
}

}  // namespace

int run(const ListPlugins& command) {
  const Json report = Json::parse(Host(command.host).plugins());
  if (command.style.json) {
    print_json(report);
    return exit_success;
  }
  for (const Json& plugin : report.at("plugins")) print_plugin(plugin);
  if (report.at("plugins").empty()) print("No plugin was found.");
  Lines skipped;
  for (const Json& item : report.at("skipped"))
    skipped.push_back(shown(item, "path") + ": " + shown(item, "reason"));
  print_list("Skipped", skipped);
  print_list("Searched", shown_items(report.at("searched")));
  return exit_success;
}

}  // namespace weightport::cli
