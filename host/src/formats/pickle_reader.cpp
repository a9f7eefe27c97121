// What torch.save and pickle.dump write.
#include <map>

#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/limits.hpp"
#include "formats/pickle/numpy_arrays.hpp"
#include "formats/pickle/pickled_weights.hpp"
#include "formats/pickle/torch_file.hpp"
#include "formats/pytorch_writer.hpp"

namespace weightport {
namespace {

// Without torch.save, a storage pickles itself as a whole legacy file in a bytes object.
StoragePtr embedded_file(const Node& storage, const std::string& file_name) {
  if (storage.callable.global() != "torch.storage._load_from_bytes") {
    fail(Failure::damaged,
         "its storage is not in the file. If this is the data.pkl of a PyTorch file that was "
         "unpacked, give the original file");
  }
  return pickled_bytes(storage.arguments[0], std::nullopt, file_name);
}

Weights read_pytorch(Probe& file, const std::string& select) {
  TorchFile saved(file);
  return pickled_weights(saved.graph, saved.pickle, '.', saved.open, file.input(), select);
}

Weights read_pickle(Probe& file, const std::string& select) {
  const Input& input = file.input();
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
      const StoragePtr embedded = embedded_file(node, input.name);
      opened_bytes += embedded->size();
      check_expansion("storages", opened_bytes, input.bytes->size());
      storage = only_storage_in(graph, embedded);
    }
    return storage;
  };
  return pickled_weights(graph, pickle, '/', open, input, select);
}

}  // namespace

extern constexpr Format pytorch_format{.name = "pytorch",
                                       .extensions = {".pth", ".pt", ".bin"},
                                       .read_only_extensions = {".ckpt", ".pth.tar"},
                                       .is_file = is_pytorch_zip,
                                       .read_file = read_pytorch,
                                       .writer = lay_out_pytorch,
                                       .keeps_wrapper = true};

extern constexpr Format pytorch_legacy_format{
    .name = "pytorch-legacy", .is_file = is_pytorch_legacy, .read_file = read_pytorch};

extern constexpr Format pickle_format{.name = "pickle",
                                      .read_only_extensions = {".pkl", ".pickle", ".pystate"},
                                      .is_file = is_pickle,
                                      .read_file = read_pickle};

}  // namespace weightport
