#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "commands.hpp"

namespace weightport::cli {

enum class Verdict : char { started, passed, skipped, finding };

struct TrialEvent {
  Verdict verdict = Verdict::started;
  std::string check;
  std::string detail;
};

// Puts a plugin through every check, in this process, which the plugin may crash or hang. Each check is
// announced before it runs, and again whenever it makes progress. Files go into `scratch`.
void try_plugin(const CheckPlugin& command, const std::filesystem::path& scratch,
                const std::function<void(const TrialEvent&)>& tell);

}  // namespace weightport::cli
