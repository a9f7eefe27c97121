#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>
#include <weightport/sdk/dim.hpp>
#include <weightport/sdk/tensor.hpp>

#include "tables/pattern.hpp"

namespace weightport::sdk::detail {

std::string dim_text(const Dim& dim);

// C{last} is the last of C0, C1 and so on, so it can be told only after they are.
inline constexpr std::string_view last_value = "{last}";
bool has_a_last_value(const Dims& dims);

// One tensor of a rule: the names of the rule's indices, and their values.
struct Where {
  const std::vector<std::string>* indices = nullptr;
  const Place* place = nullptr;
  bool is_slice = false;  // of a stack
};

// A rule needs a symbol that neither a tensor nor the plugin gave a value.
class UnknownSize : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

// The values that symbols have taken, each with the tensor that gave it.
class Sizes {
 public:
  Sizes() = default;
  explicit Sizes(const std::map<std::string, int64_t>& given);

  // Checks a tensor and learns from it. False if some axis has several symbols that are still unknown.
  bool fit(const Tensor& tensor, const Dims& expected, const Where& where);

  // The same for the number of tensors that stand with `first` in a stack.
  void fit_count(int64_t count, const Dim& expected, const Tensor& first, const Where& where);

  // Takes those of another matching's values that this one has not found.
  void adopt(const Sizes& other) { values_.insert(other.values_.begin(), other.values_.end()); }

  // -1 for an axis of any size.
  int64_t value(const Dim& dim, const Where& where = {}) const;
  Shape shape(const Dims& dims, const Where& where) const;

 private:
  struct Known {
    int64_t value;
    std::string origin;
  };

  enum class Fit : uint8_t { yes, no, unknown };

  Fit fit_axis(int64_t size, const Dim& expected, const Tensor& tensor, const Where& where);
  std::string spelt(const std::string& symbol, const Where& where) const;
  std::set<std::string> unknowns(const Polynomial& form, const Where& where) const;

  // With `guess` for the symbol that is unknown.
  int64_t numerator(const Polynomial& form, const Where& where, int64_t guess) const;
  int64_t least_reaching(int64_t wanted, const Polynomial& form, const Where& where) const;

  // The tensor that gave a symbol its value may be the wrong one, so a refusal names it too.
  std::string origins(const Dims& dims, const Where& where) const;
  [[noreturn]] void refuse_shape(const Tensor& tensor, const Dims& expected, const Where& where) const;

  std::map<std::string, Known> values_;
};

}  // namespace weightport::sdk::detail
