// What an input may claim. docs/formats.md states each of these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/checked.hpp"
#include "tensor/spec.hpp"

namespace weightport {

inline constexpr std::size_t most_tensors = 1'000'000;
inline constexpr std::size_t most_shards = 10'000;
inline constexpr std::size_t most_files_in_folder = 200'000;  // at any depth
inline constexpr std::size_t most_zip_records = 2'000'000;
inline constexpr std::size_t most_metadata_entries = 100'000;
inline constexpr std::size_t longest_name = 65'000;
inline constexpr std::size_t most_bytes_in_names = 128'000'000;
inline constexpr std::uint64_t largest_safetensors_header = 100'000'000;  // the format's own limit
inline constexpr std::uint64_t largest_shard_index = 100'000'000;
inline constexpr std::uint64_t largest_config = 256'000'000;
inline constexpr std::uint64_t largest_npy_header = 1'000'000;
inline constexpr std::uint64_t largest_tar_record = 1'000'000;  // a long name, or PAX attributes
inline constexpr std::uint64_t largest_typed_metadata = 256'000'000;
inline constexpr std::uint64_t most_items_in_list = 10'000'000;  // in typed metadata

// An Orbax checkpoint: the chunks of its weights, and its OCDBT index.
inline constexpr std::uint64_t most_chunks = 1'000'000;
inline constexpr std::uint64_t most_ocdbt_keys = 4'000'000;
inline constexpr std::uint64_t largest_ocdbt_index = 512'000'000;  // once decompressed, with its keys in full
inline constexpr std::uint64_t largest_zarr_description = 100'000;

inline constexpr std::uint64_t largest_torchscript_code = 256'000'000;

// A pickle or msgpack file, apart from its arrays' bytes.
inline constexpr int deepest_tree = 1000;
inline constexpr std::uint64_t most_tree_bytes = 512'000'000;
inline constexpr std::uint64_t most_tree_steps = 100'000'000;
inline constexpr std::size_t longest_python_name = 200;  // the rest is cut off
// A few dozen lists that each hold the one before twice would name more tensors than memory can hold.
// This many repeats are allowed beyond one for each object.
inline constexpr std::int64_t most_repeated_references = 100'000;

// The pieces of views that lie more than the gap apart: so many, and one more for so many bytes of input.
inline constexpr std::uint64_t far_piece_gap = 4096;
inline constexpr std::uint64_t most_far_pieces = 4'000'000;
inline constexpr std::uint64_t bytes_per_far_piece = 64;

// Holds a list of tensors to its limits while it grows. A few compressed bytes can describe a tensor.
class TensorTally {
 public:
  void add(const TensorSpec& tensor) { add(tensor.name, tensor.shape.size()); }

  void add(std::string_view name, std::size_t rank = 0) {
    bytes_ += name.size() + 2 * sizeof(std::int64_t) * rank;
    if (++count_ > most_tensors) fail(Failure::limit, "it passes the limit of {} tensors", most_tensors);
    if (bytes_ > most_bytes_in_names) {
      fail(Failure::limit, "its names, shapes and strides pass the limit of {}",
           size_text(most_bytes_in_names));
    }
  }

 private:
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

// Compression, broadcasting and tied weights make more bytes than a file has, but not without end.
inline void check_expansion(std::string_view what, std::uint64_t bytes, std::uint64_t file_size) {
  constexpr std::uint64_t allowance = 1'000'000'000;
  constexpr std::uint64_t factor = 32;
  if (bytes > allowance && (bytes - allowance) / factor > file_size) {
    fail(Failure::limit, "its {} come to {}, from {} on disk; the limit is {} times that, plus {}", what,
         size_text(bytes), size_text(file_size), factor, size_text(allowance));
  }
}

}  // namespace weightport
