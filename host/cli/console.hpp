// All output passes through here, and every line is escaped on its way, so no name from a file can drive
// the terminal.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace weightport::cli {

// A standard stream that was closed at the start would lend its number to a file that we write.
void reserve_standard_streams();

// One line of results, on stdout.
void print(std::string_view line = {});
// Throws Failure::io if results were lost. A reader that stopped early, such as `head`, is no failure.
void flush_results();

// On stderr.
void print_error(std::string_view message);
void print_warning(std::string_view message);

std::string message_of(const std::exception& error);

// "Label     text", with further lines under the first. Nothing where there is no text.
void print_field(std::string_view label, std::string_view text);
void print_list(std::string_view label, const std::vector<std::string>& lines);

}  // namespace weightport::cli
