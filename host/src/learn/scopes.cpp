#include "learn/scopes.hpp"

#include <algorithm>
#include <map>

#include "learn/names.hpp"

namespace weightport::learning {
namespace {

constexpr std::size_t most_neighbours = 64;

template <class Visit>
void for_each_prefix(std::string_view name, const Visit& visit) {
  for (std::string_view prefix = module_of(name);; prefix = parent_of(prefix)) {
    visit(prefix);
    if (prefix.empty()) return;
  }
}

struct Beneath {
  std::uint64_t signature = 0;  // the same for the same set of links
  std::size_t count = 0;
  std::vector<const Link*> some;
};

std::map<std::string_view, Beneath> links_by_prefix(const Pair& pair, std::size_t side) {
  std::map<std::string_view, Beneath> found{{"", {}}};
  for (const Link& link : pair.links) {
    std::string_view shared = link.items[side].front()->name;
    for (const Item* item : link.items[side]) shared = common_path(shared, item->name);
    const std::size_t hash = std::hash<std::string>()(link.items[hub].front()->name);
    for_each_prefix(shared, [&](std::string_view prefix) {
      Beneath& beneath = found[prefix];
      beneath.signature += hash;
      if (++beneath.count <= most_neighbours) beneath.some.push_back(&link);
    });
  }
  return found;
}

}  // namespace

std::vector<Scope> scopes_of(Pair& pair) {
  // By the number of links and their signature. The shortest prefix comes first, and is the one that stays.
  using Key = std::pair<std::size_t, std::uint64_t>;
  BySide<std::map<Key, std::string_view>> widest;
  BySide<std::map<std::string_view, Items>> open;
  const BySide<std::map<std::string_view, Beneath>> links{links_by_prefix(pair, hub),
                                                          links_by_prefix(pair, port)};
  for (const std::size_t side : {hub, port}) {
    for (const auto& [prefix, beneath] : links[side])
      widest[side].emplace(Key{beneath.count, beneath.signature}, prefix);
    for (Item* item : pair.open_items(side))
      for_each_prefix(item->name, [&](std::string_view prefix) { open[side][prefix].push_back(item); });
  }
  std::vector<Scope> scopes;
  for (const auto& [key, ours] : widest[hub]) {
    const auto theirs = widest[port].find(key);
    if (theirs == widest[port].end()) continue;
    Scope scope{.prefixes = {ours, theirs->second}, .items = {open[hub][ours], open[port][theirs->second]}};
    if (scope.items[hub].empty() || scope.items[port].empty()) continue;
    for (const Link* link : links[hub].at(ours).some) {
      for (const Item* a : link->items[hub]) {
        for (const Item* b : link->items[port]) {
          scope.neighbours.push_back({std::string_view(a->name).substr(ours.size()),
                                      std::string_view(b->name).substr(theirs->second.size())});
        }
      }
    }
    scopes.push_back(std::move(scope));
  }
  return scopes;
}

}  // namespace weightport::learning
