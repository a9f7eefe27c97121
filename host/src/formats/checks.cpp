#include "formats/checks.hpp"

#include <algorithm>
#include <set>

#include "base/checked.hpp"
#include "formats/expansion.hpp"
#include "formats/faults.hpp"
#include "formats/name_index.hpp"

namespace weightport {

void refuse_selection(const std::string& select) {
  if (select.empty() || select == ".") return;
  fail(Failure::misfit,
       "--select {}: these tensors are a flat list, with no subtree. To choose by the start of a name, use "
       "--prefix",
       quote(select));
}

void check_names(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) fail(Failure::unsupported, "there are no tensors in the file");
  if (const Tensor* twice = NameIndex<Tensor>(tensors).repeated()) {
    fail(Failure::ambiguous,
         "two tensors have the name {}. If they are under different keys, --select can pick one",
         quote(twice->name));
  }
  for (const Tensor& tensor : tensors) {
    if (!is_utf8(tensor.name)) fail(Failure::unsupported, "the name {} is not UTF-8", quote(tensor.name));
  }
}

bool are_all_scalars(const std::vector<Tensor>& tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& tensor) { return tensor.shape.empty(); });
}

std::uint64_t bytes_on_disk(const std::vector<FilePtr>& files) {
  std::uint64_t bytes = 0;
  std::set<const InputFile*> counted;
  for (const FilePtr& file : files) {
    if (counted.insert(&file->on_disk()).second) bytes = checked_add(bytes, file->on_disk().size());
  }
  return bytes;
}

void check_expansion(const std::vector<Tensor>& tensors, std::uint64_t input_size) {
  ExpansionTally tally(input_size);
  for (const Tensor& tensor : tensors) in_tensor(tensor.name, [&] { tally.add(tensor); });
}

}  // namespace weightport
