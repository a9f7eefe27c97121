#include <algorithm>
#include <map>
#include <unordered_set>

#include "api/state.hpp"
#include "base/installation.hpp"
#include "base/lazy_memory.hpp"
#include "convert/download.hpp"

namespace weightport {
namespace {

// The tensors that lack the prefix are reported by the first part of their names.
void keep_prefix(Weights& weights, std::string prefix) {
  if (prefix.empty()) return;
  const auto has_prefix = [&](const Tensor& tensor) {
    return tensor.name.size() > prefix.size() && tensor.name.starts_with(prefix);
  };
  const std::string given = prefix;
  if (std::ranges::none_of(weights.tensors, has_prefix)) prefix = training_prefix(weights.tensors) + prefix;

  std::map<std::string, std::uint64_t> others;
  std::vector<Tensor> kept;
  for (Tensor& tensor : weights.tensors) {
    if (has_prefix(tensor)) {
      tensor.name.erase(0, prefix.size());
      kept.push_back(std::move(tensor));
    } else {
      const auto common = std::ranges::mismatch(tensor.name, prefix).in1 - tensor.name.begin();
      const std::size_t separator = tensor.name.find_first_of("./", static_cast<std::size_t>(common));
      ++others[separator == std::string::npos ? tensor.name : tensor.name.substr(0, separator + 1)];
    }
  }
  if (kept.empty()) {
    std::vector<std::string> starts;
    starts.reserve(others.size());
    for (const auto& other : others) starts.push_back(other.first);
    fail(Failure::misfit, "no tensor's name starts with the prefix {}. They start with {}", quote(given),
         quote_some(starts, 8));
  }
  for (const auto& [name, count] : others) weights.left_out.push_back({name, count});
  weights.tensors = std::move(kept);
  weights.parts = 0;
}

Tensor view_of(MemoryTensor memory) {
  Shape strides = memory.strides.empty() ? row_major_strides(memory.info.shape) : std::move(memory.strides);
  const std::uint64_t reach = reach_of(memory.info.dtype, memory.info.shape, strides);
  auto provide = [name = memory.info.name, data = memory.data, fetch = std::move(memory.fetch)] {
    const void* bytes = data == nullptr && fetch ? fetch() : data;
    if (bytes == nullptr) fail(Failure::usage, "{} was given without its data", quote(name));
    return static_cast<const std::byte*>(bytes);
  };
  return {std::move(memory.info), std::move(strides),
          std::make_shared<LazyMemory>(reach, std::move(provide))};
}

Weights weights_in_memory(std::vector<MemoryTensor> tensors) {
  if (tensors.empty()) fail(Failure::usage, "there are no tensors");
  Weights weights{.format = "memory"};
  weights.tensors.reserve(tensors.size());
  std::unordered_set<std::string> names;
  for (MemoryTensor& tensor : tensors) {
    const std::string name = tensor.info.name;
    if (!is_utf8(name) || !names.insert(name).second) {
      fail(Failure::usage, "the name {} is not UTF-8, or is given twice", quote(name));
    }
    try {
      weights.tensors.push_back(view_of(std::move(tensor)));
    } catch (const Error& error) {
      fail(Failure::usage, "{}: {}", quote(name), error.what());
    }
  }
  return weights;
}

}  // namespace

std::string_view version() { return host_version(); }

std::string printable(std::string_view text) { return escape(text); }

Checkpoint Checkpoint::open(const std::string& source, const OpenOptions& options) {
  State state{.path = is_url(source) ? download(source, options.select, options.monitor)
                                     : std::filesystem::path(source),
              .selection = {options.select, options.prefix}};
  if (source.empty()) fail(Failure::usage, "the input's path is empty");
  about(state.label(), [&] {
    state.weights = read_weights(state.path, options.select);
    keep_prefix(state.weights, options.prefix);
  });
  return Checkpoint(std::make_shared<const State>(std::move(state)));
}

Checkpoint Checkpoint::from_memory(std::vector<MemoryTensor> tensors, const OpenOptions& options) {
  State state{.selection = {.prefix = options.prefix}};
  about(state.label(), [&] {
    if (!options.select.empty()) fail(Failure::usage, "they have no subtrees to select. Use a prefix");
    state.weights = weights_in_memory(std::move(tensors));
    keep_prefix(state.weights, options.prefix);
  });
  return Checkpoint(std::make_shared<const State>(std::move(state)));
}

std::vector<TensorInfo> Checkpoint::tensors() const {
  return {state_->weights.tensors.begin(), state_->weights.tensors.end()};
}

std::vector<std::filesystem::path> config_paths(const Checkpoint::State& input) {
  if (input.weights.files.empty()) return {};
  const std::filesystem::path folder = input.weights.files.front()->path().parent_path();
  return {folder / "config.json", folder / "params.json"};
}

std::vector<std::filesystem::path> paths_of(const Checkpoint::State& input) {
  std::vector<std::filesystem::path> paths = config_paths(input);
  paths.push_back(input.path);
  for (const auto& file : input.weights.files) paths.push_back(file->path());
  return paths;
}

Json left_out_json(const Weights& weights) {
  Json list = Json::array();
  for (const LeftOut& item : weights.left_out)
    list.push_back({{"name", item.name}, {"tensors", item.tensors}});
  return list;
}

}  // namespace weightport
