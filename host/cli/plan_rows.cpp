// A plan may have a million nodes, so its expressions become text as they are read, and never a tree.
#include "plan_rows.hpp"

#include <algorithm>
#include <weightport/host.hpp>

#include "base/json.hpp"

namespace weightport::cli {
namespace {

// An object or a list whose members are text already. A list's items are joined by commas.
struct OpenValue {
  std::string key;
  bool is_list = false;
  std::string items;
  std::vector<std::pair<std::string, std::string>> members;

  const std::string* find(std::string_view name) const {
    const auto found = std::ranges::find_if(members, [&](const auto& each) { return each.first == name; });
    return found == members.end() ? nullptr : &found->second;
  }

  const std::string& operator[](std::string_view name) const {
    static const std::string none;
    const std::string* text = find(name);
    return text == nullptr ? none : *text;
  }
};

// As NumPy spells it: "[:, 0:384]".
std::string slice_text(const OpenValue& slice) {
  Lines axes(std::stoul(slice["axis"]), ":");
  axes.push_back(slice["start"] + ":" + slice["stop"]);
  return "[" + join(axes) + "]";
}

std::string expression_text(const OpenValue& node) {
  const std::string_view op = node["op"];
  if (op == "source") return node["input"].empty() ? node["name"] : join({node["input"], node["name"]}, ":");
  if (op == "fill") return text_of("fill({})", node["value"]);
  if (op == "literal")
    return node["values"].empty() || node["values"].find(',') != std::string::npos ? "literal"
                                                                                   : node["values"];
  if (op == "concat") return text_of("concat({}; axis {})", node["inputs"], node["axis"]);
  if (op == "custom") return text_of("{}({})", node["step"], node["inputs"]);
  if (node.find("inputs") != nullptr) return text_of("{}({})", op, node["inputs"]);

  const std::string& operand = node["of"];
  if (op == "slice") return operand + slice_text(node);
  if (op == "permute") return text_of("{} | permute [{}]", operand, node["axes"]);
  if (op == "reshape") return text_of("{} | reshape [{}]", operand, node["shape"]);
  if (op == "resize") return text_of("{} | resize [{}] {}", operand, node["size"], node["mode"]);
  return join({operand, "|", node["op"], node["dtype"], node["result"]}, " ");
}

// Adds the row of one item of a plan's `tensors`, if it states its value.
class RowReader {
 public:
  explicit RowReader(Lines& rows) : rows_(&rows) {}

  void operator()(const JsonEvent& event) {
    using Kind = JsonEvent::Kind;
    // A custom step's arguments may be anything.
    if (skipped_depth_ > 0 || (event.kind == Kind::object && event.key == "arguments")) {
      if (event.kind == Kind::object || event.kind == Kind::array) ++skipped_depth_;
      if (event.kind == Kind::end) --skipped_depth_;
      return;
    }
    switch (event.kind) {
      case Kind::object:
      case Kind::array: enter(event); break;
      case Kind::end: leave(); break;
      case Kind::text: add(event.key, printable(event.text)); break;
      case Kind::count: add(event.key, std::to_string(event.count)); break;
      case Kind::other: add(event.key, shown(*event.other)); break;
      case Kind::null: break;
    }
  }

 private:
  // Those that were closed keep their room for the next.
  void enter(const JsonEvent& event) {
    if (depth_ == open_.size()) open_.emplace_back();
    OpenValue& value = open_[depth_++];
    value.key = event.key;
    value.is_list = event.kind == JsonEvent::Kind::array;
    value.items.clear();
    value.members.clear();
  }

  void leave() {
    const OpenValue& value = open_[--depth_];
    if (depth_ == 0) return;
    std::string text = value.is_list ? value.items : expression_text(value);
    if (depth_ == 1 && value.key == "value") return rows_->push_back(std::move(text));
    add(value.key, std::move(text));
  }

  void add(std::string_view key, std::string text) {
    OpenValue& owner = open_[depth_ - 1];
    if (owner.is_list) {
      owner.items.append(owner.items.empty() || text.empty() ? "" : ", ").append(text);
    } else {
      owner.members.emplace_back(key, std::move(text));
    }
  }

  Lines* rows_;
  std::vector<OpenValue> open_;
  std::size_t depth_ = 0;
  int skipped_depth_ = 0;
};

}  // namespace

// Each tensor and each entry of the typed metadata has a line of its own, under a key that is indented as no
// configuration's key is.
PlanRows rows_of_plan(std::string_view plan) {
  Lines values;
  std::string rest;
  std::string_view section;
  while (!plan.empty()) {
    std::string_view line = plan.substr(0, plan.find('\n'));
    plan.remove_prefix(std::min(line.size() + 1, plan.size()));
    const bool is_item = line.starts_with("    ");
    if (!is_item) section = line;
    if (is_item && section == R"(  "tensors": [)") {
      if (line.ends_with(',')) line.remove_suffix(1);
      scan_json(line, "the plan", RowReader(values));
    } else if (!is_item || section != R"(  "typed_metadata": {)") {
      rest += line;
    }
  }
  return {std::move(values), Json::parse(rest)};
}

}  // namespace weightport::cli
