#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/detail/crossing.hpp>
#include <weightport/sdk/plan.hpp>
#include <weightport/sdk/rules.hpp>

namespace weightport::sdk {

// A checked input in the hub layout, and what its names and shapes told.
class Model {
 public:
  Tensors tensors;  // by the hub's names; may be changed before it is written

  int64_t size(const Dim& dim) const { return sizes_.value(dim); }

  // How many values an index takes: count("n"), or count("s=2,b") for {b} inside {s} = 2.
  int64_t count(const std::string& index) const { return counts_.contains(index) ? counts_.at(index) : 0; }

  bool is(const std::string& variant) const { return variants_.contains(variant) && variants_.at(variant); }

 private:
  friend class Tables;

  detail::Sizes sizes_;
  std::map<std::string, int64_t> counts_;
  Variants variants_;
  detail::Held held_;
};

// A family's rule tables, one for each layout but the hub. They compose into any route, and refuse a stray,
// missing or misshapen tensor by the input's own name. Build them in plan, where they cost nothing to others.
class Tables {
 public:
  Tables(std::string hub, const std::vector<std::pair<std::string, Rules>>& layouts) : hub_(std::move(hub)) {
    if (layouts.empty()) detail::misuse("there is no rule table");
    first_ = layouts.front().first;
    for (const auto& [layout, rules] : layouts) {
      if (layout == hub_ || tables_.contains(layout)) detail::misuse(quote(layout), " is stated twice");
      detail::Table& table = tables_[layout];
      for (const detail::Statement& statement : rules.statements())
        table.push_back(detail::checked(statement));
    }
  }

  // From the input's source layout to its target.
  Plan convert(const Input& input) const { return write(input, read(input)); }

  // The first half of `convert`, for a plugin that needs the sizes or changes a tensor on the way.
  Model read(const Input& input) const { return read(input, input.tensors()); }

  // `tensors` are the input's after some tidying. `variants` settles those that names cannot tell.
  Model read(const Input& input, const Tensors& tensors, const Variants& variants = {}) const {
    const std::string source = input.source();
    const std::string target = input.target();
    // The hub has no table of its own, and is checked against its side of another.
    const bool is_hub = source == hub_;
    const std::string& checked_by = !is_hub ? source : target != hub_ ? target : first_;
    const detail::Reading reading(table(checked_by), is_hub ? detail::hub_side : detail::layout_side, tensors,
                                  variants);
    Model model;
    const detail::Crossing crossing(reading, input, source == target ? &model.held_ : nullptr);
    model.tensors = is_hub ? tensors : crossing.cross(tensors);
    if (is_hub) crossing.add_fills(detail::hub_side, tensors, model.tensors);
    model.sizes_ = reading.sizes();
    model.counts_ = reading.counts();
    model.variants_ = reading.variants();
    return model;
  }

  Plan write(const Input& input, const Model& model) const {
    const std::string target = input.target();
    if (target == hub_) return {.tensors = model.tensors};
    const detail::Reading reading(table(target), detail::hub_side, model.tensors, model.variants_);
    detail::Held held = model.held_;
    return {.tensors = detail::Crossing(reading, input, &held).cross(model.tensors)};
  }

 private:
  const detail::Table& table(const std::string& layout) const {
    const auto found = tables_.find(layout);
    if (found == tables_.end()) detail::misuse("there is no rule table for the layout ", quote(layout));
    return found->second;
  }

  std::string hub_;
  std::string first_;
  std::map<std::string, detail::Table> tables_;
};

}  // namespace weightport::sdk
