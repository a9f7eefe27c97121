#include "formats/training/saved.hpp"

#include <charconv>

#include "formats/limits.hpp"
#include "formats/pickle/objects.hpp"

namespace weightport {

Tensor tensor_in(TorchFile& saved, Value value) {
  if (!value.is_tensor()) fail(Failure::damaged, "what is saved for it is no tensor");
  return saved.tensor_of(*value.node());
}

Value member_of(Graph& graph, Value owner, std::string_view name) {
  const Node* node = owner.node();
  const Value members = node != nullptr && node->kind == Node::Kind::object ? node->state : owner;
  if (members.is_mapping()) return graph.find(members, name).value_or(Value());
  return graph.find(members[1], name).value_or(graph.find(members[0], name).value_or(Value()));
}

std::string_view class_of(Value object) {
  return object.node() == nullptr ? "" : unqualified(object.node()->callable.global());
}

std::string required_name(Graph& graph, Value key) {
  auto name = graph.name_of(key);
  if (!name) fail(Failure::damaged, "a name is not text of up to {} bytes", longest_name);
  return std::move(*name);
}

std::optional<std::size_t> take_numbered(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

void require_ranks(const RankFiles& files, std::size_t count, std::string_view before,
                   std::string_view after) {
  const auto present = static_cast<std::size_t>(std::distance(files.begin(), files.lower_bound(count)));
  if (present == count) return;
  std::vector<std::string> missing;
  for (std::size_t rank = 0; rank < count && missing.size() < 3; ++rank) {
    if (!files.contains(rank)) missing.push_back(text_of("{}{}{}", before, rank, after));
  }
  fail(Failure::damaged, "{} of its {} ranks {} missing: {}{}. Copy every node's files into the same folder",
       count - present, count, count - present == 1 ? "is" : "are", quote_some(missing),
       count - present > missing.size() ? " and more" : "");
}

std::vector<FilePtr> open_ranks(const FileSource& folder, const RankFiles& files) {
  std::vector<FilePtr> opened;
  opened.reserve(files.size());
  for (const auto& rank : files) opened.push_back(folder.open(rank.second));
  return opened;
}

std::uint64_t size_of(const std::vector<FilePtr>& files) {
  std::uint64_t bytes = 0;
  for (const FilePtr& file : files) bytes = checked_add(bytes, file->size());
  return bytes;
}

}  // namespace weightport
