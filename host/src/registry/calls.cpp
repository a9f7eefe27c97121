#include <exception>

#include "base/error.hpp"
#include "base/fields.hpp"
#include "registry/plugin.hpp"

namespace weightport {
namespace {

// The host's end of one call. Its own failures wait here, since no exception may pass through a plugin.
struct Exchange {
  const Answerer& answerer;
  const FileReader& reader;
  std::optional<std::string> file;
  std::string reply;
  std::string answer;
  std::exception_ptr failure;
};

void take_reply(const weightport_call* call, const char* text) noexcept {
  auto& exchange = *static_cast<Exchange*>(call->host);
  try {
    exchange.reply = text == nullptr ? "" : text;
  } catch (...) {
    exchange.failure = std::current_exception();
  }
}

const char* answer_question(const weightport_call* call, const char* question) noexcept {
  auto& exchange = *static_cast<Exchange*>(call->host);
  try {
    if (!exchange.answerer) fail(Failure::plugin, "convert may ask nothing");
    const Json parsed = parse_json(question == nullptr ? "" : question, "its question", Failure::plugin);
    exchange.answer = json_text(exchange.answerer(parsed));
    return exchange.answer.c_str();
  } catch (...) {
    exchange.failure = std::current_exception();
    return R"({"error": "the host could not answer, and will tell the user why"})";
  }
}

const char* read_for_plugin(const weightport_call* call, const char* name, int in_base,
                            std::size_t* size) noexcept {
  auto& exchange = *static_cast<Exchange*>(call->host);
  exchange.file.reset();
  try {
    if (!exchange.reader) fail(Failure::plugin, "only plan may read a file");
    exchange.file = exchange.reader(name == nullptr ? "" : name, in_base != 0);
  } catch (...) {
    exchange.failure = std::current_exception();
  }
  *size = exchange.file ? exchange.file->size() : 0;
  return exchange.file ? exchange.file->c_str() : nullptr;
}

[[noreturn]] void blame(const Plugin& plugin, std::string_view function, std::string_view what) {
  fail(Failure::plugin, "the plugin '{}' ({}) failed in {}: {}", plugin.name, escape(plugin.path.string()),
       function, escape(what));
}

// Makes one call and returns the reply.
std::string run_call(const Plugin& plugin, std::string_view function,
                     std::span<const weightport_tensor_info> tensors, const std::string& context,
                     const Answerer& answerer, const FileReader& reader,
                     const std::function<int(const weightport_call*)>& invoke) {
  Exchange exchange{.answerer = answerer, .reader = reader};
  const weightport_call call{.size = sizeof(weightport_call),
                             .tensors = tensors.data(),
                             .tensor_count = tensors.size(),
                             .context = context.c_str(),
                             .reply = take_reply,
                             .ask = answer_question,
                             .host = &exchange,
                             .read_file = read_for_plugin};
  int outcome = WEIGHTPORT_FAILED;
  try {
    outcome = invoke(&call);
  } catch (const std::exception& error) {
    blame(plugin, function, text_of("it threw an exception: {}", error.what()));
  } catch (...) {
    blame(plugin, function, "it threw an exception");
  }
  try {
    if (exchange.failure) std::rethrow_exception(exchange.failure);
  } catch (const Error& error) {
    if (error.kind() != Failure::plugin && error.kind() != Failure::bad_plan) throw;
    blame(plugin, function, error.what());
  }
  if (outcome == WEIGHTPORT_DONE) return std::move(exchange.reply);
  if (exchange.reply.empty()) exchange.reply = "it gave no reason";
  if (outcome == WEIGHTPORT_REFUSED) fail(Failure::misfit, "{}", escape(exchange.reply));
  blame(plugin, function, exchange.reply);
}

std::vector<std::string> escaped(std::vector<std::string> texts) {
  for (std::string& text : texts) text = escape(text);
  return texts;
}

Detection read_detection(const Plugin& plugin, const Json& reply) {
  Fields fields(reply, Failure::plugin);
  Detection detection{.family = plugin.family(),
                      .layout = fields.text_or("layout", ""),
                      .variant = escape(fields.text_or("variant", "")),
                      .score = fields.number_or("score", -1),
                      .evidence = escaped(fields.texts("evidence")),
                      .against = escaped(fields.texts("against"))};
  if (detection.score < 0 || detection.score > 1) fail(Failure::plugin, "it gave no score from 0 to 1");
  if (detection.score > 0 && find_layout(plugin, detection.layout) == nullptr) {
    fail(Failure::plugin, "it named the layout {}, which its description lacks", quote(detection.layout));
  }
  return detection;
}

// Debian 12's DLPack is older than these types.
#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION * 100 + DLPACK_MINOR_VERSION < 101
constexpr std::uint8_t kDLBool = 6;
constexpr std::uint8_t kDLFloat8_e4m3fn = 10;
constexpr std::uint8_t kDLFloat8_e4m3fnuz = 11;
constexpr std::uint8_t kDLFloat8_e5m2 = 12;
constexpr std::uint8_t kDLFloat8_e5m2fnuz = 13;
constexpr std::uint8_t kDLFloat8_e8m0fnu = 14;
#endif

std::uint8_t dlpack_code(DType dtype) {
  switch (dtype) {
    case DType::bf16: return kDLBfloat;
    case DType::c64: return kDLComplex;
    case DType::boolean: return kDLBool;
    case DType::f8_e4m3: return kDLFloat8_e4m3fn;
    case DType::f8_e4m3fnuz: return kDLFloat8_e4m3fnuz;
    case DType::f8_e5m2: return kDLFloat8_e5m2;
    case DType::f8_e5m2fnuz: return kDLFloat8_e5m2fnuz;
    case DType::f8_e8m0: return kDLFloat8_e8m0fnu;
    default: break;
  }
  if (is_floating(dtype)) return kDLFloat;
  return is_signed_integer(dtype) ? kDLInt : kDLUInt;
}

DLTensor dlpack_view(DenseTensor& tensor) {
  return {.data = tensor.bytes.data(),
          .device = {kDLCPU, 0},
          .ndim = static_cast<std::int32_t>(tensor.shape.size()),
          .dtype = {dlpack_code(tensor.dtype), static_cast<std::uint8_t>(8 * element_size(tensor.dtype)), 1},
          .shape = tensor.shape.data(),
          .strides = nullptr,
          .byte_offset = 0};
}

const std::string& context_for(const Plugin& plugin, const PluginInput& input) {
  return plugin.asks_for_files || !input.context_with_configs ? input.context : input.context_with_configs();
}

Answerer answerer_of(const Answerer& about_files, const Answerer& about_values) {
  return [&](const Json& question) {
    const Answerer& answer =
        Fields(question, Failure::plugin).text("ask") == "json" ? about_files : about_values;
    if (!answer) fail(Failure::plugin, "only plan may ask about values");
    return answer(question);
  };
}

}  // namespace

PluginInput::PluginInput(const TensorIndex& index, const Json& context_object)
    : context(json_text(context_object)) {
  tensors.reserve(index.sorted().size());
  for (const auto& [name, tensor, made] : index.sorted()) {
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): both views end in NUL
    tensors.push_back(
        {name.data(), name_of(tensor->dtype).data(), tensor->shape.data(), tensor->shape.size()});
    // NOLINTEND(bugprone-suspicious-stringview-data-usage)
  }
}

Detection call_detect(const Plugin& plugin, const PluginInput& input) {
  const Answerer none;
  const std::string reply = run_call(
      plugin, "detect", input.tensors, context_for(plugin, input), answerer_of(input.about_files, none), {},
      [&](const auto* call) { return plugin.entry->detect(plugin.entry->self, call); });
  try {
    return read_detection(plugin, parse_json(reply, "its reply", Failure::plugin));
  } catch (const Error& error) {
    blame(plugin, "detect", error.what());
  }
}

std::string call_plan(const Plugin& plugin, const PluginInput& input) {
  return run_call(plugin, "plan", input.tensors, context_for(plugin, input),
                  answerer_of(input.about_files, input.about_values), input.read_file,
                  [&](const auto* call) { return plugin.entry->plan(plugin.entry->self, call); });
}

void call_convert(const Plugin& plugin, const std::string& step, const std::string& arguments,
                  std::span<DenseTensor> inputs, DenseTensor& output) {
  std::vector<DLTensor> views;
  views.reserve(inputs.size());
  for (DenseTensor& input : inputs) views.push_back(dlpack_view(input));
  DLTensor result = dlpack_view(output);
  const std::string context = text_of(R"({{"step": {}, "arguments": {}}})", json_text(step), arguments);
  run_call(plugin, "convert", {}, context, {}, {}, [&](const auto* call) {
    return plugin.entry->convert(plugin.entry->self, call, views.data(), views.size(), &result);
  });
}

}  // namespace weightport
