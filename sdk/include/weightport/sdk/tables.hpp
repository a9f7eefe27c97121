#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/detail/crossing.hpp>
#include <weightport/sdk/detail/parts.hpp>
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

  bool is(const std::string& variant) const {
    return given_.variants.contains(variant) && given_.variants.at(variant);
  }

 private:
  friend class Tables;

  detail::Sizes sizes_;
  std::map<std::string, int64_t> counts_;
  Given given_;  // with every variant settled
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
      tables_[layout] = detail::checked_table(rules);
    }
  }

  // From the input's source layout to its target.
  Plan convert(const Input& input) const { return write(input, read(input)); }

  // The input's tensors, with any model-parallel parts joined.
  Tensors whole_tensors(const Input& input) const {
    if (input.parts() == 0) return input.tensors();
    if (input.source() != hub_) refuse("only the layout ", quote(hub_), " comes in model-parallel parts");
    return detail::join_parts(input, table_that_checks(input));
  }

  // The first half of `convert`, for a plugin that needs the sizes or changes a tensor on the way.
  Model read(const Input& input) const { return read(input, whole_tensors(input)); }

  // `tensors` are the input's after some tidying.
  Model read(const Input& input, const Tensors& tensors, const Given& given = {}) const {
    const bool is_hub = input.source() == hub_;
    const detail::Reading reading(table_that_checks(input), is_hub ? detail::hub_side : detail::layout_side,
                                  tensors, given);
    Model model;
    detail::Crossing crossing(reading, input, input.source() == input.target() ? &model.held_ : nullptr);
    model.tensors = is_hub ? crossing.stay(tensors) : crossing.cross(tensors);
    model.sizes_ = reading.sizes();
    model.counts_ = reading.counts();
    model.given_ = {reading.variants(), given.sizes};
    return model;
  }

  Plan write(const Input& input, const Model& model) const {
    const std::string target = input.target();
    if (target == hub_) return {.tensors = model.tensors};
    const detail::Reading reading(table(target), detail::hub_side, model.tensors, model.given_, model.sizes_);
    detail::Held held = model.held_;
    return {.tensors = detail::Crossing(reading, input, &held).cross(model.tensors)};
  }

 private:
  // The hub has no table of its own, and is checked against its side of another.
  const detail::Table& table_that_checks(const Input& input) const {
    if (input.source() != hub_) return table(input.source());
    return table(input.target() != hub_ ? input.target() : first_);
  }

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
