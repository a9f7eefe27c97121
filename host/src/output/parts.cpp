#include "output/parts.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/fields.hpp"
#include "engine/digests.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;

constexpr int records_version = 1;

fs::path records_in(const fs::path& folder) { return folder / ".weightport-parts"; }
fs::path receipt_path(const fs::path& folder, const std::string& shard) {
  return records_in(folder) / (shard + ".receipt");
}
fs::path manifest_path(const fs::path& folder, std::int64_t part) {
  return records_in(folder) / text_of("part-{}.json", part);
}

bool is_there(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

// Its size and CRC.
std::string contents_mark(const fs::path& path, Workers& workers) {
  const Tensor bytes = tensor_of_bytes(std::make_shared<InputFile>(path));
  const Expression whole = source_of(bytes);
  workers.begin("checksum", byte_size(bytes));
  return text_of("{}-{:08x}", bytes.shape[0], digests_of({&whole, 1}, {}, workers)[0]);
}

// Changes whenever this machine's copy of the input does, even outside the fingerprint's samples.
std::string input_mark(const Weights& input) {
  std::uint32_t crc = 0;
  for (const auto& file : input.files) {
    const auto time = fs::last_write_time(file->path()).time_since_epoch().count();
    crc = crc_of(std::as_bytes(std::span(&time, 1)), crc);
  }
  return text_of("{:08x}", crc);
}

std::string values_mark(const std::vector<std::uint32_t>& digests) {
  return text_of("{:08x}", crc_of(std::as_bytes(std::span(digests))));
}

std::span<const Expression> values_of(const Job& job, const Shard& shard) {
  return std::span(job.plan.values).subspan(shard.first, shard.count);
}

struct Receipt {
  std::string fingerprint;
  std::string input;
  std::string values;
  std::string contents;
};

// Whether this input gives the shard's values. It is read only if it is another copy, or has been written to.
bool is_from_input(const Receipt& receipt, const Job& job, const Shard& shard, Workers& workers) {
  if (receipt.input == input_mark(job.input)) return true;
  workers.begin("checksum", total_bytes(values_of(job, shard)));
  return receipt.values == values_mark(digests_of(values_of(job, shard), job.custom, workers));
}

// An empty one where there is none to read.
Receipt read_receipt(const fs::path& folder, const std::string& shard) {
  try {
    const Json json = read_json(receipt_path(folder, shard), Failure::damaged);
    Fields fields(json, Failure::damaged);
    return {fields.text("fingerprint"), fields.text("input"), fields.text("values"), fields.text("contents")};
  } catch (const Error&) {
    return {};
  }
}

OutputRules overwriting(OutputRules rules) {
  rules.overwrite = true;
  return rules;
}

void write_record(const fs::path& path, const Json& record, const OutputRules& rules) {
  Transaction transaction(overwriting(rules));
  transaction.stage_text(path, json_text(record));
  transaction.commit();
}

Json manifest_of(const Blueprint& blueprint, Part part, const std::string& fingerprint, const Json& report) {
  Json texts = Json::array();
  for (const TextFile& file : blueprint.texts) texts.push_back({{"name", file.name}, {"text", file.text}});
  return {{"version", records_version},
          {"fingerprint", fingerprint},
          {"parts", part.count},
          {"weights", blueprint.weights_name},
          {"shards", shard_names(blueprint)},
          {"texts", std::move(texts)},
          {"report", report}};
}

// Part 1's, once every part has left one like it.
Json common_manifest(const fs::path& folder) {
  const std::string where = escape(folder.string());
  if (!is_there(records_in(folder))) {
    fail(Failure::damaged,
         "{} holds no parts to finish: none was written with --part, or it is finished already", where);
  }
  const auto read_part = [&](std::int64_t part) {
    if (!is_there(manifest_path(folder, part))) {
      fail(Failure::damaged, "{}: part {} is missing or did not reach its end. Run it again", where, part);
    }
    return read_json(manifest_path(folder, part), Failure::damaged);
  };
  Json first = read_part(1);
  Fields fields(first, Failure::damaged);
  if (fields.integer("version") != records_version) {
    fail(Failure::unsupported, "{}: its parts were written by a newer weightport", where);
  }
  for (std::int64_t part = 2; part <= fields.integer("parts"); ++part) {
    const Json other = read_part(part);
    Fields theirs(other, Failure::damaged);
    if (theirs.text("fingerprint") != fields.text("fingerprint") ||
        theirs.integer("parts") != fields.integer("parts")) {
      fail(Failure::misfit,
           "{}: parts 1 and {} are not from the same plan. Give every part the same input, options and "
           "number of parts, and use --force to replace one",
           where, part);
    }
  }
  return first;
}

std::string name_inside(std::string name) {
  if (name.empty() || name.find('/') != std::string::npos) {
    fail(Failure::damaged, "a part's record names {}, which is not in its folder", quote(name));
  }
  return name;
}

// Equal for two runs only if they have the same plan, the same shards and, by a sample of every tensor,
// the same input. It does not depend on paths or times, since each machine may have its own copy.
std::string fingerprint_of(const Job& job, const Blueprint& blueprint) {
  const std::string description =
      plan_text(job.plan, TensorIndex(job.input.tensors, job.plan.input.removed_prefix)) +
      json_text({shard_names(blueprint), blueprint.metadata});
  std::uint32_t shards = 0;
  for (const Shard& shard : blueprint.shards)
    shards = crc_of(std::as_bytes(std::span(&shard.count, 1)), shards);
  std::uint32_t samples = 0;
  std::array<std::byte, 1024> buffer{};
  for (const Tensor& tensor : job.input.tensors) {
    const auto sample = std::span(buffer).first(
        std::min<std::uint64_t>(buffer.size(), reach_of(tensor.dtype, tensor.shape, tensor.strides)));
    if (!sample.empty()) tensor.storage->read_at(tensor.offset, sample);
    samples = crc_of(sample, samples);
  }
  return text_of("{:08x}{:08x}{:08x}", crc_of(std::as_bytes(std::span(description))), shards, samples);
}

}  // namespace

PartResult write_part(const Job& job, const Blueprint& blueprint, Part part, const Json& report,
                      const OutputRules& rules, Workers& workers) {
  const fs::path& folder = blueprint.folder;
  const std::string fingerprint = fingerprint_of(job, blueprint);
  const std::string input = input_mark(job.input);
  const std::vector<std::string> names = shard_names(blueprint);
  for (const TextFile& file : blueprint.texts) Transaction(rules).check_name(folder / file.name);

  PartResult result;
  for (std::size_t i = part.number - 1; i < blueprint.shards.size(); i += part.count) {
    const Shard& shard = blueprint.shards[i];
    const fs::path path = folder / shard.name;
    const auto values = values_of(job, shard);
    result.tensors += shard.count;
    result.bytes += total_bytes(values);

    const Receipt receipt = read_receipt(folder, shard.name);
    const bool ours = receipt.fingerprint == fingerprint;
    if (ours && is_there(path) && contents_mark(path, workers) == receipt.contents &&
        is_from_input(receipt, job, shard, workers)) {
      result.kept.push_back(path);
      continue;
    }
    Transaction transaction(ours ? overwriting(rules) : rules);
    retire_earlier(folder, blueprint.weights_name, names, transaction);
    ReservedShard reserved = reserve_shard(job, blueprint, shard, transaction);
    reserved.layout.needs_crcs = true;
    workers.begin("convert", total_bytes(values));
    const std::string mark = values_mark(fill_shard(job, reserved, workers));
    check_input(job.input, values, workers);
    // The receipt comes first, so that a kill never leaves a shard that looks like a stranger's.
    const std::string contents = contents_mark(reserved.file.readable_path(), workers);
    write_record(receipt_path(folder, shard.name),
                 {{"fingerprint", fingerprint}, {"input", input}, {"values", mark}, {"contents", contents}},
                 rules);
    transaction.commit();
    result.written.push_back(path);
  }
  write_record(manifest_path(folder, part.number), manifest_of(blueprint, part, fingerprint, report), rules);
  return result;
}

Json finish_parts(const fs::path& folder, const std::optional<Origin>& origin, const OutputRules& rules,
                  Workers& workers) {
  const Json manifest = common_manifest(folder);
  Fields fields(manifest, Failure::damaged);
  const std::vector<std::string> shards = fields.texts("shards");
  if (origin && (fingerprint_of(origin->job, origin->blueprint) != fields.text("fingerprint") ||
                 shard_names(origin->blueprint) != shards)) {
    fail(Failure::misfit, "{}: its parts are not from the same plan as this input and these options",
         escape(folder.string()));
  }
  Json report = fields.object("report");
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const fs::path path = folder / name_inside(shards[i]);
    const Receipt receipt = read_receipt(folder, shards[i]);
    const auto part = (i % std::max<std::int64_t>(1, fields.integer("parts"))) + 1;
    if (!is_there(path) || receipt.fingerprint != fields.text("fingerprint") ||
        receipt.contents != contents_mark(path, workers)) {
      fail(Failure::damaged, "{} is missing, damaged or from another plan. Run part {} again",
           escape(path.string()), part);
    }
    if (origin && !is_from_input(receipt, origin->job, origin->blueprint.shards[i], workers)) {
      fail(Failure::misfit, "{} was made from other values than this input has. Run part {} again",
           escape(path.string()), part);
    }
    report["files"].push_back(path.string());
  }

  // Every part has checked that it may replace these.
  Transaction transaction(overwriting(rules));
  retire_earlier(folder, name_inside(fields.text("weights")), shards, transaction);
  for (const Json& item : fields.list("texts")) {
    Fields file(item, Failure::damaged);
    transaction.stage_text(folder / name_inside(file.text("name")), file.text("text"));
  }
  for (const fs::path& path : transaction.commit()) report["files"].push_back(path.string());
  std::error_code error;
  fs::remove_all(records_in(folder), error);
  if (error) fail_io(records_in(folder).native(), "remove", error.value());
  return report;
}

}  // namespace weightport
