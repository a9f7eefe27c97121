#include "formats/shards.hpp"

#include <algorithm>
#include <climits>

#include "formats/bytes/cursor.hpp"
#include "formats/bytes/json_events.hpp"
#include "formats/expansion.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/name_index.hpp"
#include "formats/readers.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

struct Listing {
  std::string name;
  const std::string* shard;
};

struct Index {
  std::map<std::string, std::size_t> shards;  // with the number of tensors in each
  std::vector<Listing> tensors;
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
  index.tensors.push_back({std::string(entry.key), &shard->first});
  if (index.shards.size() > most_shards || index.tensors.size() > most_tensors) {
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

[[noreturn]] void fail_lacking(const Index& index, const std::string& shard,
                               const std::vector<Tensor>& found) {
  const NameIndex<Tensor> present(found);
  std::vector<std::string> names;
  for (const auto& [name, home] : index.tensors) {
    if (home == &shard && present.find(name) == nullptr) names.push_back(name);
  }
  std::ranges::sort(names);
  fail(Failure::damaged, "the shard {} lacks {}, which the index puts there. Are they from different saves?",
       quote(shard), quote_some(names));
}

// The plain values are the first file's, and so is a metadata entry on which files disagree.
void merge(Weights& whole, Weights piece) {
  if (whole.files.empty()) {
    whole = std::move(piece);
    return;
  }
  std::ranges::move(piece.tensors, std::back_inserter(whole.tensors));
  std::ranges::move(piece.left_out, std::back_inserter(whole.left_out));
  std::ranges::move(piece.files, std::back_inserter(whole.files));
  whole.metadata.merge(piece.metadata);
  std::vector<std::string> globals;
  std::ranges::set_union(whole.globals, piece.globals, std::back_inserter(globals));
  whole.globals = std::move(globals);
}

// Each file has passed alone, but a thousand small ones must not each get the allowance.
void check_joint_expansion(const Weights& whole) {
  std::uint64_t file_bytes = 0;
  for (const auto& file : whole.files) file_bytes = checked_add(file_bytes, file->size());
  ExpansionTally tally(file_bytes);
  for (const Tensor& tensor : whole.tensors) in_tensor(tensor.name, [&] { tally.add(tensor); });
}

// All that is kept of a file counts towards the limits that the files share.
Weights read_piece(const fs::path& path, const std::string& select, TensorTally& tally) {
  Weights piece = read_file(std::make_shared<InputFile>(path), select);
  in_file(path.native() + ", with the files before it", [&] {
    for (const Tensor& tensor : piece.tensors) tally.add(tensor);
    for (const LeftOut& item : piece.left_out) tally.add(item.name);
    for (const std::string& name : piece.globals) tally.add(name);
  });
  return piece;
}

}  // namespace

Weights read_shards(const InputFile& index_file) {
  const std::string& name = index_file.path().native();
  const fs::path folder = index_file.path().parent_path();
  const Index index = in_file(name, [&] { return read_index(index_file); });
  const NameIndex<Listing> listings(index.tensors);
  in_file(name, [&] {
    if (const Listing* twice = listings.repeated()) {
      fail(Failure::damaged, "the index lists {} twice", quote(twice->name));
    }
    check_all_present(index, folder);
  });

  Weights whole;
  TensorTally tally;
  for (const auto& [shard, count] : index.shards) {
    Weights piece = read_piece(folder / shard, "", tally);
    std::vector<Tensor> listed;
    for (Tensor& tensor : piece.tensors) {
      if (const Listing* entry = listings.find(tensor.name); entry != nullptr && entry->shard == &shard) {
        listed.push_back(std::move(tensor));
      } else {
        piece.left_out.push_back(
            {.name = text_of("{} (in {}, not in the index)", tensor.name, shard), .tensors = 1});
      }
    }
    if (listed.size() != count) in_file(name, [&, &home = shard] { fail_lacking(index, home, listed); });
    piece.tensors = std::move(listed);
    merge(whole, std::move(piece));
  }
  in_file(name, [&] { check_joint_expansion(whole); });
  return whole;
}

Weights read_parts(const std::vector<fs::path>& parts, const std::string& select) {
  Weights whole;
  TensorTally tally;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Weights piece = read_piece(parts[number], select, tally);
    const std::string prefix = text_of("part.{}.", number);
    for (Tensor& tensor : piece.tensors) tensor.name.insert(0, prefix);
    for (LeftOut& left_out : piece.left_out) left_out.name.insert(0, prefix);
    merge(whole, std::move(piece));
  }
  in_file(parts.front().parent_path().native(), [&] { check_joint_expansion(whole); });
  whole.parts = static_cast<unsigned>(parts.size());
  return whole;
}

}  // namespace weightport
