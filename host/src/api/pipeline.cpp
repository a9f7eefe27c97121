// A pipeline is a folder with a subfolder for each component, and a model_index.json that names their
// libraries and classes.
#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "api/planning.hpp"
#include "api/verification.hpp"
#include "api/writing.hpp"
#include "engine/compare.hpp"
#include "engine/stream.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view pipeline_index = "model_index.json";
constexpr int deepest_folder = 16;  // links are followed, and may form a loop

struct Component {
  std::string name;
  Conversion conversion;
  Blueprint blueprint;
  std::vector<ReservedShard> shards;
};

struct Copy {
  std::shared_ptr<const InputFile> from;
  const StagedFile& to;
};

bool is_weights_file(const fs::path& path) {
  constexpr std::array<std::string_view, 7> extensions{".safetensors", ".bin",     ".pt", ".pth",
                                                       ".ckpt",        ".msgpack", ".npz"};
  return std::ranges::find(extensions, lower_case(path.extension().native())) != extensions.end();
}

// Relative and sorted. What git and the hub's client keep for themselves is no part of the pipeline.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (auto entry = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
       entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry.depth() > deepest_folder) {
      fail(Failure::limit, "its folders are nested more than {} deep. Does a link form a loop?",
           deepest_folder);
    }
    if (entry->path().filename() == ".git" || entry->path().filename() == ".cache") {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path().lexically_relative(folder));
    }
  }
  std::ranges::sort(files);
  return files;
}

std::set<std::string> subfolders_of(const std::vector<fs::path>& files) {
  std::set<std::string> names;
  for (const fs::path& file : files) {
    if (file.has_parent_path()) names.insert(*file.begin());
  }
  return names;
}

bool has_weights(const fs::path& folder) {
  std::error_code absent;
  return std::any_of(fs::directory_iterator(folder, absent), fs::directory_iterator(), is_weights_file);
}

// The conversion of a component, or the reason that it stays as it is.
std::variant<Conversion, std::string> plan_component(const Registry& registry, const fs::path& folder,
                                                     const Request& request) {
  if (!has_weights(folder)) return "it has no weights";
  const Checkpoint input = Checkpoint::open(folder);
  if (request.target != as_is) {
    try {
      const Detection match = detect_family(registry, *Access::state(input), {.target = request.target});
      const Plugin& plugin = *find_plugin(registry, match.family);
      if (!request.family.empty() && request.family != match.family) return text_of("it is {}", match.family);
      if (!request.target.empty() && find_layout(plugin, request.target) == nullptr) {
        return text_of("it is {}, which has no layout {}", match.family, quote(request.target));
      }
    } catch (const Error& error) {
      if (error.kind() != Failure::unknown_family) throw;
      return "no plugin recognises it";
    }
  }
  return about(folder.string(), [&] { return plan_conversion(registry, input, request); });
}

void check_pipeline_request(const fs::path& source, const fs::path& output, const Request& request,
                            const WriteOptions& options, const OpenOptions& open) {
  if (!names_folder(output)) {
    fail(Failure::usage,
         "it is a pipeline of several models. End the output's name with /, or give one "
         "component's folder as the input");
  }
  if (options.part || request.template_checkpoint || !open.select.empty() || !open.prefix.empty()) {
    fail(Failure::usage,
         "--part, --template, --select and --prefix apply to one model. Give a component's "
         "folder as the input");
  }
  const fs::path inside =
      fs::weakly_canonical(fs::absolute(output)).lexically_relative(fs::canonical(source));
  if (*inside.begin() != "..") {
    fail(Failure::exists, "{} lies within the input, which is never changed. Choose another output",
         escape(output.string()));
  }
}

void check_settings_used(const Registry& registry, const std::deque<Component>& components,
                         std::map<std::string, std::string> settings) {
  for (const Component& component : components) {
    const auto unused = unused_settings(registry, Access::state(component.conversion).plan, settings);
    std::erase_if(settings, [&](const auto& setting) {
      return std::ranges::find(unused, setting.first) == unused.end();
    });
  }
  refuse_unused_settings(registry, Access::state(components.front().conversion).plan, settings);
}

// Lists each subfolder among the report's `components` or `unconverted`.
std::deque<Component> plan_components(const Registry& registry, const fs::path& source,
                                      const std::vector<fs::path>& files, const fs::path& output,
                                      const Request& request, const WriteOptions& options, Json& report) {
  std::deque<Component> components;
  std::string reasons;
  for (const std::string& name : subfolders_of(files)) {
    const auto outcome = plan_component(registry, source / name, request);
    if (const auto* reason = std::get_if<std::string>(&outcome)) {
      report["unconverted"].push_back({{"name", name}, {"reason", *reason}});
      reasons += text_of("\n  {}: {}", escape(name), *reason);
      continue;
    }
    const Conversion::State& state = Access::state(std::get<Conversion>(outcome));
    const fs::path folder = output / name / "";
    components.push_back({name, std::get<Conversion>(outcome), about(state.input->label(), [&] {
                            return blueprint_for(state, folder, options);
                          })});
    report["components"].emplace_back(write_report(state, folder, components.back().blueprint))["name"] =
        name;
  }
  if (components.empty()) {
    fail(Failure::unknown_family, "unknown family: no component can be converted{}{}", reasons,
         search_account(registry));
  }
  check_settings_used(registry, components, request.settings);
  return components;
}

std::string updated_index(const fs::path& source, const std::deque<Component>& components) {
  Json index = read_json(source / pipeline_index, Failure::damaged);
  for (const Component& component : components) {
    const std::optional<PlannedFolder>& folder = Access::state(component.conversion).plan.folder;
    const auto entry = index.find(component.name);
    if (folder && folder->config.contains("_class_name") && entry != index.end() && entry->is_array() &&
        entry->size() == 2) {
      (*entry)[1] = folder->config["_class_name"];
    }
  }
  return json_text(index, 2) + "\n";
}

// A converted component's old weights, in any format or variant, and its old configuration stay behind.
bool is_superseded(const fs::path& file, const std::deque<Component>& components) {
  const auto component = std::ranges::find(components, file.parent_path().native(), &Component::name);
  if (component == components.end()) return file == pipeline_index;
  const std::string name = file.filename();
  const auto& texts = component->blueprint.texts;
  return is_weights_file(file) || name.find(".index.") != std::string::npos ||
         std::ranges::find(texts, name, &TextFile::name) != texts.end();
}

void run_copy(const Copy& copy, Workers& workers) {
  const Tensor bytes = tensor_of_bytes(copy.from);
  const Expression whole = source_of(bytes);
  stream_values({&whole, 1}, {}, workers,
                [&](auto /*index*/, auto offset, auto piece) { copy.to.write_at(offset, piece); });
  copy.from->check_unchanged();
}

// The one layout that components went to. Several are the families' default routes, and none is as-is.
std::string infer_pipeline_target(const Registry& registry, const fs::path& source,
                                  const std::vector<fs::path>& files, const fs::path& output) {
  std::set<std::string> targets;
  for (const std::string& name : subfolders_of(files)) {
    if (!has_weights(source / name) || !has_weights(output / name)) continue;
    targets.insert(infer_target(registry, *Access::state(Checkpoint::open(source / name)),
                                *Access::state(Checkpoint::open(output / name)), {}));
  }
  targets.erase(std::string(as_is));
  if (targets.empty()) return std::string(as_is);
  return targets.size() == 1 ? *targets.begin() : "";
}

std::optional<DType> infer_pipeline_dtype(const std::deque<Component>& components) {
  for (const Component& component : components) {
    const Checkpoint written = Checkpoint::open(component.blueprint.folder);
    const auto dtype = infer_dtype(component.conversion.tensors(), Access::state(written)->weights);
    if (dtype) return dtype;
  }
  return std::nullopt;
}

void merge_findings(const Component& component, Json findings, Json& report) {
  const auto qualify = [&](Json& name) { name = component.name + "/" + name.get<std::string>(); };
  for (Json& pair : findings["renamed"]) std::ranges::for_each(pair, qualify);
  for (const char* list : {"only_in_a", "only_in_b"}) std::ranges::for_each(findings[list], qualify);
  for (const char* list : {"different", "non_finite", "different_files", "unchecked_files"}) {
    for (Json& item : findings[list]) qualify(item["name"]);
  }
  for (const auto& [key, list] : findings.items()) {
    if (!list.is_array()) continue;
    Json& all = report.emplace(key, Json::array()).first.value();
    all.insert(all.end(), list.begin(), list.end());
  }
  for (const char* key : {"max_abs", "max_rel"}) {
    // Null stands for an error that is not finite.
    if (!report[key].is_null() && (findings[key].is_null() || report[key] < findings[key]))
      report[key] = findings[key];
  }
  report["compared"] = report["compared"].get<std::uint64_t>() + findings["compared"].get<std::uint64_t>();
  if (findings["same"] == false) report["same"] = false;
}

bool have_same_bytes(const fs::path& first, const fs::path& second, const Monitor& monitor) {
  const Tensor a = tensor_of_bytes(std::make_shared<const InputFile>(first));
  const Tensor b = tensor_of_bytes(std::make_shared<const InputFile>(second));
  Workers workers(0, monitor);
  workers.begin("compare", byte_size(a));
  return a.shape == b.shape && is_identical(source_of(a), source_of(b), {}, workers);
}

}  // namespace

bool is_pipeline(const fs::path& source) {
  return !source.empty() && access((source / pipeline_index).c_str(), F_OK) == 0;
}

Json convert_pipeline(const Registry& registry, const fs::path& source, const fs::path& output,
                      const Request& request, const WriteOptions& options, const OpenOptions& open) {
  check_pipeline_request(source, output, request, options, open);
  const std::vector<fs::path> files = files_under(source);
  OutputRules rules{options.overwrite, options.sync};
  for (const fs::path& file : files) rules.inputs.push_back(source / file);

  Json report{{"input", source.string()},
              {"output", output.string()},
              {"components", Json::array()},
              {"unconverted", Json::array()},
              {"copied", Json::array()}};
  std::deque<Component> components =
      plan_components(registry, source, files, output, request, options, report);

  Transaction transaction(rules);
  std::uint64_t bytes = 0;
  for (Component& component : components) {
    const Job job = Access::state(component.conversion).job();
    component.shards = reserve_output(job, component.blueprint, transaction);
    bytes += total_bytes(job.plan.values);
  }
  std::vector<Copy> copies;
  for (const fs::path& file : files) {
    if (is_superseded(file, components)) continue;
    auto from = std::make_shared<const InputFile>(source / file);
    bytes += from->size();
    copies.push_back({from, transaction.stage(output / file, from->size())});
    report["copied"].push_back(file.string());
  }
  transaction.stage_text(output / pipeline_index, updated_index(source, components));

  Workers workers(options.threads, options.monitor);
  workers.begin("convert", bytes);
  for (const Component& component : components) {
    const Conversion::State& state = Access::state(component.conversion);
    about(state.input->label(), [&] { fill_output(state.job(), component.shards, workers); });
  }
  for (const Copy& copy : copies) run_copy(copy, workers);
  workers.report();
  transaction.commit();
  return report;
}

Json verify_pipeline(const Registry& registry, const fs::path& source, const fs::path& output,
                     const Request& request, const Monitor& monitor, const OpenOptions& open) {
  if (access(output.c_str(), F_OK) != 0) fail_io(output.native(), "open");
  check_pipeline_request(source, fs::is_directory(output) ? output / "" : output, request, {}, open);
  const std::vector<fs::path> files = files_under(source);
  Request complete = request;
  if (request.target.empty()) complete.target = infer_pipeline_target(registry, source, files, output);
  const auto plan = [&] {
    Json unused;
    return plan_components(registry, source, files, output, complete, {}, unused);
  };
  if (!request.dtype) complete.dtype = infer_pipeline_dtype(plan());
  const std::deque<Component> components = plan();

  Json report{{"same", true},
              {"compared", 0},
              {"max_abs", 0.0},
              {"max_rel", 0.0},
              {"family", ""},
              {"variant", ""},
              {"source", ""},
              {"target", complete.target},
              {"dtype", complete.dtype ? Json(name_of(*complete.dtype)) : Json()}};
  for (const Component& component : components) {
    const Checkpoint written = Checkpoint::open(component.blueprint.folder);
    merge_findings(component, Json::parse(component.conversion.verify(written, monitor).report), report);
  }
  verify_json({std::string(pipeline_index), updated_index(source, components)}, output, report);
  for (const fs::path& file : files) {
    if (is_superseded(file, components)) continue;
    if (!fs::exists(output / file)) {
      report_file(report, file, "it is missing");
    } else if (!have_same_bytes(source / file, output / file, monitor)) {
      report_file(report, file, "it is not a copy of the input's");
    }
  }
  return report;
}

}  // namespace weightport
