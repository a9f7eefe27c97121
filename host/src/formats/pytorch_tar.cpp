// PyTorch's first format: a tar archive with a list of storages, a list of tensors, and a pickle that refers
// to both by their keys.
#include <algorithm>
#include <array>
#include <map>

#include "base/checked.hpp"
#include "formats/archives/tar.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/pickle/objects.hpp"
#include "formats/pickle/pickled_weights.hpp"

namespace weightport {
namespace {

using TarMembers = std::map<std::string, StoragePtr>;

// Empty as soon as there is a member that PyTorch does not write.
TarMembers pytorch_members(const StoragePtr& file) {
  constexpr std::array<std::string_view, 4> names{"sys_info", "pickle", "tensors", "storages"};
  TarMembers members;
  for (TarReader reader(file); members.size() < names.size();) {
    const std::optional<TarMember> member = reader.next();
    if (!member) break;
    if (!member->bytes || std::ranges::count(names, member->name) == 0 ||
        !members.emplace(member->name, member->bytes).second) {
      return {};
    }
  }
  return members;
}

bool is_pytorch_tar(Probe& file) {
  return is_tar(file.head()) && !pytorch_members(file.input().bytes).empty();
}

class TarFile {
 public:
  TarFile(Graph& graph, const StoragePtr& file) : graph_(&graph), members_(pytorch_members(file)) {
    read_storages(member("storages"));
    read_tensors(member("tensors"));
  }

  Pickle contents() {
    Cursor cursor = member("pickle");
    return unpickle(*graph_, cursor, [this](Value id) {
      // A module's class comes with its source code.
      return id.type() == Value::Type::tuple ? id[0] : saved_under(id);
    });
  }

  TorchStorage open(const Node& storage) const {
    const auto found = storages_.find(&storage);
    if (found == storages_.end()) fail(Failure::damaged, "its storage is not in the file");
    return found->second;
  }

 private:
  Cursor member(const std::string& name) const {
    const auto found = members_.find(name);
    if (found == members_.end()) fail_truncated(text_of("it has no member named {}", name));
    return Cursor(found->second);
  }

  Value next_value(Cursor& cursor) {
    graph_->spend(100);
    return unpickle(*graph_, cursor).root;
  }

  std::uint64_t next_count(Cursor& cursor) { return count_in(next_value(cursor), "the length of a list"); }

  std::string key_from(Value key) { return graph_->name_of(key).value_or(""); }

  Value saved_under(Value key) {
    graph_->spend(20);
    const auto found = saved_.find(key_from(key));
    if (found == saved_.end())
      fail(Failure::damaged, "nothing is saved under the key {}", quote(key_from(key)));
    return found->second;
  }

  void add_storage(Value key, TorchStorage storage) {
    const Value node = graph_->node(Node::Kind::persistent_id);
    saved_[key_from(key)] = node;
    storages_[node.node()] = std::move(storage);
  }

  // Each is (key, location, class), a count and the elements. Then come (key, whole, offset, count).
  void read_storages(Cursor cursor) {
    for (std::uint64_t left = next_count(cursor); left > 0; --left) {
      const Value id = next_value(cursor);
      const std::string_view type = unqualified(id[2].global());
      const std::uint64_t size = checked_multiply(cursor.little_endian(8), storage_element_size(type));
      cursor.skip(size);
      add_storage(id[0], {.type = type, .bytes = range_of(cursor.storage(), cursor.position() - size, size)});
    }
    for (const Value view : next_value(cursor).items()) {
      const TorchStorage whole = open(*saved_under(view[1]).node());
      add_storage(view[0],
                  {.type = whole.type, .bytes = storage_view(whole.bytes, whole.type, view[2], view[3])});
    }
  }

  static Value next_integer(Cursor& cursor) {
    return Value::of_integer(static_cast<std::int64_t>(cursor.little_endian(8)));
  }

  Value next_integers(Cursor& cursor, std::size_t count) {
    std::vector<Value> integers(count);
    for (Value& integer : integers) integer = next_integer(cursor);
    return graph_->tuple(integers);
  }

  // Each is (key, storage, class), the number of axes, the shape, the strides and the offset.
  void read_tensors(Cursor cursor) {
    const Value rebuild = graph_->global("torch._utils._rebuild_tensor");
    for (std::uint64_t left = next_count(cursor); left > 0; --left) {
      const Value id = next_value(cursor);
      const std::uint64_t rank = cursor.little_endian(4);
      cursor.skip(4);
      if (rank > highest_rank)
        fail(Failure::limit, "a tensor has {} axes; the limit is {}", rank, highest_rank);
      const Value shape = next_integers(cursor, rank);
      const Value strides = next_integers(cursor, rank);
      const Value offset = next_integer(cursor);
      saved_[key_from(id[0])] = graph_->node(
          Node::Kind::tensor, rebuild, graph_->tuple(std::array{saved_under(id[1]), offset, shape, strides}));
    }
  }

  Graph* graph_;
  TarMembers members_;
  std::map<std::string, Value> saved_;
  std::map<const Node*, TorchStorage> storages_;
};

Weights read_pytorch_tar(Probe& file, const std::string& select) {
  Graph graph;
  TarFile tar(graph, file.input().bytes);
  const OpenStorage open = [&](const Node& node) { return tar.open(node); };
  return pickled_weights(graph, tar.contents(), '.', open, file.input(), select);
}

}  // namespace

extern constexpr Format pytorch_tar_format{
    .name = "pytorch-tar", .is_file = is_pytorch_tar, .read_file = read_pytorch_tar};

}  // namespace weightport
