#include "learn/spelling.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "learn/names.hpp"

namespace weightport::learning {

Spelling::Spelling(std::string_view text) : name(text) {
  constexpr std::size_t most_digits = 9;
  constexpr std::size_t most_slots = 8;  // a rule may have no more indices
  for (std::size_t start = 0, end = 0; start < name.size() && slots.size() < most_slots; start = end + 1) {
    for (end = start; end < name.size() && is_digit(name[end]);) ++end;
    const std::size_t digits = end - start;
    // An index is written without leading zeros.
    if (digits == 0 || digits > most_digits || (digits > 1 && name[start] == '0')) continue;
    slots.push_back({start, end, std::stoll(std::string(name.substr(start, digits)))});
  }
}

bool Spelling::is_component(std::size_t slot) const {
  const auto is_edge = [&](std::size_t at) {
    return at >= name.size() || separators.find(name[at]) != name.npos;
  };
  return is_edge(slots[slot].start - 1) && is_edge(slots[slot].end);
}

bool Spelling::is_set_apart(std::size_t slot) const {
  const std::size_t start = slots[slot].start;
  return start == 0 || std::string_view("./_-").find(name[start - 1]) != name.npos;
}

bool Spelling::has_modules(std::size_t slot) const {
  const std::string_view own = module_of(name).empty() ? "_" : separators;
  return std::ranges::count_if(after(slot), [&](char c) { return own.find(c) != own.npos; }) > 1;
}

std::string Spelling::spelt(std::size_t end, bool with_indices) const {
  std::string text;
  std::size_t done = 0;
  for (std::size_t i = 0; i < end; ++i) {
    const Slot& slot = slots[i];
    if (slot.index.empty()) continue;
    text.append(name.substr(done, slot.start - done)).append("{");
    if (with_indices && slot.step != 1) text += std::to_string(slot.step);
    if (with_indices) text += slot.offset == 0 ? slot.index : text_of("{}+{}", slot.index, slot.offset);
    // Odd and even items of one list have nothing in common.
    if (!with_indices && slot.step != 1) text += text_of("{}%{}", slot.offset % slot.step, slot.step);
    text += '}';
    done = slot.end;
  }
  return text.append(name.substr(done, end == slots.size() ? name.npos : slots[end].start - done));
}

}  // namespace weightport::learning
