// convert --out-dir
#include <algorithm>
#include <map>

#include "commands.hpp"
#include "console.hpp"
#include "progress.hpp"
#include "route.hpp"
#include "signals.hpp"
#include "summary.hpp"

namespace weightport::cli {
namespace {

namespace fs = std::filesystem;

// Where an input is, with no closing "/". A URL counts as a path.
fs::path location_of(const std::string& input) {
  const fs::path path = fs::absolute(without_credentials(input)).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

// The same for model.pt, model.pth.tar and model.safetensors.index.json.
std::string stem_of(fs::path location) {
  if (std::error_code absent; fs::is_directory(location, absent)) return location.filename();
  if (location.native().ends_with(".index.json")) location.replace_extension().replace_extension();
  if (location.extension() == ".tar") location.replace_extension();
  return location.stem();
}

// What sets each input's output apart from those of inputs with the same stem: the folders in which they
// differ, as "run1-" and "run2-" for run1/model.pth and run2/model.pth. It depends on the command line
// alone, so a name does not move to another input when one fails.
Lines name_prefixes(const Lines& inputs) {
  std::map<std::string, fs::path> shared_folders;
  for (const std::string& input : inputs) {
    const fs::path location = location_of(input);
    const fs::path folder = location.parent_path();
    fs::path& shared = shared_folders.try_emplace(stem_of(location), folder).first->second;
    while (*folder.lexically_relative(shared).begin() == "..") shared = shared.parent_path();
  }
  Lines prefixes;
  for (const std::string& input : inputs) {
    const fs::path location = location_of(input);
    std::string& prefix = prefixes.emplace_back();
    for (const fs::path& name :
         location.parent_path().lexically_relative(shared_folders[stem_of(location)])) {
      if (name != ".") prefix += name.string() + "-";
    }
  }
  return prefixes;
}

class Batch {
 public:
  explicit Batch(const ConvertMany& command)
      : command_(command), host_(load_host(command.route, command.style)) {}

  std::string convert(const std::string& input, const std::string& prefix) {
    const Route& route = command_.route;
    std::error_code not_a_folder;
    if (route.plan_file.empty() && fs::exists(fs::path(input) / "model_index.json", not_a_folder)) {
      const fs::path output = claim(prefix + location_of(input).filename().string(), input) / "";
      const Request request = request_of(route, command_.style);
      ProgressBar bar(command_.style);
      return host_.convert(input, output, request, bar.watching(command_.write), bar.watching(route.open));
    }
    const Conversion conversion = conversion_of(host_, input, route, command_.style);
    const fs::path output =
        claim(prefix + conversion.default_output(command_.folder).filename().string(), input);
    ProgressBar bar(command_.style);
    return conversion.write(output, bar.watching(command_.write));
  }

 private:
  // --force replaces what was there before, but never another input or its output.
  fs::path claim(const std::string& name, const std::string& input) {
    fs::path output = command_.folder / name;
    const auto refuse = [&](std::string_view what, const std::string& other) {
      throw Error(Failure::exists,
                  printable(text_of("{} is {} {}. Convert this input by itself, under another name",
                                    output.string(), what, without_credentials(other))));
    };
    if (const auto [owner, is_new] = owners_.try_emplace(name, input); !is_new) {
      refuse("already the output of", owner->second);
    }
    if (std::error_code absent; fs::exists(output, absent)) {
      for (const std::string& other : command_.inputs) {
        if (fs::equivalent(output, other, absent)) refuse("the input", other);
      }
    }
    return output;
  }

  const ConvertMany& command_;
  Host host_;
  std::map<std::string, std::string> owners_;  // the input of each output
};

}  // namespace

int run(const ConvertMany& command) {
  const bool summarise = !command.style.json && !command.style.quiet;
  const Lines prefixes = name_prefixes(command.inputs);
  Batch batch(command);
  Json converted = Json::array();
  Json failed = Json::array();
  for (std::size_t i = 0; i < command.inputs.size() && !interrupted(); ++i) {
    try {
      converted.push_back(Json::parse(batch.convert(command.inputs[i], prefixes[i])));
    } catch (const std::exception& error) {
      const std::string input = without_credentials(command.inputs[i]);
      const std::string message = message_of(error);
      print_error(message.starts_with(printable(input)) ? message : printable(input) + ": " + message);
      failed.push_back({{"input", input}, {"error", message}});
      continue;
    }
    if (!summarise) continue;
    print_summary(converted.back(), command.style);
    print();
    flush_results();
  }

  if (command.style.json) print_json({{"converted", converted}, {"failed", failed}});
  if (summarise) {
    print_field("Converted",
                text_of("{} of {}", converted.size(), count_text(command.inputs.size(), "input")));
    Lines names;
    for (const Json& item : failed) names.push_back(shown(item, "input"));
    print_list("Failed", names);
  }
  return failed.empty() ? exit_success : exit_refusal;
}

}  // namespace weightport::cli
