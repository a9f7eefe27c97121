#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "formats/file_source.hpp"
#include "formats/typed_metadata.hpp"
#include "tensor/tensor.hpp"

namespace weightport {

inline constexpr std::string_view provenance_prefix = "weightport.";

// Something in the input that is not among the weights: an optimizer, an epoch, a configuration.
struct LeftOut {
  std::string name;
  std::uint64_t tensors = 0;  // how many it holds
};

// The weights that were found in a file or folder, with what stood around them.
struct Weights {
  std::string format;  // a name from the table of formats, or "memory"
  // At least one, with unique UTF-8 names, each within its storage, in the input's order.
  std::vector<Tensor> tensors;
  std::string found_under;  // the keys that lead to the weights, joined by "."; empty for the whole tree
  std::vector<LeftOut> left_out;
  std::map<std::string, std::string> metadata;  // a safetensors header's, or a GGUF file's provenance
  TypedMetadata typed_metadata;
  // A state dict's `_metadata`, by which PyTorch's modules tell the version that saved them; or null.
  Json module_metadata;
  Json values = Json::object();      // the small plain values that were left out, by name
  std::vector<std::string> globals;  // the Python names in a pickle, sorted
  // The number of model-parallel parts, or 0. Part K's names start with "part.K.", from K = 0.
  unsigned parts = 0;
  // Why these are only a piece of a model, if they are. They may be looked at; see require_whole.
  std::string incomplete;

  FileSourcePtr source;            // the folder that was given, or that holds the file; null for memory
  std::vector<FilePtr> files;      // every file that a tensor is read from
  std::vector<FilePtr> consulted;  // the others that were read to find them: an index, a config.json
};

// Opens a file, a shard index or a folder, choosing the reader by content. `select` is as in OpenOptions.
// Every error names the file.
Weights read_weights(const std::filesystem::path& path, const std::string& select);
Weights read_weights(const FileSourcePtr& folder, const std::string& select);

// Both kinds of metadata as one object, with long values in brief.
Json brief_metadata(const Weights& weights);

// Refuses a piece of a model, such as one shard. Whatever converts the weights calls this first.
void require_whole(const Weights& weights);

// Those of `files` and `consulted`, none of which may be overwritten.
std::vector<std::filesystem::path> paths_read(const Weights& weights);

// The entries for the modules under a prefix of the tensors' names, without it.
Json module_metadata_under(const Json& module_metadata, std::string_view prefix);

// The names that safetensors' save_model noted in the header instead of writing a shared tensor again,
// each with the name under which it is written.
std::map<std::string, std::string> shared_names(const Weights& weights);

}  // namespace weightport
