#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "api/verification.hpp"
#include "engine/compare.hpp"
#include "engine/digests.hpp"

namespace weightport {
namespace {

// Some of one side's tensors.
struct Chosen {
  std::vector<const TensorInfo*> infos;
  std::vector<Expression> values;

  void add(const Plan& plan, std::size_t index) {
    infos.push_back(&plan.tensors[index]);
    values.push_back(plan.values[index]);
  }
};

Json difference_of(const TensorInfo& a, const TensorInfo& b) {
  const auto describe = [](const TensorInfo& tensor) -> Json {
    return {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  };
  const char* kind = a.dtype == b.dtype ? "values" : "dtype";
  return {{"name", a.name},
          {"kind", a.shape == b.shape ? kind : "shape"},
          {"a", describe(a)},
          {"b", describe(b)}};
}

void report_values(const Chosen& a, const Chosen& b, const std::vector<Discrepancy>& found, Json& report) {
  double max_abs = 0;
  double max_rel = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Discrepancy& error = found[i];
    max_abs = std::max(max_abs, error.max_abs);
    max_rel = std::max(max_rel, error.max_rel);
    for (const auto& [side, counts] : {std::pair{"a", error.in_a}, std::pair{"b", error.in_b}}) {
      if (counts.nans + counts.infinities == 0) continue;
      report["non_finite"].push_back(
          {{"name", a.infos[i]->name}, {"in", side}, {"nan", counts.nans}, {"inf", counts.infinities}});
    }
    if (error.elements == 0 && a.infos[i]->dtype == b.infos[i]->dtype) continue;
    report["different"]
        .emplace_back(difference_of(*a.infos[i], *b.infos[i]))
        .update({
            {"elements", error.elements},
            {"first", error.elements == 0 ? 0 : error.first},
            {"max_abs", error.max_abs},
            {"max_rel", error.max_rel},
        });
  }
  report["max_abs"] = max_abs;
  report["max_rel"] = max_rel;
}

// Digests find the candidates for a tensor that is equal under another name, and its bytes confirm one.
void report_unmatched(const Chosen& a, const Chosen& b, const CustomRunner& custom, Workers& workers,
                      Json& report) {
  using Likeness = std::tuple<std::uint32_t, DType, Shape>;
  std::multimap<Likeness, std::size_t> candidates;
  std::vector<std::uint32_t> digests(a.values.size());
  if (!a.values.empty() && !b.values.empty()) {
    workers.begin("checksum", total_bytes(a.values) + total_bytes(b.values));
    digests = digests_of(a.values, custom, workers);
    const std::vector<std::uint32_t> theirs = digests_of(b.values, custom, workers);
    for (std::size_t j = 0; j < theirs.size(); ++j) {
      candidates.emplace(Likeness{theirs[j], b.values[j].dtype, b.values[j].shape}, j);
    }
    workers.begin("compare", 0);
  }
  std::vector<bool> paired(b.values.size());
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    const Likeness likeness{digests[i], a.values[i].dtype, a.values[i].shape};
    const auto twin = candidates.lower_bound(likeness);
    if (twin == candidates.end() || twin->first != likeness ||
        !is_identical(a.values[i], b.values[twin->second], custom, workers)) {
      report["only_in_a"].push_back(a.infos[i]->name);
      continue;
    }
    report["renamed"].push_back({{"a", a.infos[i]->name}, {"b", b.infos[twin->second]->name}});
    paired[twin->second] = true;
    candidates.erase(twin);
  }
  for (std::size_t j = 0; j < paired.size(); ++j) {
    if (!paired[j]) report["only_in_b"].push_back(b.infos[j]->name);
  }
}

Json compare_with(const Job& job, const Weights& other, Tolerance tolerance, const Monitor& monitor) {
  const Plan& a = job.plan;
  const Plan b = plan_as_is(other.tensors);
  Json report;
  for (const char* list : {"only_in_a", "only_in_b", "renamed", "different", "non_finite"})
    report[list] = Json::array();

  std::unordered_map<std::string_view, std::size_t> unpaired;
  for (std::size_t j = 0; j < b.tensors.size(); ++j) unpaired.emplace(b.tensors[j].name, j);
  Chosen both_a;
  Chosen both_b;
  Chosen only_a;
  Chosen only_b;
  for (std::size_t i = 0; i < a.tensors.size(); ++i) {
    const auto match = unpaired.extract(a.tensors[i].name);
    if (!match) {
      only_a.add(a, i);
    } else if (const TensorInfo& theirs = b.tensors[match.mapped()];
               theirs.shape != a.tensors[i].shape ||
               (theirs.dtype == DType::c64) != (a.tensors[i].dtype == DType::c64)) {
      report["different"].push_back(difference_of(a.tensors[i], theirs));
    } else {
      both_a.add(a, i);
      both_b.add(b, match.mapped());
    }
  }
  for (std::size_t j = 0; j < b.tensors.size(); ++j) {
    if (unpaired.contains(b.tensors[j].name)) only_b.add(b, j);
  }
  report["compared"] = a.tensors.size() - only_a.infos.size();

  Workers workers(0, monitor);
  workers.begin("compare", total_bytes(both_a.values));
  report_values(both_a, both_b, compare_values(both_a.values, both_b.values, job.custom, tolerance, workers),
                report);
  report_unmatched(only_a, only_b, job.custom, workers, report);
  const bool same = report["different"].empty() && only_a.infos.empty() && only_b.infos.empty();
  report["same"] = same;
  // Where bytes differ, the tensors that hold them say more than a wrong checksum would.
  check_input(job.input, same ? a.values : std::span<const Expression>(), workers);
  check_input(other, same ? b.values : std::span<const Expression>(), workers);
  workers.report();
  return report;
}

}  // namespace

Comparison Conversion::verify(const Checkpoint& output, const Monitor& monitor) const {
  Json report = about(state_->input->label(), [&] {
    return compare_with(state_->job(), Access::state(output)->weights, {}, monitor);
  });
  const Checkpoint::State& written = *Access::state(output);
  about(written.label(), [&] { verify_config(*state_, written.path, report); });
  const Route& route = state_->plan.route;
  report.update({{"family", route.family},
                 {"variant", route.variant},
                 {"source", route.source},
                 {"target", route.target},
                 {"dtype", state_->dtype ? Json(name_of(*state_->dtype)) : Json()}});
  return {report["same"].get<bool>(), json_text(report)};
}

Comparison diff(const Checkpoint& a, const Checkpoint& b, const CompareOptions& options) {
  if (!(options.atol >= 0) || !(options.rtol >= 0))
    fail(Failure::usage, "a tolerance cannot be negative or NaN");
  const Weights& ours = Access::state(a)->weights;
  Json report = compare_with({ours, plan_as_is(ours.tensors), {}}, Access::state(b)->weights,
                             {options.atol, options.rtol}, options.monitor);
  return {report["same"].get<bool>(), json_text(report)};
}

}  // namespace weightport
