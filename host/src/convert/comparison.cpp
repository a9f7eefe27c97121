#include "convert/comparison.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "arithmetic/packed.hpp"
#include "convert/values.hpp"
#include "engine/digests.hpp"
#include "output/write.hpp"
#include "remote/inputs.hpp"

namespace weightport {
namespace {

// Some of one side's tensors.
struct Chosen {
  std::vector<const TensorSpec*> infos;
  std::vector<Expression> values;

  void add(const TensorSpec& info, Expression value) {
    infos.push_back(&info);
    values.push_back(std::move(value));
  }
};

bool has_any(const NonFinite& counts) { return counts.nans + counts.infinities > 0; }

bool are_comparable(DType a, DType b) {
  const auto is_real = [](DType dtype) {
    return dtype != DType::c64 && (!is_packed(dtype) || is_decodable(dtype));
  };
  return a == b || (is_real(a) && is_real(b));
}

// Tensors of one packed dtype are compared as bytes first, and decoded only to measure how they differ.
std::vector<Discrepancy> compare_chosen(std::span<Expression> a, std::span<Expression> b, Tolerance tolerance,
                                        Workers& workers) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype == b[i].dtype) continue;
    a[i] = as_numbers(std::move(a[i]));
    b[i] = as_numbers(std::move(b[i]));
  }
  std::vector<Discrepancy> errors = compare_values(a, b, tolerance, workers);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const DType dtype = a[i].dtype;
    if (errors[i].elements == 0 || !is_packed(dtype) || !gives_numbers(dtype)) continue;
    const Expression ours = as_numbers(a[i]);
    const Expression theirs = as_numbers(b[i]);
    errors[i] = compare_values({&ours, 1}, {&theirs, 1}, tolerance, workers).front();
    if (tolerance.is_exact() && errors[i].elements == 0) errors[i] = {.elements = 1, .first = 0};
  }
  return errors;
}

Differences::Pair pair_of(const std::string& prefix, TensorSpec a, const TensorSpec& b) {
  a.name = prefix + a.name;
  return {std::move(a), b};
}

void add_values(const Chosen& a, const Chosen& b, const std::vector<Discrepancy>& errors, Tolerance tolerance,
                const std::string& prefix, Differences& found) {
  for (std::size_t i = 0; i < errors.size(); ++i) {
    const Discrepancy& error = errors[i];
    found.max_abs = std::max(found.max_abs, error.max_abs);
    found.max_rel = std::max(found.max_rel, error.max_rel);
    const auto add_to = [&](std::vector<Differences::Pair>& list) {
      list.emplace_back(pair_of(prefix, *a.infos[i], *b.infos[i])).values = error;
    };
    if (has_any(error.in_a) || has_any(error.in_b)) add_to(found.non_finite);
    if (error.elements > 0 || (tolerance.is_exact() && a.infos[i]->dtype != b.infos[i]->dtype))
      add_to(found.different);
  }
}

// Digests find the candidates for a tensor that is equal under another name, and its bytes confirm one.
void add_unmatched(const Chosen& a, const Chosen& b, const std::string& prefix, Workers& workers,
                   Differences& found) {
  using Likeness = std::tuple<std::uint32_t, DType, Shape>;
  std::multimap<Likeness, std::size_t> candidates;
  std::vector<std::uint32_t> digests(a.values.size());
  if (!a.values.empty() && !b.values.empty()) {
    workers.begin("checksum", total_bytes(a.values) + total_bytes(b.values));
    digests = digests_of(a.values, workers);
    const std::vector<std::uint32_t> theirs = digests_of(b.values, workers);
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
        !is_identical(a.values[i], b.values[twin->second], workers)) {
      found.only_in_a.push_back(prefix + a.infos[i]->name);
      continue;
    }
    found.renamed.emplace_back(prefix + a.infos[i]->name, prefix + b.infos[twin->second]->name);
    paired[twin->second] = true;
    candidates.erase(twin);
  }
  for (std::size_t j = 0; j < paired.size(); ++j) {
    if (!paired[j]) found.only_in_b.push_back(prefix + b.infos[j]->name);
  }
}

Json pair_json(const Differences::Pair& pair) {
  const auto& [a, b, error] = pair;
  const auto describe = [](const TensorSpec& tensor) -> Json {
    return {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  };
  const char* kind = a.dtype == b.dtype ? "values" : "dtype";
  Json json{{"name", a.name},
            {"kind", a.shape == b.shape ? kind : "shape"},
            {"a", describe(a)},
            {"b", describe(b)}};
  if (error) {
    json.update({{"elements", error->elements},
                 {"first", error->elements == 0 ? 0 : error->first},
                 {"max_abs", error->max_abs},
                 {"max_rel", error->max_rel}});
  }
  return json;
}

}  // namespace

bool have_same_bytes(const FilePtr& first, const FilePtr& second, const Monitor& monitor) {
  const Tensor a = tensor_of_bytes(first);
  const Tensor b = tensor_of_bytes(second);
  Workers workers(0, monitor);
  workers.begin("compare", byte_size(a));
  return is_identical(source_of(a), source_of(b), workers);
}

Json differences_json(const Differences& found) {
  Json json{{"same", found.same()},         {"compared", found.compared}, {"only_in_a", found.only_in_a},
            {"only_in_b", found.only_in_b}, {"max_abs", found.max_abs},   {"max_rel", found.max_rel},
            {"renamed", Json::array()},     {"different", Json::array()}, {"non_finite", Json::array()}};
  for (const auto& [a, b] : found.renamed) json["renamed"].push_back({{"a", a}, {"b", b}});
  for (const Differences::Pair& pair : found.different) json["different"].push_back(pair_json(pair));
  for (const Differences::Pair& pair : found.non_finite) {
    for (const auto& [side, counts] :
         {std::pair{"a", pair.values->in_a}, std::pair{"b", pair.values->in_b}}) {
      if (!has_any(counts)) continue;
      json["non_finite"].push_back(
          {{"name", pair.a.name}, {"in", side}, {"nan", counts.nans}, {"inf", counts.infinities}});
    }
  }
  return json;
}

std::vector<std::string> notes_on_metadata(const Weights& a, const Weights& b) {
  if (a.typed_metadata.empty() || b.typed_metadata.empty()) return {};
  std::set<std::string> keys;
  for (const auto& [ours, theirs] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
    for (const auto& [key, value] : ours->typed_metadata) {
      if ((key.starts_with("general.") && key != "general.architecture") ||
          key.starts_with(provenance_prefix))
        continue;
      const auto twin = theirs->typed_metadata.find(key);
      if (twin == theirs->typed_metadata.end() || twin->second != value) keys.insert(key);
    }
  }
  if (keys.empty()) return {};
  return {"their metadata differs in " + quote_some({keys.begin(), keys.end()}, 20)};
}

void compare_tensors(const Plan& a, const Plan& b, Tolerance tolerance, const Monitor& monitor,
                     Differences& found) {
  const std::string prefix = a.name.empty() ? "" : a.name + "/";
  std::unordered_map<std::string_view, std::size_t> unpaired;
  for (std::size_t j = 0; j < b.tensors.size(); ++j) unpaired.emplace(b.tensors[j].name, j);
  Chosen both_a;
  Chosen both_b;
  Chosen only_a;
  Chosen only_b;
  for (std::size_t i = 0; i < a.tensors.size(); ++i) {
    const TensorSpec& ours = a.tensors[i];
    const auto match = unpaired.extract(ours.name);
    if (!match) {
      only_a.add(ours, a.values[i]);
    } else if (const TensorSpec& theirs = b.tensors[match.mapped()];
               theirs.shape != ours.shape || !are_comparable(ours.dtype, theirs.dtype)) {
      found.different.push_back(pair_of(prefix, ours, theirs));
    } else {
      both_a.add(ours, a.values[i]);
      both_b.add(theirs, b.values[match.mapped()]);
    }
  }
  for (std::size_t j = 0; j < b.tensors.size(); ++j) {
    if (unpaired.contains(b.tensors[j].name)) only_b.add(b.tensors[j], b.values[j]);
  }
  found.compared += a.tensors.size() - only_a.infos.size();

  download_files(a.model->weights.files, monitor);
  download_files(b.model->weights.files, monitor);
  Workers workers(threads_for(a.values), monitor);
  workers.begin("compare", total_bytes(both_a.values));
  add_values(both_a, both_b, compare_chosen(both_a.values, both_b.values, tolerance, workers), tolerance,
             prefix, found);
  add_unmatched(only_a, only_b, prefix, workers, found);
  // Where bytes differ, the tensors that hold them say more than a wrong checksum would.
  check_input(a.model->weights.files, found.same() ? both_a.values : std::span<const Expression>(), workers);
  check_input(b.model->weights.files, found.same() ? both_b.values : std::span<const Expression>(), workers);
  workers.report();
}

}  // namespace weightport
