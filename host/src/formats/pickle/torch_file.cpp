#include "formats/pickle/torch_file.hpp"

#include <algorithm>
#include <map>

#include "base/checked.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/zip/archive.hpp"

namespace weightport {
namespace {

using SavedUnder = std::function<StoragePtr(const std::string& key)>;

TorchStorage open_by_id(Graph& graph, const Node& storage, const SavedUnder& saved_under) {
  const StorageId id(graph, storage.kind == Node::Kind::persistent_id ? storage.arguments : Value());
  StoragePtr saved = saved_under(id.key);
  if (!saved) fail(Failure::damaged, "its storage, {}, is not in the file", quote(id.key));
  return {.type = id.type, .bytes = id.within(std::move(saved))};
}

// Five pickles, and then the storages.
class LegacyFile {
 public:
  LegacyFile(Graph& graph, const StoragePtr& bytes) : graph_(&graph) {
    Cursor cursor(bytes);
    unpickle(graph, cursor);  // the magic number
    if (unpickle(graph, cursor).root.integer() != 1001) {
      fail(Failure::unsupported, "it is a legacy PyTorch file of an unknown version");
    }
    unpickle(graph, cursor);  // the machine that saved it; storages are little-endian on all
    contents_ = unpickle(graph, cursor);
    find_storages(cursor, unpickle(graph, cursor).root);
  }

  const Pickle& contents() const { return contents_; }

  TorchStorage open(const Node& storage) const {
    return open_by_id(*graph_, storage, [this](const std::string& key) {
      const auto found = saved_.find(key);
      return found == saved_.end() ? nullptr : found->second.bytes;
    });
  }

 private:
  struct Saved {
    std::uint64_t count = 0;
    std::size_t element_size = 0;
    StoragePtr bytes;
  };

  // Only the ids tell an element's size, so those beside the weights are needed too.
  void find_storages(Cursor& cursor, Value keys) {
    for (const Value given : contents_.persistent_ids) {
      const StorageId id(*graph_, given);
      graph_->spend(20 + id.key.size());
      saved_.try_emplace(id.key, Saved{.count = id.count, .element_size = id.element_size()});
    }
    for (const Value key : keys.items()) {
      const auto found = saved_.find(graph_->name_of(key).value_or(""));
      if (found == saved_.end() || found->second.bytes || cursor.little_endian(8) != found->second.count) {
        fail(Failure::damaged,
             "it is damaged: the storage before byte {} is not one that the pickle describes",
             cursor.position());
      }
      const std::uint64_t start = cursor.position();
      cursor.skip(checked_multiply(found->second.count, found->second.element_size));
      found->second.bytes = range_of(cursor.storage(), start, cursor.position() - start);
    }
  }

  Graph* graph_;
  Pickle contents_;
  std::map<std::string, Saved> saved_;
};

constexpr std::string_view pickle_record = "data.pkl";

bool is_pickle_record(const ZipEntry& entry) {
  return entry.name == pickle_record || entry.name.ends_with("/data.pkl");
}

bool is_big_endian(ZipArchive& archive, const std::string& root) {
  const ZipEntry* entry = archive.find(root + "byteorder");
  if (entry == nullptr) return false;
  const std::string order = read_bytes(*archive.open(*entry), 0, std::min<std::uint64_t>(entry->size, 16));
  if (order != "little" && order != "big") fail(Failure::damaged, "{} is no byte order", quote(order));
  return order == "big";
}

}  // namespace

bool is_pytorch_zip(Probe& file) {
  return file.zip() != nullptr && std::ranges::any_of(file.zip()->entries(), is_pickle_record);
}

bool is_pickle(Probe& file) {
  return file.byte_at(0) == 0x80 && file.byte_at(1) >= 2 && file.byte_at(1) <= 5;
}

// It begins with a magic number: as text in protocol 1, and after a frame's header from protocol 4.
bool is_pytorch_legacy(Probe& file) {
  if (!is_pickle(file)) return file.has_at(0, "L119547037146038801333356L\n");
  return file.has_at(file.byte_at(1) >= 4 ? 11 : 2, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19");
}

std::string torch_root_folder(const ZipArchive& archive) {
  std::vector<std::string> found;
  for (const ZipEntry& entry : archive.entries()) {
    if (is_pickle_record(entry)) found.push_back(entry.name);
  }
  if (found.size() != 1) {
    fail(Failure::ambiguous, "the archive holds several checkpoints: {}", quote_some(found));
  }
  return found[0].substr(0, found[0].size() - pickle_record.size());
}

TorchStorage only_storage_in(Graph& graph, const StoragePtr& file) {
  const LegacyFile embedded(graph, file);
  const Node* id = embedded.contents().root.node();
  if (id == nullptr) fail(Failure::damaged, "it has no storage");
  return embedded.open(*id);
}

TorchFile::TorchFile(Probe& file) : name_(file.input().name) {
  if (is_pytorch_legacy(file)) {
    const auto legacy = std::make_shared<const LegacyFile>(graph, file.input().bytes);
    pickle = legacy->contents();
    open = [legacy](const Node& storage) { return legacy->open(storage); };
    return;
  }
  if (!is_pytorch_zip(file)) {
    // What is no weights file at all is refused for what it is.
    fail(Failure::damaged, "it is {}, and not what torch.save writes", read_input(file, ".").format);
  }
  ZipArchive* archive = file.zip();
  const std::string root = torch_root_folder(*archive);
  const bool big_endian = is_big_endian(*archive, root);
  const StoragePtr pickled = archive->open(*archive->find(root + std::string(pickle_record)));
  pickled->check({});
  Cursor cursor(pickled);
  pickle = unpickle(graph, cursor);
  open = [this, archive, root, big_endian](const Node& node) {
    TorchStorage storage = open_by_id(graph, node, [&](const std::string& key) {
      const ZipEntry* entry = archive->find(root + "data/" + key);
      return entry == nullptr ? nullptr : archive->open(*entry);
    });
    storage.big_endian = big_endian;
    return storage;
  };
}

}  // namespace weightport
