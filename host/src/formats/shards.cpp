#include "formats/shards.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/file_names.hpp"
#include "formats/identify.hpp"
#include "formats/incomplete.hpp"
#include "formats/limits.hpp"
#include "formats/name_index.hpp"
#include "formats/shard_index.hpp"
#include "tensor/same_values.hpp"

namespace weightport {
namespace {

void check_all_present(const ShardIndex& index, const FileSource& folder) {
  std::vector<std::string> missing = index.files();
  std::erase_if(missing, [&](const std::string& shard) { return folder.has(shard); });
  if (!missing.empty()) {
    fail(Failure::damaged, "{} of its {} shards {} missing: {}. Download the rest into the same folder",
         missing.size(), index.shards.size(), missing.size() == 1 ? "is" : "are", quote_some(missing));
  }
}

[[noreturn]] void fail_omitted(const std::string& shard) {
  fail(Failure::damaged,
       "the index leaves out the shard {}, which lies beside it. Are they from different saves?",
       quote(shard));
}

// Shards' names tell how many there are. A set counts from 1, or from 0 to either N - 1 or N.
void check_none_omitted(const ShardIndex& index, const FileSource& folder) {
  std::set<std::tuple<std::string, std::string, std::size_t>> seen;
  for (const auto& listed : index.shards) {
    const auto shard = parse_weights_name(listed.first);
    if (!shard || !shard->is_shard()) continue;
    if (!seen.emplace(shard->stem, shard->extension, shard->shard_count).second) continue;
    const bool counts_from_zero = shard->shard == 0;
    for (std::size_t number = 0; number <= shard->shard_count; ++number) {
      const std::string name = renumbered(*shard, number);
      if (index.shards.contains(name)) continue;
      if (folder.has(name)) fail_omitted(name);
      if (number != (counts_from_zero ? shard->shard_count : 0)) {
        fail(Failure::damaged,
             "the shard {} is missing, from the folder and from the index. Download both again or, if it was "
             "removed on purpose, renumber the others",
             quote(name));
      }
    }
  }
}

// Some libraries number their shards without saying of how many, as in layers-3.safetensors.
void check_no_sibling_omitted(const ShardIndex& index, const FileSource& folder) {
  std::set<std::string> series;
  for (const auto& listed : index.shards) {
    const auto shard = parse_weights_name(listed.first);
    if (shard && !shard->is_shard() && without_digits(shard->file) != shard->file)
      series.insert(without_digits(shard->file));
  }
  for (const std::string& file : series.empty() ? std::vector<std::string>() : folder.files()) {
    if (!index.shards.contains(file) && without_digits(file) != file && series.contains(without_digits(file)))
      fail_omitted(file);
  }
}

void check_has_listed(const std::string& shard, const std::vector<std::string>& listed,
                      const std::vector<Tensor>& found) {
  const NameIndex<Tensor> present(found);
  std::vector<std::string> lacking;
  std::ranges::copy_if(listed, std::back_inserter(lacking),
                       [&](const std::string& name) { return present.find(name) == nullptr; });
  if (lacking.empty()) return;
  std::ranges::sort(lacking);
  fail(Failure::damaged, "the shard {} lacks {}, which the index puts there. Are they from different saves?",
       quote(shard), quote_some(lacking));
}

// `ends` has the number of tensors up to the end of each file.
void drop_equal_copies(Weights& whole, const std::vector<std::size_t>& ends) {
  const auto file_of = [&](const Tensor* tensor) {
    const auto place = static_cast<std::size_t>(tensor - whole.tensors.data());
    return quote(
        whole.files.at(std::ranges::upper_bound(ends, place) - ends.begin())->path().filename().native());
  };
  const auto copies = NameIndex<Tensor>(whole.tensors).copies();
  for (const auto& [first, copy] : copies) {
    if (!have_same_values(*first, *copy)) {
      fail(Failure::ambiguous, "{} is in both {} and {}, and is not the same. Are they from different saves?",
           quote(first->name), file_of(first), file_of(copy));
    }
  }
  if (copies.empty()) return;
  for (const auto& [first, copy] : copies) whole.tensors[copy - whole.tensors.data()].storage = nullptr;
  std::erase_if(whole.tensors, [](const Tensor& tensor) { return !tensor.storage; });
}

// The plain values are the first file's, and so is a metadata entry on which files disagree.
void merge(Weights& whole, Weights next) {
  if (whole.files.empty()) {
    whole = std::move(next);
    return;
  }
  std::ranges::move(next.tensors, std::back_inserter(whole.tensors));
  std::ranges::move(next.left_out, std::back_inserter(whole.left_out));
  std::ranges::move(next.files, std::back_inserter(whole.files));
  whole.metadata.merge(next.metadata);
  for (auto& entry : next.module_metadata.items()) {
    whole.module_metadata.emplace(entry.key(), std::move(entry.value()));
  }
  std::vector<std::string> globals;
  std::ranges::set_union(whole.globals, next.globals, std::back_inserter(globals));
  whole.globals = std::move(globals);
}

// All that is kept of a file counts towards the limits that the files share.
Weights read_one_of_several(const FilePtr& file, const std::string& select, TensorTally& tally) {
  Weights weights = read_input({.bytes = file, .name = file->path()}, select);
  weights.files.push_back(file);
  in_file(file->path().native() + ", with the files before it", [&] {
    for (const Tensor& tensor : weights.tensors) tally.add(tensor);
    for (const LeftOut& item : weights.left_out) tally.add(item.name);
    for (const std::string& name : weights.globals) tally.add(name);
  });
  return weights;
}

}  // namespace

void check_joint_expansion(const Weights& whole) {
  check_expansion(whole.tensors, bytes_on_disk(whole.files));
}

Weights read_shards(const FileSource& folder, const FilePtr& index_file) {
  const std::string& name = index_file->path().native();
  const ShardIndex index = in_file(name, [&] { return read_shard_index(*index_file); });
  in_file(name, [&] {
    check_all_present(index, folder);
    check_none_omitted(index, folder);
    check_no_sibling_omitted(index, folder);
  });

  Weights whole;
  TensorTally tally;
  std::vector<std::size_t> ends;
  for (const auto& listed : index.shards) {
    Weights shard = read_one_of_several(folder.open(listed.first), "", tally);
    in_file(name, [&] { check_has_listed(listed.first, listed.second, shard.tensors); });
    merge(whole, std::move(shard));
    ends.push_back(whole.tensors.size());
  }
  in_file(name, [&] {
    check_joint_expansion(whole);
    drop_equal_copies(whole, ends);
  });
  whole.consulted.push_back(index_file);
  return whole;
}

Weights read_parts(const FileSource& folder, const std::vector<std::string>& parts,
                   const std::string& select) {
  Weights whole;
  TensorTally tally;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Weights part = read_one_of_several(folder.open(parts[number]), select, tally);
    const std::string prefix = text_of("part.{}.", number);
    for (Tensor& tensor : part.tensors) tensor.name = prefix + tensor.name;
    for (LeftOut& left_out : part.left_out) left_out.name.insert(0, prefix);
    part.module_metadata = nullptr;  // no module has these names
    merge(whole, std::move(part));
  }
  in_file(folder.path().native(), [&] { check_joint_expansion(whole); });
  whole.parts = static_cast<unsigned>(parts.size());
  whole.incomplete = why_parts_are_incomplete(folder, parts.size());
  return whole;
}

}  // namespace weightport
