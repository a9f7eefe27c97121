// What the command line can ask for. Each `run` is in the file named after its command, returns the exit
// status and throws weightport::Error.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>
#include <weightport/host.hpp>
#include <weightport/learn.hpp>

namespace weightport::cli {

inline constexpr int exit_success = 0;
inline constexpr int exit_refusal = 1;  // also a difference, or a finding
inline constexpr int exit_usage = 2;

struct Style {
  bool json = false;
  bool quiet = false;
};

// The options that decide what an input becomes.
struct Setup {
  HostOptions host;
  JobOptions job;
  // Options that name a checkpoint, which is opened only once the whole command line is sound.
  std::map<std::string, std::string> checkpoints;
};

// Its own command, since it needs no plugin and no input.
struct Finish {
  std::filesystem::path output;
  WriteOptions write;
  Style style;
};

struct Convert {
  std::string input;
  std::filesystem::path output;  // empty for the default
  Setup setup;
  Style style;
};

struct ConvertMany {
  std::vector<std::string> inputs;
  std::filesystem::path folder;
  Setup setup;
  Style style;
};

struct Inspect {
  std::string input;
  Setup setup;
  Style style;
};

struct Detect {
  std::string input;
  Setup setup;
  Style style;
};

struct Plan {
  std::string input;
  Setup setup;
  Style style;
};

struct Verify {
  std::string input;
  std::string output;
  Setup setup;
  Style style;
};

struct Diff {
  std::string a;
  std::string b;
  OpenOptions open_a;
  OpenOptions open_b;
  CompareOptions compare;
  HostOptions host;
  Style style;
};

struct Learn {
  std::string a;
  std::string b;
  std::filesystem::path recipe;
  OpenOptions open_a;
  OpenOptions open_b;
  LearnOptions options;
  Style style;
};

struct ListPlugins {
  HostOptions host;
  Style style;
};

struct NewPlugin {
  std::string name;
};

struct CheckPlugin {
  std::filesystem::path library;
  std::vector<std::string> samples;
  JobOptions options;
  unsigned seconds_per_step = 10;
  Style style;
};

struct OptionSyntax {
  std::vector<std::string> flags;  // the long one last
  std::string value;               // as in --help; empty for a switch
  std::string help;
  bool repeats = false;
};

struct CommandSyntax {
  std::string name;
  std::string summary;
  std::string paths;  // as in --help
  std::vector<OptionSyntax> options;
  std::vector<CommandSyntax> commands;
};

struct Completion {
  std::string shell;
  CommandSyntax program;
};

// --help and --version.
struct Print {
  std::string text;
};

using Command = std::variant<Print, Convert, ConvertMany, Finish, Inspect, Detect, Plan, Verify, Diff, Learn,
                             ListPlugins, NewPlugin, CheckPlugin, Completion>;

// Throws Failure::usage.
Command parse_arguments(int count, const char* const* words);

int run(const Print& command);
int run(const Convert& command);
int run(const ConvertMany& command);
int run(const Finish& command);
int run(const Inspect& command);
int run(const Detect& command);
int run(const Plan& command);
int run(const Verify& command);
int run(const Diff& command);
int run(const Learn& command);
int run(const ListPlugins& command);
int run(const NewPlugin& command);
int run(const CheckPlugin& command);
int run(const Completion& command);

}  // namespace weightport::cli
