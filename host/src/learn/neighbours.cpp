#include "learn/neighbours.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/text.hpp"
#include "learn/names.hpp"
#include "learn/proposals.hpp"
#include "learn/scopes.hpp"

namespace weightport::learning {
namespace {

// Every pair of candidates is weighed, so more would cost more than linear time.
constexpr std::size_t most_candidates = 24;

using Words = std::set<std::string>;

// Its module's words, without numbers and cut short, so that "embed" meets "embeddings".
Words module_words(std::string_view name) {
  constexpr std::size_t stem = 5;
  Words stems;
  for (const std::string& word : words_of(module_of(name).empty() ? name : module_of(name))) {
    if (!is_digit(word.front())) stems.insert(word.substr(0, stem));
  }
  return stems;
}

double shared_words(const Words& a, const Words& b) {
  return static_cast<double>(std::ranges::count_if(a, [&](const auto& word) { return b.contains(word); }));
}

// 1 or 2, where the name is a usual one for what comes before a block's attention or after it; else 0.
std::int64_t place_in_block(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  const auto has = [&](std::initializer_list<std::string_view> any) {
    return std::ranges::find_first_of(words, any) != words.end();
  };
  if (has({"post", "after", "final", "output", "mlp", "ffn", "ff", "feedforward"})) return 2;
  return has({"input", "before", "pre", "attn", "attention"}) ? 1 : 0;
}

class Settler {
 public:
  explicit Settler(Pair& pair) : pair_(pair) {
    for (const std::size_t side : {hub, port}) {
      for (Item* item : pair.open_items(side)) {
        for (const std::string_view stem : stems_of(item->name))
          by_stem_[side][stem][std::string_view(item->name).substr(stem.size())] = item;
        const Fingerprint& print = item->print;
        if (is_floating(print.dtype))
          contents_[side][module_of(item->name)] += print.sum + static_cast<std::uint64_t>(print.count);
      }
    }
  }

  void run() {
    follow_modules();
    for (const Scope& scope : scopes_of(pair_)) {
      scope_ = &scope;
      settle_buckets([&](const Item& item, std::size_t side) { return std::string(inner(item, side)); },
                     true);
      const auto contents = [&](const Item& item, std::size_t side) {
        return std::to_string(contents_[side][module_of(item.name)]);
      };
      settle_buckets([&](const Item& item, std::size_t side) {
        return text_of("{} {}", contents(item, side), leaf_of(item.name));
      });
      settle_buckets(contents);
      settle_buckets([](const Item& /*item*/, std::size_t /*side*/) { return std::string(); });
    }
  }

 private:
  using Leaves = std::map<std::string_view, Items>;
  using Score = std::function<double(const Item& ours, const Item& theirs)>;

  // "attn.in_proj_" and "attn." for "attn.in_proj_weight".
  static std::array<std::string_view, 2> stems_of(std::string_view name) {
    return {name.substr(0, name.find_last_of("./_") + 1), module_of(name)};
  }

  std::string_view inner(const Item& item, std::size_t side) const {
    return std::string_view(item.name).substr(scope_->prefixes[side].size());
  }

  // By its last part, each list of open tensors that stand beside all of these.
  Leaves beside(const Items& linked, std::size_t side, std::size_t kind) const {
    Leaves leaves;
    for (const Item* item : linked) {
      const std::string_view stem = stems_of(item->name)[kind];
      const auto found = by_stem_[side].find(stem);
      if (stem.empty() || found == by_stem_[side].end() || found->second.size() > most_candidates) return {};
      for (const auto& [leaf, other] : found->second) {
        if (other->fate == Fate::open) leaves[leaf].push_back(other);
      }
    }
    std::erase_if(leaves, [&](const auto& entry) { return entry.second.size() != linked.size(); });
    return leaves;
  }

  static Fingerprint total_of(const Items& items) {
    Fingerprint total{.dtype = items.front()->print.dtype};
    for (const Item* item : items) {
      total.sum += item->print.sum;
      total.count += item->print.count;
    }
    return total;
  }

  void follow_module(const BySide<Leaves>& leaves) {
    const std::string reason = "its values are like others', so it follows the rest of its module";
    std::map<Fingerprint, BySide<std::vector<Items>>> alike;
    for (const auto& [leaf, ours] : leaves[hub]) {
      if (leaves[port].contains(leaf)) try_link(pair_, {ours, leaves[port].at(leaf)}, reason);
    }
    for (const std::size_t side : {hub, port}) {
      for (const auto& [leaf, items] : leaves[side]) {
        if (items.front()->fate == Fate::open) alike[total_of(items)][side].push_back(items);
      }
    }
    for (const auto& [print, lists] : alike) {
      if (lists[hub].size() == 1 && lists[port].size() == 1)
        try_link(pair_, {lists[hub].front(), lists[port].front()}, reason);
    }
  }

  void follow_modules() {
    for (; followed_ < pair_.links.size(); ++followed_) {
      const BySide<Items> linked = pair_.links[followed_].items;
      for (const std::size_t ours : {0U, 1U}) {
        for (const std::size_t theirs : {0U, 1U})
          follow_module({beside(linked[hub], hub, ours), beside(linked[port], port, theirs)});
      }
    }
  }

  void settle_buckets(const std::function<std::string(const Item&, std::size_t side)>& key_of,
                      bool by_whole_name = false) {
    std::map<std::pair<Fingerprint, std::string>, BySide<Items>> buckets;
    for (const std::size_t side : {hub, port}) {
      for (Item* item : scope_->items[side]) {
        if (item->fate == Fate::open) buckets[{item->print, key_of(*item, side)}][side].push_back(item);
      }
    }
    for (auto& [key, bucket] : buckets) {
      if (!by_whole_name) {
        while (settle_some(bucket)) follow_modules();
      } else if (!bucket[hub].empty() && !bucket[port].empty()) {
        try_link(pair_, bucket, "its values are like others', so it goes to the tensor of its own name");
      }
    }
    follow_modules();
  }

  bool guess(Item* ours, Item* theirs, const char* ground) {
    return try_link(pair_, {Items{ours}, Items{theirs}},
                    text_of("its values are like others', and its counterpart is a guess from {}", ground));
  }

  // False once nothing more can be done.
  bool settle_some(BySide<Items>& bucket) {
    for (Items& items : bucket) {
      std::erase_if(items, [](const Item* item) { return item->fate != Fate::open; });
      if (items.empty() || items.size() > most_candidates) return false;
    }
    if (bucket[hub].size() + bucket[port].size() == 2)
      return guess(bucket[hub].front(), bucket[port].front(), "there being no other nearby");
    const Score words = [&](const Item& ours, const Item& theirs) {
      const Words a = module_words(inner(ours, hub));
      const Words b = module_words(inner(theirs, port));
      return shared_words(a, b) / static_cast<double>(a.size() + b.size() + 1);
    };
    const Score company = [&](const Item& ours, const Item& theirs) { return affinity(ours, theirs); };
    return settle_by_order(bucket) || settle_best(bucket, company, "the neighbours' names") ||
           settle_best(bucket, words, "the words in the names");
  }

  // Empty unless the names put them in an order.
  Items in_order(const Items& items, std::size_t side) const {
    const std::string pattern = without_digits(items.front()->name);
    const bool are_numbered =
        std::ranges::all_of(items, [&](const Item* item) { return without_digits(item->name) == pattern; });
    std::map<Shape, Item*> ordered;
    for (Item* item : items) {
      Shape place;
      for (const std::string& word : are_numbered ? words_of(item->name) : std::vector<std::string>()) {
        if (is_digit(word.front())) place.push_back(std::stoll(word.substr(0, 18)));
      }
      if (!are_numbered) place.push_back(place_in_block(inner(*item, side)));
      if (!are_numbered && (place.front() == 0 || !item->is_uniform)) return {};
      if (!ordered.emplace(place, item).second) return {};
    }
    Items result;
    result.reserve(ordered.size());
    for (const auto& [place, item] : ordered) result.push_back(item);
    return result;
  }

  bool settle_by_order(const BySide<Items>& bucket) {
    if (bucket[hub].size() != bucket[port].size()) return false;
    const Items ours = in_order(bucket[hub], hub);
    const Items theirs = in_order(bucket[port], port);
    bool has_any = false;
    for (std::size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i)
      has_any = guess(ours[i], theirs[i], "the order that the names suggest") || has_any;
    return has_any;
  }

  // How far the two are named like the same linked tensors, each in its own layout's words.
  double affinity(const Item& ours, const Item& theirs) const {
    const Words a = module_words(inner(ours, hub));
    const Words b = module_words(inner(theirs, port));
    double both = 0;
    double norm_a = 0;
    double norm_b = 0;
    for (const BySide<std::string_view>& names : scope_->neighbours) {
      const double x = shared_words(a, module_words(names[hub]));
      const double y = shared_words(b, module_words(names[port]));
      both += x * y;
      norm_a += x * x;
      norm_b += y * y;
    }
    return both == 0 ? 0 : both / std::sqrt(norm_a * norm_b);
  }

  // Links two tensors that each like the other clearly better than any third.
  bool settle_best(const BySide<Items>& bucket, const Score& score, const char* ground) {
    const std::size_t width = bucket[port].size();
    std::vector<double> scores;
    for (const Item* ours : bucket[hub]) {
      for (const Item* theirs : bucket[port]) scores.push_back(score(*ours, *theirs));
    }
    bool has_any = false;
    for (std::size_t i = 0; i < scores.size(); ++i) {
      constexpr double margin = 1.02;
      bool is_clear = scores[i] > 0;
      for (std::size_t j = 0; j < scores.size() && is_clear; ++j) {
        const bool is_rival = j != i && (j / width == i / width || j % width == i % width);
        is_clear = !is_rival || scores[j] * margin < scores[i];
      }
      if (is_clear && guess(bucket[hub][i / width], bucket[port][i % width], ground)) has_any = true;
    }
    return has_any;
  }

  Pair& pair_;
  BySide<std::map<std::string_view, std::map<std::string_view, Item*>>> by_stem_;
  BySide<std::map<std::string_view, std::uint64_t>> contents_;  // what each module's open tensors add up to
  std::size_t followed_ = 0;                                    // of the links
  const Scope* scope_ = nullptr;
};

}  // namespace

void settle_by_names(Pair& pair) { Settler(pair).run(); }

}  // namespace weightport::learning
