#include "shard_names.hpp"

#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>

#include "url.hpp"

namespace weightport::fetch {
namespace {

// STEM[.VARIANT]-K-of-N[.VARIANT].EXTENSION
struct ShardName {
  std::string stem;
  std::size_t width;  // of K
  std::string count;
  std::string ending;
};

std::optional<ShardName> parse_shard_name(const std::string& name) {
  static const std::regex pattern(R"((.+)-(\d{1,9})-of-(\d{1,9})((?:\.\w+)+))");
  std::smatch parts;
  if (!std::regex_match(name, parts, pattern) || std::stoi(parts[3]) < 2) return std::nullopt;
  return ShardName{parts[1], parts.str(2).size(), parts[3], parts[4]};
}

}  // namespace

std::set<std::string> shards_named_by(const std::filesystem::path& file) {
  constexpr std::uintmax_t largest_index = 256'000'000;
  if (std::filesystem::file_size(file) > largest_index) return {};
  const auto index = nlohmann::json::parse(std::ifstream(file), nullptr, /*allow_exceptions=*/false);
  if (!index.contains("weight_map")) return {};
  std::set<std::string> shards;
  for (const auto& shard : index.at("weight_map")) {
    if (shard.is_string()) shards.insert(shard.get<std::string>());
  }
  for (const std::string& shard : shards) {
    if (is_safe_name(shard)) continue;
    throw std::runtime_error("the index names the shard '" + shard.substr(0, 300) +
                             "', which is not a file beside it");
  }
  return shards;
}

std::optional<std::string> index_of_shard(const std::string& name) {
  const std::optional<ShardName> shard = parse_shard_name(name);
  if (!shard) return std::nullopt;
  static const std::regex pattern(R"((.+?)(\.(?:fp16|bf16|fp32|fp8|ema|non_ema))?(\.\w+)$)");
  return std::regex_replace(shard->stem + shard->ending, pattern, "$1$3.index$2.json");
}

std::optional<std::string> part_after(const std::string& name) {
  static const std::regex pattern(R"((consolidated\.0?|.*mp_rank_0)0(\D.*))");
  std::smatch parts;
  return std::regex_match(name, parts, pattern) ? std::optional(parts.str(1) + "1" + parts.str(2))
                                                : std::nullopt;
}

std::vector<std::string> shards_omitted_from(const std::set<std::string>& shards) {
  constexpr std::size_t few = 4;
  std::vector<std::string> omitted;
  const std::optional<ShardName> some = shards.empty() ? std::nullopt : parse_shard_name(*shards.begin());
  for (int number = 1; some && number <= std::stoi(some->count) && omitted.size() < few; ++number) {
    std::string digits = std::to_string(number);
    digits.insert(0, some->width - std::min(some->width, digits.size()), '0');
    std::string name = some->stem + "-" + digits + "-of-" + some->count + some->ending;
    if (!shards.contains(name)) omitted.push_back(std::move(name));
  }
  return omitted;
}

}  // namespace weightport::fetch
