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

// Equal for two runs only if they have the same plan, the same shards and, by a sample of every tensor,
// the same input. It does not depend on paths or times, since each machine may have its own copy.
std::string fingerprint_of(const Job& job, const Blueprint& blueprint);

// `report` is kept for finish_parts to return.
PartResult write_part(const Job& job, const Blueprint& blueprint, Part part, const Json& report,
                      const OutputRules& rules, Crew& crew);

// Checks every shard against its receipt, writes the configuration and the index, and removes the records.
// Returns the parts' report, with the folder's files.
Json finish_parts(const std::filesystem::path& folder, const std::optional<std::string>& fingerprint,
                  const OutputRules& rules, Crew& crew);

}  // namespace weightport
