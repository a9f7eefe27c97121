#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weightport::cli {

using Lines = std::vector<std::string>;

std::string text_of_packed(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with the formatter compiled once and not in every file.
template <class... Arguments>
std::string text_of(fmt::string_view pattern, const Arguments&... arguments) {
  return text_of_packed(pattern, fmt::make_format_args(arguments...));
}

// An empty last piece is left out.
Lines split(std::string_view text, char separator);
// Empty pieces are left out.
std::string join(const Lines& pieces, std::string_view separator = ", ");

// The first `most`, then "and 7 more".
Lines first_few(Lines lines, std::size_t most = 8);

// "1,234,567"
std::string number_text(std::uint64_t number);
// "1 tensor", "2 tensors"
std::string count_text(std::uint64_t count, std::string_view noun);
// "1.2 GB"
std::string size_text(std::uint64_t bytes);
// "[384, 3, 14, 14]"
std::string shape_text(std::span<const std::int64_t> shape);

// Rows whose cells are separated by tabs, with the cells padded into columns.
Lines align_columns(const Lines& rows);

// The text with the user, password and query of each URL in it removed.
std::string without_credentials(std::string text);

}  // namespace weightport::cli
