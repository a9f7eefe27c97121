#include "formats/tree/find_weights.hpp"

#include <algorithm>
#include <array>

#include "formats/checks.hpp"
#include "formats/faults.hpp"
#include "formats/limits.hpp"
#include "formats/tree/left_out.hpp"

namespace weightport {
namespace {

constexpr std::array<std::string_view, 12> wrapper_keys{
    "state_dict", "model_state_dict", "model",          "module",    "net", "params", "teacher", "student",
    "ema",        "model_ema",        "state_dict_ema", "params_ema"};

// Naming and reporting an entry takes about as long as this many opcodes.
constexpr std::uint64_t steps_for_entry = 5;

// Haiku and Flax keep running statistics beside "params".
bool holds_statistics(std::string_view key) { return key == "state" || key == "batch_stats"; }

bool is_module(Value value) { return value.node() != nullptr && value.node()->kind == Node::Kind::module; }

// --select may step into an object that is otherwise inert: its attributes, or a named tuple's items.
Value opened(Value value) {
  const Node* node = value.node();
  if (node == nullptr || node->kind != Node::Kind::object) return value;
  if (node->state.is_none()) return node->arguments;
  if (node->state.is_mapping()) return node->state;
  const bool has_slots = node->state[0].is_none() && node->state[1].is_mapping();
  return has_slots ? node->state[1] : value;
}

void check_depth(int depth) {
  if (depth > deepest_tree) fail(Failure::limit, "it is nested more than {} levels deep", deepest_tree);
}

class Search {
 public:
  Search(Graph& graph, const TreeRules& rules) : graph_(&graph), rules_(&rules), left_out_(graph, weights_) {}

  Weights run(Value root, const std::string& select) {
    Value chosen = select.empty() ? root : opened(select == "." ? root : follow(root, select));
    if (select != ".") {
      const Value unwrapped = unwrap(chosen);
      if (unwrapped == chosen) bare_ = chosen;
      chosen = unwrapped;
    }
    weights_.found_under = path_.empty() ? "" : path_.substr(0, path_.size() - 1);
    const std::string chosen_place = place();
    if (chosen.marks() != nullptr) chosen.marks()->visited = 1;

    if (chosen.is_tensor()) {
      add_tensor("tensor", *chosen.node());
    } else if (names_tensors(chosen, 0)) {
      flatten(chosen, 0);
    } else {
      fail_without_tensors(chosen);
    }
    for (const auto& [path, statistics] : merged_) {
      path_ = path;
      flatten(statistics, 0);
    }
    check_attributes();
    if (weights_.tensors.empty() && !state_left_out_.empty()) {
      fail(Failure::unsupported, "{} holds no weights, only a trainer's state: {}. --select . takes that",
           chosen_place, quote_some(state_left_out_));
    }
    if (!opaque_holders_.empty() && are_all_scalars(weights_.tensors)) {
      fail(Failure::unsupported,
           "{} has no tensors but scalars, apart from those inside the objects at {}. --select PATH looks "
           "among an object's attributes",
           chosen_place, quote_some(opaque_holders_));
    }
    return std::move(weights_);
  }

 private:
  std::string shown_key(Value key) { return graph_->name_of(key).value_or("?"); }
  std::string place() const {
    return path_.empty() ? std::string(rules_->whole) : quote(path_.substr(0, path_.size() - 1));
  }

  // Whether a tensor can be reached through mappings and sequences alone.
  bool names_tensors(Value value, int depth) {
    if (value.is_tensor()) return true;
    const std::size_t count = entry_count(value);
    if (count == 0) return false;
    Marks& marks = *value.marks();
    if (marks.searched == 0) {
      check_depth(depth);
      marks.searched = 1;
      graph_->spend(count);
      for (std::size_t i = 0; i < count && marks.names_tensors == 0; ++i) {
        if (names_tensors(entry_at(value, i).value, depth + 1)) marks.names_tensors = 1;
      }
    }
    return marks.names_tensors != 0;
  }

  bool is_mapping_of_tensors(Value value) { return value.is_mapping() && names_tensors(value, 0); }

  // Steps into one entry, and leaves out its neighbours.
  Value descend(Value container, std::size_t chosen, bool merge_statistics) {
    check_depth(++levels_);
    for (std::size_t i = 0; i < entry_count(container); ++i) {
      if (i == chosen) continue;
      const Entry entry = entry_at(container, i);
      const std::string name = path_ + shown_key(entry.key);
      graph_->spend(steps_for_entry + name.size() / 32);
      if (merge_statistics && holds_statistics(entry.key.text()) && is_mapping_of_tensors(entry.value)) {
        merged_.emplace_back(name + '.', entry.value);
      } else {
        left_out_.add(name, entry.value);
      }
    }
    const Entry entry = entry_at(container, chosen);
    path_ += shown_key(entry.key) + '.';
    is_below_params_ |= entry.key.text() == "params";
    return entry.value;
  }

  // A key may itself hold dots, so the longest that fits is taken.
  Value follow(Value value, const std::string& select) {
    const std::string whole = select + '.';
    while (path_.size() < whole.size()) {
      value = opened(value);
      const std::string_view rest = std::string_view(whole).substr(path_.size());
      std::size_t best = 0;
      std::size_t best_size = 0;
      for (std::size_t i = 0; i < entry_count(value); ++i) {
        const std::string key = shown_key(entry_at(value, i).key) + '.';
        if (key.size() > best_size && rest.starts_with(key)) {
          best = i;
          best_size = key.size();
        }
      }
      if (best_size == 0) fail_absent(value, select, rest.substr(0, rest.size() - 1));
      value = descend(value, best, false);
    }
    return value;
  }

  [[noreturn]] void fail_absent(Value container, std::string_view select, std::string_view missing) {
    constexpr std::size_t most_shown = 12;
    std::vector<std::string> keys;
    for (std::size_t i = 0; i < std::min(entry_count(container), most_shown); ++i) {
      keys.push_back(shown_key(entry_at(container, i).key));
    }
    fail(Failure::misfit,
         "--select {}: {} has no key {}{}{}{}. To choose by the start of a name, use --prefix", quote(select),
         place(), quote(missing), keys.empty() ? "" : ", only ", quote_some(keys, most_shown),
         entry_count(container) > most_shown ? " and more" : "");
  }

  bool is_wrapper(const Entry& entry) {
    const std::string_view key = entry.key.text();
    const bool only_params = rules_->wrappers == Wrappers::params_only ||
                             (rules_->wrappers == Wrappers::any_above_params && is_below_params_);
    const bool listed = only_params ? key == "params" : std::ranges::count(wrapper_keys, key) > 0;
    return listed && is_mapping_of_tensors(entry.value);
  }

  // A module's state_dict() is flat, so a child named "model" wraps nothing.
  Value unwrap(Value value) {
    while (value.is_mapping() && !is_module(value)) {
      std::vector<std::string> wrappers;
      std::size_t chosen = 0;
      for (std::size_t i = 0; i < entry_count(value) && wrappers.size() < wrapper_keys.size(); ++i) {
        if (const Entry entry = entry_at(value, i); is_wrapper(entry)) {
          wrappers.push_back(path_ + std::string(entry.key.text()));
          chosen = i;
        }
      }
      if (wrappers.empty()) break;
      if (wrappers.size() > 1) {
        fail(Failure::ambiguous,
             "it holds several sets of weights: {}. Choose one with --select {}, or keep all with --select .",
             quote_some(wrappers, wrapper_keys.size()), escape(wrappers.front()));
      }
      value = descend(value, chosen, entry_at(value, chosen).key.text() == "params");
    }
    return value;
  }

  void note_visit(Marks& marks) {
    surplus_repeats_ += marks.visited != 0 ? 1 : -1;
    if (surplus_repeats_ > most_repeated_references) {
      fail(Failure::limit, "its shared references multiply: the same objects are named over {} times again",
           most_repeated_references);
    }
    marks.visited = 1;
  }

  void flatten(Value container, int depth) {
    check_depth(depth);
    Marks& marks = *container.marks();
    marks.on_path = 1;
    const std::size_t stem = name_.size();
    note_attributes(container);
    for (std::size_t i = 0; i < entry_count(container); ++i) {
      const auto [key, value] = entry_at(container, i);
      const std::optional<std::string> key_name = graph_->name_of(key);
      name_ += key_name.value_or("?");
      graph_->spend(steps_for_entry + (path_.size() + name_.size()) / 32);
      if (container == bare_ && value.is_mapping() &&
          std::ranges::count(rules_->state_beside_bare_weights, key.text()) > 0) {
        left_out_.add(state_left_out_.emplace_back(path_ + name_), value);
      } else if (!names_tensors(value, depth) || value.marks()->on_path != 0) {
        leave_out_among_weights(value);
      } else if (name_.size() > longest_name || (!key_name && key.type() == Value::Type::blob)) {
        fail(Failure::limit, "the name {} passes the limit of {} bytes", quote(name_), longest_name);
      } else if (!key_name) {
        fail(Failure::unsupported, "{}: a name must be made of text and integers", quote(name_));
      } else if (note_visit(*value.marks()); value.is_tensor()) {
        add_tensor(name_, *value.node());
      } else {
        name_ += is_module(container) ? '.' : rules_->separator;
        flatten(value, depth + 1);
      }
      name_.resize(stem);
    }
    marks.on_path = 0;
  }

  void add_tensor(const std::string& name, const Node& node) {
    weights_.tensors.push_back(in_tensor(name, [&] { return rules_->tensor_of(node); }));
    weights_.tensors.back().name = name;
    tally_.add(weights_.tensors.back());
    if (node.size > 0) with_attributes_.emplace_back(name, &node);
  }

  void leave_out_among_weights(Value value) {
    left_out_.add(path_ + name_, value);
    const Node* node = value.node();
    if (node != nullptr && (node->kind == Node::Kind::attribute || node->marks.on_path != 0)) return;
    if (opaque_holders_.size() < 100 && count_tensors(*graph_, value) > 0) {
      opaque_holders_.push_back(path_ + name_);
    }
  }

  // Of a subclass of dict or list, such as a state dict. A module's are among its entries.
  void note_attributes(Value container) {
    const Node* node = container.node();
    if (node == nullptr || is_module(container) || !node->state.is_mapping()) return;
    const Value by_module = graph_->find(node->state, "_metadata").value_or(Value());
    for (std::size_t i = 0; by_module.is_mapping() && i < entry_count(by_module); ++i) {
      const Entry entry = entry_at(by_module, i);
      std::string module = name_ + shown_key(entry.key);
      if (module.size() == name_.size() && !module.empty()) module.pop_back();  // the separator
      graph_->spend(50 + module.size());
      Json versions = small_plain_value(*graph_, entry.value);
      if (versions.is_object() && is_utf8(module)) weights_.module_metadata[module] = std::move(versions);
    }
    graph_->spend(steps_for_entry + path_.size() + name_.size());
    containers_with_attributes_.emplace_back(path_ + name_, node->state);
  }

  // Only now is it known which tensors are weights under names of their own, and so are not lost.
  void check_attributes() {
    for (const auto& [name, node] : with_attributes_) {
      for (const Value attributes : std::span(node->items, node->size)) {
        if (!hides_tensor(*graph_, attributes)) continue;
        fail(Failure::unsupported,
             "{} holds other tensors as its attributes, as a quantized weight holds its scales, and they "
             "would be lost. Save each under a name of its own, or dequantize the model",
             quote(name));
      }
    }
    for (const auto& [prefix, attributes] : containers_with_attributes_) {
      for (std::size_t i = 0; i < entry_count(attributes); ++i) {
        graph_->spend(1);
        const Entry entry = entry_at(attributes, i);
        if (hides_tensor(*graph_, entry.value)) left_out_.add(prefix + shown_key(entry.key), entry.value);
      }
    }
  }

  [[noreturn]] void fail_without_tensors(Value value) {
    if (const std::uint64_t hidden = count_tensors(*graph_, value); hidden > 0) {
      fail(
          Failure::unsupported,
          "there are no tensors in {} but {} inside objects that are not mappings. --select PATH looks among "
          "an object's attributes, and --select . among those of the outermost",
          place(), hidden);
    }
    fail(Failure::unsupported, "there are no tensors in {}. Is it a configuration, or training arguments?",
         place());
  }

  Graph* graph_;
  const TreeRules* rules_;
  Weights weights_;
  LeftOutReport left_out_;
  std::string path_;  // the keys that lead to the weights, each followed by a dot
  std::string name_;  // the keys from there
  std::vector<std::pair<std::string, Value>> merged_;
  std::vector<std::pair<std::string, const Node*>> with_attributes_;
  std::vector<std::pair<std::string, Value>> containers_with_attributes_;
  std::vector<std::string> opaque_holders_;  // objects among the weights, with tensors in them
  Value bare_;                               // the weights, if no wrapper holds them
  std::vector<std::string> state_left_out_;
  bool is_below_params_ = false;
  int levels_ = 0;
  std::int64_t surplus_repeats_ = 0;
  TensorTally tally_;
};

}  // namespace

Weights find_weights(Graph& graph, Value root, const TreeRules& rules, const std::string& select) {
  return Search(graph, rules).run(root, select);
}

}  // namespace weightport
