#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace weightport {

// Finds items by their `name`. Sorting by hash is nearly as quick as a hash table and takes one allocation,
// and a file whose names are made to collide cannot make it slow.
template <class Item>
class NameIndex {
 public:
  // The items outlive the index, and keep their names while it is used.
  explicit NameIndex(std::span<const Item> items) {
    keys_.reserve(items.size());
    for (const Item& item : items) keys_.push_back({hash_of(item.name), &item});
    std::ranges::sort(keys_, [](const Key& a, const Key& b) {
      return a.hash != b.hash ? a.hash < b.hash
                              : std::tie(a.item->name, a.item) < std::tie(b.item->name, b.item);
    });
  }

  const Item* find(std::string_view name) const {
    const std::size_t hash = hash_of(name);
    const auto found = std::ranges::partition_point(
        keys_, [&](const Key& key) { return key.hash != hash ? key.hash < hash : key.item->name < name; });
    return found != keys_.end() && found->item->name == name ? found->item : nullptr;
  }

  // An item whose name another has too, or null.
  const Item* repeated() const {
    const auto found = std::ranges::adjacent_find(
        keys_, [](const Key& a, const Key& b) { return a.hash == b.hash && a.item->name == b.item->name; });
    return found == keys_.end() ? nullptr : found->item;
  }

  // Each item whose name an earlier one has, after the first of that name.
  std::vector<std::pair<const Item*, const Item*>> copies() const {
    std::vector<std::pair<const Item*, const Item*>> found;
    for (std::size_t first = 0, next = 1; next < keys_.size(); ++next) {
      if (keys_[first].hash == keys_[next].hash && keys_[first].item->name == keys_[next].item->name) {
        found.emplace_back(keys_[first].item, keys_[next].item);
      } else {
        first = next;
      }
    }
    return found;
  }

 private:
  struct Key {
    std::size_t hash;
    const Item* item;
  };

  static std::size_t hash_of(std::string_view name) { return std::hash<std::string_view>()(name); }

  std::vector<Key> keys_;
};

}  // namespace weightport
