// A name, with the numbers in it that may become indices.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weightport::learning {

struct Slot {
  std::size_t start = 0;
  std::size_t end = 0;
  std::int64_t value = 0;
  std::string index;  // empty while it is a plain number
  std::int64_t step = 1;
  std::int64_t offset = 0;
};

struct Spelling {
  explicit Spelling(std::string_view text);

  // With its indices in braces, as a recipe has it.
  std::string pattern() const { return spelt(slots.size(), true); }
  // What stands before a slot, or the whole, with "{}" for each index. It is the same whatever they are
  // called.
  std::string before(std::size_t slot) const { return spelt(slot, false); }
  std::string outline() const { return before(slots.size()); }
  std::string_view after(std::size_t slot) const { return name.substr(slots[slot].end); }

  // "layers.0.", a list's item.
  bool is_component(std::size_t slot) const;
  // That, or "layers_0", and not "norm1".
  bool is_set_apart(std::size_t slot) const;
  // Whether there are modules beneath it, and not only tensors.
  bool has_modules(std::size_t slot) const;

  std::string_view name;
  std::vector<Slot> slots;

 private:
  std::string spelt(std::size_t end, bool with_indices) const;
};

}  // namespace weightport::learning
