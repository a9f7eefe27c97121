// The host's end of the plugin ABI, for a sample that has no values.
#pragma once

#include <weightport/plugin.h>

#include <set>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk/input.hpp>
#include <weightport/sdk/kit/origin.hpp>

namespace weightport::sdk::detail {

// An expression of docs/plans.md. `used` gains the inputs that it names.
inline Tensor evaluate(const Json& json, const Tensors& inputs, std::set<std::string>& used) {
  const auto op = json.at("op").get<std::string>();
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto number = [&](const char* key) { return json.at(key).get<int64_t>(); };
  const auto numbers = [&](const char* key) { return json.at(key).get<Shape>(); };
  const auto axis = [&] { return static_cast<size_t>(number("axis")); };
  if (op == "source") return inputs.require(*used.insert(text("name")).first);
  if (op == "fill") return sdk::fill(text("dtype"), numbers("shape"), json.value("value", 0.0));

  std::vector<Tensor> operands;
  for (const Json& each : member(json, "inputs")) operands.push_back(evaluate(each, inputs, used));
  if (op == "concat") return concat(operands, axis());
  if (op == "custom") return custom(text("step"), operands, text("dtype"), numbers("shape"));

  const Tensor of = evaluate(json.at("of"), inputs, used);
  if (op == "slice") return slice(of, axis(), number("start"), number("stop"));
  if (op == "permute") return permute(of, numbers("axes"));
  if (op == "reshape") return reshape(of, numbers("shape"));
  if (op == "cast") return cast(of, text("dtype"));
  if (op == "resize") return resize(of, {.size = {numbers("size").at(0), numbers("size").at(1)}});
  misuse("there is no operation ", quote(op));
}

inline Json answer_without_values(const Json& question, const Tensors& inputs) {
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

// One call of detect or plan.
class StandIn {
 public:
  using Function = int (*)(const void*, const weightport_call*);

  StandIn(const Tensors& inputs, bool answers) : inputs_(inputs), answers_(answers) {}

  Json call(Function function, const void* self, const Json& context) {
    std::vector<weightport_tensor_info> infos;
    infos.reserve(inputs_.size());
    for (const auto& [name, tensor] : inputs_) {
      infos.push_back({name.c_str(), tensor.dtype().c_str(), tensor.shape().data(), tensor.rank()});
    }
    const std::string text = json_text(context);
    const weightport_call call{
        sizeof(weightport_call), infos.data(), infos.size(), text.c_str(), reply, ask, this};
    const int outcome = function(self, &call);
    if (!fault_.empty()) misuse(fault_);
    if (outcome == WEIGHTPORT_REFUSED) refuse(reply_);
    if (outcome != WEIGHTPORT_DONE) misuse("the plugin failed: ", reply_);
    return Json::parse(reply_);
  }

 private:
  static void reply(const weightport_call* call, const char* text) noexcept {
    static_cast<StandIn*>(call->host)->reply_ = text == nullptr ? "" : text;
  }

  static const char* ask(const weightport_call* call, const char* question) noexcept {
    StandIn& host = *static_cast<StandIn*>(call->host);
    try {
      if (!host.answers_) misuse("only plan may ask about values");
      host.answer_ = json_text(answer_without_values(Json::parse(std::string(question)), host.inputs_));
    } catch (const std::exception& error) {
      host.fault_ = error.what();
      host.answer_ = json_text({{"error", host.fault_}});
    }
    return host.answer_.c_str();
  }

  const Tensors& inputs_;
  bool answers_;
  std::string reply_;
  std::string answer_;
  std::string fault_;
};

}  // namespace weightport::sdk::detail
