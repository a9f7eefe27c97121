// One folder, written by several processes that never talk to each other.
#pragma once

#include <filesystem>
#include <weightport/host.hpp>

#include "base/json.hpp"
#include "output/write.hpp"

namespace weightport {

// What all the parts make.
struct WholeOutput {
  const Blueprint& blueprint;
  std::string fingerprint;  // equal on two machines only if they have the same plan and files
  Json report;
};

struct PartResult {
  std::vector<std::filesystem::path> written;
  std::vector<std::filesystem::path> kept;  // files that were already whole
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  CastFindings casts;
};

PartResult write_part(const WholeOutput& whole, Part part, const OutputRules& rules, Workers& workers);

// Checks every file against its receipt and against `whole`, if that is not null; writes the configuration
// and the index; and removes the records. Returns the parts' report, or nothing if there are no records.
std::optional<Json> finish_parts(const std::filesystem::path& folder, const WholeOutput* whole, bool sync,
                                 Workers& workers);

// Whether the folder already holds each of the blueprint's texts, and the files of this part.
bool is_finished(const Blueprint& blueprint, Part part, Workers& workers);

}  // namespace weightport
