#include "recipe/shapes.hpp"

#include <algorithm>

namespace weightport::sdk::recipe {
namespace {

constexpr size_t longest_size_text = 64;

// Sums of terms such as 3*D, G*G+1 and C{s}/2.
class SizeParser {
 public:
  SizeParser(std::string_view text, const Substitutes& substitutes)
      : text_(text), left_(text), substitutes_(substitutes) {}

  Dim parse() {
    if (text_.size() > longest_size_text) {
      misuse("the size ", excerpt(text_), " is longer than ", longest_size_text, " characters");
    }
    Dim sum = term();
    while (take('+')) sum = sum + term();
    if (!left_.empty()) fail_to_parse();
    return sum;
  }

 private:
  [[noreturn]] void fail_to_parse() const {
    misuse(excerpt(text_), " is not a size such as 4, D, 3*D, G*G+1 or D/2");
  }

  void skip_spaces() {
    while (left_.starts_with(' ')) left_.remove_prefix(1);
  }

  bool take(char sign) {
    skip_spaces();
    if (!left_.starts_with(sign)) return false;
    left_.remove_prefix(1);
    return true;
  }

  std::string_view word() {
    skip_spaces();
    size_t end = left_.find_first_of("+*/ {");
    while (end < left_.size() && left_[end] == '{') end = left_.find_first_of("+*/ {", left_.find('}', end));
    const std::string_view found = left_.substr(0, end);
    left_.remove_prefix(found.size());
    return found;
  }

  int64_t number(std::string_view digits) const {
    const auto value = detail::whole_number(digits);
    if (!value) fail_to_parse();
    return *value;
  }

  Dim factor() {
    const std::string_view name = word();
    if (name.empty() || !detail::is_letter(name.front())) return number(name);
    bool in_index = false;  // the rule checks what stands there
    for (const char c : name) {
      if (!in_index && !detail::is_letter(c) && !detail::is_digit(c) && c != '_' && c != '{') fail_to_parse();
      in_index = c == '{' || (in_index && c != '}');
    }
    const auto substitute = substitutes_.find(name);
    return substitute == substitutes_.end() ? Dim(std::string(name)) : substitute->second;
  }

  Dim term() {
    for (Dim product = factor();;) {
      if (take('*')) {
        product = product * factor();
      } else if (take('/')) {
        product = product / number(word());
      } else {
        return product;
      }
    }
  }

  std::string_view text_;
  std::string_view left_;
  const Substitutes& substitutes_;
};

}  // namespace

Dim read_size(const Json& size, const Substitutes& substitutes) {
  if (size.is_null()) return any_size;
  const std::string text = size.is_string() ? size.get<std::string>() : detail::json_text(size);
  if (!size.is_primitive() || size.is_boolean()) misuse(excerpt(text), " is not a size");
  return SizeParser(text, substitutes).parse();
}

std::vector<Dim> read_sizes(Fields& fields, std::string_view key, size_t most,
                            const Substitutes& substitutes) {
  std::vector<Dim> sizes;
  for (const Json& size : fields.list(key, most)) sizes.push_back(read_size(size, substitutes));
  return sizes;
}

Dims read_shape(Fields& fields, std::string_view key, const Substitutes& substitutes) {
  return fields.find(key) == nullptr ? Dims() : Dims(read_sizes(fields, key, most_axes, substitutes));
}

}  // namespace weightport::sdk::recipe
