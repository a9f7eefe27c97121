#include "tables/sizes.hpp"

namespace weightport::sdk::detail {

std::string dim_text(const Dim& dim) {
  std::vector<std::string> terms;
  for (const Term& term : dim.form().terms) {
    std::vector<std::string> factors = term.symbols;
    if (term.factor != 1 || factors.empty()) factors.insert(factors.begin(), sentence(term.factor));
    terms.push_back(joined(factors, "*"));
  }
  if (terms.empty()) return "any";
  std::string sum = joined(terms, "+");
  if (dim.form().divisor == 1) return sum;
  return sentence(terms.size() > 1 ? "(" + sum + ")" : sum, "/", dim.form().divisor);
}

bool has_a_last_value(const Dims& dims) {
  for (const Dim& dim : dims.axes()) {
    for (const Term& term : dim.form().terms) {
      for (const std::string& symbol : term.symbols) {
        if (symbol.ends_with(last_value)) return true;
      }
    }
  }
  return false;
}

Sizes::Sizes(const std::map<std::string, int64_t>& given) {
  for (const auto& [symbol, value] : given) {
    if (value < 1) misuse("the size ", symbol, " cannot be ", value);
    values_.emplace(symbol, Known{value, ""});
  }
}

bool Sizes::fit(const Tensor& tensor, const Dims& expected, const Where& where) {
  if (!expected.checked()) return true;
  if (expected.axes().size() != tensor.rank()) refuse_shape(tensor, expected, where);
  bool settled = true;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    const Fit result = fit_axis(tensor.size(axis), expected.axes()[axis], tensor, where);
    if (result == Fit::no) refuse_shape(tensor, expected, where);
    settled = settled && result == Fit::yes;
  }
  return settled;
}

void Sizes::fit_count(int64_t count, const Dim& expected, const Tensor& first, const Where& where) {
  if (fit_axis(count, expected, first, where) != Fit::no) return;
  refuse(quote(first.name()), where.is_slice ? " is a stack of " : " is the first of ", count, ", but ",
         dim_text(expected), " were expected", origins({expected}, where));
}

Sizes::Fit Sizes::fit_axis(int64_t size, const Dim& expected, const Tensor& tensor, const Where& where) {
  const Polynomial& form = expected.form();
  if (form.terms.empty()) return Fit::yes;
  const int64_t wanted = capped_product(size, form.divisor);
  const std::set<std::string> unknown = unknowns(form, where);
  if (unknown.size() > 1) return Fit::unknown;
  const int64_t guess = unknown.empty() ? 0 : least_reaching(wanted, form, where);
  if (wanted == too_large || numerator(form, where, guess) != wanted) return Fit::no;
  if (!unknown.empty()) values_.emplace(*unknown.begin(), Known{guess, " from " + quote(tensor.name())});
  return Fit::yes;
}

int64_t Sizes::value(const Dim& dim, const Where& where) const {
  const Polynomial& form = dim.form();
  if (form.terms.empty()) return -1;
  if (!unknowns(form, where).empty()) throw UnknownSize("no tensor tells the size " + dim_text(dim));
  const int64_t total = numerator(form, where, 0);
  if (total == too_large || total % form.divisor != 0) {
    refuse(dim_text(dim), " is not a possible size", origins({dim}, where));
  }
  return total / form.divisor;
}

Shape Sizes::shape(const Dims& dims, const Where& where) const {
  Shape out;
  for (const Dim& dim : dims.axes()) out.push_back(value(dim, where));
  return out;
}

std::string Sizes::spelt(const std::string& symbol, const Where& where) const {
  if (symbol.ends_with(last_value)) {
    const std::string stem = symbol.substr(0, symbol.size() - last_value.size());
    int64_t last = 0;
    while (values_.contains(sentence(stem, last + 1))) ++last;
    return sentence(stem, last);
  }
  if (where.place == nullptr || symbol.find('{') == std::string::npos) return symbol;
  std::vector<std::string> indices = *where.indices;
  const Pattern pattern(symbol, indices);
  return pattern.format(*where.place, Shape(indices.size(), 0));
}

std::set<std::string> Sizes::unknowns(const Polynomial& form, const Where& where) const {
  std::set<std::string> out;
  for (const Term& term : form.terms) {
    for (const std::string& symbol : term.symbols) {
      std::string name = spelt(symbol, where);
      if (!values_.contains(name)) out.insert(std::move(name));
    }
  }
  return out;
}

int64_t Sizes::numerator(const Polynomial& form, const Where& where, int64_t guess) const {
  int64_t sum = 0;
  for (const Term& term : form.terms) {
    int64_t product = term.factor;
    for (const std::string& symbol : term.symbols) {
      const auto known = values_.find(spelt(symbol, where));
      product = capped_product(product, known == values_.end() ? guess : known->second.value);
    }
    sum = capped_sum(sum, product);
  }
  return sum;
}

int64_t Sizes::least_reaching(int64_t wanted, const Polynomial& form, const Where& where) const {
  int64_t low = 1;
  for (int64_t high = wanted; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (numerator(form, where, middle) < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

std::string Sizes::origins(const Dims& dims, const Where& where) const {
  std::set<std::string> parts;
  for (const Dim& dim : dims.axes()) {
    for (const Term& term : dim.form().terms) {
      for (const std::string& symbol : term.symbols) {
        const auto known = values_.find(spelt(symbol, where));
        if (known == values_.end()) continue;
        parts.insert(sentence(symbol, " = ", known->second.value, known->second.origin));
      }
    }
  }
  return parts.empty() ? "" : ", with " + joined({parts.begin(), parts.end()}, " and ");
}

void Sizes::refuse_shape(const Tensor& tensor, const Dims& expected, const Where& where) const {
  std::vector<std::string> axes;
  for (const Dim& dim : expected.axes()) axes.push_back(dim_text(dim));
  refuse(where.is_slice ? "each slice of " : "", quote(tensor.name()), " has shape ", tensor.shape(),
         ", but [", joined(axes, ", "), "] was expected", origins(expected, where));
}

}  // namespace weightport::sdk::detail
