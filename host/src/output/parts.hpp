// One sharded folder, written by several processes that never talk to each other. Each leaves records in
// a hidden folder inside it: a receipt for each shard and, at its end, a manifest of the whole output.
#pragma once

#include <filesystem>
#include <optional>
#include <weightport/host.hpp>

#include "output/write.hpp"

namespace weightport {

struct PartResult {
  std::vector<std::filesystem::path> written;
  std::vector<std::filesystem::path> kept;  // shards that were already whole
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
};

// What the parts should have been made from.
struct Origin {
  Job job;
  Blueprint blueprint;
};

// `report` is kept for finish_parts to return.
PartResult write_part(const Job& job, const Blueprint& blueprint, Part part, const Json& report,
                      const OutputRules& rules, Workers& workers);

// Checks every shard against its receipt and the origin, writes the configuration and the index, and removes
// the records. Returns the parts' report, with the folder's files.
Json finish_parts(const std::filesystem::path& folder, const std::optional<Origin>& origin,
                  const OutputRules& rules, Workers& workers);

}  // namespace weightport
