// What the parts of one output leave for each other, in a hidden folder inside it: a receipt for each file,
// and from each part a manifest of the whole.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/json.hpp"
#include "engine/workers.hpp"
#include "output/blueprint.hpp"

namespace weightport {

struct Receipt {
  std::string fingerprint;  // of the plan
  std::string input;        // an input_mark
  std::string values;       // a values_mark
  std::string contents;     // a contents_mark
};

struct Manifest {
  std::string fingerprint;
  std::int64_t parts = 1;
  bool done = false;
  std::string input;
  std::string all_values;  // of every part's files; empty where another part with this input answers for it
  std::vector<std::string> files;
  std::vector<TextFile> texts;
  Json report = Json::object();
};

std::filesystem::path records_in(const std::filesystem::path& folder);
std::filesystem::path manifest_path(const std::filesystem::path& folder, std::int64_t part);

// Of the blueprint's file with this number. An empty one where there is none to read.
Receipt read_receipt(const std::filesystem::path& folder, std::size_t file);
void write_receipt(const std::filesystem::path& folder, std::size_t file, const Receipt& receipt, bool sync);

// Throws for one that is damaged or another release's.
std::optional<Manifest> read_manifest(const std::filesystem::path& folder, std::int64_t part);
void write_manifest(const std::filesystem::path& folder, std::int64_t part, const Manifest& manifest,
                    bool sync);

// The same only for the very same files, while nothing has written to them or set their times.
std::string input_mark(const InputFiles& files);
std::string values_mark(const std::vector<std::uint32_t>& digests);
// A file's size and CRC.
std::string contents_mark(const std::filesystem::path& path, Workers& workers);

}  // namespace weightport
