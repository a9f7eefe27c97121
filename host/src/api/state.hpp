// What the handles of the embedding API stand for.
#pragma once

#include <weightport/host.hpp>

#include "base/error.hpp"
#include "output/write.hpp"
#include "registry/registry.hpp"

namespace weightport {

struct Checkpoint::State {
  std::filesystem::path path;  // empty for tensors in memory
  Selection selection;
  Weights weights;

  std::string label() const { return path.empty() ? "the tensors in memory" : path.string(); }
};

struct Host::State {
  Registry registry;
};

struct Conversion::State {
  std::shared_ptr<const Checkpoint::State> input;
  Plan plan;
  std::optional<DType> dtype;  // as requested
  std::string extension;       // the target layout's usual one
  CustomRunner custom;
  std::vector<std::size_t> by_name;  // places in the plan, in the order of their names

  Job job() const { return {input->weights, plan, custom}; }
};

struct Access {
  static const std::shared_ptr<const Checkpoint::State>& state(const Checkpoint& handle) {
    return handle.state_;
  }
  static const Conversion::State& state(const Conversion& handle) { return *handle.state_; }
  static Conversion handle(Conversion::State state) {
    return Conversion(std::make_shared<const Conversion::State>(std::move(state)));
  }
};

// Runs `work`, and sees that a failure names the input and is an Error.
template <class Work>
auto about(const std::string& label, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const Failure kind = error.kind();
    const bool names_its_file = kind == Failure::io || kind == Failure::exists ||
                                kind == Failure::cancelled ||
                                std::string_view(error.what()).starts_with(escape(label));
    if (names_its_file) throw;
    fail(kind, "{}: {}", escape(label), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    fail_io(error.path1().native(), "use this path", error.code().value());
  }
}

// The configuration files beside a checkpoint, whether or not they exist.
std::vector<std::filesystem::path> config_paths(const Checkpoint::State& input);

// A checkpoint's own files, and those that describe it.
std::vector<std::filesystem::path> paths_of(const Checkpoint::State& input);

Json left_out_json(const Weights& weights);
Json detection_json(const Detection& detection);

}  // namespace weightport
