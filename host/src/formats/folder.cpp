#include "formats/folder.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string>
#include <tuple>

#include "base/input_file.hpp"
#include "formats/faults.hpp"

namespace weightport {
namespace {

namespace fs = std::filesystem;
using Words = std::initializer_list<std::string_view>;

// The same weights in several formats are read from the first of these.
constexpr auto extensions = std::to_array<std::string_view>(
    {"safetensors", "bin", "pth", "pt", "ckpt", "tar", "msgpack", "npz", "pkl", "pickle", "pystate"});

bool is_among(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

bool is_number(std::string_view text) {
  return !text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// What follows the last `separator`, or nothing if there is none.
std::string_view ending(std::string_view text, char separator) {
  const std::size_t at = text.rfind(separator);
  return at == std::string_view::npos ? "" : text.substr(at + 1);
}

// Removes the last part of `text` if it passes the test.
template <class Test>
std::optional<std::string_view> take_ending(std::string_view& text, char separator, const Test& test) {
  const std::string_view last = ending(text, separator);
  if (last.empty() || !test(last)) return std::nullopt;
  text.remove_suffix(last.size() + 1);
  return last;
}

bool take_word(std::string_view& text, char separator, Words words) {
  return take_ending(text, separator, [&](std::string_view last) { return is_among(last, words); })
      .has_value();
}

bool take_variant(std::string_view& text) {
  return take_word(text, '.', {"fp16", "bf16", "fp32", "fp8", "ema", "non_ema"});
}

// What trainers and exporters leave beside a model.
bool is_bystander(std::string_view stem) {
  take_ending(stem, '_', is_number);
  return stem.starts_with('.') || stem.starts_with("openvino_") ||
         is_among(stem, {"training_args", "trainer_state", "optimizer", "scheduler", "scaler", "sampler",
                         "rng_state", "random_states", "custom_checkpoint", "tokenizer"});
}

// STEM-00002-of-00003
bool is_one_of_several(std::string_view stem) {
  const auto count = take_ending(stem, '-', is_number);
  return count && std::stoul(std::string(*count)) > 1 && take_word(stem, '-', {"of"}) &&
         take_ending(stem, '-', is_number);
}

struct Candidate {
  std::string file;
  std::string stem;  // the same for copies of one model
  std::size_t format_rank = 0;
  bool is_index = false;
  bool is_variant = false;
  bool is_shard = false;
  bool is_orphan = false;  // an index with no file of its format beside it
  std::optional<std::size_t> part;

  auto rank() const { return std::tuple(is_orphan, is_variant, format_rank, !is_index); }
};

// STEM[.VARIANT][-K-of-N | .PART].EXTENSION[.index[.VARIANT].json]
std::optional<Candidate> candidate_named(const std::string& file) {
  const std::string lower = lower_case(file);
  std::string_view rest = lower;
  Candidate candidate{.file = file};
  if (take_word(rest, '.', {"json"})) {
    candidate.is_variant = take_variant(rest);
    candidate.is_index = take_word(rest, '.', {"index"});
    if (!candidate.is_index) return std::nullopt;
  }
  candidate.format_rank = std::ranges::find(extensions, ending(rest, '.')) - extensions.begin();
  if (candidate.format_rank < extensions.size()) {
    const std::string_view extension = extensions.at(candidate.format_rank);
    rest.remove_suffix(extension.size() + 1);
    if (extension == "tar" && !take_word(rest, '.', {"pth"})) return std::nullopt;
  } else if (!candidate.is_index || is_among(ending(rest, '.'), {"h5", "onnx"})) {
    return std::nullopt;
  } else {
    candidate.format_rank = 0;
  }

  if (take_variant(rest)) candidate.is_variant = true;
  candidate.is_shard = !candidate.is_index && is_one_of_several(rest);
  // Two digits at least, since "v1.0" is a version.
  const auto is_part = [](std::string_view last) { return last.size() > 1 && is_number(last); };
  if (const auto digits = take_ending(rest, '.', is_part)) candidate.part = std::stoul(std::string(*digits));
  if (is_bystander(rest)) return std::nullopt;
  const bool is_usual =
      is_among(rest, {"pytorch_model", "flax_model", "diffusion_pytorch_model", "diffusion_flax_model"});
  candidate.stem = is_usual ? "model" : rest;
  return candidate;
}

// Sorted. A link that leads nowhere counts as a file, so that opening it reports the fault.
std::vector<std::string> names_in(const fs::path& folder, bool want_folders) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored) == want_folders) {
      names.push_back(entry->path().filename().string());
    }
  }
  if (error) fail_io(folder.native(), "list", error.value());
  std::ranges::sort(names);
  return names;
}

// A model's folder in a hub's cache holds a snapshot for each revision that was downloaded.
fs::path snapshot_in(const fs::path& folder) {
  const std::vector<std::string> revisions = names_in(folder / "snapshots", true);
  if (revisions.size() == 1) return folder / "snapshots" / revisions.front();
  if (std::error_code ignored; fs::exists(folder / "refs/main", ignored)) {
    std::string main = read_text(folder / "refs/main", 1000);
    main.erase(main.find_last_not_of(" \r\n") + 1);
    if (std::ranges::binary_search(revisions, main)) return folder / "snapshots" / main;
  }
  fail(Failure::ambiguous,
       "it has {} snapshots, and none is that of the main branch. Give one under snapshots/{}{}",
       revisions.size(), revisions.empty() ? "" : ": ", quote_some(revisions));
}

std::vector<std::string> files_of(const std::vector<Candidate>& candidates) {
  std::vector<std::string> files;
  files.reserve(candidates.size());
  for (const Candidate& candidate : candidates) files.push_back(candidate.file);
  return files;
}

[[noreturn]] void fail_several(const std::vector<Candidate>& candidates) {
  fail(Failure::ambiguous, "the folder holds several weights files: {}. Give the one to read",
       quote_some(files_of(candidates), 6));
}

[[noreturn]] void fail_none(const fs::path& folder) {
  std::vector<std::string> inner = names_in(folder, true);
  std::erase_if(inner, [](const std::string& name) { return name.starts_with('.'); });
  fail(Failure::unsupported,
       "the folder holds no weights file or shard index that can be told by its name. Give {}",
       inner.empty() ? "the file itself" : "the file itself, or one of the folders " + quote_some(inner, 8));
}

// A download of one format and of "*.json" brings the other formats' indexes too.
void mark_orphans(std::vector<Candidate>& candidates) {
  std::array<bool, extensions.size()> present{};
  for (const Candidate& candidate : candidates) present.at(candidate.format_rank) |= !candidate.is_index;
  for (Candidate& candidate : candidates) candidate.is_orphan = !present.at(candidate.format_rank);
}

// Beside an index, only other copies of the same model are of interest.
void keep_indexed(std::vector<Candidate>& candidates) {
  std::vector<std::string> stems;
  for (const Candidate& candidate : candidates) {
    if (candidate.is_index) stems.push_back(candidate.stem);
  }
  if (stems.empty()) return;
  std::erase_if(candidates, [&](const Candidate& candidate) {
    return candidate.is_shard || std::ranges::count(stems, candidate.stem) == 0;
  });
}

std::vector<std::string> parts_in_order(std::vector<Candidate> parts) {
  std::ranges::sort(parts, {}, &Candidate::part);
  // Numbers that start elsewhere are more likely to be steps of training.
  if (parts.front().part != 0 && parts.front().stem != "consolidated") {
    if (parts.size() > 1) fail_several(parts);
    return files_of(parts);
  }
  for (std::size_t number = 0; number < parts.size(); ++number) {
    if (parts[number].part == number) continue;
    if (parts[number].part < number) fail_several(parts);
    fail(Failure::damaged, "part {:02} is missing before {}. Download the rest into the same folder", number,
         quote(parts[number].file));
  }
  return files_of(parts);
}

std::vector<std::string> choose(std::vector<Candidate> candidates) {
  mark_orphans(candidates);
  keep_indexed(candidates);
  if (const auto shard = std::ranges::find_if(candidates, &Candidate::is_shard); shard != candidates.end()) {
    const std::string file = shard->file;
    std::erase_if(candidates, std::mem_fn(&Candidate::is_shard));
    if (std::ranges::count(candidates, "model", &Candidate::stem) == 0) {
      fail(Failure::damaged, "{} is a shard, but its index (*.index.json) is missing. Download that too",
           quote(file));
    }
  }
  const Candidate best = *std::ranges::min_element(candidates, {}, &Candidate::rank);
  if (std::ranges::any_of(candidates, [&](const Candidate& other) {
        return other.stem != best.stem || other.part.has_value() != best.part.has_value();
      })) {
    fail_several(candidates);
  }
  std::erase_if(candidates, [&](const Candidate& other) { return other.rank() != best.rank(); });
  if (best.part) return parts_in_order(std::move(candidates));
  if (candidates.size() > 1) fail_several(candidates);
  return {best.file};
}

}  // namespace

std::vector<std::string> weights_files_among(const std::vector<std::string>& names) {
  std::vector<Candidate> candidates;
  for (const std::string& name : names) {
    if (auto candidate = candidate_named(name)) candidates.push_back(std::move(*candidate));
  }
  return candidates.empty() ? std::vector<std::string>() : choose(std::move(candidates));
}

std::vector<fs::path> weights_files_in(const fs::path& folder) {
  return in_file(folder.native(), [&] {
    std::error_code ignored;
    const bool is_cache =
        fs::is_directory(folder / "snapshots", ignored) &&
        (fs::is_directory(folder / "blobs", ignored) || fs::is_directory(folder / "refs", ignored));
    const fs::path home = is_cache ? snapshot_in(folder) : folder;

    std::vector<fs::path> paths;
    for (const std::string& file : weights_files_among(names_in(home, false))) paths.push_back(home / file);
    if (paths.empty()) fail_none(home);
    return paths;
  });
}

}  // namespace weightport
