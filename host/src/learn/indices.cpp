#include "learn/indices.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "learn/names.hpp"
#include "learn/spelling.hpp"

namespace weightport::learning {
namespace {

// A link's names, the hub's first. Its very first leads: each number in it is a *site* that may be an index.
struct Numbered {
  const Link* link = nullptr;
  Moves moves;
  std::vector<Spelling> names;
  std::vector<std::string> indices;
  Shape place;
};

// A number that counts along with a site's.
struct Follower {
  std::size_t name;
  std::size_t slot;
  std::int64_t step;
};

// The links that differ only in the number at a site, and in the indices before it.
struct Column {
  std::vector<Numbered*> members;
  std::set<std::int64_t> values;
  std::vector<Follower> followers;
};

bool have_one_form(const Numbered& a, const Numbered& b) {
  if (a.moves != b.moves || a.link->axis != b.link->axis || a.names.size() != b.names.size() ||
      a.link->is_split() != b.link->is_split())
    return false;
  for (std::size_t i = 0; i < a.names.size(); ++i) {
    if (a.names[i].slots.size() != b.names[i].slots.size()) return false;
  }
  return true;
}

// Decides on one site: the number `slot` of these links' first names, which are the same up to it.
class Site {
 public:
  // Numbers below `lowest` stay as they are.
  Site(const std::vector<Numbered*>& links, std::size_t slot, std::int64_t lowest) : slot_(slot) {
    for (Numbered* each : links) {
      if (value_of(*each) < lowest) continue;
      Column& column = columns_[each->names.front().after(slot)];
      column.members.push_back(each);
      column.values.insert(value_of(*each));
      values_.insert(value_of(*each));
    }
  }

  std::size_t value_count() const { return values_.size(); }

  // Whether the same tensor stands under several of its numbers.
  bool repeats() const {
    return std::ranges::any_of(columns_, [](const auto& entry) { return entry.second.values.size() > 1; });
  }

  bool can_be_index() {
    if (!repeats() && (values_.size() != 1 || *values_.begin() > 1)) return false;
    for (auto& [rest, column] : columns_) {
      const auto is_alike = [&first = *column.members.front()](const Numbered* each) {
        return have_one_form(*each, first);
      };
      if (!std::ranges::all_of(column.members, is_alike)) return false;
      if (column.values.size() > 2 && !follow_values(column)) return false;
    }
    for (auto& [rest, column] : columns_) {
      if (column.values.size() == 2 && !follow_values(column)) return false;
    }
    if (!repeats()) choose_lone_follower();
    for (auto& [rest, column] : columns_) {
      if (column.values.size() == 1) follow_others(column);
      if (!column.followers.empty()) start_ = std::min(start_, *column.values.begin());
    }
    // What stands apart in a later block may be in the last one, whose number depends on the depth.
    const auto is_sound = [&](const auto& entry) {
      return entry.second.followers.empty() ? *entry.second.values.begin() <= start_ && repeats()
                                            : is_one_rule(entry.second);
    };
    return std::ranges::all_of(columns_, is_sound) && has_no_gap() && !runs_on() && counts_blocks();
  }

  void bind(const std::string& index) const {
    for (const auto& [rest, column] : columns_) {
      if (column.followers.empty()) continue;
      const std::int64_t origin = origin_of(column);
      for (Numbered* each : column.members) {
        const std::int64_t position = value_of(*each) - origin;
        const auto bind_slot = [&](Slot& slot, std::int64_t step) {
          slot.index = index;
          slot.step = step;
          slot.offset = slot.value - step * position;
        };
        bind_slot(each->names.front().slots[slot_], 1);
        for (const auto& [name, slot, step] : column.followers)
          bind_slot(each->names[name].slots[slot], step);
        each->indices.push_back(index);
        each->place.push_back(position);
      }
    }
  }

  // "norm1" and "norm2" are two modules, but "layers.0" and "layer1.0" start lists.
  bool counts_blocks() const {
    return std::ranges::any_of(columns_, [&](const auto& entry) {
      const Numbered& each = *entry.second.members.front();
      auto slots = entry.second.followers;
      slots.push_back({0, slot_, 1});
      const auto any = [&](bool (Spelling::*test)(std::size_t) const) {
        return std::ranges::any_of(slots, [&](auto at) { return (each.names[at.name].*test)(at.slot); });
      };
      const Spelling& first = each.names.front();
      if (!repeats()) return any(&Spelling::is_set_apart) && first.has_modules(slot_);
      if (any(&Spelling::is_component) || (each.indices.empty() && any(&Spelling::is_set_apart))) return true;
      const bool holds_a_list = slot_ + 1 < first.slots.size() && first.is_component(slot_ + 1);
      return any(&Spelling::has_modules) &&
             (any(&Spelling::is_set_apart) || each.indices.empty() || holds_a_list);
    });
  }

 private:
  std::int64_t value_of(const Numbered& each) const { return each.names.front().slots[slot_].value; }

  const Numbered& lowest_of(const Column& column) const {
    return **std::ranges::min_element(column.members, {},
                                      [&](const Numbered* each) { return value_of(*each); });
  }

  // The site's number where the column's index is 0. No offset is then negative, and a list that goes in
  // steps leaves the number 0 to a stem.
  std::int64_t origin_of(const Column& column) const {
    const Numbered& lowest = lowest_of(column);
    std::int64_t position = value_of(lowest) - start_;
    for (const auto& [name, slot, step] : column.followers) {
      const std::int64_t value = lowest.names[name].slots[slot].value;
      position = std::min(position, step == 1 ? value : (value - 1) / step);
    }
    return value_of(lowest) - position;
  }

  // How far another name's number moves for each of the site's; 0 if it does not follow. Any two numbers lie
  // on a line, so a step of more than 1 takes three, here or in another column.
  std::int64_t step_of(const Column& column, std::size_t name, std::size_t slot) const {
    const Numbered& lowest = lowest_of(column);
    std::int64_t step = 0;
    for (const Numbered* each : column.members) {
      const std::int64_t run = value_of(*each) - value_of(lowest);
      const std::int64_t rise = each->names[name].slots[slot].value - lowest.names[name].slots[slot].value;
      if (step == 0 && run > 0) step = std::max<std::int64_t>(rise / run, 1);
      if (rise != step * run) return 0;
    }
    const auto known = following_.find(lowest.names[name].before(slot));
    const bool is_sure = column.values.size() > 2 || (known != following_.end() && known->second == step);
    return step == 1 || is_sure ? step : 0;
  }

  // Each other name needs a number that keeps pace with the site's.
  bool follow_values(Column& column) {
    const Numbered& first = *column.members.front();
    for (std::size_t name = 1; name < first.names.size(); ++name) {
      const std::size_t known = column.followers.size();
      for (std::size_t slot = 0; slot < first.names[name].slots.size(); ++slot) {
        const std::int64_t step =
            first.names[name].slots[slot].index.empty() ? step_of(column, name, slot) : 0;
        if (step == 0) continue;
        column.followers.push_back({name, slot, step});
        following_.emplace(first.names[name].before(slot), step);
      }
      if (column.followers.size() == known) return false;
    }
    return true;
  }

  // The plain numbers that all these links share in their first name or their last, from a slot on.
  std::vector<std::size_t> shared_slots(std::size_t from, bool in_port, bool must_be_apart) const {
    const auto name_of = [&](const auto& entry) -> const Spelling& {
      const std::vector<Spelling>& names = entry.second.members.front()->names;
      return in_port ? names.back() : names.front();
    };
    const Spelling& some = name_of(*columns_.begin());
    std::vector<std::size_t> slots;
    for (std::size_t slot = from; slot < some.slots.size(); ++slot) {
      const auto shares_it = [&](const auto& entry) {
        const Spelling& other = name_of(entry);
        return slot < other.slots.size() && other.before(slot) == some.before(slot) &&
               other.slots[slot].value == some.slots[slot].value;
      };
      if (some.slots[slot].index.empty() && (!must_be_apart || some.is_set_apart(slot)) &&
          std::ranges::all_of(columns_, shares_it))
        slots.push_back(slot);
    }
    return slots;
  }

  // A single block's numbers pair off in their order. Where the port has more, only an equal one will do.
  void choose_lone_follower() {
    const Spelling& some = columns_.begin()->second.members.front()->names.back();
    std::vector<std::size_t> theirs = shared_slots(0, true, true);
    if (theirs.empty()) theirs = shared_slots(0, true, false);
    if (theirs.size() > shared_slots(slot_ + 1, false, true).size() + 1) {
      std::erase_if(theirs, [&](std::size_t slot) { return some.slots[slot].value != *values_.begin(); });
      if (theirs.size() > 1) return;
    }
    if (!theirs.empty()) following_.emplace(some.before(theirs.front()), 1);
  }

  // A tensor of one block, such as a shortcut, is numbered where the rest of its block is.
  void follow_others(Column& column) const {
    const Numbered& first = *column.members.front();
    for (std::size_t name = 1; name < first.names.size(); ++name) {
      const Spelling& spelling = first.names[name];
      const auto follows = [&](std::size_t slot) {
        const std::string place = spelling.before(slot);
        return spelling.slots[slot].index.empty() &&
               (name < first.link->items[hub].size() ? place == first.names.front().before(slot_)
                                                     : following_.contains(place));
      };
      std::size_t slot = 0;
      while (slot < spelling.slots.size() && !follows(slot)) ++slot;
      if (slot == spelling.slots.size()) return column.followers.clear();
      const auto known = following_.find(spelling.before(slot));
      column.followers.push_back({name, slot, known == following_.end() ? 1 : known->second});
    }
  }

  static bool is_one_rule(const Column& column) {
    const auto outlines = [&](const Numbered* each) {
      std::vector<Spelling> names = each->names;
      for (const auto& [name, slot, step] : column.followers) names[name].slots[slot].index = "n";
      std::string text;
      for (std::size_t name = 1; name < names.size(); ++name) text += names[name].outline() + '\n';
      return text;
    };
    const std::string first = outlines(column.members.front());
    return std::ranges::all_of(column.members, [&](const Numbered* each) { return outlines(each) == first; });
  }

  // Whether a second kind of block follows the first kind's last, and the port counts it anew.
  bool runs_on() const {
    std::int64_t last = start_;
    for (const auto& [rest, column] : columns_) {
      if (!column.followers.empty() && column.values.contains(start_))
        last = std::max(last, *column.values.rbegin());
    }
    return std::ranges::any_of(columns_, [&](const auto& entry) {
      const Column& column = entry.second;
      const Numbered& each = *column.members.front();
      const auto lags = [&](auto at) {
        return each.names[at.name].slots[at.slot].value < value_of(each) - start_;
      };
      return *column.values.begin() > last && std::ranges::any_of(column.followers, lags);
    });
  }

  bool has_no_gap() const {
    std::map<Shape, std::set<std::int64_t>> by_outer_place;
    for (const auto& [rest, column] : columns_) {
      if (column.followers.empty()) continue;
      for (const Numbered* each : column.members) by_outer_place[each->place].insert(value_of(*each));
    }
    return !by_outer_place.empty() && std::ranges::all_of(by_outer_place, [&](const auto& entry) {
      return *entry.second.rbegin() - start_ + 1 == std::ssize(entry.second);
    });
  }

  std::size_t slot_;
  std::map<std::string_view, Column> columns_;
  std::set<std::int64_t> values_;
  // The step of each number that counts along, by what precedes it.
  std::map<std::string, std::int64_t> following_;
  std::int64_t start_ = INT64_MAX;
};

// One attempt at all the sites.
class Numbering {
 public:
  Numbering(const std::vector<Link>& links, const std::set<std::string>& banned) : banned_(banned) {
    for (const Link& link : links) {
      Numbered& each = all.emplace_back(Numbered{.link = &link, .moves = moves_of(link)});
      for (const Items& side : link.items) {
        for (const Item* item : side) each.names.emplace_back(item->name);
      }
    }
    std::ranges::sort(all, {}, [](const Numbered& each) { return each.link->items[hub].front(); });
    for (std::size_t slot = 0;; ++slot) {
      std::map<std::string, std::vector<Numbered*>> sites;
      for (Numbered& each : all) {
        if (slot < each.names.front().slots.size()) sites[each.names.front().before(slot)].push_back(&each);
      }
      if (sites.empty()) return;
      for (const auto& [site, members] : sites) decide(site, members, slot);
    }
  }

  // The sites whose indices, in a deeper model, would run into other names of the port.
  std::set<std::string> clashes() const {
    std::set<std::string> found;
    std::map<std::string, std::map<std::int64_t, std::set<std::string>>> lists;  // the indices by offset
    std::map<std::string, std::int64_t> highest_plain;
    std::map<std::string, const Numbered*> owners;
    for (const Numbered& each : all) {
      for (const Spelling& name : std::span(each.names).subspan(each.link->items[hub].size())) {
        for (std::size_t i = 0; i < name.slots.size(); ++i) {
          const Slot& slot = name.slots[i];
          if (!slot.index.empty()) lists[name.before(i)][slot.offset].insert(slot.index);
          std::int64_t& highest = highest_plain[name.before(i)];
          if (slot.index.empty()) highest = std::max(highest, slot.value);
        }
        const Numbered& owner = *owners.emplace(name.outline(), &each).first->second;
        if (owner.names.front().outline() == each.names.front().outline()) continue;
        for (const Numbered* rival : {&owner, &each}) {
          if (!rival->indices.empty()) found.insert(sites_.at(rival->indices.back()));
        }
      }
    }
    for (const auto& [place, by_offset] : lists) {
      std::set<std::string> indices;
      for (const auto& [offset, those] : by_offset) indices.insert(those.begin(), those.end());
      if (highest_plain.at(place) <= by_offset.rbegin()->first &&
          (by_offset.size() == 1 || indices.size() == 1))
        continue;
      for (const std::string& index : indices) found.insert(sites_.at(index));
    }
    return found;
  }

  std::vector<Numbered> all;
  std::vector<Doubt> doubts;
  std::set<std::string> lone_indices;  // which take one value

 private:
  void decide(const std::string& name, const std::vector<Numbered*>& members, std::size_t slot) {
    const Spelling& spelling = members.front()->names.front();
    const std::string label = name + "{}";
    std::int64_t lowest = INT64_MAX;
    for (const Numbered* each : members) lowest = std::min(lowest, each->names.front().slots[slot].value);
    // A list may start with something else, such as a stem.
    for (const std::int64_t from : {lowest, lowest + 1}) {
      Site site(members, slot, from);
      if (banned_.contains(name) || (from > lowest && !site.repeats()) || !site.can_be_index()) continue;
      const std::string index = new_index(name);
      site.bind(index);
      if (site.value_count() > 1) return;
      lone_indices.insert(index);
      doubts.push_back({label, "the pair has one block here, and further ones are taken to count up alike"});
      return;
    }
    const Site site(members, slot, lowest);
    const bool is_list = spelling.is_component(slot) || members.front()->indices.empty();
    const bool is_many = site.repeats() && (spelling.has_modules(slot) || site.value_count() > 2);
    const bool is_lone = site.value_count() == 1 && lowest <= 1;
    if (is_list && (is_many || is_lone) && site.counts_blocks()) {
      doubts.push_back(
          {label, "no index gives the other layout's numbers, so the recipe takes only this many"});
    }
  }

  // The initial of what it counts, if that is free.
  std::string new_index(const std::string& site) {
    const std::vector<std::string> words = words_of(site);
    std::string index = words.empty() || is_digit(words.back().front()) ? "n" : words.back().substr(0, 1);
    constexpr std::string_view spare = "nmkijpqrstuvwxyzabcdefgh";
    while (sites_.contains(index)) {
      index.clear();
      for (std::size_t rest = ++spares_used_; rest > 0; rest = (rest - 1) / spare.size())
        index += spare[(rest - 1) % spare.size()];
    }
    sites_[index] = site;
    return index;
  }

  const std::set<std::string>& banned_;
  std::map<std::string, std::string> sites_;  // by their indices
  std::size_t spares_used_ = 0;
};

// How many values each index takes within the outer ones, as the rule engine counts them.
using Counts = std::map<std::pair<std::string, Shape>, std::int64_t>;

std::int64_t places_of(const std::vector<std::string>& indices, const Counts& counts, Shape& outer) {
  if (outer.size() == indices.size()) return 1;
  const auto count = counts.find({indices[outer.size()], outer});
  std::int64_t places = 0;
  for (std::int64_t value = 0; value < (count == counts.end() ? 1 : count->second); ++value) {
    outer.push_back(value);
    places += places_of(indices, counts, outer);
    outer.pop_back();
  }
  return places;
}

std::vector<Rule> rules_of(const Numbering& numbering) {
  std::vector<Rule> rules;
  std::map<std::string, std::size_t> by_pattern;
  Counts counts;
  for (const Numbered& each : numbering.all) {
    const auto [entry, is_new] = by_pattern.emplace(each.names.front().pattern(), rules.size());
    if (is_new) {
      Rule& rule = rules.emplace_back(Rule{.indices = each.indices, .moves = each.moves});
      for (std::size_t i = 0; i < each.names.size(); ++i)
        rule.names[i < each.link->items[hub].size() ? hub : port].push_back(each.names[i].pattern());
    }
    rules[entry->second].links[each.place] = each.link;
    Shape outer;
    for (std::size_t i = 0; i < each.indices.size(); outer.push_back(each.place[i++])) {
      std::int64_t& count = counts[{each.indices[i], outer}];
      count = std::max(count, each.place[i] + 1);
    }
  }
  std::map<std::vector<std::string>, std::int64_t> places;
  for (Rule& rule : rules) {
    Shape outer;
    if (!places.contains(rule.indices)) places[rule.indices] = places_of(rule.indices, counts, outer);
    rule.is_everywhere = std::ssize(rule.links) == places[rule.indices];
    // With one block in each stage, nothing shows what only a stage's first has.
    rule.is_optional = !rule.is_everywhere ||
                       (rule.indices.size() > 1 && numbering.lone_indices.contains(rule.indices.back()));
    // No model computes with a counter, and older files lack it.
    const Tensor& tensor = rule.first().items[hub].front()->stored;
    if (tensor.shape.empty() && !is_floating(tensor.dtype)) rule.is_optional = true;
  }
  return rules;
}

}  // namespace

std::vector<Rule> generalise_names(Pair& pair) {
  for (std::set<std::string> banned;;) {
    const Numbering numbering(pair.links, banned);
    const std::size_t before = banned.size();
    banned.merge(numbering.clashes());
    if (banned.size() > before) continue;
    pair.doubts.insert(pair.doubts.end(), numbering.doubts.begin(), numbering.doubts.end());
    return rules_of(numbering);
  }
}

}  // namespace weightport::learning
