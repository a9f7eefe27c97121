// What torch.jit.save writes. Its pickle has every attribute of every module, and only the classes' source
// says which of them are weights. That source is searched, never run.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "formats/faults.hpp"
#include "formats/identify.hpp"
#include "formats/limits.hpp"
#include "formats/pickle/pickled_weights.hpp"
#include "formats/pickle/torch_file.hpp"
#include "formats/tree/left_out.hpp"
#include "formats/zip/archive.hpp"

namespace weightport {
namespace {

constexpr std::string_view constants_record = "constants.pkl";

struct ModuleClass {
  std::vector<std::string> weights;  // its parameters, and then its buffers
  bool restores_itself = false;
};

std::string_view take_until(std::string_view& text, char end) {
  const std::string_view front = text.substr(0, text.find(end));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

// The module classes in the archive's code. A file is read when one of its classes is first asked for.
class ModuleClasses {
 public:
  ModuleClasses(Graph& graph, ZipArchive& archive, std::string root)
      : graph_(&graph), archive_(&archive), root_(std::move(root)) {}

  // Null for any other class.
  const ModuleClass* find(std::string_view name) {
    if (!name.starts_with("__torch__.")) return nullptr;
    if (const auto [space, is_new] = read_.emplace(name.substr(0, name.rfind('.'))); is_new)
      read_code(*space);
    const auto found = classes_.find(name);
    if (found == classes_.end()) {
      fail(name.size() < longest_python_name ? Failure::damaged : Failure::limit,
           "its code lacks the class {}, or that name passes the limit of {} bytes", quote(name),
           longest_python_name);
    }
    return found->second ? &*found->second : nullptr;
  }

 private:
  void read_code(const std::string& space) {
    std::string path = space;
    std::ranges::replace(path, '.', '/');
    const ZipEntry* entry = archive_->find(root_ + "code/" + path + ".py");
    if (entry == nullptr) return;
    code_bytes_ += entry->size;
    if (code_bytes_ > largest_torchscript_code)
      fail(Failure::limit, "its code passes the limit of {}", size_text(largest_torchscript_code));
    const StoragePtr record = archive_->open(*entry);
    const std::string code = read_bytes(*record, 0, entry->size);
    record->check({});

    ModuleClass* current = nullptr;
    for (std::string_view rest = code; !rest.empty();) {
      const std::string_view line = take_until(rest, '\n');
      if (line.starts_with("class ")) {
        current = add_class(space, line.substr(line.find(' ') + 1));
      } else if (line.starts_with("def ")) {
        current = nullptr;
      } else if (current != nullptr) {
        read_member(line, *current);
      }
    }
  }

  ModuleClass* add_class(const std::string& space, std::string_view heading) {
    graph_->spend(100 + space.size());
    const std::size_t end = std::min(heading.size(), heading.find_first_of("(:"));
    std::optional<ModuleClass>& added = classes_[space + '.' + std::string(heading.substr(0, end))];
    return heading.substr(end) == "(Module):" ? &added.emplace() : nullptr;
  }

  void read_member(std::string_view line, ModuleClass& owner) {
    if (line.starts_with("  def __setstate__(")) owner.restores_itself = true;
    if (!line.starts_with("  __parameters__ = [") && !line.starts_with("  __buffers__ = [")) return;
    for (take_until(line, '"'); !line.empty(); take_until(line, '"')) {
      graph_->spend(20);
      owner.weights.emplace_back(take_until(line, '"'));
    }
  }

  Graph* graph_;
  ZipArchive* archive_;
  std::string root_;
  std::uint64_t code_bytes_ = 0;
  std::set<std::string> read_;
  std::map<std::string, std::optional<ModuleClass>, std::less<>> classes_;
};

// Turns each module into the mapping that its state_dict() gives.
class ScriptModules {
 public:
  ScriptModules(Graph& graph, ModuleClasses& classes) : graph_(&graph), classes_(&classes) {}

  bool has_weights() const { return has_weights_; }

  // Whether it is a module.
  bool recognise(Value value, const std::string& path, int depth) {
    Node* node = value.node();
    if (node == nullptr || node->kind != Node::Kind::object)
      return node != nullptr && node->kind == Node::Kind::module;
    if (depth > deepest_tree) fail(Failure::limit, "it is nested more than {} levels deep", deepest_tree);
    const std::string_view class_name = node->callable.global();
    const std::string place = path.empty() ? "the model" : quote(path);
    if (class_name.starts_with("__torch__.torch.classes.")) {
      fail(Failure::unsupported,
           "{} is a {}, which holds quantized weights or other data that state_dict() omits. Use the weights "
           "that the model was made from",
           place, escape(class_name));
    }
    const ModuleClass* type = classes_->find(class_name);
    if (type == nullptr) return false;
    if (type->restores_itself && (!type->weights.empty() || count_tensors(*graph_, node->state) > 0)) {
      fail(
          Failure::unsupported,
          "{} is a {}, whose weights only its own __setstate__ can restore, as in a quantized model. Use the "
          "weights that the model was made from",
          place, escape(class_name));
    }
    if (!type->restores_itself && !node->state.is_mapping())
      fail(Failure::damaged, "{} has no attributes", place);
    node->kind = Node::Kind::module;
    if (!type->restores_itself) fill(*node, *type, path.empty() ? "" : path + '.', depth);
    return true;
  }

 private:
  void fill(Node& module, const ModuleClass& type, const std::string& prefix, int depth) {
    std::map<std::string, Value> attributes;
    for (std::size_t i = 0; i < entry_count(module.state); ++i) {
      const Entry entry = entry_at(module.state, i);
      attributes[name_of(entry.key, prefix)] = entry.value;
    }
    for (const std::string& name : type.weights) {
      const auto weight = attributes.extract(name);
      if (!weight || !(weight.mapped().is_tensor() || weight.mapped().is_none()))
        fail(Failure::damaged, "its code lists the weight {}, which is not saved as one",
             quote(prefix + name));
      if (weight.mapped().is_none()) continue;
      graph_->append(module, std::array{graph_->text(name), weight.mapped()});
      has_weights_ = true;
    }
    for (std::size_t i = 0; i < entry_count(module.state); ++i) {
      auto [key, value] = entry_at(module.state, i);
      const std::string name = name_of(key, prefix);
      if (!attributes.contains(name)) continue;
      if (!recognise(value, prefix + name, depth + 1)) {
        if (count_tensors(*graph_, value) == 0) continue;
        const Value other = graph_->node(Node::Kind::attribute);
        other.node()->state = std::exchange(value, other);
      }
      graph_->append(module, std::array{key, value});
    }
  }

  std::string name_of(Value key, const std::string& prefix) {
    std::string name = graph_->name_of(key).value_or("?");
    if (prefix.size() + name.size() > longest_name)
      fail(Failure::limit, "the name {} passes the limit of {} bytes", quote(prefix + name), longest_name);
    graph_->spend(10 + (prefix.size() + name.size()) / 32);
    return name;
  }

  Graph* graph_;
  ModuleClasses* classes_;
  bool has_weights_ = false;
};

std::uint64_t count_constants(Graph& graph, ZipArchive& archive, const std::string& root) {
  const StoragePtr record = archive.open(*archive.find(root + std::string(constants_record)));
  record->check({});
  Cursor cursor(record);
  return count_tensors(graph, unpickle(graph, cursor).root);
}

bool is_torchscript(Probe& file) {
  return is_pytorch_zip(file) &&
         file.zip()->find(torch_root_folder(*file.zip()) + std::string(constants_record)) != nullptr;
}

Weights read_torchscript(Probe& probe, const std::string& select) {
  const std::string root = torch_root_folder(*probe.zip());
  TorchFile file(probe);
  const Value model = file.pickle.root;
  ModuleClasses classes(file.graph, *probe.zip(), root);
  ScriptModules modules(file.graph, classes);
  if (!modules.recognise(model, "", 0))
    fail(Failure::damaged, "it is a TorchScript archive, but holds no module");

  const std::uint64_t constants = count_constants(file.graph, *probe.zip(), root);
  if (!modules.has_weights()) {
    fail(Failure::unsupported,
         "it is a TorchScript program with no parameter or buffer{}. Use the weights that it was made from",
         constants == 0 ? "" : ", only nameless constants: it was frozen, or is a traced function");
  }
  Weights weights = pickled_weights(file.graph, file.pickle, '.', file.open, probe.input(), select);
  if (constants > 0) weights.left_out.push_back({std::string(constants_record), constants});
  // Freezing removes this attribute, and any weights that it was not told to keep.
  if (constants > 0 && model.node()->state.is_mapping() &&
      !file.graph.find(model.node()->state, "training")) {
    weights.incomplete = text_of(
        "the TorchScript program was frozen, and {} of its tensors are nameless constants", constants);
  }
  return weights;
}

}  // namespace

extern constexpr Format torchscript_format{
    .name = "torchscript", .is_file = is_torchscript, .read_file = read_torchscript};

}  // namespace weightport
