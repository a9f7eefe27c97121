// Tensors are written as text and not through a JSON tree, which would sort "op" into the middle of each
// expression and take a kilobyte a tensor.
#include "base/text.hpp"
#include "plan/plan.hpp"

namespace weightport {
namespace {

struct OperationText {
  const Expression& node;
  const TensorIndex& inputs;

  std::string of() const { return R"("of": )" + expression_text(node.operands[0], inputs); }

  std::string all_inputs() const {
    std::string list;
    for (const Expression& operand : node.operands) {
      list += (list.empty() ? "" : ", ") + expression_text(operand, inputs);
    }
    return text_of(R"("inputs": [{}])", list);
  }

  std::string result() const {
    return text_of(R"("dtype": "{}", "shape": {})", name_of(node.dtype), shape_text(node.shape));
  }

  std::string operator()(const op::Source& source) const {
    return text_of(R"("source", "name": {})", json_text(inputs.name(*source.tensor)));
  }
  std::string operator()(const op::Slice& slice) const {
    return text_of(R"("slice", "axis": {}, "start": {}, "stop": {}, {})", slice.axis, slice.start,
                   slice.start + node.shape[slice.axis], of());
  }
  std::string operator()(const op::Concat& concat) const {
    return text_of(R"("concat", "axis": {}, {})", concat.axis, all_inputs());
  }
  std::string operator()(const op::Permute& permute) const {
    return text_of(R"("permute", "axes": {}, {})", shape_text(permute.axes), of());
  }
  std::string operator()(const op::Reshape& /*reshape*/) const {
    return text_of(R"("reshape", "shape": {}, {})", shape_text(node.shape), of());
  }
  std::string operator()(const op::Fill& fill) const {
    return text_of(R"("fill", {}, "value": {})", result(), json_text(fill.value));
  }
  std::string operator()(const op::Cast& /*cast*/) const {
    return text_of(R"("cast", "dtype": "{}", {})", name_of(node.dtype), of());
  }
  std::string operator()(const op::Resize& resize) const {
    return text_of(R"("resize", "size": {}, "mode": "{}", "antialias": {}, {}{})",
                   shape_text(std::span(node.shape).last(2)), resize.mode, resize.antialias,
                   resize.scales.empty() ? "" : text_of(R"("scales": {}, )", json_text(resize.scales)), of());
  }
  std::string operator()(const op::Custom& custom) const {
    return text_of(R"("custom", "step": {}, "arguments": {}, {}, {})", json_text(custom.step),
                   custom.arguments, result(), all_inputs());
  }
};

Json all_but_tensors(const Plan& plan) {
  Json json{
      {"version", plan_version},
      {"family", plan.route.family},
      {"plugin_version", plan.route.plugin_version},
      {"variant", plan.route.variant},
      {"source", plan.route.source},
      {"target", plan.route.target},
      {"input",
       {{"select", plan.input.select},
        {"prefix", plan.input.prefix},
        {"removed_prefix", plan.input.removed_prefix}}},
      {"dropped", reasons_json(plan.dropped, "name")},
      {"notes", plan.notes},
  };
  for (const auto& [key, value] : plan.metadata) json["metadata"][key] = value ? Json(*value) : Json();
  if (!plan.build.empty()) json["build"] = plan.build;
  if (plan.wrapper) {
    json["wrapper"] = {{"key", plan.wrapper->key},
                       {"beside", plan.wrapper->beside},
                       {"needs", reasons_json(plan.wrapper->needs, "setting")}};
  }
  if (plan.folder) {
    json["folder"] = {{"weights", plan.folder->weights},
                      {"shards", plan.folder->shards},
                      {"config_file", plan.folder->config_file},
                      {"config", plan.folder->config},
                      {"assumed", reasons_json(plan.folder->assumed, "key")},
                      {"settable", plan.folder->settable},
                      {"needs", reasons_json(plan.folder->needs, "setting")}};
  }
  return json;
}

}  // namespace

Json reasons_json(const std::vector<Reasoned>& reasons, const char* name_key) {
  Json list = Json::array();
  for (const Reasoned& item : reasons) list.push_back({{name_key, item.name}, {"reason", item.reason}});
  return list;
}

std::string expression_text(const Expression& expression, const TensorIndex& inputs) {
  return text_of(R"({{"op": {}}})", std::visit(OperationText{expression, inputs}, expression.operation));
}

std::string plan_text(const Plan& plan, const TensorIndex& inputs) {
  std::string text = json_text(all_but_tensors(plan), 2);
  text.resize(text.rfind('\n'));
  text += ",\n  \"tensors\": [";
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    const TensorInfo& tensor = plan.tensors[i];
    text += text_of(R"({}    {{"name": {}, "dtype": "{}", "shape": {}, "value": {}}})", i == 0 ? "\n" : ",\n",
                    json_text(tensor.name), name_of(tensor.dtype), shape_text(tensor.shape),
                    expression_text(plan.values[i], inputs));
  }
  return text + "\n  ]\n}";
}

}  // namespace weightport
