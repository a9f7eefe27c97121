#include "formats/shards.hpp"

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "formats/bytes/cursor.hpp"
#include "formats/bytes/json_events.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/readers.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

struct Index {
  std::map<std::string, std::size_t> shards;                    // with the number of tensors in each
  std::unordered_map<std::string, const std::string*> unfound;  // the shard of each tensor
};

// The name alone is judged: in a hub's cache, every file is a link that leads out of its folder.
void check_stays_inside(const std::string& shard) {
  const fs::path path(shard);
  if (shard.empty() || shard.find('\0') != std::string::npos || path.is_absolute() ||
      std::ranges::count(path, fs::path("..")) > 0) {
    fail(Failure::damaged, "the index names the path {}, which is outside its folder", quote(shard));
  }
}

// One spelling for each file, so that none is opened many times over.
std::string plain_name(std::string_view shard) {
  if (shard.find('/') == std::string_view::npos) return std::string(shard);
  return fs::path(shard).lexically_normal().string();
}

void add_entry(Index& index, const JsonEvent& entry) {
  if (entry.kind != JsonEvent::Kind::text || entry.text.size() > PATH_MAX) {
    fail(Failure::damaged, "the index gives no file's name for {}", quote(entry.key));
  }
  const auto [shard, is_new] = index.shards.try_emplace(plain_name(entry.text), 0);
  if (is_new) check_stays_inside(shard->first);
  ++shard->second;
  if (!index.unfound.try_emplace(std::string(entry.key), &shard->first).second) {
    fail(Failure::damaged, "the index lists {} twice", quote(entry.key));
  }
  if (index.shards.size() > most_shards || index.unfound.size() > most_tensors) {
    fail(Failure::limit, "the index passes the limit of {} tensors in {} shards", most_tensors, most_shards);
  }
}

Index read_index(const InputFile& file) {
  if (file.size() > largest_shard_index) {
    fail(Failure::limit, "it is JSON text of {}; the limit for a shard index is {}", size_text(file.size()),
         size_text(largest_shard_index));
  }
  Index index;
  bool in_map = false;
  scan_json(read_bytes(file, 0, file.size()), "the index", [&](const JsonEvent& event) {
    if (event.depth == 1) in_map = event.kind == JsonEvent::Kind::object && event.key == "weight_map";
    if (event.depth == 2 && in_map) add_entry(index, event);
  });
  if (index.shards.empty()) {
    fail(Failure::unsupported,
         "it is JSON, but not a shard index: it lists no tensors under 'weight_map'. Give the weights file, "
         "or the folder that holds it");
  }
  return index;
}

void check_all_present(const Index& index, const fs::path& folder) {
  std::vector<std::string> missing;
  for (const auto& [shard, count] : index.shards) {
    if (std::error_code error; !fs::exists(folder / shard, error) && !error) missing.push_back(shard);
  }
  if (!missing.empty()) {
    fail(Failure::damaged, "{} of its {} shards {} missing: {}. Download the rest into the same folder",
         missing.size(), index.shards.size(), missing.size() == 1 ? "is" : "are", quote_some(missing));
  }
}

[[noreturn]] void fail_lacking(const Index& index, const std::string& shard) {
  std::vector<std::string> names;
  for (const auto& [name, home] : index.unfound) {
    if (home == &shard) names.push_back(name);
  }
  std::ranges::sort(names);
  fail(Failure::damaged, "the shard {} lacks {}, which the index puts there. Are they from different saves?",
       quote(shard), quote_some(names));
}

// Where files disagree on metadata or a value, the first holds.
void merge(Weights& whole, Weights piece, TensorTally& tally) {
  in_file(piece.files.front()->path().native() + ", with the files before it", [&] {
    for (const Tensor& tensor : piece.tensors) tally.add(tensor);
  });
  if (whole.files.empty()) {
    whole = std::move(piece);
    return;
  }
  std::ranges::move(piece.tensors, std::back_inserter(whole.tensors));
  std::ranges::move(piece.left_out, std::back_inserter(whole.left_out));
  std::ranges::move(piece.files, std::back_inserter(whole.files));
  whole.metadata.merge(piece.metadata);
  piece.values.update(whole.values);
  whole.values = std::move(piece.values);
  std::vector<std::string> globals;
  std::ranges::set_union(whole.globals, piece.globals, std::back_inserter(globals));
  whole.globals = std::move(globals);
}

// Each file has passed alone, but a thousand small ones must not each get the allowance.
void check_joint_expansion(const Weights& whole) {
  std::uint64_t tensor_bytes = 0;
  std::uint64_t file_bytes = 0;
  for (const Tensor& tensor : whole.tensors) tensor_bytes = checked_add(tensor_bytes, byte_size(tensor));
  for (const auto& file : whole.files) file_bytes = checked_add(file_bytes, file->size());
  check_expansion("tensors, with broadcast and shared views written out,", tensor_bytes, file_bytes);
}

Weights read_path(const fs::path& path, const std::string& select) {
  return read_file(std::make_shared<InputFile>(path), select);
}

}  // namespace

Weights read_shards(const InputFile& index_file) {
  const std::string& name = index_file.path().native();
  const fs::path folder = index_file.path().parent_path();
  Index index = in_file(name, [&] { return read_index(index_file); });
  in_file(name, [&] { check_all_present(index, folder); });

  Weights whole;
  TensorTally tally;
  for (const auto& [shard, count] : index.shards) {
    Weights piece = read_path(folder / shard, "");
    std::vector<Tensor> listed;
    for (Tensor& tensor : piece.tensors) {
      if (const auto entry = index.unfound.find(tensor.name);
          entry != index.unfound.end() && entry->second == &shard) {
        index.unfound.erase(entry);
        listed.push_back(std::move(tensor));
      } else {
        piece.left_out.push_back(
            {.name = text_of("{} (in {}, not in the index)", tensor.name, shard), .tensors = 1});
      }
    }
    if (listed.size() != count) in_file(name, [&, &home = shard] { fail_lacking(index, home); });
    piece.tensors = std::move(listed);
    merge(whole, std::move(piece), tally);
  }
  in_file(name, [&] { check_joint_expansion(whole); });
  return whole;
}

Weights read_parts(const std::vector<fs::path>& parts, const std::string& select) {
  Weights whole;
  TensorTally tally;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Weights piece = read_path(parts[number], select);
    const std::string prefix = text_of("part.{}.", number);
    for (Tensor& tensor : piece.tensors) tensor.name.insert(0, prefix);
    for (LeftOut& left_out : piece.left_out) left_out.name.insert(0, prefix);
    merge(whole, std::move(piece), tally);
  }
  in_file(parts.front().parent_path().native(), [&] { check_joint_expansion(whole); });
  whole.parts = static_cast<unsigned>(parts.size());
  return whole;
}

}  // namespace weightport
