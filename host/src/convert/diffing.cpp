#include "convert/diffing.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "conventions/tensor_names.hpp"
#include "convert/changes.hpp"
#include "convert/comparison.hpp"
#include "convert/dequantising.hpp"
#include "convert/job.hpp"
#include "convert/recognition.hpp"
#include "convert/values.hpp"
#include "engine/statistics.hpp"
#include "engine/stream.hpp"
#include "remote/watch.hpp"

namespace weightport {
namespace {

// A or B, with the plan that gives its tensors as they are compared.
struct DiffSide {
  const char* letter;
  Plan plan;
  bool has_scales = false;
  bool is_quantised = false;

  DiffSide(const char* name, const ModelPtr& model) : letter(name), plan(plan_as_is(model)) {
    Configs configs(model->weights.source, nullptr);
    has_scales = weightport::has_scales(plan, configs);
    is_quantised = has_scales || std::ranges::any_of(plan.tensors, is_packed, &TensorSpec::dtype);
  }

  // GGUF is made to be run, in whatever types.
  bool is_copy() const { return is_quantised || !plan.model->weights.typed_metadata.empty(); }
};

// How many of A's tensors have the name and the shape of one of B's.
std::size_t count_paired(const Plan& a, const Plan& b) {
  const TensorIndex theirs(b.tensors, b.values, "");
  return std::ranges::count_if(a.tensors, [&](const TensorSpec& tensor) {
    const TensorIndex::Entry* twin = theirs.find(tensor.name);
    return twin != nullptr && twin->info->shape == tensor.shape;
  });
}

bool are_all_paired(const Plan& a, const Plan& b) {
  return a.tensors.size() == b.tensors.size() && count_paired(a, b) == a.tensors.size();
}

// Brings two sides to one set of names, where one is a quantised copy. What it does or cannot do is noted.
class Aligner {
 public:
  Aligner(const std::shared_ptr<const Registry>& registry, std::vector<std::string>& notes)
      : registry_(registry), notes_(notes) {}

  void align(DiffSide& a, DiffSide& b) {
    if ((!a.is_copy() && !b.is_copy()) || are_all_paired(a.plan, b.plan)) return;
    for (DiffSide* side : {&a, &b}) {
      if (!side->has_scales) continue;
      std::optional<Plan> plain =
          plan_of(*side, {.target = std::string(as_is), .dequantize = true}, "dequantised");
      if (!plain) continue;
      side->plan = std::move(*plain);
      notes_.push_back(text_of("{} was dequantised", side->letter));
    }
    if (are_all_paired(a.plan, b.plan)) return;
    // The copy's names are those that --keep-dtype takes, so it stays where it is if it can.
    const auto [model, copy] = b.is_copy() ? std::pair(&a, &b) : std::pair(&b, &a);
    const std::string from = layout_of(*model);
    const std::string to = layout_of(*copy);
    if (from.empty() || to.empty() || from == to) return;
    const std::size_t said = notes_.size();
    if (move(*model, to, *copy) || move(*copy, from, *model))
      notes_.erase(notes_.begin() + static_cast<std::ptrdiff_t>(said), notes_.end() - 1);
  }

 private:
  std::string layout_of(const DiffSide& side) const {
    Configs configs(side.plan.model->weights.source, nullptr);
    const Survey survey = survey_model(*registry_, *side.plan.model, {}, configs);
    return survey.candidates.empty() || !is_claim(survey.candidates.front())
               ? ""
               : survey.candidates.front().layout;
  }

  // Each tensor is said to have the dtype that it is stored in, whatever its values are read as.
  std::optional<Plan> plan_of(const DiffSide& side, const Request& request, const std::string& outcome) {
    try {
      Plan plan = plan_job(registry_, side.plan.model, request).plan;
      for (std::size_t i = 0; i < plan.tensors.size(); ++i) plan.tensors[i].dtype = stored_as(plan.values[i]);
      return plan;
    } catch (const Error& error) {
      if (error.kind() == Failure::io) throw;
      const std::string_view why = error.what();
      notes_.push_back(
          text_of("{} could not be {}: {}", side.letter, outcome, why.substr(0, why.find('\n'))));
      return std::nullopt;
    }
  }

  // To F32, which rounds nothing.
  bool move(DiffSide& side, const std::string& layout, const DiffSide& other) {
    const std::string outcome = text_of("taken to {}'s layout, {}", other.letter, layout);
    std::optional<Plan> moved = plan_of(
        side, {.target = layout, .dtype = DType::f32, .inexact = true, .dequantize = side.is_quantised},
        outcome);
    if (!moved || count_paired(*moved, other.plan) <= count_paired(side.plan, other.plan)) return false;
    side.plan = std::move(*moved);
    notes_.push_back(text_of("{} was {}", side.letter, outcome));
    return true;
  }

  const std::shared_ptr<const Registry>& registry_;
  std::vector<std::string>& notes_;
};

// The squares of |a - b| and of |b|.
struct SquaredNorms {
  double error = 0;
  double base = 0;

  double change() const { return error == 0 ? 0 : std::sqrt(error / base); }
};

// Of each tensor whose values differ, by name. B is read again for these alone, so equal files cost no more.
std::unordered_map<std::string_view, SquaredNorms> measure_changes(const Differences& found, const Plan& b,
                                                                   const Monitor& monitor) {
  const TensorIndex theirs(b.tensors, b.values, "");
  std::vector<const Differences::Pair*> pairs;
  std::vector<Expression> values;
  for (const Differences::Pair& pair : found.different) {
    if (!pair.values || pair.values->elements == 0) continue;
    Expression value = theirs.find(pair.b.name)->value();
    if (!gives_numbers(value.dtype)) continue;
    pairs.push_back(&pair);
    values.push_back(as_numbers(std::move(value)));
  }
  std::unordered_map<std::string_view, SquaredNorms> norms;
  if (values.empty()) return norms;
  Workers workers(usable_cores(), monitor);
  workers.begin("measure", total_bytes(values));
  const std::vector<Statistics> all = statistics_of(values, workers);
  workers.report();
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const Discrepancy& own = *pairs[i]->values;
    // The error is of the finite pairs alone, and would be 0 for a tensor that has become all NaN.
    const bool has_diverged = own.in_a.nans != own.in_b.nans || own.in_a.infinities != own.in_b.infinities;
    norms[pairs[i]->b.name] = {has_diverged ? std::numeric_limits<double>::infinity() : own.squared_error,
                               all[i].sum_of_squares()};
  }
  return norms;
}

struct BlockChange {
  std::size_t changed = 0;
  std::vector<std::string_view> frozen;
  std::optional<SquaredNorms> weights;
};

struct ByNumbersInText {
  bool operator()(const std::string& a, const std::string& b) const {
    const int order = strverscmp(a.c_str(), b.c_str());
    return order == 0 ? a < b : order < 0;
  }
};

// A counter's change says nothing of the weights beside it, so integers stay out of a block's figure.
void add_changes(const Differences& found, const Plan& a, const Plan& b, const Monitor& monitor,
                 Json& report) {
  const auto norms = measure_changes(found, b, monitor);
  std::unordered_map<std::string_view, const Differences::Pair*> different;
  for (std::size_t i = 0; i < found.different.size(); ++i) {
    const Differences::Pair& pair = found.different[i];
    different[pair.b.name] = &pair;
    if (const auto own = norms.find(pair.b.name); own != norms.end())
      report["different"][i]["change"] = own->second.change();
  }
  report["blocks"] = Json::array();
  if (std::ranges::none_of(found.different,
                           [](const auto& pair) { return pair.values && pair.values->elements > 0; }))
    return;
  const TensorIndex ours(a.tensors, a.values, "");
  std::map<std::string, BlockChange, ByNumbersInText> blocks;
  for (std::size_t i = 0; i < b.tensors.size(); ++i) {
    const std::string& name = b.tensors[i].name;
    if (ours.find(name) == nullptr) continue;
    BlockChange& block = blocks[std::string(block_of_tensor(name))];
    const auto pair = different.find(name);
    if (pair == different.end() || (pair->second->values && pair->second->values->elements == 0)) {
      block.frozen.emplace_back(name);
      continue;
    }
    ++block.changed;
    const auto own = norms.find(name);
    if (const DType dtype = b.values[i].dtype;
        own == norms.end() || (!is_floating(dtype) && !is_packed(dtype)))
      continue;
    const SquaredNorms before = block.weights.value_or(SquaredNorms());
    block.weights = {before.error + own->second.error, before.base + own->second.base};
  }
  for (const auto& [name, block] : blocks) {
    report["blocks"].push_back({{"name", name},
                                {"changed", block.changed},
                                {"change", block.changed == 0 ? Json(0)
                                           : block.weights    ? Json(block.weights->change())
                                                              : Json()},
                                {"frozen", block.frozen}});
  }
}

}  // namespace

Comparison diff_models(const std::shared_ptr<const Registry>& registry, const ModelPtr& a, const ModelPtr& b,
                       const CompareOptions& options) {
  if (!(options.atol >= 0) || !(options.rtol >= 0))
    fail(Failure::usage, "a tolerance, --atol or --rtol, cannot be negative or NaN");
  std::vector<std::string> notes = notes_on_metadata(a->weights, b->weights);
  const DownloadWatch watch(options.monitor);
  DiffSide ours("A", a);
  DiffSide theirs("B", b);
  Aligner(registry, notes).align(ours, theirs);
  Differences found;
  compare_tensors(ours.plan, theirs.plan, {options.atol, options.rtol}, options.monitor, found);
  Json report = differences_json(found);
  add_changes(found, ours.plan, theirs.plan, options.monitor, report);
  report["notes"] = notes;
  return {found.same(), json_text(report)};
}

}  // namespace weightport
