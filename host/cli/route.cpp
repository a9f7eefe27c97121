#include "route.hpp"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "console.hpp"
#include "progress.hpp"
#include "report.hpp"

namespace weightport::cli {
namespace {

// Read as a stream, since a plan may come through a pipe.
std::string read_plan(const std::string& path) {
  constexpr std::size_t largest = 256'000'000;
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 65536> buffer{}; file;) {
    file.read(buffer.data(), buffer.size());
    text.append(buffer.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > largest) {
      throw Error(Failure::limit,
                  text_of("{}: a plan may take {} at most", printable(path), size_text(largest)));
    }
  }
  if (file.eof()) return text;
  throw Error(Failure::io, text_of("{}: cannot read the plan: {}", printable(path),
                                   std::generic_category().message(errno)));
}

// A plan that is malformed changes nothing here; the host says what is wrong with it.
OpenOptions completed_from_plan(OpenOptions options, const std::string& plan) {
  const auto only_input = [](int depth, Json::parse_event_t event, const Json& parsed) {
    return depth != 1 || event != Json::parse_event_t::key || parsed == "input";
  };
  const Json parsed = Json::parse(plan, only_input, /*allow_exceptions=*/false);
  const auto complete = [&](std::string& option, const char* key) {
    const Json& saved = member(member(parsed, "input"), key);
    if (option.empty() && saved.is_string()) option = saved;
  };
  complete(options.select, "select");
  complete(options.prefix, "prefix");
  return options;
}

}  // namespace

Host load_host(const Route& route, const Style& style) {
  if (route.request.target == "as-is") return Host({.default_plugins = false});
  Host host(route.host);
  if (style.quiet) return host;
  const Json report = Json::parse(host.plugins());
  for (const Json& skipped : report.at("skipped")) {
    print_warning(text_of("skipped {}: {}", shown(skipped, "path"), shown(skipped, "reason")));
  }
  return host;
}

Checkpoint open_input(const std::string& source, const OpenOptions& options, const Style& style) {
  ProgressBar bar(style);
  return Checkpoint::open(source, bar.watching(options));
}

Request request_of(const Route& route, const Style& style) {
  Request request = route.request;
  if (!route.template_source.empty())
    request.template_checkpoint = open_input(route.template_source, {}, style);
  return request;
}

Conversion conversion_of(const Host& host, const std::string& input, const Route& route, const Style& style) {
  if (route.plan_file.empty()) {
    const Checkpoint checkpoint = open_input(input, route.open, style);
    return host.plan(checkpoint, request_of(route, style));
  }
  const std::string plan = read_plan(route.plan_file);
  const Checkpoint checkpoint = open_input(input, completed_from_plan(route.open, plan), style);
  try {
    return host.load_plan(checkpoint, plan);
  } catch (const Error& error) {
    throw Error(error.kind(), printable(route.plan_file) + ": " + error.what());
  }
}

}  // namespace weightport::cli
