#include "commands.hpp"
#include "console.hpp"
#include "progress.hpp"
#include "setup.hpp"
#include "summary.hpp"

namespace weightport::cli {
namespace {

std::string convert(const Convert& command) {
  const Host host = load_host(command.setup, command.style);
  ProgressBar bar(command.style);
  const JobOptions options = job_options(command.setup, bar.monitor());
  return host.convert(command.input, command.output, options.request, options.write, options.open);
}

std::string finish_alone(const Finish& command) {
  ProgressBar bar(command.style);
  return finish(command.output / "", bar.watching(command.write));
}

void print_entry(bool converted, const Json& entry, const Style& style) {
  if (!converted) {
    const std::string message = entry.at("error");
    const std::string input = shown(entry, "input");
    print_error(message.starts_with(input) ? message : input + ": " + message);
  } else if (style.json || style.quiet) {
    print_warnings(entry, style);
  } else {
    print_summary(entry, style);
    print();
    flush_results();
  }
}

std::string convert_each(const ConvertMany& command) {
  const Host host = load_host(command.setup, command.style);
  ProgressBar bar(command.style);
  return host.convert_each(command.inputs, command.folder, job_options(command.setup, bar.monitor()),
                           [&](bool converted, const std::string& entry) {
                             bar.erase();
                             print_entry(converted, Json::parse(entry), command.style);
                           });
}

}  // namespace

int run(const Convert& command) {
  print_summary(Json::parse(convert(command)), command.style);
  return exit_success;
}

int run(const Finish& command) {
  print_summary(Json::parse(finish_alone(command)), command.style);
  return exit_success;
}

int run(const ConvertMany& command) {
  const Json report = Json::parse(convert_each(command));
  if (command.style.json) {
    print_json(report);
  } else if (!command.style.quiet) {
    print_field("Converted", text_of("{} of {}", report.at("converted").size(),
                                     count_text(command.inputs.size(), "input")));
    Lines names;
    for (const Json& item : report.at("failed")) names.push_back(shown(item, "input"));
    print_list("Failed", names);
  }
  return report.at("failed").empty() ? exit_success : exit_refusal;
}

}  // namespace weightport::cli
