#include "lora/adapter.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "lora/model_choice.hpp"
#include "lora/plain_lora.hpp"
#include "lora/strength.hpp"

namespace lora {
namespace {

Pair checked_pair(const Update& update) {
  const Tensor down = update.require(Role::down);
  const Tensor up = update.require(Role::up);
  constexpr size_t axes_of_a_video_kernel = 5;
  const bool is_layer = down.rank() == 2 || down.rank() == 4 || down.rank() == axes_of_a_video_kernel;
  if (!is_layer || std::ranges::count(down.shape(), 0) > 0) {
    refuse(quote(down.name()), " has shape ", down.shape(),
           ", but [rank, in] or [rank, in, k, k] was expected");
  }
  Shape expected{up.size(0), down.size(0)};
  expected.resize(down.rank(), 1);
  if (up.shape() != expected) {
    refuse(quote(up.name()), " has shape ", up.shape(), ", but ", expected, " was expected beside ",
           quote(down.name()), " of shape ", down.shape());
  }
  return {down, up, static_cast<double>(down.size(0))};
}

// Where rows are split, joined or exchanged, they must be as many as the width makes them.
void check_rows(const Entry& entry) {
  const auto& [down, up, alpha] = entry.pair;
  const Layer& layer = entry.layer;
  std::vector<int64_t> rows = layer.rows_of_parts(down.size(1));
  if (layer.row->swapped == generators::Swapped::always) rows.push_back(2 * down.size(1));
  if (rows.empty()) return;
  const Shape expected{layer.part ? rows[*layer.part] : std::accumulate(rows.begin(), rows.end(), int64_t{0}),
                       down.size(0)};
  if (up.shape() != expected) {
    refuse(quote(up.name()), " has shape ", up.shape(), ", but ", expected, " was expected for a width of ",
           down.size(1));
  }
}

void check_distinct(const std::vector<Entry>& entries) {
  std::map<std::string, const Entry*> by_path;
  for (const Entry& entry : entries) {
    for (const std::string& path : entry.layer.covered()) {
      const Entry* first = by_path.emplace(sentence(entry.component, ".", path), &entry).first->second;
      if (first != &entry)
        refuse(quote(first->update.name()), " and ", quote(entry.update.name()), " are for the same module");
    }
  }
}

}  // namespace

Adapter read_adapter(const Input& input, Plan& plan) {
  Updates updates = read_updates(input);
  for (const Update& update : updates.modules) {
    for (const auto& [role, tensor] : update.tensors) {
      if (const auto kind = other_kind(role))
        refuse(quote(tensor.name()), " belongs to ", *kind, ". It can only be merged, with --lora");
    }
  }
  if (!updates.others.empty()) {
    refuse("no rule accounts for ", quote(updates.others.front().name()),
           ": it does not end as a LoRA's matrices do, such as in '.lora_down.weight' or '.lora_A.weight'",
           ". --drop PATTERN leaves out what is no part of the adapter");
  }
  Adapter adapter;
  for (const Update& update : updates.modules)
    adapter.entries.push_back({update, parse_stem(update.stem), checked_pair(update)});
  const Architecture* model = choose_model(input, adapter.entries, plan);
  if (model == nullptr) return adapter;
  adapter.is_for_a_transformer = model->is_transformer();
  for (Entry& entry : adapter.entries) {
    std::tie(entry.component, entry.layer) = locate(*model, entry.stem).value();
    if (!entry.stem.is_text() || entry.layer.covered().size() > 1) check_rows(entry);
  }
  check_distinct(adapter.entries);
  return adapter;
}

void read_alphas(const Input& input, Adapter& adapter, Plan& plan) {
  Strengths strengths(input);
  std::set<const PeftConfig*> seen;
  std::set<std::string> lost;
  for (Entry& entry : adapter.entries) {
    entry.pair.alpha = strengths.alpha_of(entry.update, entry.pair.rank());
    const PeftConfig& config = strengths.config_of(entry.update);
    if (!seen.insert(&config).second) continue;
    for (const auto& item : config.values.items()) {
      if (is_plain_lora(item.key(), item.value())) continue;
      constexpr size_t longest = 60;
      lost.insert(sentence(config.place, " has ", quote(item.key()), " = ",
                           item.value().dump(-1, ' ', true).substr(0, longest),
                           ", but the output would be loaded as a plain LoRA on the unchanged model"));
    }
  }
  plan.inexact.insert(plan.inexact.end(), lost.begin(), lost.end());
  plan.needs.insert(plan.needs.end(), strengths.needs.begin(), strengths.needs.end());
  plan.warnings.insert(plan.warnings.end(), strengths.warnings.begin(), strengths.warnings.end());
}

}  // namespace lora
