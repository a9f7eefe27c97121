// Any PyTorch module, given the names and shapes of its Flax twin.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diffusers/names.hpp"

namespace diffusers {

using Template = std::map<std::string, Shape>;

// By name and never by shape, since a square matrix fits both ways.
inline std::vector<std::string> parameter_candidates(const std::string& parameter) {
  if (parameter == "weight") return {"weight", "scale", "embedding", "kernel"};
  if (parameter == "gamma") return {"gamma", "scale", "weight"};
  if (parameter == "beta") return {"beta", "bias"};
  return {parameter};
}

// `module` is empty or ends in '/'.
inline std::vector<std::string> module_candidates(const std::string& module) {
  std::vector<std::string> candidates{module};
  for (const Projection& each : vae_projections) {
    const std::string last = flax_path(each.current) + '/';
    if (('/' + module).ends_with('/' + last)) {
      candidates.push_back(sentence(module.substr(0, module.size() - last.size()), each.older, "/"));
    }
  }
  return candidates;
}

struct Destination {
  std::string name;
  bool is_kernel;
};

inline std::optional<Destination> find_destination(const std::string& name, const Template& goal) {
  const std::string path = flax_path(name);
  const size_t module_length = path.rfind('/') + 1;
  const std::string parameter = path.substr(module_length);
  for (const std::string& module : module_candidates(path.substr(0, module_length))) {
    for (const std::string& candidate : parameter_candidates(parameter)) {
      if (goal.contains(module + candidate)) {
        return Destination{module + candidate, parameter == "weight" && candidate == "kernel"};
      }
    }
  }
  return std::nullopt;
}

inline std::string first_of(const std::vector<std::string>& names) {
  return quote(names.front()) + (names.size() > 1 ? sentence(" and ", names.size() - 1, " more") : "");
}

inline Tensors fit_to_template(const Tensors& tensors, const Template& goal) {
  Tensors out;
  std::vector<std::string> unplaced;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<Destination> destination = find_destination(name, goal);
    if (!destination) {
      unplaced.push_back(name);
      continue;
    }
    const Tensor moved = destination->is_kernel ? permute(tensor, kernel_axes(tensor.rank())) : tensor;
    if (const Shape& wanted = goal.at(destination->name); moved.shape() != wanted) {
      refuse(quote(name), " would give ", quote(destination->name), " the shape ", moved.shape(),
             ", but the template has ", wanted);
    }
    out.add(destination->name, moved);
  }

  std::vector<std::string> unfilled;
  for (const auto& [name, shape] : goal) {
    if (!out.contains(name)) unfilled.push_back(name);
  }
  if (unplaced.empty() && unfilled.empty()) return out;
  refuse(unplaced.empty() ? "" : "the template has no place for " + first_of(unplaced),
         unplaced.empty() || unfilled.empty() ? "" : "; ",
         unfilled.empty() ? "" : "nothing fills the template's " + first_of(unfilled));
}

// A transposed convolution stores its channels the other way round, which shows only if their counts differ.
inline std::vector<std::string> doubtful_kernel_notes(const Tensors& tensors, const Template& goal) {
  std::vector<std::string> doubtful;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<Destination> destination = find_destination(name, goal);
    const Shape& shape = tensor.shape();
    if (destination && destination->is_kernel && shape.size() > 2 && shape[0] == shape[1]) {
      doubtful.push_back(name);
    }
  }
  if (doubtful.empty()) return {};
  return {"taken for plain convolutions: " + first_of(doubtful) +
          ". With as many inputs as outputs, a transposed one looks the same, and would be wrong"};
}

}  // namespace diffusers
