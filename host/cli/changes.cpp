#include "changes.hpp"

#include <algorithm>
#include <cmath>

#include "console.hpp"
#include "folding.hpp"

namespace weightport::cli {
namespace {

constexpr std::size_t most_blocks = 200;
constexpr double longest_bar = 30;

double change_of(const Json& item) {
  const Json& change = member(item, "change");
  return change.is_number() ? change.get<double>() : 0;
}

// A head or two that were trained from nothing must not flatten the bars of all the others.
double change_of_longest_bar(const Json& blocks) {
  std::vector<double> changes;
  for (const Json& block : blocks) {
    if (change_of(block) > 0) changes.push_back(change_of(block));
  }
  if (changes.empty()) return 1;
  std::ranges::sort(changes);
  const double third_largest = changes[std::max<std::size_t>(changes.size(), 3) - 3];
  return *std::prev(std::ranges::upper_bound(changes, 10 * third_largest));
}

std::string bar_text(double share) {
  if (share > 1) return std::string(static_cast<std::size_t>(longest_bar), '#') + ">";
  return std::string(
      share == 0 ? 0 : static_cast<std::size_t>(std::max(1.0, std::round(share * longest_bar))), '#');
}

}  // namespace

std::string change_text(const Json& item) {
  const Json& change = member(item, "change");
  if (!change.is_number()) return "";
  const double percent = 100 * change.get<double>();
  return percent >= 100 && percent < 1e6 ? text_of("{:.0f}%", percent) : text_of("{:.3g}%", percent);
}

void print_changes(const Json& report) {
  const Json& blocks = member(report, "blocks");
  if (blocks.empty()) return;
  const double full = change_of_longest_bar(blocks);
  Lines changed{"BLOCK\tTENSORS\t|A-B|/|B|"};
  Lines frozen;
  Lines within_changed;
  for (const Json& block : blocks) {
    const auto count = block.at("changed").get<std::size_t>();
    const Lines names = shown_items(block.at("frozen"));
    if (count == 0) {
      frozen.push_back(names.size() == 1 ? names.front() : shown(block, "name"));
      continue;
    }
    within_changed.insert(within_changed.end(), names.begin(), names.end());
    changed.push_back(join({text_of("{}\t{} of {}", shown(block, "name"), count, count + names.size()),
                            change_text(block), bar_text(change_of(block) / full)},
                           "\t"));
  }
  frozen.insert(frozen.end(), within_changed.begin(), within_changed.end());
  print_list("Changed", first_few(align_columns(changed), most_blocks));
  print_list("Frozen", frozen.empty() ? Lines{"nothing"} : first_few(fold_rows(frozen), 20));
}

}  // namespace weightport::cli
