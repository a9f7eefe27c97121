// The three formats that are built on a pickle. They differ in where a PyTorch storage's bytes are.
#include <algorithm>
#include <map>

#include "base/checked.hpp"
#include "formats/bytes/storages.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/pickle/numpy_arrays.hpp"
#include "formats/pickle/torch_tensors.hpp"
#include "formats/pickle/unpickle.hpp"
#include "formats/readers.hpp"
#include "formats/tree/find_weights.hpp"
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

// Without torch.save, a storage pickles itself as a whole legacy file in a bytes object.
StoragePtr embedded_file(const Node& storage, const std::string& file_name) {
  if (storage.callable.global() != "torch.storage._load_from_bytes") {
    fail(Failure::damaged,
         "its storage is not in the file. If this is the data.pkl of a PyTorch file that was "
         "unpacked, give the original file");
  }
  return pickled_bytes(storage.arguments[0], std::nullopt, file_name);
}

TorchStorage only_storage_in(Graph& graph, const StoragePtr& file) {
  const LegacyFile embedded(graph, file);
  const Node* id = embedded.contents().root.node();
  if (id == nullptr) fail(Failure::damaged, "it has no storage");
  return embedded.open(*id);
}

Weights weights_in(Graph& graph, const Pickle& pickle, std::string_view format, const OpenStorage& open,
                   const Input& input, const std::string& select) {
  const TreeRules rules{.separator = format == "pickle" ? '/' : '.', .tensor_of = [&](const Node& node) {
                          return pickled_tensor(graph, node, open, input.name);
                        }};
  Weights weights = find_weights(graph, pickle.root, rules, select);
  weights.format = format;
  for (const std::string_view name : pickle.globals) {
    weights.globals.push_back(is_utf8(name) ? std::string(name) : escape(name));
  }
  return weights;
}

constexpr std::string_view pickle_record = "data.pkl";

bool is_pickle_record(const ZipEntry& entry) {
  return entry.name == pickle_record || entry.name.ends_with("/data.pkl");
}

// With its slash.
std::string root_folder_of(const ZipArchive& archive) {
  std::vector<std::string> found;
  for (const ZipEntry& entry : archive.entries()) {
    if (is_pickle_record(entry)) found.push_back(entry.name);
  }
  if (found.size() != 1) {
    fail(Failure::ambiguous, "the archive holds several checkpoints: {}", quote_some(found));
  }
  return found[0].substr(0, found[0].size() - pickle_record.size());
}

bool is_big_endian(ZipArchive& archive, const std::string& root) {
  const ZipEntry* entry = archive.find(root + "byteorder");
  if (entry == nullptr) return false;
  const std::string order = read_bytes(*archive.open(*entry), 0, std::min<std::uint64_t>(entry->size, 16));
  if (order != "little" && order != "big") fail(Failure::damaged, "{} is no byte order", quote(order));
  return order == "big";
}

}  // namespace

bool is_pytorch_zip(const ZipArchive& archive) {
  return std::ranges::any_of(archive.entries(), is_pickle_record);
}

Weights read_pytorch_zip(ZipArchive& archive, const std::string& select) {
  const std::string root = root_folder_of(archive);
  if (archive.find(root + "constants.pkl") != nullptr) {
    fail(Failure::unsupported,
         "it is a TorchScript archive, which holds a program. Save its weights with "
         "torch.save(torch.jit.load(FILE).state_dict(), OUTPUT)");
  }
  const bool big_endian = is_big_endian(archive, root);
  const StoragePtr pickled = archive.open(*archive.find(root + std::string(pickle_record)));
  pickled->check({});

  Graph graph;
  Cursor cursor(pickled);
  const Pickle pickle = unpickle(graph, cursor);
  const SavedUnder saved_under = [&](const std::string& key) {
    const ZipEntry* entry = archive.find(root + "data/" + key);
    return entry == nullptr ? nullptr : archive.open(*entry);
  };
  const OpenStorage open = [&](const Node& node) {
    TorchStorage storage = open_by_id(graph, node, saved_under);
    storage.big_endian = big_endian;
    return storage;
  };
  return weights_in(graph, pickle, "pytorch", open, archive.input(), select);
}

Weights read_pytorch_legacy(const Input& input, const std::string& select) {
  Graph graph;
  const LegacyFile file(graph, input.bytes);
  const OpenStorage open = [&](const Node& node) { return file.open(node); };
  return weights_in(graph, file.contents(), "pytorch-legacy", open, input, select);
}

Weights read_pickle(const Input& input, const std::string& select) {
  Graph graph;
  Cursor cursor(input.bytes);
  const Pickle pickle = unpickle(graph, cursor);
  if (cursor.remaining() > 0 && cursor.byte() == 0x80) {
    fail(Failure::ambiguous,
         "it holds several pickles, one after another. Save the weights in a file of their own");
  }
  // Bytes objects do not overlap, so only storages that share one can come to more than the file.
  std::map<const Node*, TorchStorage> opened;
  std::uint64_t opened_bytes = 0;
  const OpenStorage open = [&](const Node& node) {
    TorchStorage& storage = opened[&node];
    if (!storage.bytes) {
      const StoragePtr file = embedded_file(node, input.name);
      opened_bytes += file->size();
      check_expansion("storages", opened_bytes, input.bytes->size());
      storage = only_storage_in(graph, file);
    }
    return storage;
  };
  return weights_in(graph, pickle, "pickle", open, input, select);
}

}  // namespace weightport
