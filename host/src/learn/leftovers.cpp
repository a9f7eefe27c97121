#include "learn/leftovers.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "learn/arrangements.hpp"
#include "learn/names.hpp"
#include "learn/proposals.hpp"
#include "learn/scopes.hpp"
#include "learn/spelling.hpp"

namespace weightport::learning {
namespace {

// A tie is between whole names, so it cannot hold for every block.
bool can_be_tied(const Item& item) {
  const std::size_t digit = item.name.find_first_of("0123456789");
  const bool is_numbered =
      digit != std::string::npos &&
      (digit == 0 || std::string_view("./_").find(item.name[digit - 1]) != std::string::npos);
  return !item.is_uniform && !is_numbered;
}

bool is_copy(Item& copy, Item& original) {
  if (copy.stored.shape != original.stored.shape || copy.stored.dtype != original.stored.dtype) return false;
  const std::optional<Link> link = find_link({Items{&original}, Items{&copy}});
  if (!link) return false;
  const Arrangement& first = link->arrangements.front();
  return first.reordering.kind == Reordering::Kind::none && std::ranges::is_sorted(first.axes);
}

void mark_unexplained(const Items& items, const std::string& reason) {
  for (Item* item : items) {
    if (item->fate != Fate::open) continue;
    item->fate = Fate::unexplained;
    item->detail = reason;
  }
}

// Copies that no name tells apart are one tensor to the recipe, which then refuses a model where they differ.
void tie_copies(Pair& pair) {
  std::map<Fingerprint, BySide<Items>> alike;
  for (const std::size_t side : {hub, port}) {
    for (Item& item : pair.items[side]) {
      if (can_be_tied(item)) alike[item.print][side].push_back(&item);
    }
  }
  for (const auto& [print, sides] : alike) {
    if (!sides[hub].empty() && !sides[port].empty() && sides[hub].size() + sides[port].size() > 2 &&
        std::ranges::count(sides[hub], Fate::linked, &Item::fate) == 0) {
      try_link(pair, {Items{sides[hub].front()}, Items{sides[port].front()}});
    }
    for (const Items& items : sides) {
      const auto original = std::ranges::find(items, Fate::linked, &Item::fate);
      if (original == items.end()) continue;
      for (Item* item : items) {
        if (item->fate != Fate::open) continue;
        if (!is_copy(*item, **original)) {
          mark_unexplained(
              {item}, text_of("it holds the values of {} again, in another form", quote((*original)->name)));
          continue;
        }
        item->fate = Fate::tied;
        item->detail = (*original)->name;
      }
    }
  }
}

// Calls `visit` with each group of open items that has members on both sides.
template <class KeyOf, class Visit>
void for_each_match(const Scope& scope, const KeyOf& key_of, const Visit& visit) {
  std::map<decltype(key_of(Item())), BySide<Items>> groups;
  for (const std::size_t side : {hub, port}) {
    for (Item* item : scope.items[side]) {
      if (item->fate == Fate::open) groups[key_of(*item)][side].push_back(item);
    }
  }
  for (const auto& [key, group] : groups) {
    if (!group[hub].empty() && !group[port].empty()) visit(group);
  }
}

void find_counterparts(const Scope& scope) {
  const auto mark_both = [](const BySide<Items>& group, const char* reason) {
    for (const Items& items : group) mark_unexplained(items, reason);
  };
  for_each_match(
      scope, [](const Item& item) { return item.print; },
      [&](const BySide<Items>& group) {
        mark_both(group, group[hub].size() + group[port].size() == 2
                             ? "the other file has its values, in an order that no move gives"
                             : "its values are like others', and no name tells which is its counterpart");
      });
  const char* changed = "the other file has as many values in its place, but no rule gives them";
  const auto kind = [&](const Item& item) {
    const bool is_matrix = std::ranges::count_if(item.stored.shape, [](auto size) { return size > 1; }) > 1;
    return std::pair(item.print.count, scope.is_root() && !is_matrix ? leaf_of(item.name) : "");
  };
  for_each_match(scope, kind, [&](const BySide<Items>& group) { mark_both(group, changed); });
  // Zeros add nothing to a sum.
  const auto last_word = [](const Item& item) { return item.name.substr(item.name.find_last_of("./_") + 1); };
  const auto mark_if_padded = [&](const BySide<Items>& group) {
    BySide<std::uint64_t> sums{};
    for (const std::size_t side : {hub, port}) {
      for (const Item* item : group[side]) sums[side] += item->print.sum;
    }
    if (sums[hub] == sums[port] && sums[hub] != 0)
      mark_both(group, "the other file has its values, but interleaved or padded with zeros");
  };
  for_each_match(scope, [](const Item& item) { return item.print.sum; }, mark_if_padded);
  for_each_match(scope, last_word, mark_if_padded);
  // Such as parts whose values have changed.
  for_each_match(
      scope, [](const Item& item) { return is_floating(item.stored.dtype); },
      [&](const BySide<Items>& group) {
        BySide<std::int64_t> counts{};
        for (const std::size_t side : {hub, port}) {
          for (const Item* item : group[side]) counts[side] += item->print.count;
        }
        if (counts[hub] == counts[port] && group[hub].size() != group[port].size()) mark_both(group, changed);
      });
}

// What the patterns of one side say of its names, each with "{}" for its indices.
struct Outlines {
  std::set<std::string> whole;
  std::set<std::string> before_indices;
};

Outlines outlines_of(const std::vector<Rule>& rules, std::size_t side) {
  Outlines outlines;
  for (const Rule& rule : rules) {
    for (const std::string& pattern : rule.names[side]) {
      std::string text;
      for (std::size_t i = 0; i < pattern.size(); ++i) {
        if (pattern[i] == '{') {
          outlines.before_indices.insert(text);
          text += '{';
          i = pattern.find('}', i);
        }
        text += pattern[i];
      }
      outlines.whole.insert(text);
    }
  }
  return outlines;
}

}  // namespace

std::vector<Rule> one_sided_rules(Pair& pair, const std::vector<Rule>& rules) {
  std::vector<Rule> result;
  for (const std::size_t side : {hub, port}) {
    const Outlines outlines = outlines_of(rules, side);
    const Items items = pair.open_items(side);
    std::map<std::pair<std::string, std::size_t>, std::set<std::int64_t>> values;
    for (const Item* item : items) {
      const Spelling name(item->name);
      for (std::size_t i = 0; i < name.slots.size(); ++i)
        values[{without_digits(item->name), i}].insert(name.slots[i].value);
    }
    std::set<std::string> patterns;
    for (Item* item : items) {
      Spelling name(item->name);
      const auto bind = [&](std::size_t slot) { name.slots[slot].index = "nmkijpqr"[slot]; };
      for (std::size_t i = 0; i < name.slots.size(); ++i) {
        if (outlines.before_indices.contains(name.before(i))) bind(i);
      }
      if (outlines.whole.contains(name.outline())) {
        mark_unexplained({item}, "other blocks have a counterpart of it, and this one has none");
        continue;
      }
      for (std::size_t i = 0; i < name.slots.size(); ++i) {
        if (name.is_set_apart(i) && values[{without_digits(item->name), i}].size() > 1) bind(i);
      }
      if (patterns.insert(name.pattern()).second) result.emplace_back().names[side] = {name.pattern()};
    }
  }
  return result;
}

void account_for_leftovers(Pair& pair) {
  tie_copies(pair);
  for (const Scope& scope : scopes_of(pair)) find_counterparts(scope);
}

}  // namespace weightport::learning
