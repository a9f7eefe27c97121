// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>

#include "commands.hpp"
#include "help.hpp"
#include "text.hpp"
#include "values.hpp"

namespace weightport::cli {
namespace {

// Everything that the options of any command can say.
struct Given {
  Lines paths;
  std::string from;
  std::string to;
  std::string out_dir;
  Route route;
  WriteOptions write;
  bool finish = false;
  OpenOptions open_b;
  CompareOptions compare;
  unsigned seconds_per_step = CheckPlugin().seconds_per_step;
  Style style;
};

[[noreturn]] void refuse(const std::string& message) { throw Error(Failure::usage, message); }

using Setter = std::function<void(const std::string&)>;

CLI::Option* add_value(CLI::App& app, const char* name, const char* type, const char* help,
                       const Setter& set) {
  return app.add_option_function<std::string>(name, set, help)->type_name(type);
}

// An empty value is more likely a shell variable that was never set than a wish for the default.
CLI::Option* add_text(CLI::App& app, const char* name, const char* type, const char* help,
                      std::string& text) {
  return add_value(app, name, type, help, [name, &text](const std::string& value) {
    if (value.empty()) refuse(text_of("{} is empty", name));
    text = value;
  });
}

void add_repeatable(CLI::App& app, const char* name, const char* type, const char* help, const Setter& add) {
  add_value(app, name, type, help, [](const std::string&) {})->take_all()->each(add);
}

void add_flag(CLI::App& app, const char* name, const char* help, bool& flag) {
  app.add_flag_callback(name, [&flag] { flag = true; }, help);
}

CLI::App& add_command(CLI::App& parent, const char* name, const char* summary, const char* examples) {
  return *parent.add_subcommand(name, summary)->footer(examples);
}

// --help shows `usage` in its first lines, and not among the options.
void add_paths(CLI::App& app, const char* usage, Given& given) {
  app.add_option("paths", given.paths, usage)->group("");
}

void add_style(CLI::App& app, Given& given) {
  add_flag(app, "--json", "Print the result as JSON", given.style.json);
  add_flag(app, "-q,--quiet", "No progress bar, warnings or summary", given.style.quiet);
}

void add_plugin_paths(CLI::App& app, Given& given) {
  add_repeatable(app, "--plugins", "DIR", "Look here first for plugins and recipes; may be repeated",
                 [&given](const std::string& path) { given.route.host.plugins.emplace_back(path); });
}

void add_opening(CLI::App& app, Given& given) {
  add_text(app, "--select", "PATH", "The subtree that holds the weights, such as ema.module; . for all",
           given.route.open.select);
  add_value(app, "--prefix", "PREFIX", "Keep only the names that start with this, without it",
            [&given](const std::string& prefix) { given.route.open.prefix = prefix; });
}

void add_settings(CLI::App& app, Given& given) {
  add_repeatable(app, "--set", "KEY=VALUE", "What the tensors cannot tell, such as heads=8; may be repeated",
                 [&given](const std::string& text) {
                   const auto [key, value] = parse_setting(text);
                   given.route.request.settings[key] = value;
                 });
}

void add_detection(CLI::App& app, Given& given) {
  Route& route = given.route;
  add_text(app, "--target", "LAYOUT", "The output's layout, or as-is to change the format alone",
           route.request.target);
  add_text(app, "--family", "NAME", "The input's family, in place of detection", route.request.family);
  add_text(app, "--source", "LAYOUT", "The input's layout, in place of detection", route.request.source);
  add_opening(app, given);
  add_text(app, "--template", "FILE", "A checkpoint with the names and shapes that the output must have",
           route.template_source);
  add_settings(app, given);
  add_plugin_paths(app, given);
}

void add_planning(CLI::App& app, Given& given) {
  add_detection(app, given);
  std::optional<DType>& dtype = given.route.request.dtype;
  CLI::Option* half =
      app.add_flag_callback("--half", [&dtype] { dtype = DType::f16; }, "The same as --dtype f16");
  add_value(app, "--dtype", "f16|bf16|f32", "Cast floating-point tensors",
            [&dtype, half](const std::string& text) {
              dtype = parse_cast(text);
              if (half->count() > 0 && dtype != DType::f16)
                refuse("--half and --dtype " + text + " disagree; give one");
            });
  add_text(app, "--plan", "FILE", "Follow a saved plan, from 'plan --json'", given.route.plan_file);
}

void add_ends(CLI::App& app, Given& given) {
  add_text(app, "--from", "INPUT", "The input, by name", given.from);
  add_text(app, "--to", "OUTPUT", "The output, by name", given.to);
}

void add_writing(CLI::App& app, Given& given) {
  WriteOptions& write = given.write;
  add_flag(app, "-f,--force", "Replace an output that exists", write.overwrite);
  add_flag(app, "--sync", "Make the output durable before it takes its name", write.sync);
  add_value(app, "--threads", "N", "How many threads move bytes",
            [&write](const std::string& text) { write.threads = parse_count("--threads", text, 1024); });
  add_value(app, "--max-shard-size", "SIZE", "Write shards and an index: 5GB, 500MiB",
            [&write](const std::string& text) { write.max_shard_size = parse_size(text); });
}

void add_convert(CLI::App& program, Given& given) {
  CLI::App& app =
      add_command(program, "convert", "Convert a checkpoint to another layout or format", help::convert);
  add_paths(app, "INPUT [OUTPUT]", given);
  add_ends(app, given);
  add_planning(app, given);
  add_writing(app, given);
  add_text(app, "--out-dir", "DIR", "Convert every INPUT into this folder, going on past a bad one",
           given.out_dir);
  add_value(app, "--part", "K/N", "Write share K of N of a sharded output folder",
            [&given](const std::string& text) { given.write.part = parse_part(text); });
  add_flag(app, "--finish", "Check that all parts are whole, and write the index", given.finish);
  add_style(app, given);
}

void add_verify(CLI::App& program, Given& given) {
  CLI::App& app =
      add_command(program, "verify", "Check that OUTPUT is exactly what INPUT converts to", help::verify);
  add_paths(app, "INPUT OUTPUT", given);
  add_ends(app, given);
  add_planning(app, given);
  add_style(app, given);
  // Taken and not shown, so that a convert command line verifies with one word changed.
  const std::size_t shown = app.get_options().size();
  add_writing(app, given);
  const std::vector<CLI::Option*> options = app.get_options();
  for (CLI::Option* option : std::span(options).subspan(shown)) option->group("");
}

void add_diff(CLI::App& program, Given& given) {
  CLI::App& app = add_command(program, "diff", "Compare two checkpoints, in any formats", help::diff);
  add_paths(app, "A B", given);
  add_value(app, "--atol", "X", "Absolute tolerance",
            [&given](const std::string& text) { given.compare.atol = parse_tolerance("--atol", text); });
  add_value(app, "--rtol", "X", "Tolerance relative to B",
            [&given](const std::string& text) { given.compare.rtol = parse_tolerance("--rtol", text); });
  add_text(app, "--select", "PATH", "The subtree of A that holds the weights", given.route.open.select);
  add_text(app, "--prefix", "PREFIX", "Keep only A's names that start with this, without it",
           given.route.open.prefix);
  add_text(app, "--select-b", "PATH", "The same as --select, for B", given.open_b.select);
  add_text(app, "--prefix-b", "PREFIX", "The same as --prefix, for B", given.open_b.prefix);
  add_style(app, given);
}

void add_readers(CLI::App& program, Given& given) {
  const auto add_reader = [&](const char* name, const char* summary, const char* examples) -> CLI::App& {
    CLI::App& app = add_command(program, name, summary, examples);
    add_paths(app, "INPUT", given);
    add_style(app, given);
    return app;
  };
  CLI::App& inspect = add_reader("inspect", "Say what a file is, and show its tensors", help::inspect);
  add_opening(inspect, given);
  add_plugin_paths(inspect, given);
  add_detection(add_reader("detect", "Name a checkpoint's family and layout", help::detect), given);
  add_planning(add_reader("plan", "Show what a conversion would do, and write nothing", help::plan), given);
}

void add_plugins(CLI::App& program, Given& given) {
  CLI::App& list = add_command(program, "plugins", "List the plugins; make or check one", help::plugins);
  list.require_subcommand(0, 1);
  add_plugin_paths(list, given);
  add_flag(list, "--json", "Print the result as JSON", given.style.json);

  CLI::App& make = add_command(list, "new", "Write a working plugin project into ./NAME", help::plugins_new);
  add_paths(make, "NAME", given);

  CLI::App& check = add_command(list, "check", "Test a plugin or a recipe", help::plugins_check);
  add_paths(check, "LIBRARY [SAMPLE...]", given);
  add_opening(check, given);
  add_settings(check, given);
  add_value(
      check, "--timeout", "SECONDS", "How long a step may stand still before it counts as a hang (10)",
      [&given](const std::string& text) { given.seconds_per_step = parse_count("--timeout", text, 86400); });
  add_style(check, given);
}

// The paths in order, with --from first and --to last.
Lines paths_of(const Given& given, std::size_t least, std::size_t most, const char* usage) {
  Lines paths = given.paths;
  if (!given.from.empty()) paths.insert(paths.begin(), given.from);
  if (!given.to.empty()) paths.push_back(given.to);
  if (paths.size() < least || paths.size() > most) {
    refuse(text_of("too {} arguments. Usage: weightport {}", paths.size() < least ? "few" : "many", usage));
  }
  if (std::ranges::count(paths, "") > 0) refuse(text_of("an argument is empty. Usage: weightport {}", usage));
  return paths;
}

void refuse_beside(const CLI::App& app, const char* given, std::initializer_list<const char*> others,
                   const char* why) {
  for (const char* other : others) {
    const CLI::Option* option = app.get_option_no_throw(other);
    if (option != nullptr && option->count() > 0)
      refuse(text_of("{} cannot go with {}: {}", other, given, why));
  }
}

Command convert_command(const CLI::App& app, const Given& given) {
  if (!given.out_dir.empty()) {
    refuse_beside(app, "--out-dir", {"--to", "--part", "--finish"}, "it names one output");
    return ConvertMany{paths_of(given, 1, SIZE_MAX, "convert --out-dir DIR INPUT..."), given.out_dir,
                       given.route, given.write, given.style};
  }
  const Lines paths = paths_of(given, 1, 2, "convert INPUT [OUTPUT], or convert --out-dir DIR INPUT...");
  if (given.finish) refuse_beside(app, "--finish", {"--part"}, "run it once, when all parts are done");
  if (paths.size() == 2)
    return Convert{paths[0], paths[1], given.route, given.write, given.finish, given.style};
  if (given.finish && given.from.empty()) {
    refuse_beside(app, "--finish alone",
                  {"--target", "--family", "--source", "--half", "--dtype", "--template", "--set", "--select",
                   "--prefix", "--plan", "--plugins", "--max-shard-size"},
                  "the parts have settled it. Leave it out, or give INPUT too to check the parts against it");
    return Finish{paths[0], given.write, given.style};
  }
  if (!given.to.empty()) refuse("--to needs an input. Usage: weightport convert --from INPUT --to OUTPUT");
  if (given.finish || given.write.part) refuse("--part and --finish need an OUTPUT folder, such as out/");
  return Convert{paths[0], {}, given.route, given.write, false, given.style};
}

Command command_of(const CLI::App& app, const Given& given) {
  const std::string& name = app.get_name();
  if (!given.route.plan_file.empty()) {
    refuse_beside(app, "--plan",
                  {"--target", "--family", "--source", "--half", "--dtype", "--template", "--set"},
                  "the plan has settled it. Give it to 'weightport plan', or edit the plan");
  }
  if (name == "convert") return convert_command(app, given);
  if (name == "inspect") return Inspect{paths_of(given, 1, 1, "inspect INPUT")[0], given.route, given.style};
  if (name == "detect") return Detect{paths_of(given, 1, 1, "detect INPUT")[0], given.route, given.style};
  if (name == "plan") return Plan{paths_of(given, 1, 1, "plan INPUT")[0], given.route, given.style};
  if (name == "verify") {
    const Lines paths = paths_of(given, 2, 2, "verify INPUT OUTPUT");
    return Verify{paths[0], paths[1], given.route, given.style};
  }
  if (name == "diff") {
    const Lines paths = paths_of(given, 2, 2, "diff A B");
    return Diff{paths[0], paths[1], given.route.open, given.open_b, given.compare, given.style};
  }
  if (name == "plugins") return ListPlugins{given.route.host, given.style};
  if (name == "new") return NewPlugin{paths_of(given, 1, 1, "plugins new NAME")[0]};
  if (name == "check") {
    const Lines paths = paths_of(given, 1, SIZE_MAX, "plugins check LIBRARY [SAMPLE...]");
    return CheckPlugin{paths[0], Lines(paths.begin() + 1, paths.end()), given.route, given.seconds_per_step,
                       given.style};
  }
  refuse("give a command: convert, inspect, detect, plan, verify, diff or plugins. See weightport --help");
}

const CLI::App& chosen_command(const CLI::App& program) {
  const CLI::App* chosen = &program;
  while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
  return *chosen;
}

// "weightport plugins check"
std::string full_name(const CLI::App& app) {
  return app.get_parent() == nullptr ? app.get_name() : full_name(*app.get_parent()) + " " + app.get_name();
}

// CLI11's own layout differs among its versions, and wraps the examples as if they were prose.
std::string help_text(const CLI::App& app) {
  Lines commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back(text_of("  {}\t{}", command->get_name(), command->get_description()));
  }
  std::string arguments = app.get_parent() == nullptr ? "COMMAND" : "[COMMAND]";
  Lines options;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) arguments = option->get_description();
    if (option->get_group().empty()) continue;
    const std::string letter = option->get_snames().empty() ? "   " : "-" + option->get_snames()[0] + ",";
    const std::string value = option->get_expected_min() > 0 ? option->get_type_name() : "";
    options.push_back(
        text_of("  {} --{} {}\t{}", letter, option->get_lnames()[0], value, option->get_description()));
  }
  const auto section = [](const char* title, const Lines& rows) {
    return rows.empty() ? "" : text_of("{}:\n{}", title, join(align_columns(rows), "\n"));
  };
  return join({app.get_description(), text_of("Usage: {} {} [OPTIONS]", full_name(app), arguments),
               section("Commands", commands), section("Options", options), app.get_footer()},
              "\n\n");
}

// What is wrong with a word that nothing took.
std::string complaint_about(const std::string& word, const CLI::App& app) {
  Lines commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  if (word.starts_with('-') || commands.empty())
    return "there is no option " + word.substr(0, word.find('='));
  return text_of("there is no command '{}', only {}", word, join(commands));
}

}  // namespace

Command parse_arguments(int count, const char* const* words) {
  Given given;
  CLI::App program("Convert model weights between frameworks, exactly", "weightport");
  program.footer(help::program)->require_subcommand(0, 1);
  program.set_version_flag("--version", "weightport " + std::string(version()), "Print the version and exit");
  add_convert(program, given);
  add_readers(program, given);
  add_verify(program, given);
  add_diff(program, given);
  add_plugins(program, given);
  const auto refuse_words = [&](const std::string& why) {
    refuse(text_of("{}. See {} --help", printable(without_credentials(why)),
                   full_name(chosen_command(program))));
  };
  try {
    program.parse(count, words);
  } catch (const CLI::CallForHelp&) {
    return Print{help_text(chosen_command(program))};
  } catch (const CLI::CallForVersion& request) {
    return Print{request.what()};
  } catch (const CLI::ExtrasError& error) {
    const Lines extras = program.remaining(true);
    refuse_words(extras.empty() ? error.what() : complaint_about(extras.front(), chosen_command(program)));
  } catch (const CLI::ParseError& error) {
    refuse_words(error.what());
  }
  return command_of(chosen_command(program), given);
}

}  // namespace weightport::cli
