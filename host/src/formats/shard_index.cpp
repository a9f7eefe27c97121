#include "formats/shard_index.hpp"

#include <climits>

#include "base/json.hpp"
#include "formats/file_source.hpp"
#include "formats/limits.hpp"

namespace weightport {
namespace {

// One spelling for each file, so that none is opened many times over.
std::string plain_name(std::string_view shard) {
  if (shard.find('/') == std::string_view::npos) return std::string(shard);
  return std::filesystem::path(shard).lexically_normal().string();
}

void add_entry(ShardIndex& index, const JsonEvent& entry) {
  if (entry.kind != JsonEvent::Kind::text || entry.text.size() > PATH_MAX) {
    fail(Failure::damaged, "the index gives no file's name for {}", quote(entry.key));
  }
  const auto [shard, is_new] = index.shards.try_emplace(plain_name(entry.text));
  if (is_new && !stays_inside(shard->first)) {
    fail(Failure::damaged, "the index names the path {}, which is outside its folder", quote(shard->first));
  }
  if (index.shards.size() > most_shards) {
    fail(Failure::limit, "the index passes the limit of {} shards", most_shards);
  }
  shard->second.emplace_back(entry.key);
}

}  // namespace

std::vector<std::string> ShardIndex::files() const {
  std::vector<std::string> names;
  names.reserve(shards.size());
  for (const auto& shard : shards) names.push_back(shard.first);
  return names;
}

ShardIndex read_shard_index(const InputFile& file) {
  if (file.size() > largest_shard_index) {
    fail(Failure::limit, "it is JSON text of {}; the limit for a shard index is {}", size_text(file.size()),
         size_text(largest_shard_index));
  }
  ShardIndex index;
  TensorTally tally;
  bool in_map = false;
  scan_json(file, 0, file.size(), "the index", [&](const JsonEvent& event) {
    if (event.depth == 1) in_map = event.kind == JsonEvent::Kind::object && event.key == "weight_map";
    if (event.depth != 2 || !in_map) return;
    tally.add(event.key);
    add_entry(index, event);
  });
  if (index.shards.empty()) {
    fail(Failure::unsupported,
         "it is JSON, but not a shard index: it lists no tensors under 'weight_map'. Give the weights file, "
         "or the folder that holds it");
  }
  return index;
}

}  // namespace weightport
