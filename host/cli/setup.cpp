#include "setup.hpp"

#include "console.hpp"
#include "progress.hpp"
#include "report.hpp"

namespace weightport::cli {

Host load_host(const HostOptions& options, const Style& style) {
  Host host(options);
  if (style.quiet) return host;
  for (const std::string& warning : host.warnings()) print_warning(warning);
  return host;
}

Host load_host(const Setup& setup, const Style& style) {
  const Request& request = setup.job.request;
  return request.target == "as-is" && request.lora.empty() ? Host({.default_plugins = false})
                                                           : load_host(setup.host, style);
}

Checkpoint open_showing_progress(const std::string& source, const OpenOptions& options, const Style& style) {
  ProgressBar bar(style);
  return Checkpoint::open(source, bar.watching(options));
}

JobOptions job_options(const Setup& setup, const Monitor& monitor) {
  JobOptions options = setup.job;
  options.open.monitor = options.write.monitor = monitor;
  for (const auto& [name, source] : setup.checkpoints) options.set(name, source);
  return options;
}

detail::Invocation invocation_of(std::string command, std::vector<detail::Operand> operands,
                                 const Setup& setup, const Monitor& monitor) {
  detail::Invocation call{std::move(command), std::move(operands), job_options(setup, monitor)};
  call.watch(monitor);
  return call;
}

}  // namespace weightport::cli
