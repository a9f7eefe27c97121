#include "convert/editing.hpp"

#include <algorithm>

#include "conventions/model_folders.hpp"
#include "conventions/tensor_names.hpp"
#include "convert/configs.hpp"
#include "convert/planning.hpp"

namespace weightport {
namespace {

// Only "*" is special, since names hold brackets. The first place for each piece is as good as any later one.
bool matches_pattern(std::string_view pattern, std::string_view name) {
  const std::size_t first = pattern.find('*');
  if (first == pattern.npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, first))) return false;
  name.remove_prefix(first);
  pattern.remove_prefix(first + 1);
  for (std::size_t star = 0; (star = pattern.find('*')) != pattern.npos; pattern.remove_prefix(star + 1)) {
    const std::size_t found = name.find(pattern.substr(0, star));
    if (found == name.npos) return false;
    name.remove_prefix(found + star);
  }
  return name.ends_with(pattern);
}

// A tensor is meant by its name in the file, or by any that a message or a plan may have shown for it.
bool is_meant(const std::string& pattern, const std::string& name, const Model& model, std::size_t wrapped) {
  const std::string& path = model.selection.path;
  const std::string& prefix = model.selection.prefix;
  const std::string plain = name.substr(wrapped);
  return matches_pattern(pattern, name) ||
         matches_pattern(pattern, without_inner_wrappers(plain).value_or(plain)) ||
         (!prefix.empty() && matches_pattern(pattern, prefix + name)) ||
         (!path.empty() && pattern.find('/') != pattern.npos && matches_pattern(pattern, path + "/" + name));
}

void forget_matched(std::vector<std::string>& patterns, const Model& model) {
  const std::size_t wrapped = training_prefix(model.weights.tensors).size();
  std::erase_if(patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(model.weights.tensors, [&](const Tensor& tensor) {
      return is_meant(pattern, tensor.name, model, wrapped);
    });
  });
}

void forget_matched_in_components(std::vector<std::string>& patterns, const Model& pipeline) {
  for (const std::string& name : model_components(pipeline)) {
    if (!drops_component(patterns, name)) forget_matched(patterns, *open_subfolder(pipeline, {.path = name}));
  }
  for (const auto& component : pipeline_components(read_config(*pipeline.weights.source, pipeline_index)))
    std::erase(patterns, component.name + "/*");
}

}  // namespace

bool drops_component(const std::vector<std::string>& patterns, const std::string& component) {
  return std::ranges::count(patterns, component + "/*") > 0;
}

ModelPtr without_tensors(const ModelPtr& model, const std::vector<std::string>& patterns) {
  if (patterns == model->selection.drop) return model;
  std::vector<std::string> unmatched = patterns;
  forget_matched(unmatched, *model);
  if (is_pipeline(*model)) forget_matched_in_components(unmatched, *model);
  if (!unmatched.empty()) {
    fail(Failure::misfit, "--drop {} matches no tensor. A pattern is a whole name, in which * is any text",
         quote(unmatched.front()));
  }
  Model edited = *model;
  drop_tensors(edited, patterns);
  return std::make_shared<const Model>(std::move(edited));
}

void drop_tensors(Model& model, const std::vector<std::string>& patterns) {
  model.selection.drop = patterns;
  if (patterns.empty() || is_pipeline(model)) return;
  Weights& weights = model.weights;
  const std::size_t wrapped = training_prefix(weights.tensors).size();
  for (const Tensor& tensor : weights.tensors) {
    const auto pattern = std::ranges::find_if(
        patterns, [&](const std::string& each) { return is_meant(each, tensor.name, model, wrapped); });
    if (pattern != patterns.end()) model.dropped.emplace(tensor.name, *pattern);
  }
  std::erase_if(weights.tensors, [&](const Tensor& tensor) { return model.dropped.contains(tensor.name); });
  if (weights.tensors.empty()) fail(Failure::misfit, "--drop leaves none of its tensors");
  std::erase_if(model.aliases, [&](const auto& alias) {
    const bool is_gone = model.dropped.contains(alias.first) || model.dropped.contains(alias.second);
    if (is_gone) weights.metadata.erase(alias.first);
    return is_gone;
  });
}

void list_dropped(Plan& plan) {
  std::vector<Reasoned> dropped;
  dropped.reserve(plan.model->dropped.size() + plan.dropped.size());
  for (const auto& [name, pattern] : plan.model->dropped)
    dropped.push_back({name, "--drop " + quote(pattern)});
  std::ranges::move(plan.dropped, std::back_inserter(dropped));
  plan.dropped = std::move(dropped);
}

}  // namespace weightport
