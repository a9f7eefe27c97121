#pragma once

#include <weightport/plugin.h>

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <weightport/sdk/detail/settings.hpp>
#include <weightport/sdk/tensors.hpp>

namespace weightport::sdk {

// The member of a JSON object, or null where there is none or `object` is something else.
inline const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

// Whether a configuration says something, and that is not `value`.
inline bool contradicts(const Json& stated, const Json& value) {
  return !stated.is_null() && stated != value;
}

// A checkpoint and what the user asks of it. Valid during one call, on that call's thread.
// A look-up by name is a binary search, and the request is parsed on first use.
class Input {
 public:
  explicit Input(const weightport_call& call) : call_(call), infos_(call.tensors, call.tensor_count) {}

  bool contains(std::string_view name) const { return info(name) != nullptr; }

  std::optional<Tensor> find(std::string_view name) const {
    const weightport_tensor_info* found = info(name);
    return found == nullptr ? std::nullopt : std::optional(tensor_of(*found));
  }

  Tensor require(std::string_view name) const {
    const weightport_tensor_info* found = info(name);
    if (found == nullptr) refuse(quote(name), " is missing");
    return tensor_of(*found);
  }

  // The tensors whose names start with `prefix`, sorted by name, as the host describes them.
  std::span<const weightport_tensor_info> under(std::string_view prefix) const {
    const auto first = lower_bound(prefix);
    return {first, std::partition_point(first, infos_.end(), [&](const weightport_tensor_info& each) {
              return std::string_view(each.name).starts_with(prefix);
            })};
  }

  // The first few of the next parts of the names under `prefix`, each with the prefix and a final dot:
  // "backbone.", "head.". It costs a binary search for each.
  std::vector<std::string> modules(std::string_view prefix, size_t most) const {
    std::vector<std::string> found;
    for (auto left = under(prefix); !left.empty() && most > 0; --most) {
      const std::string_view name = left.front().name;
      const size_t dot = name.find('.', prefix.size());
      if (dot != std::string_view::npos) found.emplace_back(name.substr(0, dot + 1));
      left = left.subspan(dot == std::string_view::npos ? 1 : under(found.back()).size());
    }
    return found;
  }

  size_t size() const { return infos_.size(); }

  Tensors tensors() const {
    Tensors all;
    for (const weightport_tensor_info& each : infos_) all.add(each.name, tensor_of(each));
    return all;
  }

  // Declared layouts. In detect, empty unless the user gave them.
  std::string source() const { return text_or_empty(member(request(), "source")); }
  std::string target() const { return text_or_empty(member(request(), "target")); }

  // The number of model-parallel parts, whose names are "part.K.NAME"; 0 for a whole checkpoint.
  size_t parts() const { return context().value("parts", size_t{0}); }

  // Where to look for a fingerprint: "part.0." if there are parts, and otherwise "".
  std::string first_part() const { return !under("part.0.").empty() && parts() > 0 ? "part.0." : ""; }

  // `--set key=...` as bool, int64_t, double or std::string. Refuses a value of another kind.
  template <class Value>
  std::optional<Value> setting(std::string_view key) const {
    const Json& text = member(member(request(), "settings"), key);
    if (text.is_null()) return std::nullopt;
    const Json value = detail::parse_setting(key, text.get<std::string>(), Json(Value{}));
    return value.get<Value>();
  }

  // A count or a size: refuses what is not a whole number above 0.
  std::optional<int64_t> positive_setting(std::string_view key) const {
    const auto value = setting<int64_t>(key);
    if (value && *value < 1) refuse("--set ", key, "=", *value, ": expected a number above 0");
    return value;
  }

  // "config.json" or "params.json" beside the input; a plain value beside the weights; an entry of the
  // safetensors metadata. Null where there is none.
  const Json& config(std::string_view file) const { return member(member(context(), "configs"), file); }
  const Json& value(std::string_view name) const { return member(member(context(), "values"), name); }
  const Json& metadata(std::string_view key) const { return member(member(context(), "metadata"), key); }

  // The names and shapes of `--template FILE`.
  std::optional<std::map<std::string, Shape>> template_shapes() const {
    // A plugin that takes a template asks in every detect, which should not cost it a parse.
    if (std::string_view(call_.context).find(R"("template")") == std::string_view::npos) return std::nullopt;
    const Json& listed = member(request(), "template");
    if (!listed.is_array()) return std::nullopt;
    std::map<std::string, Shape> shapes;
    for (const Json& each : listed)
      shapes[each.at("name").get<std::string>()] = each.at("shape").get<Shape>();
    return shapes;
  }

  // The three questions about values, which only plan may ask. `read` gives up to 65,536 elements, with NaN
  // for those that are not finite.
  std::vector<double> read(const Tensor& tensor) const {
    const Json answer = ask("values", tensor, "");
    std::vector<double> values;
    for (const Json& each : answer) {
      values.push_back(each.is_null() ? std::numeric_limits<double>::quiet_NaN() : each.get<double>());
    }
    return values;
  }

  bool equal(const Tensor& a, const Tensor& b) const {
    if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
    return detail::identical(*a.node(), *b.node()) ||
           ask("equal", a, R"(,"to":)" + detail::expression_text(*b.node())).get<bool>();
  }

  bool is_zero(const Tensor& tensor) const { return ask("zero", tensor, "").get<bool>(); }

 private:
  static Tensor tensor_of(const weightport_tensor_info& info) {
    return detail::source(info.name, info.dtype, Shape(info.shape, info.shape + info.rank));
  }

  static std::string text_or_empty(const Json& text) {
    return text.is_string() ? text.get<std::string>() : "";
  }

  std::span<const weightport_tensor_info>::iterator lower_bound(std::string_view name) const {
    return std::partition_point(infos_.begin(), infos_.end(),
                                [&](const weightport_tensor_info& each) { return each.name < name; });
  }

  const weightport_tensor_info* info(std::string_view name) const {
    const auto found = lower_bound(name);
    return found != infos_.end() && found->name == name ? &*found : nullptr;
  }

  const Json& context() const {
    if (context_.is_null()) context_ = Json::parse(std::string(call_.context));
    return context_;
  }

  const Json& request() const { return member(context(), "request"); }

  Json ask(std::string_view what, const Tensor& tensor, std::string_view further_fields) const {
    const std::string question = sentence(R"({"ask":")", what, R"(","of":)",
                                          detail::expression_text(*tensor.node()), further_fields, "}");
    const Json answer = Json::parse(std::string(call_.ask(&call_, question.c_str())));
    if (answer.contains("error")) throw std::runtime_error(text_or_empty(member(answer, "error")));
    return member(answer, what);
  }

  const weightport_call& call_;
  std::span<const weightport_tensor_info> infos_;
  mutable Json context_;
};

}  // namespace weightport::sdk
