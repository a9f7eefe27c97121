#include "api/program.hpp"

#include "base/child_process.hpp"
#include "base/error.hpp"
#include "base/installation.hpp"

namespace weightport::detail {

Outcome run_program(const std::vector<std::string>& arguments, const Monitor& monitor) {
  ChildProcess program(installation_folder().parent_path().parent_path() / "bin/weightport", arguments, [&] {
    if (monitor && !monitor({.stage = "compare"})) fail(Failure::cancelled, "cancelled");
  });
  ChildProcess::Ending ending = program.await_exit();
  if (ending.status == 0 || !ending.output.empty()) return {ending.status == 0, std::move(ending.output)};
  constexpr std::string_view lead = "weightport: ";
  const std::string refusal = ending.errors.substr(ending.errors.starts_with(lead) ? lead.size() : 0);
  fail(ending.status == 2 ? Failure::usage : Failure::io, "{}", escape(refusal));
}

}  // namespace weightport::detail
