#include "kit/fake_host.hpp"

#include <weightport/sdk/arithmetic.hpp>

namespace weightport::sdk::detail {

namespace {

// A further field may change the meaning: a source's may name a second input.
void check_fields(const Json& expression, const std::string& op) {
  static const std::map<std::string, std::set<std::string>> known{
      {"source", {"name"}},
      {"fill", {"dtype", "shape", "value"}},
      {"concat", {"inputs", "axis"}},
      {"custom", {"inputs", "step", "arguments", "dtype", "shape"}},
      {"slice", {"of", "axis", "start", "stop"}},
      {"permute", {"of", "axes"}},
      {"reshape", {"of", "shape"}},
      {"cast", {"of", "dtype"}},
      {"resize", {"of", "size", "mode", "antialias", "scales"}},
      {"literal", {"shape", "values"}},
      {"add", {"inputs"}},
      {"multiply", {"inputs"}},
      {"divide", {"inputs"}},
      {"matmul", {"inputs"}},
      {"exp", {"of"}},
      {"sqrt", {"of"}},
      {"sum", {"of", "axis"}},
      {"quantize", {"of", "dtype"}},
      {"dequantize", {"of"}},
      {"pack_mxfp4", {"inputs"}},
      {"quantize_affine", {"of", "bits", "group", "result"}}};
  if (!known.contains(op)) misuse("the test kit does not know the operation ", quote(op));
  for (const auto& [key, value] : expression.items()) {
    if (key != "op" && !known.at(op).contains(key))
      misuse("the test kit does not know the field ", quote(key), " of ", quote(op));
  }
}

}  // namespace

Tensor evaluate(const Json& json, const Tensors& inputs, std::set<std::string>& used) {
  const auto op = json.at("op").get<std::string>();
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return json.at(key).get<int64_t>(); };
  const auto numbers = [&](const char* key) { return json.at(key).get<Shape>(); };
  const auto axis = [&] { return static_cast<size_t>(number("axis")); };
  check_fields(json, op);
  if (op == "source") return inputs.require(*used.insert(text("name")).first);
  if (op == "fill") return sdk::fill(text("dtype"), numbers("shape"), json.value("value", 0.0));
  if (op == "literal") return literal(json.at("values").get<std::vector<float>>(), numbers("shape"));

  std::vector<Tensor> operands;
  for (const Json& each : member(json, "inputs")) operands.push_back(evaluate(each, inputs, used));
  if (op == "concat") return concat(operands, axis());
  if (op == "custom") return custom(text("step"), operands, text("dtype"), numbers("shape"));
  if (op == "add") return add(operands.at(0), operands.at(1));
  if (op == "multiply") return multiply(operands.at(0), operands.at(1));
  if (op == "divide") return divide(operands.at(0), operands.at(1));
  if (op == "matmul") return matmul(operands.at(0), operands.at(1));
  if (op == "pack_mxfp4") return pack_mxfp4(operands.at(0), operands.at(1));

  const Tensor of = evaluate(json.at("of"), inputs, used);
  if (op == "exp") return exp(of);
  if (op == "sqrt") return sqrt(of);
  if (op == "sum") return sum(of, axis());
  if (op == "quantize") return quantize(of, text("dtype"));
  if (op == "dequantize") return dequantize(of);
  if (op == "quantize_affine") {
    const AffineTensors all = quantize_affine(of, number("bits"), number("group"));
    return text("result") == "codes" ? all.codes : text("result") == "scales" ? all.scales : all.biases;
  }
  if (op == "slice") return slice(of, axis(), number("start"), number("stop"));
  if (op == "permute") return permute(of, numbers("axes"));
  if (op == "reshape") return reshape(of, numbers("shape"));
  if (op == "cast") return cast(of, text("dtype"));
  return resize(of, {.size = {numbers("size").at(0), numbers("size").at(1)}});
}

namespace {

Json answer_without_values(const Json& question, const Tensors& inputs) {
  std::set<std::string> used;
  const auto kind = question.at("ask").get<std::string>();
  const Tensor of = evaluate(question.at("of"), inputs, used);
  if (kind == "zero") return {{kind, kit::same_elements(of, sdk::fill(of.dtype(), of.shape()))}};
  if (kind == "equal") return {{kind, kit::same_elements(of, evaluate(question.at("to"), inputs, used))}};
  constexpr int64_t most_values = 65'536;
  const int64_t count = element_count(of.shape());
  if (kind != "values" || count > most_values) misuse("the host would not answer ", json_text(question));
  std::vector<double> values;
  for (int64_t i = 0; i < count; ++i) {
    const auto origin = kit::origin_of(of, index_at(i, of.shape()));
    if (!origin || !origin->constant) {
      misuse("the plugin reads the values of ", quote(of.name()),
             ", so make that tensor of the sample with fill()");
    }
    values.push_back(*origin->constant);
  }
  return {{kind, values}};
}

Json answer_with_file(const Json& question, const kit::Sample& sample) {
  const auto name = question.at("name").get<std::string>();
  const auto place = question.value("in", "input");
  if (name.find('/') != std::string::npos || (place != "input" && place != "base")) {
    misuse("the host would not answer ", json_text(question));
  }
  const Json file = member(place == "input" ? sample.configs : sample.base.value_or(Json()), name);
  if (file.is_null() || !question.contains("keys")) return {{"json", file}};
  Json some = Json::object();
  for (const auto& key : question.at("keys").get<std::vector<std::string>>()) {
    if (file.contains(key)) some[key] = file.at(key);
  }
  return {{"json", some}};
}

}  // namespace

Json FakeHost::call(Function function, const void* self, const Json& context) {
  std::vector<weightport_tensor_info> infos;
  infos.reserve(sample_.tensors.size());
  for (const auto& [name, tensor] : sample_.tensors) {
    infos.push_back({name.c_str(), tensor.dtype().c_str(), tensor.shape().data(), tensor.rank()});
  }
  const std::string text = json_text(context);
  const weightport_call call{
      sizeof(weightport_call), infos.data(), infos.size(), text.c_str(), reply, ask, this, read_file};
  const int outcome = function(self, &call);
  if (!fault_.empty()) misuse(fault_);
  if (outcome == WEIGHTPORT_REFUSED) refuse(reply_);
  if (outcome != WEIGHTPORT_DONE) misuse("the plugin failed: ", reply_);
  return Json::parse(reply_);
}

void FakeHost::reply(const weightport_call* call, const char* text) noexcept {
  static_cast<FakeHost*>(call->host)->reply_ = text == nullptr ? "" : text;
}

const char* FakeHost::ask(const weightport_call* call, const char* question) noexcept {
  FakeHost& host = *static_cast<FakeHost*>(call->host);
  try {
    const Json asked = Json::parse(std::string_view(question));
    const bool is_for_file = asked.at("ask") == "json";
    if (!is_for_file && !host.is_planning_) misuse("only plan may ask about values");
    host.answer_ = json_text(is_for_file ? answer_with_file(asked, host.sample_)
                                         : answer_without_values(asked, host.sample_.tensors));
  } catch (const std::exception& error) {
    host.fault_ = error.what();
    host.answer_ = json_text({{"error", host.fault_}});
  }
  return host.answer_.c_str();
}

const char* FakeHost::read_file(const weightport_call* call, const char* name, int in_base,
                                size_t* size) noexcept {
  FakeHost& host = *static_cast<FakeHost*>(call->host);
  if (!host.is_planning_) host.fault_ = "only plan may read a file";
  const auto& base = host.sample_.base;
  const Json file = member(in_base == 0 ? host.sample_.configs : base.value_or(Json()), name);
  host.file_ = file.is_string() ? file.get<std::string>() : json_text(file);
  *size = host.file_.size();
  return file.is_null() ? nullptr : host.file_.c_str();
}

}  // namespace weightport::sdk::detail
