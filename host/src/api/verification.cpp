#include "api/verification.hpp"

#include <algorithm>
#include <set>

#include "api/planning.hpp"
#include "api/writing.hpp"

namespace weightport {
namespace {

std::optional<Detection> detect_or_nothing(const Registry& registry, const Checkpoint::State& input,
                                           const Request& request) {
  try {
    return detect_family(registry, input, request);
  } catch (const Error& error) {
    if (error.kind() != Failure::unknown_family) throw;
    return std::nullopt;
  }
}

bool have_same_names(const Weights& a, const Weights& b) {
  return std::ranges::equal(TensorIndex(a.tensors).sorted(), TensorIndex(b.tensors).sorted(), {},
                            &Tensor::name, &Tensor::name);
}

// Null unless it is a JSON object.
Json object_in(const std::string& text) {
  try {
    Json value = parse_json(text, "", Failure::damaged);
    return value.is_object() ? value : Json();
  } catch (const Error&) {
    return nullptr;
  }
}

std::string entry_text(const Json& object, const std::string& key) {
  return object.contains(key) ? json_text(object[key]) : "nothing";
}

}  // namespace

std::string infer_target(const Registry& registry, const Checkpoint::State& input,
                         const Checkpoint::State& output, const Request& request) {
  if (request.template_checkpoint) return "";
  const std::optional<Detection> source = detect_or_nothing(registry, input, request);
  if (!source) return request.family.empty() ? std::string(as_is) : "";

  const auto recorded = [&](const char* key) {
    const auto entry = output.weights.metadata.find(key);
    return entry == output.weights.metadata.end() ? "" : entry->second;
  };
  std::string target;
  if (recorded("weightport.family") == source->family && recorded("weightport.source") == source->layout) {
    target = recorded("weightport.target");
    // A change of format would only have carried this over from the input.
    const auto is_new = [&](const char* key) {
      const auto entry = input.weights.metadata.find(key);
      return entry == input.weights.metadata.end() || entry->second != recorded(key);
    };
    if (is_new("weightport.source") || is_new("weightport.target")) return target;
  } else if (const auto found = detect_or_nothing(registry, output, {.family = source->family})) {
    target = found->layout;
  }
  const bool asks_for_plugin =
      !request.family.empty() || !request.source.empty() || !request.settings.empty();
  if ((target.empty() || target == source->layout) && !asks_for_plugin &&
      have_same_names(input.weights, output.weights)) {
    return std::string(as_is);
  }
  return target;
}

std::optional<DType> infer_dtype(const std::vector<TensorInfo>& planned, const Weights& output) {
  std::set<DType> found;
  for (const Tensor& tensor : output.tensors) {
    if (is_floating(tensor.dtype)) found.insert(tensor.dtype);
  }
  if (found.size() != 1 || !is_requestable(*found.begin())) return std::nullopt;
  const bool needs_cast = std::ranges::any_of(planned, [&](const TensorInfo& tensor) {
    return is_floating(tensor.dtype) && !found.contains(tensor.dtype);
  });
  return needs_cast ? std::optional(*found.begin()) : std::nullopt;
}

void report_file(Json& report, const std::string& name, const std::string& reason) {
  report["different_files"].push_back({{"name", name}, {"reason", reason}});
  report["same"] = false;
}

void verify_json(const TextFile& expected, const std::filesystem::path& folder, Json& report) {
  if (!std::filesystem::exists(folder / expected.name)) {
    report_file(report, expected.name, "it is missing");
    return;
  }
  const std::string text = read_text(folder / expected.name, 256'000'000);
  if (text == expected.text) return;
  const Json wanted = object_in(expected.text);
  const Json found = object_in(text);
  if (wanted.is_null() || found.is_null()) {
    report_file(report, expected.name, "its text differs");
    return;
  }
  Json both = found;
  both.update(wanted);
  for (const auto& [key, value] : both.items()) {
    if (wanted.contains(key) && found.contains(key) && found[key] == value) continue;
    report_file(
        report, expected.name,
        text_of("{}: {} expected, {} found", quote(key), entry_text(wanted, key), entry_text(found, key)));
  }
}

void verify_config(const Conversion::State& conversion, const std::filesystem::path& output, Json& report) {
  report["different_files"] = Json::array();
  report["unchecked_files"] = Json::array();
  if (!std::filesystem::is_directory(output)) return;
  const std::optional<PlannedFolder>& folder = conversion.plan.folder;
  if (folder && !folder->needs.empty()) {
    std::string reason = "it needs";
    for (const Reasoned& need : folder->needs) reason += text_of(" --set {}=...", need.name);
    report["unchecked_files"].push_back({{"name", folder->config_file}, {"reason", reason}});
  } else if (const std::optional<TextFile> config = config_for(conversion)) {
    verify_json(*config, output, report);
  }
}

}  // namespace weightport
