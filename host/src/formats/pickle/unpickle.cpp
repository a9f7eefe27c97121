#include "formats/pickle/unpickle.hpp"

#include <bit>
#include <charconv>
#include <deque>
#include <map>

#include "base/error.hpp"
#include "formats/pickle/objects.hpp"
#include "formats/pickle/opcodes.hpp"

namespace weightport {
namespace {

constexpr std::size_t deepest_stack = 4'000'000;
constexpr std::size_t largest_memo = 20'000'000;
constexpr std::size_t most_scattered_memo_entries = 1'000'000;
constexpr std::size_t most_globals = 10'000;
constexpr std::size_t longest_line = 5000;

void check_count(std::size_t count, std::size_t limit, std::string_view what) {
  if (count > limit) fail(Failure::limit, "the pickle passes the limit of {} {}", limit, what);
}

// Python numbers its entries in order. Any other index is kept apart, so that it reserves no memory.
class Memo {
 public:
  explicit Memo(std::size_t largest) : largest_(largest) {}

  std::size_t size() const { return in_order_.size() + scattered_.size(); }

  void put(std::uint64_t index, Value value) {
    if (in_order_.empty() && scattered_.empty()) first_ = index;  // Python 2 starts at 1
    if (index - first_ < in_order_.size()) {
      in_order_[index - first_] = value;
    } else if (index - first_ == in_order_.size()) {
      in_order_.push_back(value);
      if (!scattered_.empty()) scattered_.erase(index);
      check_count(in_order_.size(), largest_, "memo entries");
    } else {
      scattered_[index] = value;
      check_count(scattered_.size(), most_scattered_memo_entries, "memo entries out of order");
    }
  }

  std::optional<Value> find(std::uint64_t index) const {
    if (index - first_ < in_order_.size()) return in_order_[index - first_];
    const auto found = scattered_.find(index);
    return found == scattered_.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_scattered() const { return !scattered_.empty(); }

 private:
  std::size_t largest_;
  std::uint64_t first_ = 0;
  std::deque<Value> in_order_;
  std::map<std::uint64_t, Value> scattered_;
};

class Machine {
 public:
  Machine(Graph& graph, Cursor& cursor, const ResolveId& resolve)
      : graph_(&graph), cursor_(&cursor), resolve_(&resolve) {}

  Pickle run() {
    for (Opcode opcode = next_opcode(); opcode != Opcode::stop; opcode = next_opcode()) {
      graph_->spend(memo_.is_scattered() ? 20 : 1);
      step(opcode);
    }
    result_.root = pop_value();
    // A module's members may be filled after it is built, where they refer back to it.
    for (Node* node : built_) recognise_module(*graph_, *node);
    return std::move(result_);
  }

 private:
  void step(Opcode opcode) {
    using enum Opcode;
    using Kind = Node::Kind;
    switch (opcode) {
      case proto: read_protocol(); break;
      case frame: cursor_->skip(8); break;
      case mark: push_mark(); break;
      case pop: pop_value_or_mark(); break;
      case pop_mark: stack_.resize(take_mark()); break;
      case dup: push(top()); break;

      case none: push({}); break;
      case newtrue: push(Value::of_boolean(true)); break;
      case newfalse: push(Value::of_boolean(false)); break;
      case binint1: push_integer(static_cast<std::int64_t>(number(1))); break;
      case binint2: push_integer(static_cast<std::int64_t>(number(2))); break;
      case binint: push_integer(sign_extended(number(4), 4)); break;
      case long1: push_long(number(1)); break;
      case long4: push_long(number(4)); break;
      case int_text:
      case long_text: push(integer_from(line())); break;
      case binfloat: push(graph_->real(std::bit_cast<double>(cursor_->big_endian(8)))); break;

      case short_binstring:
      case short_binunicode: push(graph_->take_text(*cursor_, number(1))); break;
      case binstring:
      case binunicode: push(graph_->take_text(*cursor_, number(4))); break;
      case binunicode8: push(graph_->take_text(*cursor_, number(8))); break;
      case short_binbytes: push(graph_->take_blob(*cursor_, number(1))); break;
      case binbytes: push(graph_->take_blob(*cursor_, number(4))); break;
      case binbytes8:
      case bytearray8: push(graph_->take_blob(*cursor_, number(8))); break;
      case readonly_buffer: break;

      case empty_tuple: push(empty_tuple_); break;
      case tuple1: make_tuple(last(1)); break;
      case tuple2: make_tuple(last(2)); break;
      case tuple3: make_tuple(last(3)); break;
      case tuple: make_tuple(take_mark()); break;
      case empty_set:
      case empty_list: push(graph_->node(Kind::list)); break;
      case empty_dict: push(graph_->node(Kind::mapping)); break;
      case frozenset:
      case list: make_container(Kind::list, take_mark()); break;
      case dict: make_container(Kind::mapping, take_mark()); break;
      case append: add_to_container(append_items, last(1)); break;
      case additems:
      case appends: add_to_container(append_items, take_mark()); break;
      case setitem: add_to_container(set_items, last(2)); break;
      case setitems: add_to_container(set_items, take_mark()); break;

      case binput: memo_.put(number(1), top()); break;
      case long_binput: memo_.put(number(4), top()); break;
      case put: memo_.put(index_from(line()), top()); break;
      case memoize: memo_.put(memo_.size(), top()); break;
      case binget: recall(number(1)); break;
      case long_binget: recall(number(4)); break;
      case get: recall(index_from(line())); break;

      case global: push(global_from_lines()); break;
      case stack_global: push_global_from_stack(); break;
      case ext1: push_extension(1); break;
      case ext2: push_extension(2); break;
      case ext4: push_extension(4); break;
      case newobj_ex: pop_value(); [[fallthrough]];
      case newobj:
      case reduce: make_call(); break;
      case inst: make_instance(global_from_lines(), take_mark()); break;
      case obj: make_marked_instance(take_mark()); break;
      case build: set_state(); break;
      case binpersid: push(persistent(pop_value())); break;

      case float_text:
      case string:
      case unicode:
      case persid: fail(Failure::unsupported, "it uses pickle protocol 0. Save it with protocol 2 or later");
      case next_buffer:
        fail(Failure::unsupported, "its arrays were pickled out of band, and are not in the file");
      default: fail_damaged(text_of("{:#04x} is no opcode", static_cast<unsigned>(opcode)));
    }
  }

  [[noreturn]] void fail_damaged(std::string_view reason) const {
    fail(Failure::damaged, "the pickle is damaged near byte {}: {}", cursor_->position(), reason);
  }

  Opcode next_opcode() { return static_cast<Opcode>(cursor_->byte()); }
  std::uint64_t number(std::size_t width) { return cursor_->little_endian(width); }

  std::string line() {
    std::string text;
    for (char next = 0; (next = static_cast<char>(cursor_->byte())) != '\n'; text += next) {
      if (text.size() == longest_line) fail_damaged("a line has no end");
    }
    graph_->spend(text.size());
    return text;
  }

  void read_protocol() {
    if (const std::uint64_t version = number(1); version > 5) {
      fail(Failure::unsupported, "it uses pickle protocol {}; 5 is the latest that is read", version);
    }
  }

  // The stack. Nothing below the last mark may be touched.

  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }

  // Where the last `count` values start.
  std::size_t last(std::size_t count) const {
    if (stack_.size() - floor() < count) fail_damaged("an operand is missing");
    return stack_.size() - count;
  }

  Value top() const { return stack_[last(1)]; }
  std::span<const Value> from(std::size_t start) const { return std::span(stack_).subspan(start); }

  Value pop_value() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  void push(Value value) {
    stack_.push_back(value);
    check_count(stack_.size(), deepest_stack, "values on its stack");
  }

  void push_mark() {
    marks_.push_back(stack_.size());
    check_count(marks_.size(), deepest_stack, "marks on its stack");
  }

  std::size_t take_mark() {
    if (marks_.empty()) fail_damaged("a mark is missing");
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  void pop_value_or_mark() { stack_.resize(stack_.size() > floor() ? last(1) : take_mark()); }

  void replace_from(std::size_t start, Value value) {
    stack_.resize(start);
    push(value);
  }

  void recall(std::uint64_t index) {
    const auto value = memo_.find(index);
    if (!value) fail_damaged(text_of("the memo has no entry {}", index));
    push(*value);
  }

  // Numbers.

  void push_integer(std::int64_t value) { push(Value::of_integer(value)); }

  void push_long(std::uint64_t width) {
    if (width <= 8) {
      push_integer(width == 0 ? 0 : sign_extended(number(width), width));
      return;
    }
    cursor_->skip(width);
    push(Value::opaque());
  }

  static Value integer_from(const std::string& text) {
    if (text == "00" || text == "01") return Value::of_boolean(text == "01");
    std::int64_t value = 0;
    const bool fits = std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
    return fits ? Value::of_integer(value) : Value::opaque();
  }

  std::uint64_t index_from(const std::string& text) const {
    const auto index = integer_from(text).integer();
    if (!index) fail_damaged("a memo index is no integer");
    return *index;
  }

  // Containers.

  void make_tuple(std::size_t start) { replace_from(start, graph_->tuple(from(start))); }

  void make_container(Node::Kind kind, std::size_t start) {
    const Value container = graph_->node(kind);
    (kind == Node::Kind::list ? append_items : set_items)(*graph_, *container.node(), from(start));
    replace_from(start, container);
  }

  void add_to_container(void (*add)(Graph&, Node&, std::span<const Value>), std::size_t start) {
    Node* container = start > floor() ? stack_[start - 1].node() : nullptr;
    if (container == nullptr) fail_damaged("items are added to something that cannot hold them");
    add(*graph_, *container, from(start));
    stack_.resize(start);
  }

  // Objects.

  Value named(std::string_view module, std::string_view name) {
    const Value value = graph_->global(std::string(module).append(".").append(name));
    if (module == "joblib.numpy_pickle") {
      fail(Failure::unsupported,
           "it was saved by joblib, whose format is not read. Save it with pickle.dump");
    }
    graph_->spend(20);
    result_.globals.insert(value.global());
    check_count(result_.globals.size(), most_globals, "Python names");
    return value;
  }

  Value global_from_lines() {
    const std::string module = line();
    return named(module, line());
  }

  void push_global_from_stack() {
    const Value name = pop_value();
    const Value module = pop_value();
    if (name.text().empty() || module.text().empty()) fail_damaged("a global's name is not text");
    push(named(module.text(), name.text()));
  }

  void push_extension(std::size_t width) {
    cursor_->skip(width);
    push(Value::opaque());
  }

  void make_call() {
    const Value arguments = pop_value();
    const Value callable = pop_value();
    push(result_of_call(*graph_, callable, arguments));
  }

  void make_instance(Value type, std::size_t start) {
    replace_from(start, result_of_call(*graph_, type, graph_->tuple(from(start))));
  }

  void make_marked_instance(std::size_t start) {
    if (start == stack_.size()) fail_damaged("an object has no class");
    replace_from(start, result_of_call(*graph_, stack_[start], graph_->tuple(from(start + 1))));
  }

  void set_state() {
    const Value state = pop_value();
    Node* node = top().node();
    if (node == nullptr) return;
    if (node->state.is_none() && state.is_mapping()) {
      built_.push_back(node);
      check_count(built_.size(), graph_->scale() * largest_memo / 4, "objects with attributes");
    }
    give_state(*graph_, *node, state);
  }

  // In a legacy PyTorch file, a module's class comes with its source code.
  Value persistent(Value id) {
    if (*resolve_) return (*resolve_)(id);
    if (id[0].text() == "module") return id[1];
    result_.persistent_ids.push_back(id);
    return graph_->node(Node::Kind::persistent_id, {}, id);
  }

  Graph* graph_;
  Cursor* cursor_;
  const ResolveId* resolve_;
  Value empty_tuple_ = graph_->tuple({});
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  Memo memo_{graph_->scale() * largest_memo};
  std::vector<Node*> built_;
  Pickle result_;
};

}  // namespace

std::vector<std::string> python_names(const Pickle& pickle) {
  std::vector<std::string> names;
  names.reserve(pickle.globals.size());
  for (const std::string_view name : pickle.globals)
    names.push_back(is_utf8(name) ? std::string(name) : escape(name));
  return names;
}

Pickle unpickle(Graph& graph, Cursor& cursor, const ResolveId& resolve) {
  return Machine(graph, cursor, resolve).run();
}

}  // namespace weightport
