#include "convert/writing.hpp"

#include <algorithm>
#include <array>

#include "base/crc.hpp"
#include "convert/blueprint.hpp"
#include "convert/earlier_output.hpp"
#include "convert/reports.hpp"
#include "convert/settings.hpp"
#include "convert/types.hpp"
#include "engine/gather.hpp"
#include "engine/stream.hpp"
#include "formats/archives/names.hpp"
#include "formats/table.hpp"
#include "output/parts.hpp"
#include "plan/plan_json.hpp"
#include "registry/family.hpp"
#include "remote/hub_name.hpp"
#include "remote/inputs.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

void require_folder(const fs::path& output) {
  refuse_url(output, "the output");
  const Format* format = find_writer(output);
  if (!names_folder(output) && (format == nullptr || format->read_splits == nullptr))
    fail(Failure::usage, "parts are written to a folder: end the output's name with /");
}

[[noreturn]] void fail_no_parts(const fs::path& output) {
  fail(Failure::damaged, "{} holds no parts to finish: none was written with --part",
       escape(output.string()));
}

Plan without_paths(Plan plan) {
  for (Adapter& adapter : plan.adapters) adapter.source.clear();
  for (Averaged& model : plan.averaged) model.source.clear();
  for (Plan& output : plan.outputs) output = without_paths(std::move(output));
  return plan;
}

// It does not depend on paths or times, since each machine may have its own copy of the input. A sample of
// each tensor tells another model at once; the parts' records tell the rest.
std::string fingerprint_of(const Job& job, const Blueprint& blueprint) {
  std::uint32_t crc = 0;
  const auto add = [&](const std::string& text) { crc = crc_of(std::as_bytes(std::span(text)), crc); };
  add(merged_inputs(job.plan).empty() ? plan_text(job.plan) : plan_text(without_paths(job.plan)));
  for (const TextFile& file : blueprint.texts) add(file.name + file.text);
  for (const DataFile& file : blueprint.files) add(text_of("{} {}", file.name, file.values.size()));
  std::uint32_t samples = 0;
  std::array<std::byte, 1024> buffer{};
  std::vector<const Weights*> inputs;
  for (const Plan* plan : plans_with_tensors(job.plan)) inputs.push_back(&plan->model->weights);
  for (const auto& input : merged_inputs(job.plan)) inputs.push_back(&input.second->weights);
  for (const Weights* weights : inputs) {
    add(json_text(weights->metadata));
    for (const auto& [key, value] : weights->typed_metadata) add(key + value.encoded());
    for (const Tensor& tensor : weights->tensors) {
      const auto sample = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), byte_size(tensor)));
      gather_range(lower(source_of(tensor)), 0, sample);
      samples = crc_of(sample, samples);
    }
  }
  return text_of("{:08x}{:08x}", crc, samples);
}

// A model that is only merged into or edited stays the kind of thing that it was.
std::string ending_if_edited(const Job& job) {
  const Plan& plan = job.plan;
  if (!only_edits(job.planning, plan)) return "";
  const Weights& weights = plan.model->weights;
  if (!weights.typed_metadata.empty()) return "." + weights.format;
  return weights.source && weights.source->is_given_as(plan.model->path) ? "/" : "";
}

// A GGUF file gives a configuration and a tokenizer too, and weights that a layout may quantise cannot be
// read without theirs.
bool is_folder_by_default(const Job& job) {
  const Plan& plan = job.plan;
  if (!plan.outputs.empty()) return true;
  if (!plan.folder || plan.folder->config.is_null()) return false;
  const Plugin* plugin = plugin_of_layout(*job.planning.registry, plan.route.family, plan.route.target);
  return !plan.model->weights.typed_metadata.empty() ||
         (plugin != nullptr && !find_layout(*plugin, plan.route.target)->quantizations.empty());
}

void add_warnings(Json& report, const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) report["warnings"].push_back(warning);
}

Json write_share(const WholeOutput& whole, Part part, const OutputRules& rules, Workers& workers) {
  if (part.number < 1 || part.number > part.count) {
    fail(Failure::usage, "there is no part {} of {}: parts count from 1", part.number, part.count);
  }
  const PartResult result = write_part(whole, part, rules, workers);
  Json report = whole.report;
  report.update({{"files", paths_json(result.written)},
                 {"kept", paths_json(result.kept)},
                 {"tensors", result.tensors},
                 {"bytes", result.bytes},
                 {"part", {{"number", part.number}, {"count", part.count}}}});
  add_warnings(report, result.casts.warnings());
  return report;
}

Json finish_whole(const WholeOutput& whole, const fs::path& output, bool sync, Workers& workers) {
  std::optional<Json> report = finish_parts(whole.blueprint.folder, &whole, sync, workers);
  if (!report && !is_finished(whole.blueprint, {}, workers)) fail_no_parts(output);
  Json result = report.value_or(whole.report);
  result["output"] = output.string();
  return result;
}

// A file that is damaged where the plan does not look is still not one to trust.
std::vector<Expression> dropped_inputs(const Plan& top) {
  std::vector<Expression> values;
  const auto add = [&](const Plan& plan) {
    if (!plan.dropped.empty())
      std::ranges::move(sources_of(plan.model->weights.tensors), std::back_inserter(values));
  };
  add(top);
  std::ranges::for_each(top.outputs, add);
  return values;
}

}  // namespace

std::string stem_of(const fs::path& input) {
  if (input.empty()) return "model";
  if (std::error_code absent; fs::is_directory(input, absent)) return fs::canonical(input).filename();
  if (is_hub_name(input.native())) {
    const HubName name = parse_hub_name(input.native());
    const std::string last = fs::path(name.path.empty() ? name.id : name.path).filename();
    if (name.path.empty() || !(is_weights_file(last) || is_archive_name(last))) return last;
  }
  // A folder inside an archive may be given with a slash.
  std::string name = without_compression_ending((input / "").parent_path().filename().native());
  if (constexpr std::string_view ending = ".index.json";
      name.size() > ending.size() && name.ends_with(ending))
    name.resize(name.size() - ending.size());
  const fs::path stem = fs::path(name).stem();
  return name.ends_with(".tar") && is_weights_file(stem.native()) ? stem.stem() : stem;
}

fs::path default_output(const Job& job, const fs::path& folder) {
  const Model& input = *job.plan.model;
  const std::string stem = stem_of(input.path);
  std::string ending = ending_if_edited(job);
  if (ending.empty()) ending = is_folder_by_default(job) ? "/" : usual_extension(job, job.plan);
  const fs::path usual = folder / (stem + ending);
  std::vector<fs::path> paths = paths_read(input.weights);
  paths.push_back(input.path);
  const bool names_input = std::ranges::any_of(paths, [&](const fs::path& path) {
    std::error_code absent;
    return fs::equivalent(path, usual, absent) || fs::equivalent(path, index_name(usual), absent);
  });
  // A saved plan may say anything for its target.
  const std::string layout =
      merged_inputs(job.plan).empty() ? fs::path(job.plan.route.target).filename() : "merged";
  return names_input ? folder / (stem + "." + (layout.empty() ? "converted" : layout) + ending) : usual;
}

void check_output_early(const std::string& source, const fs::path& output, const WriteOptions& options) {
  refuse_url(output, "the output");
  const bool is_folder = names_folder(output);
  if (!is_folder) writer_for(output);
  // A local input may be the very files that are there.
  if (!(is_url(source) || is_hub_name(source)) || options.overwrite || options.part || options.finish) return;
  const auto earlier =
      earlier_output({.folder = is_folder ? output : output.parent_path(),
                      .weights_name = is_folder ? "model.safetensors" : output.filename().string(),
                      .is_models_own = is_folder});
  if (!earlier.empty()) fail_exists(earlier.front());
}

Json write_job(const Job& job, const fs::path& output, const WriteOptions& options) {
  if (options.part && options.finish) {
    fail(Failure::usage, "--part cannot go with --finish: run that once, when all parts are done");
  }
  if (options.part || options.finish) require_folder(output);
  const Drawing drawing = watching_downloads(
      options.monitor, [&] { return draw_blueprint(job, output, options.max_shard_size); });
  const Blueprint& blueprint = drawing.blueprint;
  Json report = conversion_report(job, drawing);
  add_warnings(report, idle_setting_warnings(job, {names_folder(output), drawing.has_wrapper}));

  download_files(blueprint.inputs, options.monitor);
  const OutputRules rules{options.overwrite, options.sync, paths_read(job, blueprint)};
  unsigned threads = 0;
  for (const DataFile& file : blueprint.files) threads = std::max(threads, threads_for(file.values));
  Workers workers(options.threads == 0 ? threads : options.threads, options.monitor);
  if (!options.part && !options.finish) {
    add_warnings(report, making(job.plan, [&] {
                   return write_whole(blueprint, dropped_inputs(job.plan), rules, workers).warnings();
                 }));
    return report;
  }
  const WholeOutput whole{blueprint, fingerprint_of(job, blueprint), std::move(report)};
  return options.part ? making(job.plan, [&] { return write_share(whole, *options.part, rules, workers); })
                      : finish_whole(whole, output, options.sync, workers);
}

Json finish_folder(const fs::path& output, const WriteOptions& options) {
  require_folder(output);
  Workers workers(options.threads, options.monitor);
  if (std::optional<Json> report = finish_parts(output, nullptr, options.sync, workers)) {
    (*report)["output"] = output.string();
    return *report;
  }
  try {
    return finished_report(*open_input(output, {}));
  } catch (const Error&) {
    fail_no_parts(output);
  }
}

}  // namespace weightport
