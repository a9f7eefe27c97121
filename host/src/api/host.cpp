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

// The target that `output` was most likely converted to. Empty is the default route.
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

// The dtype of all the output's floating-point tensors, if a cast is what would give them that.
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

// A pipeline's folder is named after the input's.
std::filesystem::path default_pipeline_output(const std::filesystem::path& source, const Request& request) {
  const std::string name = std::filesystem::canonical(source).filename();
  std::error_code absent;
  if (!std::filesystem::equivalent(name, source, absent)) return name + "/";
  return text_of("{}.{}/", name, request.target.empty() ? "converted" : request.target);
}

}  // namespace

Host::Host(const HostOptions& options)
    : state_(about("the plugins",
                   [&] { return std::make_shared<const State>(State{load_plugins(options)}); })) {}

Detection Host::detect(const Checkpoint& input, const Request& request) const {
  const Checkpoint::State& checkpoint = *Access::state(input);
  return about(checkpoint.label(), [&] { return detect_family(state_->registry, checkpoint, request); });
}

Conversion Host::plan(const Checkpoint& input, const Request& request) const {
  return about(Access::state(input)->label(), [&] {
    Conversion conversion = plan_conversion(state_->registry, input, request);
    refuse_unused_settings(state_->registry, Access::state(conversion).plan, request.settings);
    return conversion;
  });
}

Conversion Host::load_plan(const Checkpoint& input, std::string_view plan) const {
  return about(Access::state(input)->label(), [&] { return load_saved_plan(state_->registry, input, plan); });
}

std::string Host::convert(const std::string& source, const std::filesystem::path& output,
                          const Request& request, const WriteOptions& write, const OpenOptions& open) const {
  if (is_pipeline(source)) {
    return json_text(about(source, [&] {
      return convert_pipeline(state_->registry, source,
                              output.empty() ? default_pipeline_output(source, request) : output, request,
                              write, open);
    }));
  }
  // A mistyped extension should not cost a download.
  if (!output.empty() && !names_folder(output)) writer_for(output);
  const Conversion conversion = plan(Checkpoint::open(source, open), request);
  return conversion.write(output.empty() ? conversion.default_output() : output, write);
}

Comparison Host::verify(const Checkpoint& input, const Checkpoint& output, const Request& request,
                        const Monitor& monitor) const {
  const Checkpoint::State& written = *Access::state(output);
  Request complete = request;
  if (request.target.empty()) {
    complete.target = about(Access::state(input)->label(), [&] {
      return infer_target(state_->registry, *Access::state(input), written, request);
    });
  }
  const Conversion conversion = plan(input, complete);
  if (!request.dtype) complete.dtype = infer_dtype(conversion.tensors(), written.weights);
  return (complete.dtype == request.dtype ? conversion : plan(input, complete)).verify(output, monitor);
}

}  // namespace weightport
