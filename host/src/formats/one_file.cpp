#include <algorithm>

#include "formats/expansion.hpp"
#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/name_index.hpp"
#include "formats/readers.hpp"
#include "formats/zip/archive.hpp"

namespace weightport {
namespace {

Weights read_zip(const Input& input, const std::string& select) {
  ZipArchive archive(input);
  if (is_pytorch_zip(archive)) return read_pytorch_zip(archive, select);
  if (is_npz(archive)) {
    refuse_selection(select);
    return read_npz(archive);
  }
  std::vector<std::string> names;
  for (const ZipEntry& entry : archive.entries()) names.push_back(entry.name);
  if (names.empty()) fail(Failure::unsupported, "it is an empty zip archive, with no tensors");
  // PyTorch closes its archive even when pickling has failed.
  if (std::ranges::any_of(
          names, [](const std::string& name) { return name.ends_with("/.data/serialization_id"); })) {
    fail(Failure::damaged,
         "it is a PyTorch file with no data.pkl, as a torch.save that failed leaves. Save it again");
  }
  fail(Failure::unsupported, "it is a zip archive of {}, not a PyTorch or npz file. Unpack it first",
       quote_some(names));
}

Weights read_by_content(const Input& input, const std::string& select) {
  switch (identify(*input.bytes)) {
    case Container::safetensors: refuse_selection(select); return read_safetensors(input);
    case Container::zip: return read_zip(input, select);
    case Container::pytorch_legacy: return read_pytorch_legacy(input, select);
    case Container::pickle: return read_pickle(input, select);
    case Container::msgpack: return read_msgpack(input, select);
    case Container::json: break;
  }
  fail(Failure::unsupported, "it is JSON text, not weights");
}

void check_tensors(const std::vector<Tensor>& tensors, std::uint64_t file_size) {
  if (tensors.empty()) fail(Failure::unsupported, "there are no tensors in the file");
  if (const Tensor* twice = NameIndex<Tensor>(tensors).repeated()) {
    fail(Failure::ambiguous,
         "two tensors have the name {}. If they are under different keys, --select can pick one",
         quote(twice->name));
  }
  ExpansionTally tally(file_size);
  for (const Tensor& tensor : tensors) {
    if (!is_utf8(tensor.name)) fail(Failure::unsupported, "the name {} is not UTF-8", quote(tensor.name));
    in_tensor(tensor.name, [&] { tally.add(tensor); });
  }
}

}  // namespace

void refuse_selection(const std::string& select) {
  if (select.empty() || select == ".") return;
  fail(Failure::misfit,
       "--select {}: these tensors are a flat list, with no subtree. To choose by the start of a name, use "
       "--prefix",
       quote(select));
}

Weights read_input(const Input& input, const std::string& select) {
  return in_file(input.name, [&] {
    Weights weights = read_by_content(input, select);
    check_tensors(weights.tensors, input.bytes->size());
    return weights;
  });
}

Weights read_file(std::shared_ptr<const InputFile> file, const std::string& select) {
  Weights weights = read_input({.bytes = file, .name = file->path().string()}, select);
  weights.files.push_back(std::move(file));
  return weights;
}

}  // namespace weightport
