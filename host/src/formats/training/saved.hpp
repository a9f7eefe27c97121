// What the readers of sharded checkpoints share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/pickle/torch_file.hpp"

namespace weightport {

// Calls `use` with what torch.save wrote there. Errors name the file.
template <class Use>
auto with_torch_file(const Input& input, const Use& use) {
  return in_file(input.name, [&] {
    Probe probe(input);
    TorchFile saved(probe);
    return use(saved);
  });
}

inline Input input_of(const FilePtr& file) { return {.bytes = file, .name = file->path()}; }

// Refuses a value of any other kind.
Tensor tensor_in(TorchFile& saved, Value value);

// An item of a mapping, or an attribute of an object, in its __dict__ or its slots; or None.
Value member_of(Graph& graph, Value owner, std::string_view name);
// An object's class, without its module.
std::string_view class_of(Value object);
// Refuses a key that is not text or an integer.
std::string required_name(Graph& graph, Value key);

// Removes `prefix` and the number after it from the start of `text`, if both are there.
std::optional<std::size_t> take_numbered(std::string_view& text, std::string_view prefix);

// Files by their rank.
using RankFiles = std::map<std::size_t, std::string>;

// Refuses unless there is a file for each rank below `count`. One would be named BEFORE + rank + AFTER.
void require_ranks(const RankFiles& files, std::size_t count, std::string_view before,
                   std::string_view after);

// In the order of their ranks.
std::vector<FilePtr> open_ranks(const FileSource& folder, const RankFiles& files);
std::uint64_t size_of(const std::vector<FilePtr>& files);

}  // namespace weightport
