#include "commands.hpp"
#include "console.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "setup.hpp"

namespace weightport::cli {
namespace {

Detection detect(const Detect& command) {
  const Host host = load_host(command.setup.host, command.style);
  ProgressBar bar(command.style);
  JobOptions options = job_options(command.setup, bar.monitor());
  options.open.headers_only = true;
  return host.detect(Checkpoint::open(command.input, options.open), options.request);
}

}  // namespace

int run(const Detect& command) {
  const Detection found = detect(command);
  if (command.style.json) {
    print_json({{"family", found.family},
                {"layout", found.layout},
                {"variant", found.variant},
                {"score", found.score},
                {"evidence", found.evidence},
                {"against", found.against}});
  } else if (!command.style.quiet) {
    print_field("Family", found.family);
    print_field("Layout", found.layout);
    print_field("Variant", found.variant);
    print_field("Score", text_of("{:.2f}", found.score));
    print_list("Evidence", first_few(found.evidence));
    print_list("Against", first_few(found.against));
  }
  return exit_success;
}

}  // namespace weightport::cli
