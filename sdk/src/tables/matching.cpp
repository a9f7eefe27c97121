#include "tables/matching.hpp"

#include "plan_writer.hpp"

namespace weightport::sdk::detail {
namespace {

// A header of a few bytes can claim any height.
constexpr int64_t tallest_stack = 4096;
constexpr size_t most_slices = 500'000;

}  // namespace

Matching::Matching(const Table& table, Side side, const Tensors& tensors, const Given& given,
                   const Sizes& earlier)
    : table_(table), side_(side), variants_(given.variants), instances_(table.size()), sizes_(given.sizes) {
  for (const Named& named : tensors) tensors_.push_back(&named);
  check_names(place_tensors());
  fit_stack_counts();
  std::vector<Check> early = shape_checks();
  std::vector<Check> late;
  const auto is_late = [](const Check& check) { return has_a_last_value(*check.shape); };
  std::ranges::copy_if(early, std::back_inserter(late), is_late);
  std::erase_if(early, is_late);
  std::vector<Check> waiting = fit_shapes(std::move(early));
  waiting.insert(waiting.end(), late.begin(), late.end());
  waiting = fit_shapes(std::move(waiting));
  sizes_.adopt(earlier);
  if (const std::vector<Check> untold = fit_shapes(waiting); !untold.empty()) {
    throw UnknownSize("no tensor tells the symbols in the shape of " + quote(untold.front().tensor->name()));
  }
  fit_stack_counts();  // again, for a count of several symbols
}

std::vector<std::string> Matching::place_tensors() {
  const std::vector<Hit> hits = find_hits();
  choose_variants(hits);
  std::vector<std::string> strays = claim(hits);
  check_stack_heights(hits);
  return strays;
}

void Matching::forget_written_instances() {
  for (size_t i = 0; i < table_.size(); ++i) {
    if (!table_[i].statement.never_written) instances_[i].clear();
  }
}

std::map<std::string, int64_t> Matching::counts() const {
  std::map<std::string, int64_t> out;
  for (const auto& [key, counter] : counters_) out.emplace(key, counter.count);
  return out;
}

bool Matching::is_active(const CheckedRule& rule) const {
  const Variants& conditions = rule.statement.conditions;
  return std::all_of(conditions.begin(), conditions.end(), [&](const auto& condition) {
    return variants_.at(condition.first) == condition.second;
  });
}

std::string Matching::name_at(const Pattern& pattern, const CheckedRule& rule, const Place& place) const {
  Shape counts;
  for (size_t depth = 0; depth < rule.indices.size(); ++depth) counts.push_back(count(rule, place, depth));
  return pattern.format(place, counts);
}

bool Matching::each_place(const CheckedRule& rule, const std::function<bool(const Place&)>& visit,
                          Place place) const {
  const size_t depth = place.indices.size();
  if (depth == rule.indices.size()) return visit(place);
  const int64_t end = count(rule, place, depth);
  for (place.indices.push_back(rule.first_values[depth]); place.indices.back() < end;
       ++place.indices.back()) {
    if (!each_place(rule, visit, place)) return false;
  }
  return true;
}

std::string Matching::counter_key(const CheckedRule& rule, const Place& place, size_t depth) {
  std::string key;
  for (size_t i = 0; i < depth; ++i) key += sentence(rule.indices[i], "=", place.indices[i], ",");
  return key + rule.indices[depth];
}

int64_t Matching::count(const CheckedRule& rule, const Place& place, size_t depth) const {
  const auto counter = counters_.find(counter_key(rule, place, depth));
  return counter == counters_.end() ? 1 : counter->second.count;
}

size_t Matching::first_from(const std::string& name) const {
  const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                          [&](const Named* named) { return named->first < name; });
  return static_cast<size_t>(found - tensors_.begin());
}

void Matching::find_hits_of(size_t rule, size_t member, size_t piece, std::vector<Hit>& hits) const {
  const std::optional<Pattern>& pattern = table_[rule].members[member].pieces[side_][piece].name;
  if (!pattern) return;
  for (size_t i = first_from(pattern->head());
       i < tensors_.size() && tensors_[i]->first.starts_with(pattern->head()); ++i) {
    auto place = pattern->match(tensors_[i]->first, table_[rule].indices.size());
    if (place && table_[rule].holds_at(*place)) hits.push_back({i, rule, member, piece, std::move(*place)});
  }
  constexpr size_t most_rules_for_a_name = 16;
  if (hits.size() > most_rules_for_a_name * tensors_.size()) misuse("too many rules match the same names");
}

std::vector<Matching::Hit> Matching::find_hits() const {
  std::vector<Hit> hits;
  hits.reserve(tensors_.size());
  for (const bool subtrees : {false, true}) {
    for (size_t rule = 0; rule < table_.size(); ++rule) {
      if (table_[rule].has_rest != subtrees) continue;
      const std::vector<Member>& members = table_[rule].members;
      for (size_t member = 0; member < members.size(); ++member) {
        for (size_t piece = 0; piece < members[member].pieces[side_].size(); ++piece) {
          find_hits_of(rule, member, piece, hits);
        }
      }
    }
  }
  return hits;
}

bool Matching::has_its_rank(const Hit& hit) const {
  const CheckedRule& rule = table_[hit.rule];
  const Dims& shape = rule.members[hit.member].pieces[side_][hit.piece].shapes.back();
  return !shape.checked() ||
         shape.axes().size() + (rule.is_stacked_on(side_) ? 1 : 0) == tensors_[hit.tensor]->second.rank();
}

std::vector<bool> Matching::accounted_for(const std::vector<Hit>& hits, const std::string& variant, bool on,
                                          bool by_rank) const {
  std::vector<bool> matched(tensors_.size());
  for (const Hit& hit : hits) {
    if (by_rank && !has_its_rank(hit)) continue;
    const Variants& conditions = table_[hit.rule].statement.conditions;
    const auto condition = conditions.find(variant);
    if (condition == conditions.end() || condition->second == on) matched[hit.tensor] = true;
  }
  return matched;
}

bool Matching::could_be_on(const std::vector<Hit>& hits, const std::string& variant) const {
  std::vector<bool> is_hit(table_.size());
  for (const Hit& hit : hits) is_hit[hit.rule] = true;
  bool has_any = false;
  for (size_t i = 0; i < table_.size(); ++i) {
    const Statement& statement = table_[i].statement;
    if (!statement.conditions.contains(variant) || !statement.conditions.at(variant)) continue;
    if (!is_hit[i] && !statement.optional) return false;
    has_any = has_any || is_hit[i];
  }
  return has_any;
}

void Matching::choose_variants(const std::vector<Hit>& hits) {
  for (const CheckedRule& rule : table_) {
    for (const auto& [variant, on] : rule.statement.conditions) {
      if (variants_.contains(variant)) continue;
      std::vector<bool> with = accounted_for(hits, variant, true, false);
      std::vector<bool> without = accounted_for(hits, variant, false, false);
      if (with == without && could_be_on(hits, variant)) {
        with = accounted_for(hits, variant, true, true);
        without = accounted_for(hits, variant, false, true);
        if (with == without) throw UnknownVariant(variant);
      }
      variants_[variant] =
          std::count(with.begin(), with.end(), true) > std::count(without.begin(), without.end(), true);
    }
  }
}

std::vector<std::string> Matching::claim(const std::vector<Hit>& hits) {
  owners_.resize(tensors_.size());
  for (const Hit& hit : hits) {
    const CheckedRule& rule = table_[hit.rule];
    if (owners_[hit.tensor] != nullptr || !is_active(rule)) continue;
    if (rule.is_stacked_on(side_) ? assign_slices(hit) : assign(hit, hit.place, tensors_[hit.tensor])) {
      owners_[hit.tensor] = &rule;
    }
  }
  std::vector<std::string> strays;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (owners_[i] == nullptr) strays.push_back(tensors_[i]->second.name());
  }
  return strays;
}

bool Matching::assign(const Hit& hit, const Place& place, const Named* named) {
  const CheckedRule& rule = table_[hit.rule];
  Instance& instance = instances_[hit.rule][place];
  if (instance.empty()) {
    instance.resize(rule.members.size());
    for (auto& pieces : instance) pieces.resize(rule.statement.names[side_].size());
  }
  const Named*& slot = instance[hit.member][hit.piece];
  if (slot != nullptr) return false;
  slot = named;
  for (size_t depth = 0; depth < rule.indices.size() && !rule.is_one_sided(); ++depth) {
    Counter& counter = counters_[counter_key(rule, place, depth)];
    const int64_t index = place.indices[depth];
    if (index >= counter.count) counter.last = named;
    counter.count = std::max(counter.count, index + 1);
    counter.seen.insert(index);
  }
  return true;
}

bool Matching::assign_slices(const Hit& hit) {
  const auto& [name, stack] = *tensors_[hit.tensor];
  const int64_t height = stack.size(0);
  if (height < 1 || height > tallest_stack) {
    refuse(quote(stack.name()), " has shape ", stack.shape(), ", but a stack holds 1 to ", tallest_stack,
           " tensors");
  }
  if (slices_.size() + static_cast<size_t>(height) > most_slices) {
    refuse("the stacks up to ", quote(stack.name()), " hold more than ", most_slices, " tensors");
  }
  const Shape shape(stack.shape().begin() + 1, stack.shape().end());
  Place place = hit.place;
  for (int64_t i = 0; i < height; ++i) {
    place.indices[table_[hit.rule].stacking.value().index] = i;
    if (!assign(hit, place, &slices_.emplace_back(name, reshape(slice(stack, 0, i, i + 1), shape))))
      return false;
  }
  return true;
}

void Matching::check_stack_heights(const std::vector<Hit>& hits) const {
  for (const Hit& hit : hits) {
    const CheckedRule& rule = table_[hit.rule];
    if (!rule.is_stacked_on(side_) || owners_[hit.tensor] != &rule) continue;
    const Tensor& stack = tensors_[hit.tensor]->second;
    const Counter& counter = counters_.at(counter_key(rule, hit.place, rule.stacking.value().index));
    if (stack.size(0) == counter.count) continue;
    refuse(quote(stack.name()), " is a stack of ", stack.size(0), ", but ",
           quote(counter.last->second.name()), " tells of ", counter.count);
  }
}

void Matching::fit_stack_counts() {
  for (size_t i = 0; i < table_.size(); ++i) {
    const CheckedRule& rule = table_[i];
    if (!rule.stacking) continue;
    for (const auto& [place, instance] : instances_[i]) {
      if (place.indices[rule.stacking->index] != 0) continue;
      sizes_.fit_count(count(rule, place, rule.stacking->index), rule.stacking->count,
                       instance.front().front()->second, {&rule.indices, &place, rule.is_stacked_on(side_)});
    }
  }
}

void Matching::check_not_taken(const CheckedRule& rule, const std::string& name) const {
  const size_t i = first_from(name);
  if (i == tensors_.size() || tensors_[i]->first != name || owners_[i] == nullptr) return;
  const auto other_name = [&](const CheckedRule& each) {
    const std::vector<std::string>& names = each.statement.names[side_ == hub_side ? layout_side : hub_side];
    return names.empty() ? std::string("nothing") : quote(names.front());
  };
  misuse("two rules read ", quote(tensors_[i]->second.name()), ": one makes ", other_name(*owners_[i]),
         " of it, and one ", other_name(rule), ". To write a tensor under two names, tie them");
}

std::string Matching::as_the_input_spells(const std::string& name) const {
  const auto shared_with = [&](const Named* named) {
    return std::mismatch(name.begin(), name.end(), named->first.begin(), named->first.end()).first -
           name.begin();
  };
  if (tensors_.empty()) return quote(name);
  size_t near = std::min(first_from(name), tensors_.size() - 1);
  if (near > 0 && shared_with(tensors_[near - 1]) > shared_with(tensors_[near])) --near;
  const auto& [tidy, tensor] = *tensors_[near];
  const std::string own = tensor.name();
  const auto [tidy_end, own_end] = std::mismatch(tidy.rbegin(), tidy.rend(), own.rbegin(), own.rend());
  const std::string tidy_start(tidy.begin(), tidy_end.base());
  if (own == tidy || tensor.node()->op != "source" || !name.starts_with(tidy_start)) return quote(name);
  const std::string spelt = std::string(own.begin(), own_end.base()) + name.substr(tidy_start.size());
  return spelt.ends_with(name) ? quote(spelt) : sentence(quote(spelt), " (that is, ", quote(name), ")");
}

std::string Matching::gap_at(const CheckedRule& rule, const Place& place) const {
  for (size_t depth = 0; depth < rule.indices.size(); ++depth) {
    const auto counter = counters_.find(counter_key(rule, place, depth));
    if (counter != counters_.end() && !counter->second.seen.contains(place.indices[depth])) {
      return " (the numbering has a gap before " + quote(counter->second.last->second.name()) + ")";
    }
  }
  return "";
}

void Matching::note_missing(const CheckedRule& rule, const Place& place, const Instance* instance,
                            Missing& missing) const {
  for (size_t member = 0; member < rule.members.size(); ++member) {
    const std::vector<Piece>& pieces = rule.members[member].pieces[side_];
    for (size_t i = 0; i < pieces.size() && !missing.is_full(); ++i) {
      const std::optional<Pattern>& pattern = pieces[i].name;
      if (!pattern || (instance != nullptr && (*instance)[member][i] != nullptr)) continue;
      const std::string name = name_at(*pattern, rule, place);
      check_not_taken(rule, name);
      const std::string spelt = as_the_input_spells(name);
      if (std::ranges::count(missing.names, spelt) == 0) missing.names.push_back(spelt);
      if (missing.gap.empty()) missing.gap = gap_at(rule, place);
    }
  }
}

Matching::Missing Matching::find_missing() const {
  Missing missing;
  for (size_t i = 0; i < table_.size(); ++i) {
    const CheckedRule& rule = table_[i];
    for (const auto& [place, instance] : instances_[i]) note_missing(rule, place, &instance, missing);
    if (rule.statement.optional || !is_active(rule)) continue;
    each_place(rule, [&](const Place& place) {
      const auto found = instances_[i].lower_bound(place);
      if (found == instances_[i].end() || found->first.indices != place.indices) {
        note_missing(rule, {place.indices, "..."}, nullptr, missing);
      }
      // Each place of a missing stack gives the same name, so the list would never fill.
      return !missing.is_full() && !(rule.is_stacked_on(side_) && !missing.names.empty());
    });
  }
  return missing;
}

void Matching::check_names(const std::vector<std::string>& strays) const {
  std::vector<std::string> faults;
  if (!strays.empty()) faults.push_back("no rule accounts for " + some_of(strays));
  if (Missing missing = find_missing(); !missing.names.empty()) {
    if (missing.is_full()) missing.names.back() = "and more";
    faults.push_back(sentence(joined(missing.names, ", "), missing.names.size() > 1 ? " are" : " is",
                              " missing", missing.gap));
  }
  if (!faults.empty()) refuse(joined(faults, "; "), strays.empty() ? "" : stray_advice);
}

std::vector<Matching::Check> Matching::shape_checks() const {
  std::vector<Check> checks;
  checks.reserve(tensors_.size() + slices_.size());
  for (size_t i = 0; i < table_.size(); ++i) {
    for (const auto& [place, instance] : instances_[i]) {
      for (size_t member = 0; member < instance.size(); ++member) {
        for (size_t piece = 0; piece < instance[member].size(); ++piece) {
          if (instance[member][piece] == nullptr) continue;
          checks.push_back({&instance[member][piece]->second,
                            &table_[i].members[member].pieces[side_][piece].shapes.back(),
                            {&table_[i].indices, &place, table_[i].is_stacked_on(side_)}});
        }
      }
    }
  }
  return checks;
}

std::vector<Matching::Check> Matching::fit_shapes(std::vector<Check> checks) {
  constexpr int most_rounds = 8;
  for (int round = 0; round < most_rounds && !checks.empty(); ++round) {
    std::vector<Check> waiting;
    for (const Check& check : checks) {
      if (!sizes_.fit(*check.tensor, *check.shape, check.where)) waiting.push_back(check);
    }
    checks = std::move(waiting);
  }
  return checks;
}

}  // namespace weightport::sdk::detail
