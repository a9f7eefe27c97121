#include <weightport/sdk/dim.hpp>

namespace weightport::sdk {

Dim operator*(const Dim& a, const Dim& b) {
  Dim out;
  out.form_.divisor = detail::capped_product(a.form_.divisor, b.form_.divisor);
  for (const detail::Term& left : a.form_.terms) {
    for (const detail::Term& right : b.form_.terms) {
      detail::Term& term = out.form_.terms.emplace_back(left);
      term.factor = detail::capped_product(left.factor, right.factor);
      term.symbols.insert(term.symbols.end(), right.symbols.begin(), right.symbols.end());
    }
  }
  return out;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.form_.terms.empty() || b.form_.terms.empty()) return {};
  Dim out = a * b.form_.divisor;
  const Dim right = b * a.form_.divisor;
  out.form_.terms.insert(out.form_.terms.end(), right.form_.terms.begin(), right.form_.terms.end());
  out.form_.divisor = detail::capped_product(a.form_.divisor, b.form_.divisor);
  return out;
}

Dim operator/(Dim a, int64_t divisor) {
  if (divisor < 1) detail::misuse("a size cannot be divided by ", divisor);
  auto& terms = a.form_.terms;
  if (std::all_of(terms.begin(), terms.end(), [&](const auto& term) { return term.factor % divisor == 0; })) {
    for (detail::Term& term : terms) term.factor /= divisor;
  } else {
    a.form_.divisor = detail::capped_product(a.form_.divisor, divisor);
  }
  return a;
}

}  // namespace weightport::sdk
