#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weightport {

// In 32 bits until the last step, which every set of vector instructions can multiply.
template <class Word>
[[gnu::always_inline]] inline std::uint64_t hash_at(const std::byte* bytes, std::size_t index) {
  Word word = 0;
  std::memcpy(&word, bytes + (index * sizeof(Word)), sizeof(Word));
  auto mixed = static_cast<std::uint32_t>(word) * 0x9E3779B1U;
  if constexpr (sizeof(Word) == 8) mixed += static_cast<std::uint32_t>(word >> 32U) * 0xC2B2AE3DU;
  mixed = (mixed ^ (mixed >> 15U)) * 0x85EBCA77U;
  return std::uint64_t{mixed} * (mixed ^ (mixed >> 13U) ^ 0x27D4EB2FU);
}

}  // namespace weightport
