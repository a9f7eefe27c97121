#include "formats/incomplete.hpp"

#include <algorithm>
#include <sstream>

#include "formats/faults.hpp"
#include "formats/file_names.hpp"
#include "formats/shard_index.hpp"

namespace weightport {
namespace {

// An index that cannot be read says nothing about a file that can.
bool lists_among_others(const FileSource& folder, const std::string& index, const std::string& file) {
  try {
    const ShardIndex read = read_shard_index(*folder.open(index));
    return read.shards.size() > 1 && read.shards.contains(file);
  } catch (const Error&) {
    return false;
  }
}

// A folder may hold a great many unrelated files, so it is listed only for one that is named as a shard.
std::vector<std::string> possible_indexes(const FileSource& folder, const WeightsName& name) {
  std::vector<std::string> indexes;
  if (name.is_shard()) {
    for (const std::string& file : folder.files()) {
      if (const auto other = parse_weights_name(file); other && other->is_index) indexes.push_back(file);
    }
    return indexes;
  }
  for (const std::string_view stem : {"model", "pytorch_model", "diffusion_pytorch_model"}) {
    std::string index = text_of("{}{}.index.json", stem, name.extension);
    if (folder.has(index)) indexes.push_back(std::move(index));
  }
  return indexes;
}

std::string why_shard_is_incomplete(const FileSource& folder, const WeightsName& name) {
  const std::vector<std::string> indexes = possible_indexes(folder, name);
  auto index = std::ranges::find_if(
      indexes, [&](const std::string& file) { return lists_among_others(folder, file, name.file); });
  if (index == indexes.end() && name.is_shard()) {
    index = std::ranges::find_if(
        indexes, [&](const std::string& file) { return parse_weights_name(file)->is_named_like(name); });
  }
  if (index != indexes.end()) {
    return text_of("{} is one shard of several. Give its index, {}, or the folder", quote(name.file),
                   quote(*index));
  }
  if (!name.is_shard()) return "";
  return text_of(
      "{} is one shard of several. Put the others and their index (*.index.json) beside it, and "
      "give the folder",
      quote(name.file));
}

bool has_in_any_form(const FileSource& folder, const std::string& file) {
  return folder.has(file) || folder.has(file + ".gz") || folder.has(file + ".zst");
}

std::string why_part_is_incomplete(const FileSource& folder, const WeightsName& name) {
  if (name.part == 0) {
    std::string second = name.file;
    second[second.rfind('0')] = '1';
    if (!has_in_any_form(folder, second)) return why_parts_are_incomplete(folder, 1);
  }
  return text_of("{} is one of several model-parallel parts. Give the folder that holds them all",
                 quote(name.file));
}

// Megatron and DeepSpeed number a model's tensor-parallel ranks, as in mp_rank_01_model_states.pt.
bool has_other_ranks(const FileSource& folder, const std::string& file) {
  constexpr std::string_view mark = "mp_rank_0";
  const std::size_t at = file.find(mark);
  if (at == std::string::npos || at + mark.size() == file.size()) return false;
  std::string second = file;
  second[at + mark.size()] = '1';
  return file[at + mark.size()] != '0' || has_in_any_form(folder, second);
}

// DeepSpeed saves experts, and a pipeline's layers, in files of their own.
bool has_layers_apart(const FileSource& folder, const std::string& file) {
  constexpr std::string_view ending = "model_states.pt";
  return file.starts_with("mp_rank_") && file.ends_with(ending) &&
         std::ranges::any_of(folder.files(), [&](const std::string& other) {
           return (other.starts_with("layer_") || other.starts_with("expert_")) && other.ends_with(ending);
         });
}

// DCP's HuggingFaceStorageWriter gives each rank a shard-00001-model-00001-of-00001.safetensors.
bool is_one_ranks_shard(const FileSource& folder, const std::string& file) {
  constexpr std::string_view first = "shard-00001-model-";
  if (without_digits(file) != without_digits("shard-1-model-1-of-1.safetensors")) return false;
  return !file.starts_with(first) ||
         has_in_any_form(folder, "shard-00002-model-" + file.substr(first.size()));
}

}  // namespace

std::string why_file_is_incomplete(const FileSource& folder, const std::string& file) {
  if (file.ends_with(".distcp") || file.ends_with("_optim_states.pt")) {
    return text_of("{} holds one rank's pieces of the tensors. Give the folder that holds them all",
                   quote(file));
  }
  const auto name = parse_weights_name(file);
  if (!name) return "";
  if (name->part && name->stem == "consolidated") return why_part_is_incomplete(folder, *name);
  if (has_other_ranks(folder, file)) {
    return text_of("{} holds one rank's slices of the tensors. Join the ranks with the trainer's own script",
                   quote(file));
  }
  if (has_layers_apart(folder, file)) {
    return text_of(
        "{} lacks the layers or experts in the files beside it. Joining them needs the model's code",
        quote(file));
  }
  if (is_one_ranks_shard(folder, file)) {
    return text_of("{} holds one rank's pieces of the tensors. Consolidate the ranks with PyTorch first",
                   quote(file));
  }
  return why_shard_is_incomplete(folder, *name);
}

// Meta's downloads come with a list of their files, each after its MD5.
std::string why_parts_are_incomplete(const FileSource& folder, std::size_t count) {
  std::istringstream words;
  try {
    if (folder.has("checklist.chk")) words.str(read_text(*folder.open("checklist.chk"), 1'000'000));
  } catch (const Error&) {
    return "";
  }
  for (std::string word; words >> word;) {
    if (const auto name = parse_weights_name(word); name && name->part >= count) {
      return text_of("checklist.chk lists the part {}, which is missing. Download it into the same folder",
                     quote(word));
    }
  }
  return "";
}

std::string why_tensors_are_placeholders(const std::vector<Tensor>& tensors) {
  const auto is_placeholder = [](const Tensor& tensor) {
    return tensor.shape.size() == 1 && tensor.shape[0] == 0 && tensor.name.ends_with(".weight");
  };
  const auto first = std::ranges::find_if(tensors, is_placeholder);
  if (first == tensors.end()) return "";
  // Small parameters may be whole on every rank, but then no matrix is.
  const auto is_matrix = [](const Tensor& tensor) {
    return tensor.shape.size() > 1 && tensor.name.ends_with(".weight");
  };
  if (std::ranges::count_if(tensors, is_placeholder) <= std::ranges::count_if(tensors, is_matrix)) return "";
  return text_of(
      "{} and most other weights are empty, as in a state dict that was taken under DeepSpeed's "
      "ZeRO-3. Gather the weights before saving, or give the folder of DeepSpeed's own checkpoint",
      quote(first->name));
}

}  // namespace weightport
