#include "commands.hpp"
#include "console.hpp"
#include "report.hpp"
#include "route.hpp"

namespace weightport::cli {

int run(const Detect& command) {
  // Even for --target as-is, which otherwise needs no plugin.
  const Host host = load_host({.host = command.route.host}, command.style);
  const Checkpoint input = open_input(command.input, command.route.open, command.style);
  const Detection found = host.detect(input, request_of(command.route, command.style));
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
