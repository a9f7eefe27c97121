#include "api/planning.hpp"
#include "api/verification.hpp"
#include "api/writing.hpp"

namespace weightport {
namespace {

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

Comparison Host::verify(const std::string& source, const std::string& output, const Request& request,
                        const Monitor& monitor, const OpenOptions& open) const {
  if (is_pipeline(source)) {
    const Json report = about(
        source, [&] { return verify_pipeline(state_->registry, source, output, request, monitor, open); });
    return {report["same"].get<bool>(), json_text(report)};
  }
  const Checkpoint written = Checkpoint::open(output, {.monitor = open.monitor});
  return verify(Checkpoint::open(source, open), written, request, monitor);
}

}  // namespace weightport
