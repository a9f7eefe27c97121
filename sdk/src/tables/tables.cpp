#include <weightport/sdk/tables.hpp>

#include "tables/model_parallel.hpp"
#include "tables/other_names.hpp"
#include "tables/translator.hpp"

namespace weightport::sdk {

struct Model::Facts {
  detail::Sizes sizes;
  std::map<std::string, int64_t> counts;
  Given given;  // with every variant settled
  detail::SetAside set_aside;
  detail::Copies copies;
  size_t slices = 0;
};

Model::Model() : facts_(std::make_shared<const Facts>()) {}

int64_t Model::size(const Dim& dim) const { return facts_->sizes.value(dim); }

int64_t Model::count(const std::string& index) const {
  if (facts_->counts.contains(index)) return facts_->counts.at(index);
  std::optional<int64_t> common;
  for (const auto& [place, count] : facts_->counts) {
    if (!place.ends_with("," + index)) continue;
    if (common.value_or(count) != count)
      refuse("the index {", index, "} takes ", *common, " values in one place and ", count, " in another");
    common = count;
  }
  return common.value_or(0);
}

bool Model::is(const std::string& variant) const {
  const Variants& variants = facts_->given.variants;
  return variants.contains(variant) && variants.at(variant);
}

struct Tables::Checked {
  std::string hub;
  std::string first;
  std::map<std::string, detail::Table> tables;

  const detail::Table& table(const std::string& layout) const {
    const auto found = tables.find(layout);
    if (found == tables.end()) detail::misuse("there is no rule table for the layout ", quote(layout));
    return found->second;
  }

  // The hub has no table of its own, and is checked against its side of another.
  const detail::Table& table_of_source(const std::string& source, const std::string& target) const {
    if (source != hub) return table(source);
    return table(target != hub ? target : first);
  }
};

Tables::Tables(std::string hub, const std::vector<std::pair<std::string, Rules>>& layouts) {
  if (layouts.empty()) detail::misuse("there is no rule table");
  Checked checked{.hub = std::move(hub), .first = layouts.front().first, .tables = {}};
  for (const auto& [layout, rules] : layouts) {
    if (layout == checked.hub || checked.tables.contains(layout))
      detail::misuse(quote(layout), " is stated twice");
    checked.tables[layout] = detail::checked_table(rules);
  }
  checked_ = std::make_shared<const Checked>(std::move(checked));
}

Tables& Tables::tie(const std::string& layout, Tie tie) {
  if (layout != checked_->hub) checked_->table(layout);
  if (tie.name == tie.to) detail::misuse(quote(tie.name), " cannot be tied to itself");
  ties_[layout].push_back(std::move(tie));
  return *this;
}

Tables& Tables::optional_prefix(const std::string& layout, std::string prefix) {
  if (layout != checked_->hub) checked_->table(layout);
  optional_prefixes_[layout] = std::move(prefix);
  return *this;
}

Tables& Tables::same_as(const std::string& layout, const std::string& other) {
  if (other != checked_->hub) checked_->table(other);
  same_[layout] = other;
  return *this;
}

std::string Tables::stated_as(const std::string& layout) const {
  return same_.contains(layout) ? same_.at(layout) : layout;
}

Plan Tables::convert(const Input& input) const { return write(input, read(input)); }

Tensors Tables::whole_tensors(const Input& input) const {
  if (input.parts() == 0) return input.tensors();
  if (stated_as(input.source()) != checked_->hub) {
    refuse("only the layout ", quote(checked_->hub), " comes in model-parallel parts");
  }
  return detail::join_parts(input, checked_->table_of_source(checked_->hub, stated_as(input.target())));
}

Model Tables::read(const Input& input) const { return read(input, whole_tensors(input)); }

Model Tables::read(const Input& input, const Tensors& tensors, const Given& given) const {
  const std::string source = stated_as(input.source());
  const std::string target = stated_as(input.target());
  const detail::Table& table = checked_->table_of_source(source, target);
  const detail::Side side = source == checked_->hub ? detail::hub_side : detail::layout_side;
  Model::Facts facts;

  std::optional<Tensors> tidied;  // a copy of them all costs time, so most layouts go without
  if (ties_.contains(source) || optional_prefixes_.contains(source)) {
    const std::vector<Tie> ties = ties_.contains(source) ? ties_.at(source) : std::vector<Tie>();
    tidied = tensors;
    if (optional_prefixes_.contains(source)) {
      detail::restore_prefix(*tidied, optional_prefixes_.at(source), table, side, ties);
    }
    facts.copies = detail::remove_ties(*tidied, ties, input);
  }
  const Tensors& stated = tidied ? *tidied : tensors;

  detail::Matching matching(table, side, stated, given);
  facts.sizes = matching.sizes();
  facts.counts = matching.counts();
  facts.given = {matching.variants(), given.sizes};
  facts.slices = matching.slices();
  // The hub's tensors keep their names, and their copy takes this room.
  if (side == detail::hub_side) matching.forget_written_instances();
  detail::Translator translator(matching, input, source == target ? &facts.set_aside : nullptr, facts.slices);
  Model model;
  model.tensors = side == detail::hub_side ? translator.normalise_hub(stated) : translator.translate(stated);
  model.facts_ = std::make_shared<const Model::Facts>(std::move(facts));
  return model;
}

Plan Tables::write(const Input& input, const Model& model) const {
  const std::string target = stated_as(input.target());
  const Model::Facts& facts = *model.facts_;
  Plan plan;
  if (target == checked_->hub) {
    plan.tensors = model.tensors;
  } else {
    const detail::Matching matching(checked_->table(target), detail::hub_side, model.tensors, facts.given,
                                    facts.sizes);
    detail::SetAside set_aside = facts.set_aside;
    plan.tensors = detail::Translator(matching, input, &set_aside, facts.slices + matching.slices())
                       .translate(model.tensors);
  }
  if (ties_.contains(target)) detail::add_ties(plan, ties_.at(target), facts.copies);
  return plan;
}

}  // namespace weightport::sdk
