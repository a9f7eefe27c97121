#pragma once

#include "engine/workers.hpp"
#include "engine/mosaic.hpp"
#include "formats/weights.hpp"
#include "output/blueprint.hpp"
#include "output/transaction.hpp"

namespace weightport {

// A plan with all that running it takes.
struct Job {
  const Weights& input;
  const Plan& plan;
  const CustomRunner& custom;
};

// A shard that has its space on the disk and nothing in it yet.
struct ReservedShard {
  const Shard& shard;
  FileLayout layout;
  const StagedFile& file;
};

// Has the transaction remove the earlier_output.
void retire_earlier(const std::filesystem::path& folder, const std::string& weights_name,
                    const std::vector<std::string>& shards, Transaction& transaction);

ReservedShard reserve_shard(const Job& job, const Blueprint& blueprint, const Shard& shard,
                            Transaction& transaction);
// Returns the tensors' CRCs, if the layout needs them.
std::vector<std::uint32_t> fill_shard(const Job& job, const ReservedShard& reserved, Workers& workers);

// Stages the whole output but for its tensors, so that whatever stands in the way shows before any is moved.
std::vector<ReservedShard> reserve_output(const Job& job, const Blueprint& blueprint,
                                          Transaction& transaction);
// Moves the tensors, and checks the input.
void fill_output(const Job& job, const std::vector<ReservedShard>& shards, Workers& workers);

// Throws unless these values were read from bytes that are as they were saved and that stood still.
void check_input(const Weights& input, std::span<const Expression> values, Workers& workers);

}  // namespace weightport
