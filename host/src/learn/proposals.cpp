#include "learn/proposals.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "learn/arrangements.hpp"
#include "learn/fingerprints.hpp"

namespace weightport::learning {
namespace {

constexpr std::size_t most_parts = 256;
constexpr std::int64_t longest_cut_axis = 1 << 20;

using ByPrint = std::map<Fingerprint, Items>;

ByPrint by_print(const Items& items) {
  ByPrint found;
  for (Item* item : items) {
    // A lone number, such as a learnt temperature, is as telling as any tensor.
    const bool is_number = item->print.count == 1 && item->print.sum != 0 && is_floating(item->stored.dtype);
    if (!item->is_uniform || is_number) found[item->print].push_back(item);
  }
  return found;
}

// A part is a run of slices whose sums come to another tensor's fingerprint, so one walk finds them all.
Items parts_along(const Item& whole, std::size_t axis, const ByPrint& others, Workers& workers) {
  const std::int64_t length = whole.stored.shape[axis];
  if (length < 2 || length > longest_cut_axis) return {};
  Items parts;
  Fingerprint run{.dtype = whole.print.dtype};
  for (const std::uint64_t sum : sums_along(whole, axis, workers)) {
    run.sum += sum;
    run.count += whole.print.count / length;
    const auto found = others.find(run);
    if (found == others.end() || found->second.size() > 1) continue;
    parts.push_back(found->second.front());
    run = {.dtype = run.dtype};
  }
  return run.count == 0 && parts.size() > 1 && parts.size() <= most_parts ? parts : Items();
}

// `first_axis` is where the last tensor's parts lay, and saves most of the passes.
Items parts_of(const Item& whole, const ByPrint& others, std::size_t& first_axis, Workers& workers) {
  const std::size_t rank = whole.stored.shape.size();
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = (first_axis + i) % rank;
    Items parts = parts_along(whole, axis, others, workers);
    if (parts.empty()) continue;
    first_axis = axis;
    return parts;
  }
  return {};
}

}  // namespace

bool try_link(Pair& pair, const BySide<Items>& items, const std::string& guess) {
  BySide<Fingerprint> totals;
  for (const std::size_t side : {hub, port}) {
    for (const Item* item : items[side]) {
      if (item->fate != Fate::open || std::ranges::count(items[side], item) > 1) return false;
      totals[side] = {totals[side].sum + item->print.sum, totals[side].count + item->print.count,
                      item->print.dtype};
    }
  }
  std::optional<Link> link = totals[hub] == totals[port] ? find_link(items) : std::nullopt;
  if (!link) return false;
  for (const Items& side : items) {
    for (Item* item : side) item->fate = Fate::linked;
  }
  link->guess = guess;
  pair.links.push_back(std::move(*link));
  return true;
}

void propose_renames(Pair& pair) {
  const ByPrint theirs = by_print(pair.open_items(port));
  for (const auto& [print, ours] : by_print(pair.open_items(hub))) {
    const auto twins = theirs.find(print);
    if (twins != theirs.end() && ours.size() == 1 && twins->second.size() == 1)
      try_link(pair, {ours, twins->second});
  }
}

void propose_splits_and_joins(Pair& pair, Workers& workers) {
  const BySide<ByPrint> open{by_print(pair.open_items(hub)), by_print(pair.open_items(port))};
  // The largest first, so that parts are taken before they are searched for parts of their own.
  std::map<std::pair<std::int64_t, std::size_t>, Items, std::greater<>> waves;
  for (const std::size_t side : {hub, port}) {
    for (const auto& [print, items] : open[side]) {
      if (items.size() == 1 && !open[1 - side].empty()) waves[{print.count, side}].push_back(items.front());
    }
  }
  workers.begin("checksum", 0);
  for (auto& [key, wave] : waves) {
    const std::size_t side = key.second;
    Items& wholes = wave;
    std::erase_if(wholes, [](const Item* item) { return item->fate != Fate::open; });
    std::vector<Items> parts(wholes.size());
    std::atomic<std::size_t> next{0};
    workers.run(wholes.empty() ? 0 : wholes.size() * byte_size(wholes.front()->stored), [&] {
      std::size_t first_axis = 0;
      for (std::size_t i = next++; i < wholes.size(); i = next++)
        parts[i] = parts_of(*wholes[i], open[1 - side], first_axis, workers);
    });
    for (std::size_t i = 0; i < wholes.size(); ++i) {
      BySide<Items> items;
      items[side] = {wholes[i]};
      items[1 - side] = parts[i];
      if (!parts[i].empty()) try_link(pair, items);
    }
  }
}

}  // namespace weightport::learning
