// Any PyTorch module, given the names and shapes of its Flax twin.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diffusers/names.hpp"
#include "diffusers/transposed.hpp"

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

inline std::string first_of(const std::vector<std::string>& names, size_t most = 1) {
  std::string words = quote(names.front());
  for (size_t i = 1; i < std::min(most, names.size()); ++i) words += ", " + quote(names[i]);
  return names.size() > most ? sentence(words, " and ", names.size() - most, " more") : words;
}

// `transposed` is the setting of that name.
inline Plan fit_to_template(const Tensors& tensors, const Template& goal,
                            const std::optional<std::string>& transposed) {
  const std::set<std::string> named = transposed_weights(tensors, transposed.value_or("none"));
  Plan plan;
  std::vector<std::string> unplaced;
  std::vector<std::string> doubtful;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<Destination> destination = find_destination(name, goal);
    if (!destination) {
      unplaced.push_back(name);
      continue;
    }
    Tensor moved = tensor;
    if (destination->is_kernel)
      moved = named.contains(name) ? transposed_kernel(tensor) : permute(tensor, kernel_axes(tensor.rank()));
    const Shape& wanted = goal.at(destination->name);
    const bool fits_transposed = destination->is_kernel && is_convolution(name, tensor) &&
                                 permute(tensor, transposed_kernel_axes(tensor.rank())).shape() == wanted;
    if (fits_transposed && !transposed) {
      doubtful.push_back(name);
    } else if (moved.shape() != wanted) {
      refuse(quote(name), " would give ", quote(destination->name), " the shape ", moved.shape(),
             ", but the template has ", wanted,
             fits_transposed ? ". If it is a transposed convolution, name it in --set transposed" : "");
    }
    plan.tensors.add(destination->name, moved);
  }

  std::vector<std::string> unfilled;
  for (const auto& [name, shape] : goal) {
    if (!plan.tensors.contains(name)) unfilled.push_back(name);
  }
  if (!unplaced.empty() || !unfilled.empty()) {
    refuse(unplaced.empty() ? "" : "the template has no place for " + first_of(unplaced),
           unplaced.empty() || unfilled.empty() ? "" : "; ",
           unfilled.empty() ? "" : "nothing fills the template's " + first_of(unfilled));
  }
  if (!doubtful.empty()) {
    plan.needs.push_back(
        {"transposed",
         sentence("a transposed convolution would fit the template at ", first_of(doubtful, 8),
                  ". Name those that are, as in transposed='up.*,head.deconv', or say transposed=none")});
  }
  return plan;
}

}  // namespace diffusers
