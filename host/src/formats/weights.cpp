#include "formats/weights.hpp"

#include <algorithm>
#include <set>

#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/file_names.hpp"
#include "formats/folder.hpp"
#include "formats/identify.hpp"
#include "formats/incomplete.hpp"
#include "formats/name_index.hpp"
#include "formats/place.hpp"
#include "formats/run_files.hpp"
#include "formats/shards.hpp"

namespace weightport {
namespace {

// For a reader that opens its files itself.
template <class Read>
Weights read_checked(const Format& format, std::string_view name, const Read& read) {
  return in_file(name, [&] {
    Weights weights = read();
    weights.format = format.name;
    check_names(weights.tensors);
    check_joint_expansion(weights);
    return weights;
  });
}

// A weights file, or an index with its shards.
Weights read_file_at(const Place& place, const std::string& select) {
  const FileSource& source = *place.folder;
  const FilePtr& file = place.file;
  Probe& probe = *place.probe;
  if (probe.is_json()) {
    in_file(probe.input().name, [&] { refuse_selection(select); });
    return read_shards(source, file);
  }
  for (const Format* format : formats()) {
    if (format->read_splits == nullptr || !format->is_file(probe)) continue;
    return read_checked(*format, probe.input().name, [&] {
      refuse_selection(select);
      return format->read_splits(source, file);
    });
  }
  Weights weights = read_input(probe, select);
  weights.files.push_back(file);
  if (weights.incomplete.empty()) weights.incomplete = why_file_is_incomplete(source, place.name);
  if (file->depth() > 0) in_file(probe.input().name, [&] { check_joint_expansion(weights); });
  return weights;
}

// The file may turn out to be an archive, whose files are then the model's.
Weights read_named(const FileSource& folder, const std::string& name, const std::string& select) {
  const Place place = locate(std::make_shared<const FileSource>(folder), name);
  if (place.file) return read_file_at(place, select);
  if (folder.has_folder(name)) fail_io(folder.path_of(name).native(), "open", EISDIR);
  return read_weights(place, select);
}

std::vector<std::string> checkpoints_in(const FileSource& folder) {
  std::vector<std::string> names = folder.folders();
  std::erase_if(names,
                [&](const std::string& name) { return !is_checkpoint_folder(*folder.subfolder(name)); });
  return names;
}

// A folder may hold a finished model, and what is left of the run that made it.
Weights read_checkpoint(const Format& format, const FileSource& folder, const std::vector<std::string>& files,
                        const std::string& select) {
  try {
    return read_checked(format, folder.path().native(), [&] { return format.read_folder(folder, select); });
  } catch (const Error& error) {
    const auto finished = std::ranges::find_if(files, [](const std::string& file) {
      const auto name = parse_weights_name(file);
      return name && !name->is_shard() && (name->is_index || name->has_usual_stem());
    });
    if (finished == files.end()) throw;
    fail(error.kind(), "{}\n  To read {} instead, give that file", error.what(), quote(*finished));
  }
}

// Trainers save a data loader or a random generator under any name, as verl does in data.pt.
void refuse_state_beside_checkpoints(const FileSource& folder, const std::string& file,
                                     const Weights& weights) {
  const auto may_be_trained = [](DType dtype) { return is_floating(dtype) || is_packed(dtype); };
  if (std::ranges::any_of(weights.tensors, may_be_trained, &Tensor::dtype)) return;
  if (const std::vector<std::string> checkpoints = checkpoints_in(folder); !checkpoints.empty()) {
    fail(Failure::ambiguous,
         "{} has no floating-point tensor, so it may be a trainer's state. Give that file, or a checkpoint "
         "beside it: {}",
         quote(file), quote_some(checkpoints));
  }
}

Weights read_folder(const FileSource& folder, const std::string& select, bool may_step_in = true) {
  const std::string& place = folder.path().native();
  const std::vector<std::string> files = folder.files();
  if (const Format* format = find_folder_format(folder, files))
    return read_checkpoint(*format, folder, files, select);
  if (may_step_in && std::ranges::none_of(files, [](const std::string& file) {
        return parse_weights_name(file).has_value();
      })) {
    for (const Format* format : formats()) {
      if (format->find_subfolder == nullptr) continue;
      const std::string name = in_file(place, [&] { return format->find_subfolder(folder); });
      if (name.empty()) continue;
      const FileSourcePtr inner = folder.subfolder(name);
      Weights weights = read_folder(*inner, select, false);
      if (inner->has("config.json") && !folder.leads_outside(name)) weights.source = inner;
      // Of another model, of an optimizer, or of an earlier step.
      for (const std::string& other : checkpoints_in(folder)) {
        if (other != name) weights.left_out.push_back({escape(other) + '/'});
      }
      return weights;
    }
  }
  const FolderChoice choice = in_file(place, [&] { return choose_weights(folder, files); });
  Weights weights = choice.files.size() > 1 ? read_parts(folder, choice.files, select)
                                            : read_named(folder, choice.files.front(), select);
  in_file(place, [&] { refuse_state_beside_checkpoints(folder, choice.files.front(), weights); });
  std::ranges::copy(choice.consulted, std::back_inserter(weights.consulted));
  return weights;
}

// They are where the configuration is. A run keeps that around its shards, and a finished model beside its
// weights, which may be in a subfolder or an archive: `weights.source`, if that is set.
FileSourcePtr folder_of_side_files(const FileSourcePtr& given, const Weights& weights) {
  const bool is_run = std::ranges::any_of(formats(), [&](const Format* format) {
    return format->name == weights.format && format->is_folder != nullptr;
  });
  const FileSourcePtr outer = is_run ? side_folder_of_run(given) : given;
  const FileSourcePtr& inner = weights.source;
  const bool is_inner = inner && (!outer->has("config.json") || (!is_run && inner->has("config.json")));
  return is_inner ? inner : outer;
}

Weights completed(Weights weights, const FileSourcePtr& source, const std::string& select) {
  weights.source = source;
  if (weights.incomplete.empty()) weights.incomplete = why_tensors_are_placeholders(weights.tensors);
  if (select == ".") weights.incomplete.clear();
  return weights;
}

}  // namespace

Weights read_weights(const std::filesystem::path& path, const std::string& select) {
  return read_weights(locate(path), select);
}

Weights read_weights(const Place& place, const std::string& select) {
  if (!place.file) return read_weights(place.folder, select);
  return pointing_to_folder(place.name,
                            [&] { return completed(read_file_at(place, select), place.folder, select); });
}

Weights read_weights(const FileSourcePtr& folder, const std::string& select) {
  Weights weights = read_folder(*folder, select);
  const FileSourcePtr source = folder_of_side_files(folder, weights);
  return completed(std::move(weights), source, select);
}

Json brief_metadata(const Weights& weights) {
  Json entries = weights.metadata;
  for (const auto& [key, value] : weights.typed_metadata) entries[key] = value.brief();
  return entries;
}

void require_whole(const Weights& weights) {
  if (weights.incomplete.empty()) return;
  fail(Failure::damaged, "{}. To convert just what is here, add --select .", weights.incomplete);
}

std::vector<std::filesystem::path> paths_read(const Weights& weights) {
  std::vector<std::filesystem::path> paths;
  std::set<std::filesystem::path> archives;
  for (const auto* list : {&weights.files, &weights.consulted}) {
    for (const FilePtr& file : *list) {
      paths.push_back(file->path());
      if (file->on_disk().path() != file->path()) archives.insert(file->on_disk().path());
    }
  }
  paths.insert(paths.end(), archives.begin(), archives.end());
  return paths;
}

// A module's entry is under its own name, with no dot at the end.
Json module_metadata_under(const Json& module_metadata, std::string_view prefix) {
  Json kept;
  for (const auto& entry : module_metadata.items()) {
    const std::string start = entry.key().empty() ? "" : entry.key() + '.';
    if (!start.starts_with(prefix)) continue;
    kept[entry.key().substr(std::min(prefix.size(), entry.key().size()))] = entry.value();
  }
  return kept;
}

std::map<std::string, std::string> shared_names(const Weights& weights) {
  std::map<std::string, std::string> names;
  const auto is_note = [](const std::string& key) {
    return key == "format" || key.starts_with(provenance_prefix);
  };
  if (std::ranges::all_of(weights.metadata, [&](const auto& entry) { return is_note(entry.first); }))
    return {};
  const NameIndex<Tensor> tensors(weights.tensors);
  for (const auto& [key, value] : weights.metadata) {
    if (!is_note(key) && tensors.find(value) != nullptr && tensors.find(key) == nullptr) names[key] = value;
  }
  return names;
}

}  // namespace weightport
