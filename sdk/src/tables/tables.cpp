#include <weightport/sdk/tables.hpp>

#include "tables/model_parallel.hpp"
#include "tables/translator.hpp"

namespace weightport::sdk {

struct Model::Facts {
  detail::Sizes sizes;
  std::map<std::string, int64_t> counts;
  Given given;  // with every variant settled
  detail::SetAside set_aside;
};

Model::Model() : facts_(std::make_shared<const Facts>()) {}

int64_t Model::size(const Dim& dim) const { return facts_->sizes.value(dim); }

int64_t Model::count(const std::string& index) const {
  return facts_->counts.contains(index) ? facts_->counts.at(index) : 0;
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
  const detail::Table& table_of_source(const Input& input) const {
    if (input.source() != hub) return table(input.source());
    return table(input.target() != hub ? input.target() : first);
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

Plan Tables::convert(const Input& input) const { return write(input, read(input)); }

Tensors Tables::whole_tensors(const Input& input) const {
  if (input.parts() == 0) return input.tensors();
  if (input.source() != checked_->hub) {
    refuse("only the layout ", quote(checked_->hub), " comes in model-parallel parts");
  }
  return detail::join_parts(input, checked_->table_of_source(input));
}

Model Tables::read(const Input& input) const { return read(input, whole_tensors(input)); }

Model Tables::read(const Input& input, const Tensors& tensors, const Given& given) const {
  const bool is_hub = input.source() == checked_->hub;
  const detail::Matching matching(checked_->table_of_source(input),
                                  is_hub ? detail::hub_side : detail::layout_side, tensors, given);
  Model::Facts facts{matching.sizes(), matching.counts(), {matching.variants(), given.sizes}, {}};
  detail::Translator translator(matching, input,
                                input.source() == input.target() ? &facts.set_aside : nullptr);
  Model model;
  model.tensors = is_hub ? translator.normalise_hub(tensors) : translator.translate(tensors);
  model.facts_ = std::make_shared<const Model::Facts>(std::move(facts));
  return model;
}

Plan Tables::write(const Input& input, const Model& model) const {
  const std::string target = input.target();
  if (target == checked_->hub) return {.tensors = model.tensors};
  const Model::Facts& facts = *model.facts_;
  const detail::Matching matching(checked_->table(target), detail::hub_side, model.tensors, facts.given,
                                  facts.sizes);
  detail::SetAside set_aside = facts.set_aside;
  return {.tensors = detail::Translator(matching, input, &set_aside).translate(model.tensors)};
}

}  // namespace weightport::sdk
