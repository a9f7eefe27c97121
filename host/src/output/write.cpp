#include "output/write.hpp"

#include <algorithm>

#include "engine/digests.hpp"
#include "engine/stream.hpp"

namespace weightport {
namespace {

void write_to_extents(const StagedFile& file, const std::vector<Extent>& extents, std::uint64_t offset,
                      std::span<const std::byte> bytes) {
  for (auto extent = extents.begin(); !bytes.empty(); ++extent) {
    if (offset >= extent->size) {
      offset -= extent->size;
      continue;
    }
    const std::size_t count = std::min(bytes.size(), extent->size - offset);
    file.write_at(extent->offset + offset, bytes.first(count));
    bytes = bytes.subspan(count);
    offset = 0;
  }
}

}  // namespace

void retire_earlier(const std::filesystem::path& folder, const std::string& weights_name,
                    const std::vector<std::string>& shards, Transaction& transaction) {
  transaction.retire([=] { return earlier_output(folder, weights_name, shards); });
}

ReservedShard reserve_shard(const Job& job, const Blueprint& blueprint, const Shard& shard,
                            Transaction& transaction) {
  FileLayout layout = blueprint.writer->lay_out(
      {std::span(job.plan.tensors).subspan(shard.first, shard.count), blueprint.metadata, blueprint.wrapper});
  const StagedFile& file = transaction.stage(blueprint.folder / shard.name, layout.size);
  return {shard, std::move(layout), file};
}

std::vector<std::uint32_t> fill_shard(const Job& job, const ReservedShard& reserved, Workers& workers) {
  const auto values = std::span(job.plan.values).subspan(reserved.shard.first, reserved.shard.count);
  const FileLayout& layout = reserved.layout;
  Digests digests(layout.needs_crcs ? values : std::span<const Expression>());
  stream_values(values, job.custom, workers,
                [&](std::size_t index, std::uint64_t offset, std::span<const std::byte> bytes) {
                  if (layout.needs_crcs) digests.add(index, offset, bytes);
                  write_to_extents(reserved.file, layout.extents[index], offset, bytes);
                });
  layout.write_framing(
      [&](std::uint64_t offset, std::span<const std::byte> bytes) { reserved.file.write_at(offset, bytes); },
      digests.values());
  return digests.values();
}

std::vector<ReservedShard> reserve_output(const Job& job, const Blueprint& blueprint,
                                          Transaction& transaction) {
  if (blueprint.replaces_other_shards) {
    retire_earlier(blueprint.folder, blueprint.weights_name, shard_names(blueprint), transaction);
  }
  std::vector<ReservedShard> shards;
  shards.reserve(blueprint.shards.size());
  for (const Shard& shard : blueprint.shards)
    shards.push_back(reserve_shard(job, blueprint, shard, transaction));
  for (const TextFile& file : blueprint.texts)
    transaction.stage_text(blueprint.folder / file.name, file.text);
  return shards;
}

void fill_output(const Job& job, const std::vector<ReservedShard>& shards, Workers& workers) {
  for (const ReservedShard& shard : shards) fill_shard(job, shard, workers);
  check_input(job.input, job.plan.values, workers);
  // A file that is damaged where the plan does not look is still not one to trust.
  if (!job.plan.dropped.empty()) check_input(job.input, plan_as_is(job.input.tensors).values, workers);
}

void check_input(const Weights& input, std::span<const Expression> values, Workers& workers) {
  // A change explains a wrong checksum better than damage does, and may also come during the check.
  for (const auto& file : input.files) file->check_unchanged();
  check_sources(values, workers);
  for (const auto& file : input.files) file->check_unchanged();
}

}  // namespace weightport
