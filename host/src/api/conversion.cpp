#include <algorithm>

#include "api/writing.hpp"
#include "engine/resize.hpp"
#include "engine/stream.hpp"
#include "output/parts.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

// "model" for model.pt, model.pth.tar and model.safetensors.index.json; a folder's whole name.
std::string stem_of(const fs::path& input) {
  if (input.empty()) return "model";
  if (fs::is_directory(input)) return fs::canonical(input).filename();
  std::string name = input.filename();
  for (const std::string_view ending : {".index.json", ".tar"}) {
    if (name.size() > ending.size() && name.ends_with(ending)) name.resize(name.size() - ending.size());
  }
  return fs::path(name).stem();
}

// A change of format keeps the name that the model's library looks for.
PlannedFolder folder_as_is(const Conversion::State& conversion) {
  PlannedFolder folder{.weights = "model" + conversion.extension};
  const auto& files = conversion.input->weights.files;
  if (!conversion.plan.route.family.empty() || files.empty()) return folder;
  const std::string input = files.front()->path().filename();
  for (const PlannedFolder& known : {
           PlannedFolder{.weights = "diffusion_pytorch_model.safetensors"},
           PlannedFolder{.weights = "adapter_model.safetensors"},
           PlannedFolder{.weights = "pytorch_lora_weights.safetensors"},
           PlannedFolder{.weights = "flax_model.msgpack"},
           PlannedFolder{.weights = "diffusion_flax_model.msgpack", .shards = false},
       }) {
    if (input.starts_with(fs::path(known.weights).stem().native())) return known;
  }
  return folder;
}

// It is kept as text, since Python writes some with NaN or Infinity, which are not JSON.
std::optional<TextFile> kept_config(const Conversion::State& conversion) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  for (const fs::path& path : config_paths(*conversion.input)) {
    if (!fs::exists(path)) continue;
    std::string config = read_text(path, 256'000'000);
    if (config.starts_with(byte_order_mark)) config.erase(0, byte_order_mark.size());
    if (conversion.dtype) set_config_dtype(config, *conversion.dtype);
    return TextFile{path.filename(), std::move(config)};
  }
  return std::nullopt;
}

// With no family to check the names, what a prefix leaves may not be what was meant.
std::vector<std::string> notes_for(const Conversion::State& conversion, const fs::path& output) {
  const Plan& plan = conversion.plan;
  std::vector<std::string> notes = plan.notes;
  const std::string& prefix = plan.input.prefix;
  if (!plan.route.family.empty() || prefix.empty()) return notes;
  const std::string separator = plan.tensors.front().name.substr(0, 1);
  if ((separator == "." || separator == "/") &&
      std::ranges::all_of(plan.tensors,
                          [&](const TensorInfo& tensor) { return tensor.name.starts_with(separator); })) {
    notes.push_back(text_of("every name now starts with '{}'. Was --prefix {} meant?", separator,
                            quote(prefix + separator)));
  }
  if (names_folder(output) && !plan.folder && kept_config(conversion))
    notes.emplace_back("the configuration is the whole input's, and may not describe what --prefix kept");
  return notes;
}

OutputRules rules_for(const Conversion::State& conversion, const WriteOptions& options) {
  return {options.overwrite, options.sync, paths_of(*conversion.input)};
}

Json path_list(const std::vector<fs::path>& paths) {
  Json list = Json::array();
  for (const fs::path& path : paths) list.push_back(path.string());
  return list;
}

void require_folder(const fs::path& output) {
  if (!names_folder(output))
    fail(Failure::usage, "parts are written to a folder: end the output's name with /");
}

Json write_share(const Conversion::State& conversion, const fs::path& output, const WriteOptions& options,
                 Part part) {
  if (part.number < 1 || part.number > part.count) {
    fail(Failure::usage, "there is no part {} of {}: parts count from 1", part.number, part.count);
  }
  require_folder(output);
  const Blueprint blueprint = blueprint_for(conversion, output, options);
  Json report = write_report(conversion, output, blueprint);
  report["files"] = Json::array();
  Workers workers(options.threads, options.monitor);
  const PartResult result =
      write_part(conversion.job(), blueprint, part, report, rules_for(conversion, options), workers);
  report.update({{"files", path_list(result.written)},
                 {"kept", path_list(result.kept)},
                 {"tensors", result.tensors},
                 {"bytes", result.bytes},
                 {"part", {{"number", part.number}, {"count", part.count}}}});
  return report;
}

Json write_whole(const Conversion::State& conversion, const fs::path& output, const WriteOptions& options) {
  const Blueprint blueprint = blueprint_for(conversion, output, options);
  Transaction transaction(rules_for(conversion, options));
  const std::vector<ReservedShard> shards = reserve_output(conversion.job(), blueprint, transaction);
  Workers workers(options.threads, options.monitor);
  workers.begin("convert", total_bytes(conversion.plan.values));
  fill_output(conversion.job(), shards, workers);
  workers.report();
  transaction.commit();
  return write_report(conversion, output, blueprint);
}

std::string finish_folder(const fs::path& output, const std::optional<Origin>& origin,
                          const OutputRules& rules, const WriteOptions& options) {
  require_folder(output);
  Workers workers(options.threads, options.monitor);
  Json report = about(output.string(), [&] { return finish_parts(output, origin, rules, workers); });
  report["output"] = output.string();
  return json_text(report);
}

}  // namespace

std::optional<TextFile> config_for(const Conversion::State& conversion) {
  const Plan& plan = conversion.plan;
  if (!plan.folder) return plan.route.family.empty() ? kept_config(conversion) : std::nullopt;
  if (plan.folder->config.is_null()) return std::nullopt;
  return TextFile{plan.folder->config_file, json_text(plan.folder->config, 2) + "\n"};
}

Blueprint blueprint_for(const Conversion::State& conversion, const fs::path& output,
                        const WriteOptions& options) {
  if (output.empty()) fail(Failure::usage, "the output's path is empty");
  const Plan& plan = conversion.plan;
  if (std::ranges::any_of(plan.values, has_operation<op::Resize>)) require_compute_helper();
  const PlannedFolder folder = !names_folder(output) ? PlannedFolder()
                               : plan.folder         ? *plan.folder
                                                     : folder_as_is(conversion);
  Blueprint blueprint =
      draw_blueprint(plan, folder, conversion.input->weights.metadata, output, options.max_shard_size);
  if (auto config = names_folder(output) ? config_for(conversion) : std::nullopt)
    blueprint.texts.insert(blueprint.texts.begin(), std::move(*config));
  return blueprint;
}

Json write_report(const Conversion::State& conversion, const fs::path& output, const Blueprint& blueprint) {
  const Plan& plan = conversion.plan;
  Json files = Json::array();
  for (const Shard& shard : blueprint.shards) files.push_back((blueprint.folder / shard.name).string());
  for (const TextFile& file : blueprint.texts) files.push_back((blueprint.folder / file.name).string());
  Json assumed = Json::array();
  if (plan.folder && names_folder(output)) {
    assumed = reasons_json(plan.folder->assumed, "key");
    for (Json& item : assumed) {
      const auto value = plan.folder->config.find(item["key"].get<std::string>());
      item["value"] = value == plan.folder->config.end() ? Json() : *value;
    }
  }
  return {{"input", conversion.input->label()},
          {"format", conversion.input->weights.format},
          {"family", plan.route.family},
          {"variant", plan.route.variant},
          {"source", plan.route.source},
          {"target", plan.route.target},
          {"output", output.string()},
          {"files", std::move(files)},
          {"kept", Json::array()},
          {"tensors", plan.tensors.size()},
          {"bytes", total_bytes(plan.values)},
          {"dtype", conversion.dtype ? Json(name_of(*conversion.dtype)) : Json()},
          {"dropped", reasons_json(plan.dropped, "name")},
          {"left_out", left_out_json(conversion.input->weights)},
          {"notes", notes_for(conversion, output)},
          {"assumed", std::move(assumed)},
          {"build", plan.build.empty() ? Json() : Json(plan.build)}};
}

const std::vector<TensorInfo>& Conversion::tensors() const& { return state_->plan.tensors; }

std::string Conversion::plan() const {
  return plan_text(state_->plan,
                   TensorIndex(state_->input->weights.tensors, state_->plan.input.removed_prefix));
}

fs::path Conversion::default_output(const fs::path& folder) const {
  return about(state_->input->label(), [&] {
    const std::string stem = stem_of(state_->input->path);
    const fs::path usual = folder / (stem + state_->extension);
    const bool names_input = std::ranges::any_of(paths_of(*state_->input), [&](const fs::path& input) {
      std::error_code absent;
      return fs::equivalent(input, usual, absent) || fs::equivalent(input, index_name(usual), absent);
    });
    // A saved plan may say anything for its target.
    const std::string layout = fs::path(state_->plan.route.target).filename();
    return names_input ? folder / (stem + "." + layout + state_->extension) : usual;
  });
}

void Conversion::read(std::string_view name, std::span<std::byte> out, const Monitor& monitor) const {
  about(state_->input->label(), [&] {
    const Plan& plan = state_->plan;
    const auto name_at = [&](std::size_t i) -> std::string_view { return plan.tensors[i].name; };
    const auto found = std::ranges::lower_bound(state_->by_name, name, {}, name_at);
    if (found == state_->by_name.end() || name_at(*found) != name) {
      fail(Failure::usage, "the conversion has no tensor {}", quote(name));
    }
    const auto value = std::span(plan.values).subspan(*found, 1);
    if (out.size() != total_bytes(value)) {
      fail(Failure::usage, "{} has {} bytes, and the buffer for it has {}", quote(name), total_bytes(value),
           out.size());
    }
    Workers workers(0, monitor);
    workers.begin("convert", out.size());
    stream_values(value, state_->custom, workers,
                  [&](auto /*index*/, std::uint64_t offset, std::span<const std::byte> bytes) {
                    std::ranges::copy(bytes, out.subspan(offset).begin());
                  });
    check_input(state_->input->weights, value, workers);
    workers.report();
  });
}

std::string Conversion::write(const fs::path& output, const WriteOptions& options) const {
  return json_text(about(state_->input->label(), [&] {
    return options.part ? write_share(*state_, output, options, *options.part)
                        : write_whole(*state_, output, options);
  }));
}

std::string Conversion::finish(const fs::path& output, const WriteOptions& options) const {
  Blueprint blueprint =
      about(state_->input->label(), [&] { return blueprint_for(*state_, output, options); });
  return finish_folder(output, Origin{state_->job(), std::move(blueprint)}, rules_for(*state_, options),
                       options);
}

std::string finish(const fs::path& output, const WriteOptions& options) {
  return finish_folder(output, std::nullopt, {.sync = options.sync}, options);
}

}  // namespace weightport
