#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weightport/sdk/refusal.hpp>

namespace weightport::sdk {
namespace detail {

// Sizes stop at a value that no axis has, so that overflow shows as a misfit.
inline constexpr int64_t too_large = std::numeric_limits<int64_t>::max();

inline int64_t capped_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? too_large : product;
}

inline int64_t capped_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? too_large : sum;
}

struct Term {
  int64_t factor;
  std::vector<std::string> symbols;
};

// A sum of terms over a divisor. No term is negative, so it grows with each symbol. No terms: any size.
struct Polynomial {
  std::vector<Term> terms;
  int64_t divisor = 1;
};

}  // namespace detail

// The size of an axis in a rule: a number, a symbol such as Dim("D"), or sums and products of them.
// A symbol takes its value, at least 1, from the first tensor that tells it, and all others must agree.
// One with an index in its name, Dim("C{s}"), has a value of its own for each value of that index.
class Dim {
 public:
  Dim() = default;  // any size

  template <std::integral Number>
  Dim(Number size) : form_{{{static_cast<int64_t>(size), {}}}} {  // NOLINT(*-explicit-*): {3 * D, 1}
    if (form_.terms.front().factor < 0) detail::misuse("a size cannot be negative");
  }

  explicit Dim(std::string symbol) : form_{{{1, {std::move(symbol)}}}} {}

  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);

  // Must leave no remainder.
  friend Dim operator/(Dim a, int64_t divisor);

  // The SDK's own.
  const detail::Polynomial& form() const { return form_; }

 private:
  detail::Polynomial form_;
};

inline const Dim any_size;

// The shape in a rule. Left out, or given as {}, it is not checked.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<Dim> axes) : axes_(axes), checked_(true) {}
  explicit Dims(std::vector<Dim> axes) : axes_(std::move(axes)), checked_(true) {}

  static Dims scalar() { return Dims(std::vector<Dim>()); }

  bool checked() const { return checked_; }
  const std::vector<Dim>& axes() const { return axes_; }

 private:
  std::vector<Dim> axes_;
  bool checked_ = false;
};

}  // namespace weightport::sdk
