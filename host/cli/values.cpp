#include "values.hpp"

#include <algorithm>
#include <utility>

#include "console.hpp"
#include "folding.hpp"

namespace weightport::cli {
namespace {

constexpr const char* statistics_header = "NAME\tTYPE\tMIN\tMAX\tMEAN\tSTD\tNAN\tINF";

std::string statistics_row(const Json& tensor) {
  std::string row = shown(tensor, "name") + "\t" + type_text(tensor);
  for (const char* key : {"min", "max", "mean", "std", "nan", "inf"}) {
    const Json& value = tensor.at(key);
    row += "\t" + (value.is_number_float() ? text_of("{:.5g}", value.get<double>())
                   : value.is_null()       ? "-"
                                           : shown(value));
  }
  return row;
}

// Nested lists as NumPy lays them out, with the elements in columns.
class ArrayPrinter {
 public:
  explicit ArrayPrinter(const Json& tensor) : is_double_(tensor.at("dtype") == "F64") {
    measure(tensor.at("values"));
  }

  std::string text(const Json& values, std::size_t depth = 0) const {
    constexpr std::size_t widest_line = 100;
    constexpr std::size_t ends_of_a_row = 7;
    if (values == "...") return "...";
    if (!values.is_array()) return text_of("{:>{}}", element_text(values), width_);
    const bool is_row = values.empty() || !values.front().is_array();
    const std::size_t in_a_line = is_row ? std::max(ends_of_a_row, widest_line / (width_ + 2)) : 1;
    std::string all = "[";
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i > 0) all += i % in_a_line == 0 ? ",\n" + std::string(depth + 1, ' ') : ", ";
      all += text(values[i], depth + 1);
    }
    return all + "]";
  }

 private:
  // With the fewest digits that tell it from its neighbours.
  std::string element_text(const Json& value) const {
    if (!value.is_number_float()) return shown(value);
    return is_double_ ? text_of("{}", value.get<double>()) : text_of("{}", value.get<float>());
  }

  void measure(const Json& values) {
    if (values.is_array()) {
      for (const Json& each : values) measure(each);
    } else if (values != "...") {
      width_ = std::max(width_, element_text(values).size());
    }
  }

  bool is_double_;
  std::size_t width_ = 1;
};

}  // namespace

void print_range(const Json& report) {
  const Json& fits = report.at("fits_f16");
  print_field("Fits F16", fits.is_null() ? "not known: some tensors cannot be decoded"
                          : fits == true ? "yes"
                                         : "no: values would become infinite in " +
                                               join(brief_names(shown_items(report.at("beyond_f16")))));
  Lines non_finite;
  for (const Json& tensor : report.at("tensors")) {
    if (tensor.at("nan") > 0 || tensor.at("inf") > 0) {
      non_finite.push_back(text_of("{}: {} NaN, {} infinite", shown(tensor, "name"), shown(tensor, "nan"),
                                   shown(tensor, "inf")));
    }
  }
  print_list("Not finite", first_few(non_finite));
}

void print_statistics(const Json& tensors) {
  Lines rows;
  for (const Json& tensor : tensors) rows.push_back(statistics_row(tensor));
  rows = in_natural_order(std::move(rows));
  rows.insert(rows.begin(), statistics_header);
  for (const std::string& line : align_columns(rows)) print(line);
}

void print_values(const Json& tensors) {
  bool is_first = true;
  for (const Json& tensor : tensors) {
    if (!tensor.contains("values")) continue;
    if (!std::exchange(is_first, false)) print();
    if (tensor.contains("mean")) {
      print_statistics(Json::array({tensor}));
    } else {
      print(shown(tensor, "name") + "  " + type_text(tensor));
    }
    for (const std::string& line : split(ArrayPrinter(tensor).text(tensor.at("values")), '\n')) print(line);
  }
}

}  // namespace weightport::cli
