// What an input may claim. docs/formats.md states each of these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/checked.hpp"

namespace weightport {

inline constexpr std::size_t most_tensors = 2'000'000;
inline constexpr std::size_t most_shards = 10'000;
inline constexpr std::size_t most_zip_records = 4'000'000;
inline constexpr std::size_t most_metadata_entries = 100'000;
inline constexpr std::size_t longest_name = 65'000;
inline constexpr std::size_t most_bytes_in_names = 128'000'000;
inline constexpr std::uint64_t largest_safetensors_header = 100'000'000;  // the format's own limit
inline constexpr std::uint64_t largest_shard_index = 200'000'000;

// A pickle or msgpack file, apart from its arrays' bytes.
inline constexpr int deepest_tree = 1000;
inline constexpr std::uint64_t most_tree_bytes = 512'000'000;
inline constexpr std::uint64_t most_tree_steps = 100'000'000;
// A few dozen lists that each hold the one before twice would name more tensors than memory can hold.
inline constexpr std::size_t most_repeated_references = 100'000;

// Compression, broadcasting and tied weights make more bytes than a file has, but not without end.
inline void check_expansion(std::string_view what, std::uint64_t bytes, std::uint64_t file_size) {
  constexpr std::uint64_t allowance = 1'000'000'000;
  constexpr std::uint64_t factor = 32;
  if (bytes > allowance && (bytes - allowance) / factor > file_size) {
    fail(Failure::limit, "its {} come to {} in a file of {}; the limit is {} times the file's size, plus {}",
         what, size_text(bytes), size_text(file_size), factor, size_text(allowance));
  }
}

}  // namespace weightport
