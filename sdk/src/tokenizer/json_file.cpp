#include "tokenizer/json_file.hpp"

#include <algorithm>
#include <cmath>

#include "config/values.hpp"
#include "tokenizer/texts.hpp"

namespace weightport::sdk::detail::tokenizing {
namespace {

constexpr size_t deepest_json = 32;
constexpr size_t most_other_values = 2'000'000;

// Builds a tree, but takes each item of the vocabulary and of the merges away as soon as it is whole.
class JsonFileReader : public nlohmann::json_sax<Json> {
 public:
  JsonFileReader(std::string_view name, size_t rows) : name_(name), rows_(rows) {}

  JsonFile read(std::string_view text) && {
    // A file that ends within an id would otherwise be blamed for that id.
    if (!text.substr(0, text.find_last_not_of(" \t\r\n") + 1).ends_with('}')) refuse_at(text.size());
    Json::sax_parse(text, this);
    check_vocabulary_fits(name_, size_, rows_);
    return std::move(file_);
  }

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return enter(Json::object()); }
  bool start_array(size_t /*size*/) override { return enter(Json::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& value) override {
    open_.back().key = value;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*last*/, const Json::exception& /*error*/) override {
    refuse_at(position);
  }

 private:
  enum class List { none, vocabulary, merges };

  struct Open {
    Json* value;
    List list;
    std::string key{};  // of the member being read
  };

  [[noreturn]] void refuse_at(size_t position) const {
    refuse(name_, " is not a valid JSON object at byte ", position, ". Was the download cut short?");
  }

  List list_starting_here() const {
    if (name_ == "vocab.json") return open_.empty() ? List::vocabulary : List::none;
    if (open_.size() != 2 || open_[0].key != "model") return List::none;
    if (open_[1].key == "vocab") return List::vocabulary;
    return open_[1].key == "merges" ? List::merges : List::none;
  }

  Json& next_slot() {
    if (open_.empty()) return file_.rest;
    const Open& parent = open_.back();
    if (parent.list != List::none) {
      values_ = values_before_list_;
      return item_;
    }
    if (++values_ > most_other_values)
      refuse(name_, " has over ", most_other_values, " values beside its vocabulary and merges");
    return parent.value->is_array() ? parent.value->emplace_back() : (*parent.value)[parent.key];
  }

  bool put(Json value) {
    next_slot() = std::move(value);
    return take_item();
  }

  bool enter(Json container) {
    if (open_.size() == deepest_json) refuse(name_, " is nested over ", deepest_json, " deep");
    const List list = list_starting_here();
    Json& slot = next_slot();
    slot = std::move(container);
    if (list != List::none) values_before_list_ = values_;
    open_.push_back({&slot, list});
    return true;
  }

  bool leave() {
    open_.pop_back();
    return take_item();
  }

  bool take_item() {
    const List list = open_.empty() ? List::none : open_.back().list;
    if (list == List::vocabulary) take_token(open_.back());
    if (list == List::merges) take_merge();
    return true;
  }

  bool item_is_pair() const { return item_.is_array() && item_.size() == 2 && item_[0].is_string(); }

  void take_token(const Open& vocabulary) {
    if (vocabulary.value->is_object()) {
      add_token(as_id(item_, "an id in the tokenizer's vocab"), vocabulary.key, 0);
    } else if (item_is_pair() && item_[1].is_number() &&
               std::abs(item_[1].get<double>()) <= double{std::numeric_limits<float>::max()}) {
      add_token(size_, item_[0].get<std::string>(), item_[1].get<float>());
    } else {
      refuse(name_, " has ", abridged(item_), " in its vocab, where a piece and its score were expected");
    }
  }

  void add_token(size_t id, std::string text, float score) {
    size_ = std::max(size_, id + 1);
    if (size_ > rows_) return;
    file_.tokens.resize(size_);
    Token& token = file_.tokens[id];
    if (token.type != TokenType::absent)
      refuse(name_, " gives the id ", id, " to both ", abridged(token.text), " and ", abridged(text));
    token = {std::move(text), score, TokenType::normal};
  }

  void take_merge() {
    if (file_.merges.size() == most_merges) refuse(name_, " has over ", most_merges, " merges");
    if (item_.is_string()) {
      file_.merges.push_back(std::move(item_));
      return;
    }
    if (!item_is_pair() || !item_[1].is_string())
      refuse(name_, " has ", abridged(item_), " in its merges, where two tokens were expected");
    const std::string merge = sentence(text_or_empty(item_[0]), ' ', text_or_empty(item_[1]));
    // Every tokenizer that GGUF can hold replaces spaces first, so a merge of one never applies.
    if (std::ranges::count(merge, ' ') == 1) file_.merges.push_back(merge);
  }

  std::string_view name_;
  size_t rows_;
  JsonFile file_;
  std::vector<Open> open_;
  Json item_;
  size_t size_ = 0;
  size_t values_ = 0;
  size_t values_before_list_ = 0;
};

}  // namespace

JsonFile read_json_file(std::string_view text, std::string_view name, size_t rows) {
  return JsonFileReader(name, rows).read(text);
}

void check_vocabulary_fits(std::string_view file, size_t size, size_t rows) {
  if (size == 0) refuse(file, " has no vocabulary");
  if (size > rows) {
    refuse(file, " has ", size, " tokens, but the embedding has only ", rows,
           " rows. Is the tokenizer another model's?");
  }
}

}  // namespace weightport::sdk::detail::tokenizing
