#include "commands.hpp"
#include "progress.hpp"
#include "route.hpp"
#include "summary.hpp"

namespace weightport::cli {
namespace {

std::string convert(const Convert& command) {
  const Route& route = command.route;
  const Host host = load_host(route, command.style);
  if (route.plan_file.empty() && !command.finish) {
    const Request request = request_of(route, command.style);
    ProgressBar bar(command.style);
    return host.convert(command.input, command.output, request, bar.watching(command.write),
                        bar.watching(route.open));
  }
  const Conversion conversion = conversion_of(host, command.input, route, command.style);
  const std::filesystem::path output = command.output.empty() ? conversion.default_output() : command.output;
  ProgressBar bar(command.style);
  const WriteOptions options = bar.watching(command.write);
  return command.finish ? conversion.finish(output, options) : conversion.write(output, options);
}

std::string finish_alone(const Finish& command) {
  ProgressBar bar(command.style);
  return finish(command.output / "", bar.watching(command.write));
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

}  // namespace weightport::cli
